"""Times lists, plots, event streams, the client and the command line.

    python -m benchmarks.interfaces [--jobs 100000] [--iterations 200000] [--streams 200]

It starts two `optserve serve` of its own. One stores 100 jobs and a trace of 100 iterations, and the
other many more: copies of a real job, written straight to the database. Their requests take turns.
"""

import argparse
import itertools
import multiprocessing
import os
import select
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from sqlalchemy import insert

from optserve_cli.home import Home
from optserve_client import Client, Job, local
from optserve_store import rows, tables, tags, trace
from optserve_store.database import Database

OPTSERVE = str(Path(sys.executable).with_name("optserve"))
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("OPTSERVE_")}
TABLE = b"x,y\n1,2\n2,3\n3,5\n4,9\n"
FIT = {"loss": "squared", "target": "y"}
FEW, PAGE, REPEATS = 100, 20, 40

# The copies take these in turn, so that even among few, each filter fills a page.
VARIANTS = [
    ("finished", "optimal", "newton", "logistic"),
    ("finished", "time_limit", "gd", "huber"),
    ("finished", "optimal", "lbfgs", "poisson"),
    ("cancelled", "cancelled", "saga", "hinge"),
]
LISTS = [
    {},
    {"state": "cancelled"},
    {"outcome": "time_limit"},
    {"method": "newton"},
    {"kind": "linear"},
    {"loss": "poisson"},
    {"pool": "cpu"},
    {"label": "team=2"},
    {"state": "finished", "loss": "huber", "label": "team"},
    # Only the oldest job passes these, or none does.
    {"loss": "squared"},
    {"state": "finished", "kind": "linear", "label": "first"},
    {"state": "failed", "kind": "linear"},
]


@contextmanager
def served(**settings: str) -> Iterator[tuple[Client, Home]]:
    settings = {"warm_up": "false"} | settings  # Or another process might compile beside what is timed.
    environment = ENVIRONMENT | {f"OPTSERVE_{name.upper()}": value for name, value in settings.items()}
    with tempfile.TemporaryDirectory() as folder:
        home, command = Home(Path(folder)), [OPTSERVE, "serve", "--port", "0", "--home", folder]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as server:
            try:
                server.stdout.readline()
                with Client(local.address(home.path), local.key(home.path), home=folder) as client:
                    yield client, home
            finally:
                server.terminate()


def fill(client: Client, home: Home, count: int, iterations: int) -> Job:
    """The first job, which gets the trace."""
    job = client.solve(TABLE, **FIT, labels={"first": ""})
    with Database(home.database_url).write() as db:
        model, copies, tagged = rows.find(db, tables.jobs, job.id), [], []
        for i in range(1, count):
            state, outcome, method, loss = VARIANTS[i % len(VARIANTS)]
            spec = model["spec"] | {"labels": {"team": str(i % len(VARIANTS))}}
            spec |= {"problem": spec["problem"] | {"loss": loss}, "solver": {"method": method}}
            own = {"id": rows.new_id("job"), "state": state, "spec": spec, "idempotency_key": None}
            copies.append({**model, **own, "result": model["result"] | {"outcome": outcome}})
            tagged += [
                {"job_id": own["id"], "tag": tag} for tag in (*tags.of_spec(spec), f"outcome={outcome}")
            ]
        db.execute(insert(tables.jobs), copies)
        db.execute(insert(tags.tags), tagged)
        steps, counters = range(job.result.iterations + 1, iterations), job.result.counters
        trace.add_metrics(db, job.id, [(k, k / 7e3, 1 + 1 / k, 1 / 3, counters) for k in steps])
    return job


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def report(title: str, before: Sequence[float], after: Sequence[float], measure=statistics.median) -> None:
    first, second = measure(before), measure(after)
    print(f"  {title:58} {first * 1e3:7.2f} {second * 1e3:7.2f} {second / first:6.2f}x", flush=True)


def in_turns(title: str, *actions: Callable[[], object]) -> None:
    report(title, *zip(*([seconds(action) for action in actions] for _ in range(REPEATS)), strict=True))


def time_reading(clients: Sequence[Client], firsts: Sequence[Job]) -> None:
    def pages(query: dict[str, str]) -> Iterator[Callable[[], object]]:
        return (partial(client.call, "GET", "/v1/jobs", limit=PAGE, **query) for client in clients)

    for query in LISTS:
        in_turns(f"jobs {' '.join(f'{name}={value}' for name, value in query.items())}", *pages(query))
    pairs = list(zip(clients, firsts, strict=True))
    in_turns(
        "jobs dataset=...",
        *(partial(c.call, "GET", "/v1/jobs", limit=PAGE, dataset=job.dataset) for c, job in pairs),
    )

    def plots(points: Callable[[], Iterator[int]]) -> Iterator[Callable[[], object]]:
        for client, job in pairs:
            path, sizes = f"/v1/jobs/{job.id}/metrics", points()
            yield lambda client=client, path=path, sizes=sizes: client.call(
                "GET", path, max_points=next(sizes)
            )

    # The server keeps its latest plots of ended jobs, so a first reading takes a new size each time.
    for size in (100, 300):
        in_turns(
            f"metrics, first reading of about {size} points",
            *plots(partial(itertools.count, size - REPEATS // 2)),
        )
    in_turns("metrics, the same 300 points again", *plots(partial(itertools.repeat, 300)))


def listen(url: str, key: str, ids: Sequence[str], ready) -> None:
    """Hold a stream for each id and read all that comes, cheaply, in a process apart."""
    streams = [socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) for _ in ids]
    for stream, id in zip(streams, ids, strict=True):
        stream.sendall(
            f"GET /v1/jobs/{id}/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n\r\n".encode()
        )
    silent = set(streams)
    while True:
        for stream in select.select(streams, [], [])[0]:
            if not (text := stream.recv(2**20)):
                sys.exit("a stream has ended")
            if b"event: job" in text:
                silent.discard(stream)
        if not silent:
            ready.set()


@contextmanager
def watched(client: Client, home: Home, ids: Sequence[str]) -> Iterator[None]:
    ready = multiprocessing.Event()
    arguments = client.url, local.key(home.path).strip(), ids, ready
    listener = multiprocessing.Process(target=listen, args=arguments, daemon=True)
    listener.start()
    assert ready.wait(60)
    yield
    assert listener.is_alive()
    listener.terminate()
    listener.join()


def time_streams(client: Client, home: Home, count: int) -> None:
    def endless() -> Job:
        fields = {"method": "fista", "standardize": False, "restart": False, "intercept": False}
        job = client.submit(np.diag(np.logspace(0, -12, 60)), np.ones(60), loss="squared", **fields)
        next(event for event in job.events() if event.name == "metric")
        return job

    def contrast(title: str, action: Callable[[], object], ids: Sequence[str]) -> None:
        alone, beside = [], []
        for _ in range(2):
            alone += [seconds(action) for _ in range(2 * REPEATS)]
            with watched(client, home, ids):
                beside += [seconds(action) for _ in range(2 * REPEATS)]
        report(f"{title}, median", alone, beside)
        report(f"{title}, mean", alone, beside, statistics.mean)

    submit = partial(client.submit, client.upload(TABLE), **FIT)
    running = endless()
    contrast("on a running job: submit to result", lambda: submit().wait(), [running.id] * count)
    endless()  # Now both solver processes are busy, and all else stays queued.
    contrast("on a running job: submit", submit, [running.id] * count)
    contrast("on as many queued jobs: submit", submit, [submit().id for _ in range(count)])


def time_commands(client: Client, home: Home) -> None:
    (file := home.path / "table.csv").write_bytes(TABLE)
    settings = ENVIRONMENT | {"OPTSERVE_HOME": str(home.path)}

    def command(*words: object) -> Callable[[], object]:
        return partial(subprocess.run, list(map(str, words)), env=settings, check=True, capture_output=True)

    actions = {
        "Client.solve of a file that the server has": partial(client.solve, file, **FIT),
        "python -c pass": command(sys.executable, "-c", "pass"),
        "python -c 'import optserve_client'": command(sys.executable, "-c", "import optserve_client"),
        "optserve --help": command(OPTSERVE, "--help"),
        "optserve jobs": command(OPTSERVE, "jobs"),
        "optserve submit": command(OPTSERVE, "submit", file, "--loss", "squared", "--target", "y"),
    }
    for title, action in actions.items():
        print(f"  {title:58} {statistics.median(seconds(action) for _ in range(5)) * 1e3:7.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--iterations", type=int, default=200_000)
    parser.add_argument("--streams", type=int, default=200)
    given = parser.parse_args()
    with ExitStack() as stack:
        few, many = stack.enter_context(served()), stack.enter_context(served())
        firsts = fill(*few, FEW, FEW), fill(*many, given.jobs, given.iterations)
        print(f"Median ms with {FEW} jobs and iterations, and with {given.jobs:,} and {given.iterations:,}")
        time_reading([few[0], many[0]], firsts)
        print("Median milliseconds")
        time_commands(*few)
        print(f"Milliseconds with no streams, and with {given.streams}")
        time_streams(*few, given.streams)


if __name__ == "__main__":
    main()
