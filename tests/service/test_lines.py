"""The order in which a worker takes its work. No solver process is started."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from sqlalchemy import insert, text, update

from optserve_store import batches, cluster, hindrances, jobs, leases, rows, tables
from optserve_store.database import Now
from optserve_store.settings import GIB
from optserve_store.tables import State
from optserve_worker.lines import Lines, is_timed_next
from optserve_worker.tasks import TASKS
from tests.service.rows import enqueue, statements


@pytest.fixture(autouse=True)
def _explaining_at_once(monkeypatch):
    monkeypatch.setattr(hindrances, "SOON_SECONDS", -1)


def add(store, table=tables.jobs, **columns):
    id = rows.new_id(table.name[:3])
    own = {"jobs": {"spec_version": 1, "memory": 0}, "batches": {"memory": 0}}.get(table.name, {})
    with store.database.write() as db:
        db.execute(insert(table).values(id=id, dataset_id="none", spec={}, created_at=Now(), **own | columns))
    return id


def project(store, name, **limits):
    with store.database.write() as db:
        db.execute(insert(tables.projects).values(name=name, created_at=Now(), **limits))
    return name


def timed_run(store):
    return add(store, timed=True, comparison_id="cmp_1")


def worker(store, pool="cpu", memory=8 * GIB):
    with store.database.write() as db:
        offer = {"cores": 1, "memory": memory, "devices": [{"name": "any", "memory": memory}]}
        listed = {"id": rows.new_id("worker"), "name": "", "pool": pool, "slots": 2, "offer": offer}
        db.execute(insert(tables.workers).values(**listed, expires_at=Now() + 600))
    return Lines(store, pool, TASKS, memory)


def take(lines):
    return lines.claim_beside_others(lines.waiting())


def end(store, task):
    with store.database.write() as db:
        leases.end(db, task.lease, State.FINISHED)


def test_brief_work_goes_first_and_the_rest_by_priority_and_age_after_one_look(store):
    lines = worker(store)
    low = enqueue(store, priority=-1)
    plain = [enqueue(store), add(store, tables.batches), enqueue(store)]
    high, highest = enqueue(store, priority=1), add(store, tables.batches, niceness=-2)
    grade = add(store, tables.grades)

    assert [take(lines).lease.id for _ in range(7)] == [grade, highest, high, *plain, low]
    with statements(store) as seen:
        assert take(lines) is None
    assert len(seen) == 1


def test_a_timed_run_is_overtaken_only_while_what_it_found_running_holds_it_up(store):
    lines = worker(store)
    add(store)
    first, second = timed_run(store), timed_run(store)
    later = [add(store), add(store, tables.batches), add(store)]

    with lines.at_work(long := take(lines)):
        overtaking = take(lines)
        assert overtaking.lease.id == later[0]
    end(store, long)
    with lines.at_work(overtaking):
        assert take(lines) is None
        grade = add(store, tables.grades)
        assert take(lines).lease.id == grade
    end(store, overtaking)
    assert "behind cmp_1" in jobs.get(store, later[2]).waiting
    assert "earlier runs" in jobs.get(store, second).waiting
    stranger = add(store, project=project(store, "other"))
    assert "cmp_1" not in jobs.get(store, stranger).waiting
    jobs.cancel(store, stranger)

    for id in (first, second):
        waiting = lines.waiting()
        run = lines.claim(waiting[0])
        assert (is_timed_next(waiting), run.lease.id) == (True, id)
        # Another worker passes over the next run. With SQLite, it is on the same machine.
        free = [head.id for head in worker(store).waiting()]
        assert free == ([] if store.database.is_sqlite else later[1:])
        end(store, run)
    assert take(lines).lease.id == later[1]


def test_projects_take_turns_whatever_their_priorities_and_kinds_of_work(store):
    lines, names = worker(store), [project(store, name) for name in "abc"]
    for _ in range(4):
        add(store, project="a", niceness=-100)
        add(store, tables.grades, project="b")
    for _ in range(4):
        add(store, project="c", niceness=100)

    for _ in range(4):
        served = []
        for _ in names:
            end(store, task := take(lines))
            served.append(task.row["project"])
        assert sorted(served) == names


def test_a_project_with_long_jobs_gets_no_more_slots_than_one_with_short_ones(store):
    lines = worker(store)
    for name in ("long", "short"):
        project(store, name)
        for _ in range(4):
            add(store, project=name)

    assert take(lines).row["project"] == "long"
    for _ in range(4):
        end(store, task := take(lines))
        assert task.row["project"] == "short"
    assert take(lines).row["project"] == "long"


def test_the_quota_holds_across_pools_under_racing_claims(store):
    project(store, "small", max_running_jobs=3)
    with store.database.write() as db:
        cluster.check_in(db, cluster.Host("a", "a", "shared", 8), 600)
    for _ in range(5):
        last = [add(store, project="small", pool=pool) for pool in ("cpu", "gpu", "cluster")]
        batch = add(store, tables.batches, project="small")
    racers = [worker(store, pool) for pool in ("cpu", "gpu") * 3]

    def race(lines):
        if lines:
            return take(lines)
        with store.database.write() as db:
            return cluster.allocate(db, 60)

    for _ in range(3):
        with ThreadPoolExecutor(7) as pool:
            list(pool.map(race, [*racers, None]))
        assert all("quota" in jobs.get(store, id).waiting for id in last if jobs.get(store, id).waiting)
        assert "max_running_jobs = 3" in batches.get(store, batch).waiting
        with store.database.write() as db:
            ending = (update(table).filter_by(state=State.RUNNING) for table in (tables.jobs, tables.batches))
            assert sum(db.execute(each.values(state=State.FINISHED)).rowcount for each in ending) == 3


def test_the_servers_quota_is_for_each_project_and_spares_brief_work(store):
    store.settings = store.settings.model_copy(update={"max_running_jobs": 1})
    lines = worker(store)
    for name in (project(store, "a"), project(store, "b", max_running_jobs=2)):
        for table in (tables.jobs, tables.jobs, tables.jobs, tables.grades):
            add(store, table, project=name)

    taken = Counter((task.row["project"], task.table.name) for task in iter(lambda: take(lines), None))

    assert taken == {("a", "jobs"): 1, ("b", "jobs"): 2, ("a", "grades"): 1, ("b", "grades"): 1}


def test_small_jobs_pass_a_large_one_only_while_what_it_found_running_holds_it_up(store):
    lines = worker(store)
    add(store, memory=9 * GIB)  # For a larger worker, and so it holds up nothing here.
    _, large, *small = (add(store, memory=size * GIB) for size in (3, 7, 2, 2, 2))

    with ExitStack() as later:
        with lines.at_work(take(lines)):
            for id in small[:2]:
                later.enter_context(lines.at_work(task := take(lines)))
                assert task.lease.id == id
            assert take(lines) is None
        assert take(lines) is None
        assert "a free slot with about 7.00 GiB" in jobs.get(store, large).waiting
    assert take(lines).lease.id == large


@pytest.mark.parametrize(
    ("database_url", "analysed"),
    [("sqlite", False), ("postgresql", False), ("postgresql", True)],
    indirect=["database_url"],
)
def test_a_claim_reads_little_of_a_long_queue(store, analysed):
    lines, names = worker(store), [project(store, name, max_running_jobs=2) for name in "ab"]
    copies = text(
        "WITH RECURSIVE n(k) AS (SELECT 1 UNION ALL SELECT k + 1 FROM n WHERE k < 6000) "
        "INSERT INTO jobs (id, project, niceness, state, pool, attempt, crashes, expiries, cancel_requested, "
        "created_at, dataset_id, nodes, spec, spec_version, memory) SELECT 'job_' || k, "
        "CASE WHEN k % 100 > 0 THEN 'a' ELSE 'b' END, k % 7, 'finished', 'cpu', "
        "1, 0, 0, false, 0, '', 1, '{}', 1, 0 FROM n"
    )
    with store.database.write() as db:
        db.execute(copies)
        if analysed:  # While nothing waited, which is what a planner usually knows when a flood comes.
            db.exec_driver_sql("ANALYZE")
        db.execute(update(tables.jobs).values(state=State.QUEUED))

    with statements(store) as seen:
        assert [take(lines).row["project"] for _ in names] == names

    with store.database.write() as db:
        for statement, parameters in seen:
            if "jobs" in statement:
                assert effort(db, statement, parameters) < 1000, statement[:30]


def effort(db, statement, parameters):
    """SQLite's steps in tens, or the pages that PostgreSQL touches."""
    if db.dialect.name == "postgresql":
        return 10 * max(pages(db, statement, parameters, plan) for plan in ("custom", "generic"))
    steps = []
    db.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 10)
    db.exec_driver_sql(statement, parameters).all()
    db.connection.driver_connection.set_progress_handler(None, 0)
    return len(steps)


def pages(db, statement, parameters, plan):
    """A generic plan is one that PostgreSQL keeps for a statement that it has often seen."""
    touched = text(
        "SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class WHERE relname LIKE '%jobs%'"
    )
    db.exec_driver_sql(f"SET LOCAL plan_cache_mode = force_{plan}_plan")
    before = db.scalar(touched)
    db.exec_driver_sql(statement, parameters).all()
    return db.scalar(touched) - before
