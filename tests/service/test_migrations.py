"""Migrations and backups, on both databases, with the rows that releases really stored."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import Connection, delete, func, select

import optserve_api.app  # noqa: F401 (with it, every table is declared)
from optserve_migrations import backups, migrate, require_current, revisions, upgrade
from optserve_migrations.copying import copy_rows, tables_of
from optserve_store import datasets, tables
from optserve_store.blobs import Blobs
from optserve_store.database import Database
from optserve_store.errors import SetupError
from optserve_store.settings import Settings
from optserve_store.store import Store
from tests import releases


@pytest.fixture(scope="module")
def sample(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The newest release's home, brought up to date."""
    releases.unpack(releases.SAMPLES[-1], home := tmp_path_factory.mktemp("sample"))
    with backups.opened(home / backups.DATABASE, "rw") as db:
        migrate(db)
        db.execute(delete(tables.metrics).where(tables.metrics.c.iteration > 9))  # Thousands, all alike.
    return home


@pytest.fixture
def database(database_url: str) -> Iterator[Database]:
    yield (database := Database(database_url))
    database.engine.dispose()


@pytest.fixture
def restored(sample: Path, database: Database, database_url: str, tmp_path: Path) -> Iterator[Store]:
    store = Store(
        Settings(database_url=database_url, broker_url="memory://", storage_url=f"{tmp_path}/blobs")
    )
    backups.restore(sample, store.database, store.blobs)
    yield store
    store.database.engine.dispose()


def rows_of(db: Connection) -> dict[str, list[dict[str, object]]]:
    ordered = {name: select(table).order_by(*table.primary_key) for name, table in tables_of(db).items()}
    return {name: list(map(dict, db.execute(query).mappings())) for name, query in ordered.items()}


def files_of(folder: Path) -> dict[Path, bytes]:
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("revision", revisions()[:-1])
def test_every_revision_reaches_the_declared_schema_with_its_rows(
    sample: Path, database: Database, revision: str
) -> None:
    with backups.opened(sample / backups.DATABASE) as source, database.write() as db:
        migrate(db, revision)
        copy_rows(source, db)
        before = rows_of(db)

    upgrade(database)

    with database.read() as db:
        strictly = MigrationContext.configure(db, opts={"compare_server_default": True})
        assert compare_metadata(strictly, tables.metadata) == []
        after = rows_of(db)
    assert before["jobs"]
    assert before["iterates"]
    for name, rows in before.items():
        assert len(after[name]) == len(rows), name
        assert all(new.items() >= old.items() for old, new in zip(rows, after[name], strict=True)), name


def test_migrations_may_race(database_url: str) -> None:
    databases, together = [Database(database_url) for _ in range(4)], threading.Barrier(4)

    def race(database: Database) -> None:
        together.wait()
        upgrade(database)
        require_current(database)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(race, databases))

    with databases[0].read() as db:
        assert db.scalar(select(func.count()).select_from(tables.projects)) == 1
    for database in databases:
        database.engine.dispose()


def test_a_restore_and_a_backup_keep_every_row_and_file(
    sample: Path, restored: Store, tmp_path: Path
) -> None:
    backups.back_up(restored.database, restored.blobs, backup := tmp_path / "backup")

    with (
        backups.opened(sample / backups.DATABASE) as first,
        backups.opened(backup / backups.DATABASE) as last,
    ):
        assert rows_of(last) == rows_of(first) | {name: [] for name in backups.LEFT_OUT}
    lasting = {
        path: data for path, data in files_of(sample / "blobs").items() if path.parts[0] != "checkpoints"
    }
    assert files_of(backup / "blobs") == lasting
    assert backup.stat().st_mode & 0o077 == 0


def test_a_backup_moves_on_when_a_dataset_is_deleted_under_it(
    restored: Store, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    with restored.database.read() as db:
        doomed = db.scalar(select(func.min(tables.datasets.c.id)))
    copy, pending = restored.blobs.copy, [doomed]

    def deleting(prefix: str, folder: Path) -> None:
        copy(prefix, folder)
        if doomed in prefix and pending:
            datasets.remove(restored, pending.pop())

    monkeypatch.setattr(restored.blobs, "copy", deleting)
    backups.back_up(restored.database, restored.blobs, backup := tmp_path / "backup")

    with backups.opened(backup / backups.DATABASE) as db:
        ids = set(db.scalars(select(tables.datasets.c.id)))
    assert doomed not in ids
    assert ids == {path.parts[0] for path in files_of(backup / "blobs/datasets")}


def test_nothing_is_overwritten_and_half_a_backup_is_no_backup(
    sample: Path, restored: Store, tmp_path: Path
) -> None:
    with pytest.raises(SetupError, match="not empty"):
        backups.restore(sample, restored.database, restored.blobs)
    with pytest.raises(SetupError, match="not empty"):
        backups.back_up(restored.database, restored.blobs, sample)
    with pytest.raises(SetupError, match="OPTSERVE_STORAGE_URL"):
        backups.back_up(restored.database, Blobs(f"{tmp_path}/elsewhere"), tmp_path / "half")
    with pytest.raises(SetupError, match="not a whole backup"):
        backups.restore(tmp_path / "half", restored.database, restored.blobs)
