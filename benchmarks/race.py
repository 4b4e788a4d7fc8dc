"""Races optserve's defaults against its peers: warm time to 1e-6 relative suboptimality.

python -m benchmarks.race FOLDER [--suites logistic] [--tasks a9a] [--methods lbfgs] [--repeats 5]
"""

import argparse
import importlib
import math
import multiprocessing
import pickle
import pkgutil
import statistics
import tempfile
import time
import warnings
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks import suites
from benchmarks.tasks import Task
from optserve import InputError

PATIENCE = 3  # An entrant is dropped once a single fit takes this many times the fastest rival's.
LEAD = 20  # The first peer is dropped at this many times optserve's.
START_SECONDS = 300
REPEAT_SECONDS = 5  # Fits are repeated no further once they have taken this long.


@dataclass(frozen=True)
class Timing:
    seconds: float
    note: str
    finished: bool = False  # If not, `seconds` is only the least that it could take.


def enter(suite: str, name: str, path: Path, repeats: int, pipe: Connection) -> None:
    """In a process of its own: find the quickest rung that suffices, then time it."""
    warnings.simplefilter("ignore")
    task, (floor, goal) = pickle.loads(path.read_bytes())
    peer = importlib.import_module(f"{suites.__name__}.{suite}").PEERS.get(name)
    fit, ladder = (peer(task), task.ladder) if peer else (task.ours(name), task.ladder[:1])
    if fit is None:
        return pipe.send(Timing(math.inf, "cannot take this problem"))

    def timed(rung: float) -> tuple[float, bool]:
        pipe.send(None)  # Restarts the parent's watch.
        began = time.perf_counter()
        solution = fit(rung)
        seconds = time.perf_counter() - began
        pipe.send(0)
        objective = math.inf if solution is None else task.objective(solution)
        if objective < floor * (1 - 1e-12):
            raise RuntimeError(f"{name} reached {objective}, below the proven bound {floor}")
        return seconds, objective <= goal

    try:
        fit(ladder[0])
    except InputError as refusal:
        return pipe.send(Timing(math.inf, str(refusal)))
    tried = {}

    def suffices(index: int) -> bool:
        tried[index] = timed(ladder[index])
        return tried[index][1]

    if (coarse := next(filter(suffices, range(0, len(ladder), 4)), None)) is None:
        return pipe.send(Timing(math.inf, "never reached the accuracy"))
    index = next(filter(suffices, range(max(coarse - 3, 0), coarse)), coarse)
    seconds = [tried[index][0]]
    while len(seconds) < repeats and sum(seconds) < REPEAT_SECONDS:
        seconds.append(timed(ladder[index])[0])
    return pipe.send(
        Timing(statistics.median(seconds), f"at {ladder[index]:.2g}" if peer else "defaults", True)
    )


def run(patience: float, *arguments: object) -> Timing:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=enter, args=(*arguments, sender))
    process.start()
    sender.close()
    try:
        wait = START_SECONDS
        while receiver.poll(wait):
            if message := receiver.recv():
                return message
            wait = patience if message is None else START_SECONDS
        return Timing(wait, "was stopped there")
    finally:
        process.kill()
        process.join()


def race(
    suite: str, task: Task, peers: list[str], methods: list[str], repeats: int
) -> tuple[float, str, Timing]:
    """optserve's time, and the fastest peer with its own."""
    timings: dict[str, Timing] = {}
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "task")).write_bytes(pickle.dumps((task, task.goal())))
        for name in ("auto", *methods, *peers):
            ours = timings["auto"].seconds if timings else math.inf
            rivals = [ours] if name in methods else [t.seconds for n, t in timings.items() if n in peers]
            patience = min(1 + min(PATIENCE * min(rivals, default=math.inf), LEAD * ours), START_SECONDS)
            timing = timings[name] = run(patience, suite, name, path, repeats)
            shown = name if name in peers else f"optserve {name}"
            print(f"  {shown:32} {timing.seconds * 1000:10.1f} ms  {timing.note}", flush=True)
    fastest = min(peers, key=lambda name: timings[name].seconds)
    return timings["auto"].seconds, fastest, timings[fastest]


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the data that docs/performance.md lists")
    parser.add_argument("--suites", nargs="+", choices=known, default=known)
    parser.add_argument("--tasks", nargs="+", default=[""], help="only those whose names have one of these")
    parser.add_argument("--methods", nargs="+", default=[], help="named methods to time beside auto")
    parser.add_argument("--peers", type=int, help="only so many of each suite's, the likeliest winners")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    lines, ratios = [], []
    for suite in options.suites:
        module = importlib.import_module(f"{suites.__name__}.{suite}")
        for name in (name for name in module.TASKS if any(part in name for part in options.tasks)):
            try:
                task = module.TASKS[name](options.folder)
            except FileNotFoundError as missing:
                parser.error(str(missing))
            print(f"{suite}: {name}, {task.X.shape[0]:,} x {task.X.shape[1]:,}", flush=True)
            ours, peer, theirs = race(
                suite, task, list(module.PEERS)[: options.peers], options.methods, options.repeats
            )
            ratios.append(theirs.seconds / ours)
            over = "" if theirs.finished else "over "
            cells = suite, name, f"{ours * 1000:,.1f}", peer, f"{over}{theirs.seconds * 1000:,.1f}"
            lines.append(f"| {' | '.join(cells)} | {over}{ratios[-1]:.1f}x |")
    print("\n| Suite | Problem | optserve, ms | Fastest peer | Peer, ms | Ratio |")
    print("|---|---|---|---|---|---|")
    print(*lines, f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f}x", sep="\n")


if __name__ == "__main__":
    main()
