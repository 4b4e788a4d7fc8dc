"""Migrations and backups, on both databases, with the rows that releases really stored."""

import shutil
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import Connection, delete, func, inspect, select, update

import optserve_api.app  # noqa: F401 (with it, every table is declared)
from optserve_migrations import backups, checksums, migrate, require_current, revision_of, revisions, upgrade
from optserve_migrations.copying import copy_rows, tables_of
from optserve_store import datasets, tables
from optserve_store.blobs import Blobs
from optserve_store.database import Database
from optserve_store.errors import SetupError
from optserve_store.settings import Settings
from optserve_store.store import Store
from tests import releases

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def unpacked(release: Path, home: Path) -> Path:
    releases.unpack(release, home)
    (home / releases.ACCOUNT).unlink()
    with backups.opened(home / backups.DATABASE, "rw") as db:
        db.execute(delete(tables.metrics).where(tables.metrics.c.iteration > 9))  # Thousands, all alike.
    return home


@pytest.fixture(scope="module")
def sample(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The newest release's home, brought up to date, with a project more, and made to pass for a backup."""
    home = unpacked(releases.SAMPLES[-1], tmp_path_factory.mktemp("sample"))
    with backups.opened(home / backups.DATABASE, "rw") as db:
        migrate(db)
        db.execute(tables.projects.insert(), {"name": "other", "created_at": 1, "max_storage_bytes": 2**40})
        db.execute(update(tables.batches).values(project="other", stored_bytes=2**35))
    checksums.write(home)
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


@pytest.mark.parametrize(
    ("release", "revision"),
    [(releases.SAMPLES[0], revisions()[0]), *((release, None) for release in releases.SAMPLES)],
    ids=lambda value: getattr(value, "name", value or "its own"),
)
def test_the_first_schema_and_each_releases_reach_the_declared_one_with_their_rows(
    database: Database, tmp_path: Path, release: Path, revision: str | None
) -> None:
    home = unpacked(release, tmp_path / "home")
    with backups.opened(home / backups.DATABASE) as source, database.write() as db:
        migrate(db, revision or revision_of(source))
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
    subprocess.run(["sha256sum", "--check", "--quiet", checksums.NAME], cwd=backup, check=True)


def test_a_home_can_be_backed_up_before_it_is_migrated(tmp_path: Path) -> None:
    home, backup = unpacked(releases.SAMPLES[0], tmp_path / "home"), tmp_path / "backup"
    old, new = (Database(f"sqlite:///{folder}/{backups.DATABASE}") for folder in (home, tmp_path))

    backups.back_up(old, Blobs(f"{home}/blobs"), backup)
    backups.restore(backup, new, Blobs(f"{tmp_path}/blobs"))

    require_current(new)
    with old.read() as before, new.read() as after:
        assert revision_of(before) != revision_of(after)
        assert set(before.scalars(ids := select(tables.jobs.c.id))) == set(after.scalars(ids))
    for database in (old, new):
        database.engine.dispose()


def test_a_backup_moves_on_when_datasets_are_deleted_and_parsed_under_it(
    restored: Store, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    def set_state(state: str) -> None:
        with restored.database.write() as db:
            db.execute(update(tables.datasets).filter_by(id=parsed).values(state=state))

    def meddling(prefix: str, folder: Path) -> None:
        if doomed in prefix and pending:
            datasets.remove(restored, pending.pop())
            set_state("finished")
        copy(prefix, folder)

    with restored.database.read() as db:
        doomed, parsed, *_ = db.scalars(select(tables.datasets.c.id).order_by("id"))
    copy, pending = restored.blobs.copy, [doomed]
    set_state("running")
    monkeypatch.setattr(restored.blobs, "copy", meddling)

    backups.back_up(restored.database, restored.blobs, backup := tmp_path / "backup")

    with backups.opened(backup / backups.DATABASE) as db:
        assert doomed not in set(db.scalars(select(tables.datasets.c.id)))
    assert files_of(backup / "blobs/datasets") == files_of(tmp_path / "blobs/datasets")


@sqlite_only
def test_nothing_is_overwritten_or_shared(sample: Path, restored: Store, tmp_path: Path) -> None:
    with pytest.raises(SetupError, match="database is not empty"):
        backups.restore(sample, restored.database, restored.blobs)
    with pytest.raises(SetupError, match="not empty"):
        backups.back_up(restored.database, restored.blobs, sample)
    with pytest.raises(SetupError, match="OPTSERVE_STORAGE_URL"):
        backups.back_up(restored.database, Blobs(f"{tmp_path}/elsewhere"), tmp_path / "half")
    empty = Database(f"sqlite:///{tmp_path}/empty.db")
    restored.blobs.put("datasets/later/source/file", b"1,2")
    with pytest.raises(SetupError, match="storage is not empty"):
        backups.restore(sample, empty, restored.blobs)
    restored.blobs.delete("datasets/later")
    backups.restore(sample, empty, restored.blobs)  # As after one that was cut short.
    empty.engine.dispose()


def shorten(path: Path) -> None:
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))


def flip(path: Path) -> None:
    path.write_bytes((data := path.read_bytes())[:-1] + bytes([data[-1] ^ 1]))


@sqlite_only
@pytest.mark.parametrize("damage", [Path.unlink, shorten, flip])
@pytest.mark.parametrize("name", [checksums.NAME, backups.DATABASE, "X.npy"])
def test_a_damaged_backup_is_refused_before_anything_is_written(
    sample: Path, database: Database, tmp_path: Path, name: str, damage: Callable[[Path], None]
) -> None:
    damage(min(shutil.copytree(sample, backup := tmp_path / "backup").rglob(name)))

    with pytest.raises(SetupError, match=f"not a whole backup.*{name}"):
        backups.restore(backup, database, Blobs(f"{tmp_path}/blobs"))

    with database.read() as db:
        assert inspect(db).get_table_names() == []
    assert files_of(tmp_path / "blobs") == {}
