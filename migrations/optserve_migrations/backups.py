"""A backup is a folder with a SQLite file and the blobs that its rows name, whatever it was taken from."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from obstore.exceptions import BaseError as StorageError
from sqlalchemy import URL, Connection, Table, create_engine, inspect, select
from sqlalchemy.pool import NullPool

from optserve_migrations import checksums, migrate, revision_of, upgrade
from optserve_migrations.copying import copy_rows
from optserve_store import datasets, indexes, tables
from optserve_store.blobs import Blobs
from optserve_store.database import Database, to_json
from optserve_store.errors import SetupError
from optserve_store.settings import MIB
from optserve_store.storage.folders import OWNERS
from optserve_store.tables import State
from optserve_store.tags import tags

# As in the home of `optserve serve`.
DATABASE, BLOBS = "optserve.db", "blobs"

# The first three are about processes that a restored server will not have. Checkpoints are replaced faster
# than they could be copied, and a job without one starts again. A session may since have been ended.
LEFT_OUT = ("workers", "hosts", "ranks", "checkpoints", "sessions")
ROUNDS = 50
CHUNK_BYTES = 8 * MIB


class Holding(NamedTuple):
    """A folder of blobs that does not change for as long as the row that owns it lasts."""

    table: Table
    id: str
    prefix: str


def back_up(database: Database, blobs: Blobs, folder: Path) -> None:
    """Copy the state of one moment, while the server goes on working.

    Blobs are written before their row, and deleted after it. So a folder is whole if its row is still there
    once it has been copied. If one is not, we go on to a later moment, which needs only what is new.
    """
    with database.read() as db:
        if (revision := revision_of(db)) is None:
            raise SetupError("the database is empty; check OPTSERVE_DATABASE_URL, or --home")
        wanted = set(_holdings(db))
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise SetupError(f"{folder} is not empty; name a new folder")
    folder.chmod(0o700)
    copies = Blobs(str(folder / BLOBS))
    # Most are copied before any snapshot, since the database can reuse no space while one lasts.
    held = {each for each in wanted if _copy(each, database, blobs, copies)}
    for _ in range(ROUNDS):
        with _snapshot(database) as db:
            wanted = set(_holdings(db))
            held |= {each for each in wanted - held if _copy(each, database, blobs, copies)}
            if wanted <= held:
                _write_rows(db, revision, folder / DATABASE)
                break
    else:
        raise SetupError("files were deleted faster than they could be copied; try again at a quieter time")
    for each in held - wanted:
        copies.delete(each.prefix)
    checksums.write(folder)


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
    for id, url, arrays in db.execute(select(table.c.id, table.c.url, table.c.arrays)):
        if url is None:
            yield Holding(table, id, datasets.source_prefix(id))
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
    folder, failure = copies.path(holding.prefix), None
    try:
        blobs.copy(holding.prefix, folder)
    except (FileNotFoundError, StorageError) as error:
        failure = error
    with database.read() as db:
        if db.scalar(select(holding.table.c.id).filter_by(id=holding.id)) is None:
            copies.delete(holding.prefix)
            return False
    if failure:
        raise failure
    if not any(folder.iterdir()):
        raise SetupError(
            f"the storage has no {holding.prefix}; check OPTSERVE_STORAGE_URL, or delete {holding.id}"
        )
    copies.publish(holding.prefix)
    return True


def _write_rows(db: Connection, revision: str, path: Path) -> None:
    path.touch()
    with opened(path, "rw") as copy:
        migrate(copy, revision)
        copy_rows(db, copy, but=LEFT_OUT)


@contextmanager
def opened(path: Path, mode: str = "ro") -> Iterator[Connection]:
    """One transaction on a SQLite file that stands alone, with no journal beside it."""
    url = URL.create("sqlite", database=path.resolve().as_uri(), query={"mode": mode, "uri": "true"})
    with create_engine(url, poolclass=NullPool, json_serializer=to_json, hide_parameters=True).begin() as db:
        yield db


def restore(folder: Path, database: Database, blobs: Blobs) -> None:
    """Fill an empty database, and bring it up to date. If this fails the database is still empty."""
    with database.read() as db:
        if inspect(db).get_table_names():
            raise SetupError("the database is not empty; restore into a new one, before `migrate` or `serve`")
    names = checksums.verified(folder, last=DATABASE)
    _require_unused(blobs, folder / BLOBS)
    with opened(folder / DATABASE) as source:
        revision = revision_of(source)
        asyncio.run(_upload(folder, names[:-1], blobs))
        with database.write() as db:
            migrate(db, revision)
            copy_rows(source, db)
            migrate(db)
    upgrade(database)  # For what cannot be done in a transaction.


def _require_unused(blobs: Blobs, own: Path) -> None:
    """Two servers would delete each other's files. Those of a restore that was cut short may be there."""
    for root in OWNERS:
        for id in blobs.folders(root):
            for prefix in (f"{root}/{id}/{name}" for name in blobs.folders(f"{root}/{id}")):
                if not (own / prefix).is_dir():
                    raise SetupError(f"the storage is not empty ({prefix}); restore into a new one")


async def _upload(folder: Path, names: list[str], blobs: Blobs) -> None:
    for name in names:
        await blobs.receive(name.removeprefix(f"{BLOBS}/"), _chunks(folder / name))


async def _chunks(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
