"""A worker's health check. It is run often, so it loads no more than the database needs."""

import socket

from sqlalchemy import exists, select

from optserve_store.database import Database, Now
from optserve_store.errors import SetupError
from optserve_store.settings import Settings
from optserve_store.tables import hosts, workers


def require_worker(pool: str) -> None:
    table, of_pool = (hosts, []) if pool == "cluster" else (workers, [workers.c.pool == pool])
    name = socket.gethostname()
    with Database(*Settings.from_environment().require("database_url")).read() as db:
        if not db.scalar(select(exists().where(table.c.name == name, table.c.expires_at > Now(), *of_pool))):
            raise SetupError(f"no {pool} worker on {name} has checked in lately")
