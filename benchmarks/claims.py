"""Times a worker's look and claim as the queue grows.

    python -m benchmarks.claims [--database postgresql://...]

The database must be empty. By default it is a temporary SQLite file.
"""

import argparse
import statistics
import time
from tempfile import TemporaryDirectory

from sqlalchemy import insert

from optserve_migrations import upgrade
from optserve_store import leases, rows, tables
from optserve_store.settings import GIB, Settings
from optserve_store.store import Store
from optserve_worker.lines import Lines
from optserve_worker.tasks import TASKS

CLAIMS = 200


def add(store: Store, count: int, projects: list[str]) -> None:
    same = {"dataset_id": "", "spec": {}, "spec_version": 1, "memory": 0, "created_at": time.time()}
    own = [
        {"id": rows.new_id("job"), "project": projects[k % len(projects)], "niceness": k % 7}
        for k in range(count)
    ]
    with store.database.write() as db:
        db.execute(insert(tables.jobs).values(same), own)


def claim(store: Store, lines: Lines) -> float:
    started = time.perf_counter()
    task = lines.claim_beside_others(lines.waiting())
    seconds = time.perf_counter() - started
    assert task is not None
    with store.database.write() as db:
        leases.end(db, task.lease, tables.State.FINISHED)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--database")
    given = parser.parse_args().database
    with TemporaryDirectory() as folder:
        urls = {"database_url": given or f"sqlite:///{folder}/db", "broker_url": "memory://"}
        store = Store(Settings.model_validate(urls | {"storage_url": folder}))
        upgrade(store.database)
        lines, queued, names = Lines(store, "cpu", TASKS, GIB), 0, [tables.DEFAULT_PROJECT]
        print(f"{'queued':>8} {'projects':>8} {'median ms':>10}")
        for wanted, projects in ((CLAIMS, 1), (100_000, 1), (102_000, 10), (104_000, 100)):
            for number in range(len(names), projects):
                names.append(f"project-{number}")
                with store.database.write() as db:
                    db.execute(insert(tables.projects).values(name=names[-1], created_at=time.time()))
            add(store, wanted - queued, names)
            median = statistics.median(claim(store, lines) for _ in range(CLAIMS))
            print(f"{wanted:8,} {projects:8} {1e3 * median:10.2f}", flush=True)
            queued = wanted - CLAIMS


if __name__ == "__main__":
    main()
