"""Alembic migrations, for PostgreSQL and SQLite alike."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, select

from optserve_store.database import Database
from optserve_store.errors import SetupError

# Any constant would do; it only has to be the same in every process that migrates.
_LOCK = int.from_bytes(b"optserve")


def config(db: Connection | None = None) -> Config:
    settings = Config(attributes={"connection": db})
    settings.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return settings


def upgrade(database: Database) -> None:
    """Bring the schema up to date, in one transaction."""
    with database.write() as db:
        if not database.is_sqlite:
            db.execute(select(func.pg_advisory_xact_lock(_LOCK)))
        if not _is_current(db):
            command.upgrade(config(db), "head")


def require_current(database: Database) -> None:
    with database.read() as db:
        if not _is_current(db):
            raise SetupError("the database's schema is missing or out of date; run `optserve migrate`")


def _is_current(db: Connection) -> bool:
    scripts = ScriptDirectory.from_config(config())
    found = MigrationContext.configure(db).get_current_revision()
    if found is not None and found not in {script.revision for script in scripts.walk_revisions()}:
        raise SetupError(f"the database has schema {found}, from a newer optserve; upgrade this one")
    return found == scripts.get_current_head()
