"""The order in which a worker takes its work. No solver process is started."""

from sqlalchemy import insert

from optserve_store import jobs, leases, rows, tables
from optserve_store.database import Now
from optserve_store.tables import State
from optserve_worker.lines import Lines, is_timed_next
from optserve_worker.tasks import TASKS
from tests.service.rows import enqueue, statements


def add(store, table, **columns):
    id = rows.new_id(table.name[:3])
    with store.database.write() as db:
        db.execute(insert(table).values(id=id, dataset_id="none", spec={}, created_at=Now(), **columns))
    return id


def timed_run(store):
    return add(store, tables.jobs, spec_version=1, timed=True, comparison_id="cmp_1")


def take(lines):
    return lines.claim(lines.unhindered(lines.waiting()))


def end(store, task):
    with store.database.write() as db:
        leases.end(db, task.lease, State.FINISHED)


def test_brief_work_goes_first_and_the_rest_by_age_after_one_look(store):
    lines = Lines(store, "cpu", TASKS)
    lasting = [enqueue(store), add(store, tables.batches), enqueue(store)]
    grade = add(store, tables.grades)

    assert [take(lines).lease.id for _ in range(4)] == [grade, *lasting]
    with statements(store) as seen:
        assert take(lines) is None
    assert len(seen) == 1


def test_a_timed_run_is_overtaken_only_while_what_it_found_running_holds_it_up(store, monkeypatch):
    lines = Lines(store, "cpu", TASKS)
    enqueue(store)
    first, second = timed_run(store), timed_run(store)
    later = [enqueue(store), add(store, tables.batches), enqueue(store)]

    with lines.at_work(long := take(lines)):
        overtaking = take(lines)
        assert overtaking.lease.id == later[0]
    end(store, long)
    with lines.at_work(overtaking):
        assert take(lines) is None
        grade = add(store, tables.grades)
        assert take(lines).lease.id == grade
    end(store, overtaking)
    monkeypatch.setattr(jobs, "_SOON_SECONDS", -1)
    assert "cmp_1" in jobs.get(store, later[2]).waiting

    for id in (first, second):
        waiting = lines.waiting()
        run = lines.claim(waiting[:1])
        assert (is_timed_next(waiting), run.lease.id) == (True, id)
        # Another worker passes over the next run. With SQLite, it is on the same machine.
        free = [line.first for line in Lines(store, "cpu", TASKS).waiting()]
        assert free == ([] if store.database.is_sqlite else later[1:])
        end(store, run)
    assert take(lines).lease.id == later[1]
