"""A tiny job's round trip and throughput, beside those of an empty Celery task behind FastAPI.

    python -m benchmarks.round_trip [--rounds 5] [--embedded]

It starts PostgreSQL, Redis and both stacks. They are timed by turns, so that noise falls on both alike.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

import psutil

from benchmarks.serving import Caller, server
from tests.service.backing import eventually, free_port
from tests.service.stack import Stack, environment

TINY_TABLE = b"x,y\n1,2\n2,3\n3,5\n4,9\n"
TINY_PROBLEM = {"loss": "squared", "target": "y", "l2": 0.25}
CLIENTS = 8
ALONE, TOGETHER, UPLOADS = 40, 200, 5  # Requests in each round.


@dataclass
class Entrant:
    name: str
    port: int
    ask: Callable[[Caller], object]
    roots: dict[str, psutil.Process]
    latencies: list[float] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)
    used: Counter[str] = field(default_factory=Counter)

    def round(self) -> None:
        self.latencies += self._in_turn(ALONE)
        before, began = self._seconds_used(), time.perf_counter()
        self.crowd(TOGETHER)
        self.rates.append(TOGETHER / (time.perf_counter() - began))
        self.used += self._seconds_used() - before

    def crowd(self, count: int) -> None:
        with ThreadPoolExecutor(CLIENTS) as clients:
            list(clients.map(self._in_turn, [count // CLIENTS] * CLIENTS))

    def _in_turn(self, count: int) -> list[float]:
        with closing(Caller(self.port)) as caller:
            return [_timed(self.ask, caller) for _ in range(count)]

    def _seconds_used(self) -> Counter[str]:
        used = Counter[str]()
        for name, root in self.roots.items():
            used[name] = sum(root.cpu_times()[:2])
            used[f"{name}'s children"] = sum(root.cpu_times()[2:4]) + sum(
                sum(child.cpu_times()[:2]) for child in root.children()
            )
        return used

    def __str__(self) -> str:
        deciles, jobs = statistics.quantiles(self.latencies, n=10), TOGETHER * len(self.rates)
        used = ", ".join(f"{name} {1e3 * seconds / jobs:.1f}" for name, seconds in self.used.items())
        figures = f"{1e3 * deciles[4]:10.1f} {1e3 * deciles[8]:8.1f} {statistics.median(self.rates):8.0f}"
        return f"{self.name:12} {figures}   {used}"


def _timed(ask: Callable[[Caller], object], caller: Caller) -> float:
    began = time.perf_counter()
    ask(caller)
    return time.perf_counter() - began


def upload_tiny(caller: Caller) -> str:
    dataset = caller.post("/v1/datasets", TINY_TABLE)
    assert dataset["state"] == "ready", dataset["error"]
    return dataset["id"]


def ours(name: str, stack: Stack) -> Entrant:
    with closing(Caller(stack.port)) as caller:
        spec = {"dataset": upload_tiny(caller), "problem": TINY_PROBLEM}
    roots = {"serve": stack.api}
    if stack.postgres:
        roots = {
            "api": stack.api,
            "worker": stack.worker,
            "postgres": psutil.Process(stack.postgres.process.pid),
        }
    return Entrant(name, stack.port, lambda caller: caller.solve(spec), roots)


@contextmanager
def empty_task(stack: Stack) -> Iterator[Entrant]:
    """On the database and the broker of `stack`."""
    port, module = free_port(), "benchmarks.empty_task"
    commands = {
        "api": f"uvicorn {module}:app --port {port} --no-access-log",
        "worker": f"celery -A {module}:celery worker --without-mingle --without-gossip --without-heartbeat",
    }
    how = {"env": environment(**stack.settings), "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    roots = {
        name: psutil.Popen([sys.executable, "-m", *line.split()], **how) for name, line in commands.items()
    }
    try:
        eventually(lambda: Caller(port).post("/jobs", b""), ConnectionError)
        postgres = {"postgres": psutil.Process(stack.postgres.process.pid)}
        yield Entrant("empty task", port, lambda caller: caller.post("/jobs", b""), roots | postgres)
    finally:
        for process in roots.values():
            process.terminate()
        psutil.wait_procs(list(roots.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--embedded", action="store_true", help="also time `optserve serve`")
    options = parser.parse_args()
    with ExitStack() as held:
        stacks = {"optserve": held.enter_context(server())}
        if options.embedded:
            stacks["embedded"] = held.enter_context(server(embedded=True))
        empty = held.enter_context(empty_task(stacks["optserve"]))
        entrants = [empty, *(ours(name, stack) for name, stack in stacks.items())]
        for entrant in entrants:
            entrant.crowd(TOGETHER // 2)
        for _ in range(options.rounds):
            for entrant in entrants:
                entrant.round()
        print(f"{'':12} median, ms  90%, ms   jobs/s   processor ms a job, with {CLIENTS} clients")
        print(*entrants, sep="\n")
        slower = statistics.median(entrants[1].latencies) / statistics.median(empty.latencies)
        share = statistics.median(entrants[1].rates) / statistics.median(empty.rates)
        print(f"The round trip is {slower:.2f}x that of the empty task, and the throughput {share:.2f}x.")
        for name, stack in stacks.items():
            with closing(Caller(stack.port)) as caller:
                seconds = [_timed(upload_tiny, caller) for _ in range(UPLOADS * options.rounds)]
            print(f"{name}: a tiny upload is ready in {1e3 * statistics.median(seconds):.1f} ms")


if __name__ == "__main__":
    main()
