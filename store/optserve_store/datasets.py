"""Datasets: a file that was uploaded or is on S3, and the arrays that a worker parses it into."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, Select, exists, null, select

from optserve import InputError, data
from optserve_store import leases, projects, rows, s3, tables
from optserve_store.changes import announce
from optserve_store.errors import Conflict, NotFound
from optserve_store.rows import Idempotency, Page, Work
from optserve_store.storage import quota
from optserve_store.storage.uploads import Twin, Upload
from optserve_store.store import Store
from optserve_store.tables import UNFINISHED, State, datasets

SOURCE_FILE = "file"
TWIN_SECONDS, _PAUSE_SECONDS = 30.0, 0.1

# The columns by which work names a dataset that it needs.
USERS = (
    datasets.c.like_id,
    tables.jobs.c.validation_id,
    *(table.c.dataset_id for table in (tables.jobs, tables.grades, tables.predictions, tables.batches)),
)

# In a query of jobs: the job's dataset has not ended, so the job has to wait.
BEING_PARSED = exists().where(
    datasets.c.id.in_([tables.jobs.c.dataset_id, tables.jobs.c.validation_id]),
    datasets.c.state.in_(UNFINISHED),
)


@dataclass(frozen=True)
class Dataset(Work):
    name: str
    size: int | None
    sha256: str | None
    options: dict[str, Any]
    description: dict[str, Any] | None
    arrays: str | None
    format_version: int | None
    url: str | None
    like_id: str | None
    overview: dict[str, Any] | None

    @cached_property
    def described(self) -> data.Description | None:
        return None if self.description is None else data.Description.from_json(self.description)


_MOST_KEPT = 16
_lately: dict[tuple[Store, str], tuple[float, Dataset]] = {}


def prefix(id: str) -> str:
    """Where a dataset's blobs are. Nothing that a user wrote is part of a key."""
    return f"datasets/{id}"


def source_prefix(id: str) -> str:
    return f"{prefix(id)}/source"


def arrays_prefix(id: str, attempt: int) -> str:
    # Each attempt has its own, so one that was given up cannot overwrite its successor's files.
    return f"{prefix(id)}/arrays-{attempt}"


def read_options(options: dict[str, Any]) -> data.ReadOptions:
    """An upload's options, but for those that name other datasets."""
    return data.ReadOptions(**{name: value for name, value in options.items() if name not in ("like", "y")})


async def upload(
    store: Store,
    chunks: AsyncIterator[bytes],
    name: str,
    options: dict[str, Any],
    idempotency_key: str | None,
    expected_bytes: int = 0,
) -> Dataset:
    """Store a file and queue its parsing. The row comes last, so it never points at nothing."""
    id, digest, size = rows.new_id("ds"), hashlib.sha256(), 0
    # A repeat is read only for its digest, so it takes no room, and a full quota does not refuse it.
    room = await _room(store, id, options, idempotency_key, expected_bytes)

    async def measured() -> AsyncIterator[bytes]:
        nonlocal size
        async for chunk in chunks:
            digest.update(chunk)
            size += len(chunk)
            if room:
                await room.reach(size)
            yield chunk

    if room:
        await _receive(store, id, room, measured())
    else:
        async for _ in measured():
            pass
    content = {"name": name, "size": size, "sha256": digest.hexdigest(), "options": options}
    once = Idempotency.of(idempotency_key, content)
    if room:
        return await asyncio.to_thread(_complete, store, id, room, content, once)
    if (row := await asyncio.to_thread(rows.replay, store.database, datasets, once)) is None:
        raise Conflict("the dataset that this Idempotency-Key created was deleted just now; send it again")
    return Dataset(**row)


async def _room(store: Store, id: str, options: dict[str, Any], key: str | None, size: int) -> Upload | None:
    """None for a repeat. Under a quota, one waits for the first, unless that seems to have stalled."""
    for _ in range(round(TWIN_SECONDS / _PAUSE_SECONDS)):
        with suppress(Twin):
            return await asyncio.to_thread(_begin, store, id, options, key, size)
        await asyncio.sleep(_PAUSE_SECONDS)
    return await asyncio.to_thread(Upload, store, id, size)


def _begin(store: Store, id: str, options: dict[str, Any], key: str | None, size: int) -> Upload | None:
    with suppress(rows.KeyReused):  # No request has this hash, so that says that the key is known.
        rows.replay(store.database, datasets, None if key is None else Idempotency(key, ""))
        _check_others(store, options)
        return Upload(store, id, size, key)
    return None


async def _receive(store: Store, id: str, room: Upload, chunks: AsyncIterator[bytes]) -> None:
    try:
        async with room.renewed():
            await store.blobs.receive(f"{source_prefix(id)}/{SOURCE_FILE}", chunks)
    except BaseException:  # Also when the request is cancelled.
        try:
            await asyncio.to_thread(store.blobs.delete, prefix(id))
        finally:
            await asyncio.to_thread(room.abandon)
        raise


def _complete(
    store: Store, id: str, room: Upload, content: dict[str, Any], once: Idempotency | None
) -> Dataset:
    dataset = None
    try:
        content = content | {"stored_bytes": content["size"]}
        dataset = Dataset(**_register(store, id, content, once, room.complete))
        return dataset
    finally:
        # The upload's row decides, since a commit that seemed to fail may have gone through.
        if (dataset is None or dataset.id != id) and room.abandon():
            store.blobs.delete(prefix(id))


def link(store: Store, url: str, name: str, options: dict[str, Any], idempotency_key: str | None) -> Dataset:
    """Queue the fetching and parsing of what is at an address on S3."""
    content = {"name": name or url.rstrip("/").rpartition("/")[2][:255], "url": url, "options": options}
    once = Idempotency.of(idempotency_key, content)

    def accept() -> RowMapping:
        s3.check(projects.settings(store), url, "read")
        _check_others(store, options)
        quota.admit(store)
        return _register(store, rows.new_id("ds"), content, once)

    return Dataset(**rows.repeatable(store.database, datasets, once, accept))


def _check_others(store: Store, options: dict[str, Any]) -> None:
    if "like" in options:
        usable(store, options["like"], "like")
    if "y" in options and not usable(store, options["y"], "y").ended:
        raise Conflict(f"dataset {options['y']} is still being parsed; wait for it with `Prefer: wait`")


def _register(
    store: Store,
    id: str,
    content: dict[str, Any],
    once: Idempotency | None,
    along: Callable[[Connection], None] | None = None,
) -> RowMapping:
    like_id = content["options"].get("like")

    def accompany(db: Connection) -> None:
        hold(db, like=like_id, y=content["options"].get("y"))
        if along:
            along(db)

    row = rows.create(store.database, datasets, once, accompany, id=id, like_id=like_id, **content)
    store.broker.wake(row["pool"])
    return row


def get(store: Store, id: str) -> Dataset:
    with store.database.read() as db:
        return find(db, id)


def find(db: Connection, id: str) -> Dataset:
    return Dataset(**rows.find(db, datasets, id))


def usable(store: Store, id: str, field: str = "dataset") -> Dataset:
    """The dataset that a request names in `field`. It may still be parsing."""
    try:
        dataset = get(store, id)
    except NotFound as error:
        raise InputError(str(error), field=field) from None
    if dataset.state == State.FAILED:
        raise InputError(f"dataset {dataset.id} could not be read: {dataset.error}", field=field)
    return dataset


def lately_usable(store: Store, id: str, field: str = "dataset") -> Dataset:
    """`usable`, for work that holds the dataset. One that is ready never changes, but may just have gone."""
    read_at, kept = _lately.get((store, id), (0.0, None))
    if kept is not None and time.monotonic() - read_at <= projects.STALE_SECONDS:
        return kept
    if len(_lately) >= _MOST_KEPT:
        _lately.clear()
    if (dataset := usable(store, id, field)).ended:
        _lately[store, id] = time.monotonic(), dataset
    return dataset


def hold(db: Connection, **ids: str | None) -> None:
    """Call this in the transaction that adds work, with the datasets that its fields name."""
    for field, id in ids.items():
        rows.hold(db, datasets, id, field)


@contextmanager
def opened(store: Store, dataset: Dataset) -> Iterator[data.Dataset]:
    """The arrays of a small, ready dataset, for a process that keeps no cache of remote files."""
    assert dataset.arrays is not None
    if not store.blobs.remote:
        yield data.Dataset.open(store.blobs.path(dataset.arrays))
        return
    with TemporaryDirectory(prefix="optserve-") as folder:
        store.blobs.copy(dataset.arrays, Path(folder))
        yield data.Dataset.open(Path(folder))


def page(store: Store, limit: int, after: str | None, sha256: str | None = None) -> Page[Dataset]:
    """Newest first, each with its `overview` and no `description`, which may be megabytes long."""
    columns = (null().label(each.name) if each.name == "description" else each for each in datasets.c)
    query = select(*columns).order_by(datasets.c.id.desc()).limit(limit + 1)
    query = query.where(datasets.c.id < after) if after else query
    query = query.where(datasets.c.sha256 == sha256) if sha256 else query
    with store.database.read() as db:
        found = [Dataset(**row) for row in db.execute(query.where(*rows.visible(db, datasets))).mappings()]
    return Page.cut(found, limit, lambda dataset: dataset.id)


def remove(store: Store, id: str, *conditions: ColumnElement[bool]) -> None:
    """Delete a dataset that no unfinished work needs. Jobs that have ended keep their results."""
    try:
        with store.database.write() as db:
            dataset = find(db, id)
            rows.remove(db, datasets, id, *conditions)
            if user := waiting_for(db, id) or _waiting_for_target(db, id, dataset.project):
                raise Conflict(f"{user} still needs this dataset; wait for it, or cancel it")
            announce(db, id)
    except Conflict:
        store.broker.wake(dataset.pool)  # A worker may have passed it over while it was locked.
        raise
    _lately.clear()
    store.blobs.delete(prefix(id))


def waiting_for(db: Connection, id: str) -> str | None:
    """The id of some unfinished work that needs this dataset."""
    for column in USERS:
        work = column.table.c
        if user := db.scalar(select(work.id).where(column == id, work.state.in_(UNFINISHED)).limit(1)):
            return str(user)
    return None


def _waiting_for_target(db: Connection, id: str, project: str) -> str | None:
    """A dataset that has yet to copy its `y` from this one."""
    unparsed = select(datasets.c.id, datasets.c.project, datasets.c.options)
    found = db.execute(unparsed.where(datasets.c.state.in_(UNFINISHED))).all()
    return next((row.id for row in found if (row.project, row.options.get("y")) == (project, id)), None)


def drop_unused_arrays(store: Store, id: str, last_attempt: int) -> None:
    """Delete what attempts up to this one, all of which are over, wrote in vain."""
    # The row decides, since a commit that seemed to fail may have gone through.
    try:
        dataset = get(store, id)
    except NotFound:
        store.blobs.delete(prefix(id))
        return
    for attempt in range(1, last_attempt + 1):
        pending = dataset.state == State.RUNNING and dataset.attempt == attempt
        if not pending and (arrays := arrays_prefix(id, attempt)) != dataset.arrays:
            store.blobs.delete(arrays)


@cache
def next_in_line(pool: str) -> Select[str]:
    """A test file waits for the training file that it is read like."""
    other = datasets.alias()
    is_waiting = exists().where(other.c.id == datasets.c.like_id, other.c.state.in_(UNFINISHED))
    return leases.next_in_line(datasets, pool, ~is_waiting)
