"""Races optserve's defaults against its peers: warm time to 1e-6 relative suboptimality.

python -m benchmarks.race FOLDER [--problems a9a dense] [--repeats 5]
"""

import argparse
import math
import multiprocessing
import pickle
import statistics
import tempfile
import time
import warnings
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from benchmarks import problems
from benchmarks.entrants import ENTRANTS, OURS
from benchmarks.problems import Logistic

ACCURACY = 1e-6
LADDER = np.geomspace(10, 1e-13, 57)  # Four tolerances a decade, loosest first.
PATIENCE = 4  # A peer is dropped once a single fit takes this many times the fastest peer's.
START_SECONDS = 300


@dataclass(frozen=True)
class Timing:
    seconds: float
    note: str


def enter(name: str, path: Path, intercept: bool, optimum: float, repeats: int, pipe: Connection) -> None:
    """In a process of its own: find the loosest tolerance that suffices, then time it."""
    warnings.simplefilter("ignore")
    problem = Logistic(*pickle.loads(path.read_bytes()), intercept)
    if (fit := ENTRANTS[name](problem)) is None:
        return pipe.send(Timing(math.inf, "cannot take this problem"))
    fit(LADDER[0])

    def timed(tolerance: float) -> tuple[float, float]:
        pipe.send(None)  # Restarts the parent's watch.
        began = time.perf_counter()
        solution = fit(tolerance)
        seconds = time.perf_counter() - began
        return seconds, problem.objective(*solution) / optimum - 1

    decade = next((rung for rung in range(0, len(LADDER), 4) if timed(LADDER[rung])[1] <= ACCURACY), None)
    if decade is None:
        return pipe.send(Timing(math.inf, "never reached the accuracy"))
    tolerance = next(
        (t for t in LADDER[max(decade - 3, 0) : decade] if timed(t)[1] <= ACCURACY), LADDER[decade]
    )
    seconds, errors = zip(*(timed(tolerance) for _ in range(repeats)), strict=True)
    setting = "defaults" if name == OURS else f"tolerance {tolerance:.1e}"
    return pipe.send(Timing(statistics.median(seconds), f"{setting}, suboptimality {max(errors):.0e}"))


def run(name: str, patience: float, *arguments: object) -> Timing:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=enter, args=(name, *arguments, sender))
    process.start()
    sender.close()
    try:
        wait = START_SECONDS
        while receiver.poll(wait):
            if message := receiver.recv():
                return message
            wait = patience
        return Timing(math.inf, f"one fit took over {patience:.1f} s")
    finally:
        process.kill()
        process.join()


def race(path: Path, problem: Logistic, repeats: int) -> tuple[float, str, float]:
    optimum, ours, peers = problem.optimum(), math.inf, {}
    for name in ENTRANTS:
        patience = min(1 + PATIENCE * min(peers.values(), default=math.inf), START_SECONDS)
        timing = run(name, patience, path, problem.intercept, optimum, repeats)
        print(f"  {name:30} {timing.seconds * 1000:10.1f} ms  {timing.note}", flush=True)
        if name == OURS:
            ours = timing.seconds
        else:
            peers[name] = timing.seconds
    fastest = min(peers, key=peers.__getitem__)
    return ours, fastest, peers[fastest]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a9a, w8a and covtype.binary in LIBSVM format")
    parser.add_argument("--problems", nargs="+", choices=problems.NAMES, default=problems.NAMES)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    for name in options.problems:
        if name in problems.REAL and not problems.find(name, options.folder):
            parser.error(f"{options.folder} has no file named {problems.REAL[name]}")
    lines, ratios = [], []
    for name in options.problems:
        X, y = problems.load(name, options.folder)
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, name)).write_bytes(pickle.dumps((X, y)))
            for intercept in (True, False):
                print(f"{name}, {X.shape[0]:,} x {X.shape[1]}, intercept={intercept}", flush=True)
                ours, peer, theirs = race(path, Logistic(X, y, intercept), options.repeats)
                ratios.append(theirs / ours)
                cells = name, "yes" if intercept else "no", f"{ours * 1000:.1f}", peer, f"{theirs * 1000:.0f}"
                lines.append(f"| {' | '.join(cells)} | {ratios[-1]:.1f}x |")
    print("\n| Problem | Intercept | optserve, ms | Fastest peer | Peer, ms | Ratio |")
    print("|---|---|---|---|---|---|")
    print(*lines, f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f}x", sep="\n")


if __name__ == "__main__":
    main()
