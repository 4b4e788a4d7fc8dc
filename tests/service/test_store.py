"""The lifecycle's races, played out one statement at a time, and the stored formats."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from obstore.store import MemoryStore, S3Store
from sqlalchemy import func, select
from sqlalchemy.exc import OperationalError

from optserve.data import Roles
from optserve_api.jobs.schemas import Result
from optserve_migrations import require_current, upgrade
from optserve_store import jobs, keys, leases, packing, rows, starts, tables, trace
from optserve_store.blobs import Blobs
from optserve_store.changes import announce
from optserve_store.database import Database
from optserve_store.errors import SetupError
from optserve_store.leases import Lease, LeaseLost
from optserve_store.store import Store
from optserve_store.tables import State
from optserve_worker.child.__main__ import Inbox, _while_idle
from optserve_worker.child.parsing import Parsing
from optserve_worker.child.shelf import Shelf
from optserve_worker.child.thinning import BYTES_PER_SECOND, FREE_BYTES, SMALL_BYTES, Pacing, Thinning
from optserve_worker.process import SolverProcess
from optserve_worker.rescuer import rescue
from tests.service.examples import TABLE_B

OVERDUE = -1.0


def enqueue(store: Store) -> str:
    spec = {"nodes": 1, "problem": {"kind": "linear"}}
    values = {"id": rows.new_id("job"), "dataset_id": "none", "spec": spec, "spec_version": 1}
    return rows.create(store.database, tables.jobs, None, **values)["id"]


def claim(store: Store, seconds: float = 60) -> Lease | None:
    with store.database.write() as db:
        row = leases.claim(db, tables.jobs, jobs.next_in_line("cpu"), seconds)
    return Lease(tables.jobs, row["id"], row["attempt"], seconds) if row else None


def test_migrations_build_the_declared_schema(store: Store) -> None:
    upgrade(store.database)
    with store.database.read() as db:
        assert compare_metadata(MigrationContext.configure(db), tables.metadata) == []


def test_a_schema_that_is_missing_or_newer_is_refused(database_url: str) -> None:
    database = Database(database_url)
    with pytest.raises(SetupError, match="optserve migrate"):
        require_current(database)
    upgrade(database)
    with database.write() as db:
        db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(SetupError, match="newer"):
        upgrade(database)


def test_racing_workers_claim_each_job_once(store: Store) -> None:
    ids = [enqueue(store) for _ in range(20)]

    with ThreadPoolExecutor(6) as pool:
        claimed = [lease.id for lease in pool.map(claim, [store] * 40) if lease]

    assert sorted(claimed) == ids


def test_late_writes_from_a_rescued_attempt_are_refused(store: Store) -> None:
    id = enqueue(store)
    old = claim(store, OVERDUE)
    rescue(store.database)
    new = claim(store)
    rescue(store.database)
    before = jobs.get(store, id)

    for write in (leases.renew, leases.hand_back, lambda db, lease: leases.end(db, lease, State.FINISHED)):
        with pytest.raises(LeaseLost), store.database.write() as db:
            write(db, old)

    assert jobs.get(store, id) == before
    assert (before.state, before.attempt, new.attempt) == ("running", 2, 2)


def test_a_failed_transaction_leaves_nothing(store: Store) -> None:
    id = enqueue(store)

    def write_without_a_lease() -> None:
        with store.database.write() as db:
            trace.add_metrics(db, id, [(0, 0.0, None, None, {})])
            leases.renew(db, Lease(tables.jobs, id, 1, 60))

    with pytest.raises(LeaseLost):
        write_without_a_lease()
    with store.database.read() as db:
        assert trace.metrics_page(db, id, 10, -1).items == []


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_connection_lost_while_storing_metrics_is_an_outage_like_any_other(store: Store) -> None:
    id = enqueue(store)

    def write_after_losing_the_connection() -> None:
        with store.database.write() as db, store.database.read() as other:
            other.execute(select(func.pg_terminate_backend(db.scalar(select(func.pg_backend_pid())), 60_000)))
            trace.add_metrics(db, id, [(0, 0.0, 1.0, 1.0, {})])

    with pytest.raises(OperationalError):
        write_after_losing_the_connection()
    assert jobs.get(store, id).state == "queued"


def test_a_job_whose_workers_keep_vanishing_fails(store: Store) -> None:
    id = enqueue(store)
    while claim(store, OVERDUE):
        rescue(store.database)

    job = jobs.get(store, id)
    assert (job.state, job.attempt) == ("failed", leases.MAX_EXPIRIES)
    assert "stopped answering" in job.error


def test_handing_back_uses_up_nothing(store: Store) -> None:
    id = enqueue(store)
    for _ in range(leases.MAX_EXPIRIES + leases.MAX_CRASHES):
        lease = claim(store)
        with store.database.write() as db:
            leases.hand_back(db, lease)

    assert jobs.get(store, id).state == "queued"


def test_a_cancel_outlives_the_worker_that_never_saw_it(store: Store) -> None:
    id = enqueue(store)
    claim(store)
    assert jobs.cancel(store, id).state == "running"

    rescue(store.database, overdue_only=False)

    assert jobs.get(store, id).state == "cancelled"
    assert claim(store) is None


def test_a_job_with_no_bound_is_salvaged_with_the_method_that_ran(store: Store) -> None:
    id, lease = enqueue(store), claim(store, OVERDUE)
    with store.database.write() as db:
        leases.renew(db, lease, progress={"method": "arc", "iteration": 1, "lower_bound": None})
        trace.add_metrics(db, id, [(0, 0.0, 2.0, 2.0, {}), (1, 0.1, None, None, {})])
        trace.add_iterates(db, id, {0: b"x"})
    jobs.cancel(store, id)

    rescue(store.database)

    result = Result(**jobs.get(store, id).result)
    assert (result.method, result.objective, result.best_iteration) == ("arc", 2.0, 0)
    assert (result.lower_bound, result.gap, result.gradient_norm) == (None, None, None)


def test_deleting_a_job_frees_its_trace(store: Store) -> None:
    id = enqueue(store)
    with store.database.write() as db:
        trace.add_metrics(db, id, [(0, 0.0, 1.0, 1.0, {})])
        trace.add_iterates(db, id, {0: b"x"})
        trace.add_labels(db, id, b"x")
        starts.save(db, id, {})

    jobs.remove(store, id)

    with store.database.read() as db:
        of_jobs = [table for table in tables.metadata.sorted_tables if "job_id" in table.c]
        assert not any(db.scalar(select(func.count()).select_from(table)) for table in of_jobs)


def test_a_commit_wakes_a_listener(store: Store) -> None:
    async def hear() -> list[str]:
        heard: list[str] = []
        listening = asyncio.create_task(store.database.changes.listen(heard.append))
        # Again and again, since there is no telling when the listener has connected.
        async with asyncio.timeout(60):
            while not heard:
                await asyncio.to_thread(send)
        listening.cancel()
        return heard

    def send() -> None:
        with store.database.write() as db:
            announce(db, "job_1")

    assert set(asyncio.run(hear())) == {"job_1"}


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_solver_that_stops_halfway_through_a_reply_does_not_hold_its_worker(store, tmp_path, monkeypatch):
    frozen = tmp_path / "frozen"
    frozen.write_text("#!/bin/sh\nprintf 'half a message'\nexec sleep 600\n")
    frozen.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(frozen))
    store.settings = store.settings.model_copy(update={"lease_seconds": 1})
    process = SolverProcess(store)

    reply = process.receive(60)

    process.kill()
    assert "froze" in reply.cause


def test_a_solver_process_stops_warming_up_as_soon_as_a_request_waits() -> None:
    inbox, taken = Inbox(), []

    def steps():
        for step in range(5):
            taken.append(step)
            yield inbox.put("a request") if step == 1 else None

    _while_idle(warm_up := steps(), inbox)
    assert taken == [0, 1]
    inbox.get()
    _while_idle(warm_up, inbox)
    assert taken == [0, 1, 2, 3, 4]


def test_keys_are_stored_only_as_digests(store: Store) -> None:
    _, secret = keys.create(store.database, "a name")

    with store.database.read() as db:
        assert keys.caller(db, secret)
    assert secret not in repr(keys.page(store.database, 10, None))


def test_remote_datasets_pass_between_workers_through_their_caches(tmp_path, monkeypatch) -> None:
    bucket = MemoryStore()
    monkeypatch.setattr(S3Store, "from_url", lambda url: bucket)
    first, second = (Blobs("s3://bucket", tmp_path / name) for name in ("first", "second"))
    bucket.put("datasets/a/source/file", TABLE_B.encode())

    Parsing("datasets/a/source", "datasets/a/arrays-1").store(first, tmp_path)

    design = Shelf(second).open("datasets/a/arrays-1").design(Roles(target="y"))
    assert design.y.tolist() == [2, 3, 5, 9]
    assert not first.path("datasets/a/source").exists()
    Blobs("s3://bucket").delete("datasets/a")
    assert bucket.list().collect() == []


def test_version_1_solutions_stay_readable() -> None:
    header = b'{"w":[{"$array":[1,1]},{"$array":[1]}],"b":0.5,"names":{"$range":[1,3]}}'
    numbers = bytes.fromhex("000000000000f03f00000000000000c0")
    stored = b"OSV1" + len(header).to_bytes(4, "little") + header + numbers

    assert packing.unpack(stored, lists=True) == {"w": [[[1.0]], [-2.0]], "b": 0.5, "names": ["1", "2"]}
    assert (
        packing.pack({"w": [np.array([[1.0]]), np.array([-2.0])], "b": 0.5, "names": range(1, 3)}) == stored
    )
    assert packing.pack(packing.unpack(stored)) == stored
    with pytest.raises(ValueError, match="newer"):
        packing.unpack(stored.replace(b"OSV1", b"OSV3"))


def test_version_2_holds_only_the_entries_of_an_array_that_is_mostly_zeros() -> None:
    header = b'{"w":{"$array":[2,200],"entries":1},"b":{"$array":[1]}}'
    numbers = bytes.fromhex("000000000000f03f 0101000000000000 00000000000000c0")
    stored = b"OSV2" + len(header).to_bytes(4, "little") + header + numbers
    w = np.zeros((2, 200), order="F")
    w[1, 57] = 1

    assert packing.pack({"w": w, "b": np.array([-2.0])}) == stored
    assert packing.unpack(stored, lists=True) == {"w": w.tolist(), "b": [-2.0]}
    assert packing.unpack(packing.pack({"w": 0 * w}), lists=True) == {"w": (0 * w).tolist()}


@pytest.mark.parametrize("size", [SMALL_BYTES, SMALL_BYTES + 1, 4 * FREE_BYTES])
def test_large_iterates_are_stored_at_the_pace_of_the_solve(size: int) -> None:
    pacing, iterate = Pacing(5.0), bytes(size)

    kept = sum(pacing.afforded(lambda: iterate, 5 + k / 100) is not None for k in range(1001))

    assert kept == (1001 if size <= SMALL_BYTES else (FREE_BYTES + 10 * BYTES_PER_SECOND) // size)


@pytest.mark.parametrize("room", [0, 1, 2, 16, 170, 100_000])
def test_thinning_starts_whole_and_stays_within_its_budget(room: int) -> None:
    thinning = Thinning(budget=room * 1000, iterate_bytes=1000)

    kept = [k for k in range(300_000) if thinning.keeps(k)]

    whole = max(1, min(500, room // 2))
    assert kept[:whole] == list(range(whole))
    assert len(kept) <= max(1, room)
    assert room <= 2 or kept[-1] > 50_000
