"""Deletion and sweeping on a real S3 server."""

from collections.abc import Iterator

import pytest

from optserve_migrations import upgrade
from optserve_store import datasets, purging, rows, tables
from optserve_store.blobs import Blobs
from optserve_store.settings import Settings
from optserve_store.storage import multipart
from optserve_store.storage.tables import uploads
from optserve_store.storage.uploads import Upload
from optserve_store.store import Store
from optserve_store.tables import State
from tests.service.bucket import bucket  # noqa: F401
from tests.service.holdings import change, files, litter, project, sweep, upload, work


@pytest.fixture
def store(bucket, tmp_path) -> Iterator[Store]:  # noqa: F811
    urls = {"database_url": f"sqlite:///{tmp_path}/db", "storage_url": f"s3://lake/{tmp_path.name}"}
    store = Store(Settings(broker_url="memory://", **urls))
    upgrade(store.database)
    yield store
    store.database.engine.dispose()


def test_what_was_left_is_deleted_and_nothing_else(store: Store) -> None:
    kept = litter(store)
    sweep(store)
    assert files(store) == kept


def test_only_multipart_uploads_that_are_known_to_be_over_are_aborted(store: Store, tmp_path) -> None:
    Upload(store, killed := rows.new_id("ds"), 1)
    change(store, uploads, expires_at=0)
    Upload(store, under_way := rows.new_id("ds"), 1)
    running, failed = (work(store, tables.datasets, state) for state in (State.RUNNING, State.FAILED))
    kept = {f"datasets/{id}/source/file" for id in (under_way, running, rows.new_id("ds"))} | {"other"}
    for key in kept | {f"datasets/{id}/source/file" for id in (killed, failed)}:
        multipart._client().create_multipart_upload(Bucket="lake", Key=f"{tmp_path.name}/{key}")
    sweep(store)
    assert {key for key, _ in multipart.unfinished(store.storage_url)} == kept


def test_deleting_frees_the_objects_and_a_workers_copy(store: Store, tmp_path) -> None:
    team, worker = project(store), Blobs(store.storage_url, tmp_path / "cache")
    first, second = (datasets.source_prefix(upload(team, 10).id) for _ in range(2))
    datasets.remove(team, worker.fetch(first).parent.name)
    worker.fetch(second)
    for prefix in first, second:
        worker.evict_if_deleted(prefix)
    assert (worker.path(first).exists(), worker.path(second).exists()) == (False, True)
    purging.delete_project(store, "team", purge=True)
    assert files(store) == set()
