"""Gives the space of deleted rows back to the system. SQLite would otherwise only reuse it."""

import logging
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

from optserve_store.database import Database

log = logging.getLogger(__name__)

_INCREMENTAL = 2
# Writers wait while this many pages move. Fewer free pages than this are left for new rows.
PAGES_AT_A_TIME = 256


def prepare(database: Database) -> None:
    """Make the file one that can shrink. This rewrites it, once, which takes room for a copy."""
    with database.read() as db:
        if database.is_sqlite and _pragma(db, "auto_vacuum") != _INCREMENTAL:
            try:
                db.exec_driver_sql(f"PRAGMA auto_vacuum={_INCREMENTAL}")
                db.exec_driver_sql("VACUUM")
            except OperationalError as error:
                log.warning("The database's file cannot shrink until the next migration (%s)", error.orig)
            _empty_journal(db)


def shrink(database: Database) -> None:
    with database.read() as db:
        can_shrink = database.is_sqlite and _pragma(db, "auto_vacuum") == _INCREMENTAL
        steps = _pragma(db, "freelist_count") // PAGES_AT_A_TIME if can_shrink else 0
    for _ in range(steps):
        with database.write() as db:
            # It frees one page each time it is stepped, and only a script is stepped to its end.
            driver: Any = db.connection.driver_connection
            driver.executescript(f"PRAGMA incremental_vacuum({PAGES_AT_A_TIME})")
    if steps:
        with database.read() as db:
            _empty_journal(db)


def _empty_journal(db: Connection) -> None:
    """Writers wait while this waits for readers, so it soon gives way to a long one, such as a backup."""
    usual = _pragma(db, "busy_timeout")
    _pragma(db, "busy_timeout=200")
    try:
        _pragma(db, "wal_checkpoint(TRUNCATE)")
    finally:
        _pragma(db, f"busy_timeout={usual}")


def _pragma(db: Connection, text: str) -> int:
    return int(db.exec_driver_sql(f"PRAGMA {text}").scalar_one())
