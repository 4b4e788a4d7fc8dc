"""Alembic migrations, for PostgreSQL and SQLite alike."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, func, inspect, select, text

from optserve_store.database import Database
from optserve_store.errors import SetupError
from optserve_store.storage import sqlite_file

if TYPE_CHECKING:
    from alembic.config import Config

# Any constant would do; it only has to be the same in every process that migrates.
_LOCK = int.from_bytes(b"optserve")


def config(db: Connection | None = None) -> "Config":
    from alembic.config import Config  # Only here: as a rule, a server that starts has nothing to migrate.

    settings = Config(attributes={"connection": db})
    settings.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return settings


def upgrade(database: Database) -> None:
    """Bring the schema up to date, in one transaction. Processes that do so at once take turns."""
    with _turn_at(Path(database.url.database or ".").parent) if database.is_sqlite else nullcontext():
        with database.write() as db:
            if not database.is_sqlite:
                db.execute(select(func.pg_advisory_xact_lock(_LOCK)))
            migrate(db)
        sqlite_file.prepare(database)


@contextmanager
def _turn_at(folder: Path) -> Iterator[None]:
    """SQLite's own lock is waited for only briefly, and not at all while a new file gets its journal."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def migrate(db: Connection, revision: str | None = None) -> None:
    """Go on to this revision, or to the newest, in the caller's transaction."""
    if revision_of(db) != (revision or newest()):
        from alembic import command

        command.upgrade(config(db), revision or "head")


def require_current(database: Database) -> None:
    with database.read() as db:
        if revision_of(db) != newest():
            raise SetupError("the database's schema is missing or out of date; run `optserve migrate`")


def revision_of(db: Connection) -> str | None:
    is_begun = inspect(db).has_table("alembic_version")
    found: str | None = db.scalar(text("SELECT version_num FROM alembic_version")) if is_begun else None
    if found is not None and found not in revisions():
        raise SetupError(f"the database has schema {found}, from a newer optserve; upgrade this one")
    return found


def newest() -> str:
    return revisions()[-1]


@cache
def revisions() -> list[str]:
    """The oldest first. Each file's name starts with its own."""
    return sorted(path.name.partition("_")[0] for path in Path(__file__).parent.glob("versions/[0-9]*.py"))
