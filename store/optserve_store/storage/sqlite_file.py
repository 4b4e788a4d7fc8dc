"""Gives the space of deleted rows back to the system. SQLite would otherwise only reuse it."""

from typing import Any

from optserve_store.database import Database

_INCREMENTAL = 2
# Writers wait while this many pages move. Fewer free pages than this are left for new rows.
PAGES_AT_A_TIME = 256


def prepare(database: Database) -> None:
    """Make the file one that can shrink. This rewrites it, once."""
    if database.is_sqlite:
        with database.read() as db:
            if db.exec_driver_sql("PRAGMA auto_vacuum").scalar() != _INCREMENTAL:
                db.exec_driver_sql(f"PRAGMA auto_vacuum={_INCREMENTAL}")
                db.exec_driver_sql("VACUUM")
                db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def shrink(database: Database) -> None:
    if not database.is_sqlite:
        return
    with database.read() as db:
        steps = db.exec_driver_sql("PRAGMA freelist_count").scalar_one() // PAGES_AT_A_TIME
    for _ in range(steps):
        with database.write() as db:
            # It frees one page each time it is stepped, and only a script is stepped to its end.
            driver: Any = db.connection.driver_connection
            driver.executescript(f"PRAGMA incremental_vacuum({PAGES_AT_A_TIME})")
    if steps:
        with database.read() as db:
            db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
