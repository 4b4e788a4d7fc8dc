"""How long a comparison takes to read when its run has 100 iterations, and when it has 200,000.

python -m benchmarks.comparisons

The traces are written straight into a SQLite store, and the API is called in this process.
"""

import statistics
import tempfile
import time

from fastapi.testclient import TestClient

from optserve_api.app import create_app
from optserve_migrations import upgrade
from optserve_store import jobs, leases, tables, trace
from optserve_store.comparisons import lifecycle
from optserve_store.settings import Settings
from optserve_store.spec import JobSpec
from optserve_store.store import Store
from optserve_store.tables import State

LENGTHS = 100, 200_000
PARTS = "", "/curves", "/ranking", "/export"
REPEATS = 50
KEY = "the-key-of-the-benchmark"


def running(store: Store, length: int) -> str:
    """A job whose gap has fallen evenly from 1 to 1e-9."""
    spec = JobSpec.model_validate({"dataset": "ds_none", "problem": {"loss": "squared"}})
    rows = [(k, k / 1e4, 1 + 1e-9 ** (k / (length - 1)), 1.0, {"passes": k + 1.0}) for k in range(length)]
    with store.database.write() as db:
        id = jobs.add(db, spec, None, progress={"objective": rows[-1][2], "lower_bound": 1.0})
        leases.claim(db, tables.jobs, jobs.next_in_line("cpu"), 3600)
        trace.add_metrics(db, id, rows)
    return id


def finish(store: Store, id: str, length: int) -> float:
    """The seconds that working out its comparison's findings takes, once."""
    result = {"outcome": "stalled", "method": "gd", "objective": 1 + 1e-9, "lower_bound": 1.0}
    result |= {"best_iteration": length - 1, "timings": {}, "counters": {}}
    with store.database.write() as db:
        leases.end(db, leases.Lease(tables.jobs, id, 1, 0), State.FINISHED, result=result)
    began = time.perf_counter()
    lifecycle.sweep(store)
    return time.perf_counter() - began


def reading(client: TestClient, path: str) -> float:
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        client.get(path).raise_for_status()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def measure(length: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as home:
        urls = {"database_url": f"sqlite:///{home}/db", "broker_url": "memory://", "storage_url": home}
        store = Store(Settings(**urls, api_key=KEY))
        upgrade(store.database)
        with TestClient(create_app(store), headers={"Authorization": f"Bearer {KEY}"}) as client:
            job = running(store, length)
            path = client.post("/v1/comparisons", json={"jobs": [job]}).headers["Location"]
            times = {f"running, GET {{id}}{part}": reading(client, path + part) for part in PARTS[:2]}
            times["the search, once"] = finish(store, job, length)
            return times | {f"ended, GET {{id}}{part}": reading(client, path + part) for part in PARTS}


def main() -> None:
    short, long = map(measure, LENGTHS)
    print(f"{'milliseconds':28}{LENGTHS[0]:>9,}{LENGTHS[1]:>9,}    ratio")
    for name in short:
        print(f"{name:28}{short[name] * 1e3:9.1f}{long[name] * 1e3:9.1f}{long[name] / short[name]:9.2f}")


if __name__ == "__main__":
    main()
