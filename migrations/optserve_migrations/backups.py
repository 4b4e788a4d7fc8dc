"""A backup is a folder with a SQLite file and the blobs that its rows name, whatever it was taken from."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import URL, Connection, Table, create_engine, inspect, select
from sqlalchemy.pool import NullPool

from optserve_migrations import migrate, require_current, revision_of, upgrade
from optserve_migrations.copying import copy_rows
from optserve_store import datasets, indexes, tables
from optserve_store.blobs import Blobs
from optserve_store.database import Database, to_json
from optserve_store.errors import SetupError
from optserve_store.settings import MIB
from optserve_store.tables import UNFINISHED, State
from optserve_store.tags import tags

# As in the home of `optserve serve`.
DATABASE, BLOBS = "optserve.db", "blobs"

# These are about processes that a restored server will not have. Checkpoints are replaced faster than they
# could be copied, and a job without one starts again.
LEFT_OUT = ("workers", "hosts", "ranks", "checkpoints")
ROUNDS = 50
CHUNK_BYTES = 8 * MIB


class Holding(NamedTuple):
    """A folder of blobs that does not change for as long as the row that owns it lasts."""

    table: Table
    id: str
    prefix: str
    is_needed: bool = True


def back_up(database: Database, blobs: Blobs, folder: Path) -> None:
    """Copy the state of one moment, while the server goes on working.

    Blobs are written before their row, and deleted after it. So a folder is whole if its row is still there
    once it has been copied. If one is not, we go on to a later moment, which needs only what is new.
    """
    require_current(database)
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise SetupError(f"{folder} is not empty; name a new folder")
    folder.chmod(0o700)
    copies, held = Blobs(str(folder / BLOBS)), set[Holding]()
    for _ in range(ROUNDS):
        with _snapshot(database) as db:
            wanted = set(_holdings(db))
            held |= {each for each in wanted - held if _copy(each, database, blobs, copies)}
            if wanted <= held:
                for each in held - wanted:
                    copies.delete(each.prefix)
                _write_rows(db, folder / DATABASE)
                return
    raise SetupError("files were deleted faster than they could be copied; try again at a quieter time")


@contextmanager
def _snapshot(database: Database) -> Iterator[Connection]:
    with database.read() as db:
        db.exec_driver_sql(
            "BEGIN" if database.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"
        )
        try:
            yield db
        finally:
            db.rollback()


def _holdings(db: Connection) -> Iterator[Holding]:
    table = tables.datasets
    for id, state, url, arrays in db.execute(select(table.c.id, table.c.state, table.c.url, table.c.arrays)):
        if url is None:
            yield Holding(table, id, datasets.source_prefix(id), is_needed=state in UNFINISHED)
        if arrays is not None:
            yield Holding(table, id, arrays)
    for table in tables.metadata.tables.values():
        if "output" in table.c:
            for id, key in db.execute(select(table.c.id, table.c.output).where(table.c.output.is_not(None))):
                yield Holding(table, id, key.rpartition("/")[0])
    table = tables.jobs
    searches = select(table.c.id, table.c.attempt).join(tags).where(tags.c.tag == "kind=neighbors")
    for id, attempt in db.execute(searches.where(table.c.state == State.FINISHED)):
        yield Holding(table, id, indexes.prefix(id, attempt))


def _copy(holding: Holding, database: Database, blobs: Blobs, copies: Blobs) -> bool:
    """False if it has been deleted meanwhile."""
    folder, is_whole = copies.path(holding.prefix), False
    with suppress(FileNotFoundError):
        blobs.copy(holding.prefix, folder)
        is_whole = any(folder.iterdir()) or not holding.is_needed
    with database.read() as db:
        if db.scalar(select(holding.table.c.id).filter_by(id=holding.id)) is None:
            shutil.rmtree(folder)
            return False
    if not is_whole:
        raise SetupError(
            f"the storage has no {holding.prefix}; check OPTSERVE_STORAGE_URL, or delete {holding.id}"
        )
    copies.publish(holding.prefix)
    return True


def _write_rows(db: Connection, path: Path) -> None:
    # It gets its name last, so a backup that was cut short cannot be taken for a whole one.
    partial = path.with_suffix(".partial")
    partial.touch(mode=0o600)
    with opened(partial, "rw") as copy:
        migrate(copy)
        copy_rows(db, copy, but=LEFT_OUT)
    partial.rename(path)


@contextmanager
def opened(path: Path, mode: str = "ro") -> Iterator[Connection]:
    """One transaction on a SQLite file that stands alone, with no journal beside it."""
    url = URL.create("sqlite", database=path.resolve().as_uri(), query={"mode": mode, "uri": "true"})
    with create_engine(url, poolclass=NullPool, json_serializer=to_json, hide_parameters=True).begin() as db:
        yield db


def restore(folder: Path, database: Database, blobs: Blobs) -> None:
    """Fill an empty database, and bring it up to date. If this fails the database is still empty."""
    if not (folder / DATABASE).is_file():
        raise SetupError(f"{folder} has no {DATABASE}, so it is not a whole backup")
    with database.read() as db:
        if inspect(db).get_table_names():
            raise SetupError("the database is not empty; restore into a new one, before `migrate` or `serve`")
    with opened(folder / DATABASE) as source:
        revision = revision_of(source)
        if revision is None:
            raise SetupError(f"{folder / DATABASE} is not optserve's")
        asyncio.run(_upload(folder / BLOBS, blobs))
        with database.write() as db:
            migrate(db, revision)
            copy_rows(source, db)
            migrate(db)
    upgrade(database)  # For what cannot be done in a transaction.


async def _upload(folder: Path, blobs: Blobs) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        await blobs.receive(path.relative_to(folder).as_posix(), _chunks(path))


async def _chunks(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
