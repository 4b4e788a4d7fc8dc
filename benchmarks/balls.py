"""Races `auto`, to a proven 1e-9, against other solvers of the smallest enclosing ball.

python -m benchmarks.balls [--patience 2]

The peers are the packages miniballcpp, miniball and cvxpy. Their radius is measured from their centre,
and has to be right to 1e-6.
"""

import argparse
import importlib
import math
import multiprocessing
import runpy
import time
from collections.abc import Callable
from functools import cache, partial
from importlib import metadata
from typing import Any

import numpy as np

import optserve
from optserve.arrays import Array

SHAPES = [
    ("normal", 300, 2),
    ("normal", 10_000, 2),
    ("normal", 1_000_000, 2),
    ("sphere", 100_000, 3),
    ("normal", 1000, 10),
    ("cube", 100_000, 10),
    ("normal", 1_000_000, 10),
    ("cube", 10_000, 30),
    ("normal", 300, 100),
    ("normal", 100_000, 100),
    ("sphere", 1000, 300),
    ("normal", 10_000, 500),
]


def cloud(shape: str, rows: int, columns: int) -> Array:
    rng = np.random.default_rng(0)
    X = rng.random((rows, columns)) if shape == "cube" else rng.standard_normal((rows, columns))
    return X / np.linalg.norm(X, axis=1)[:, None] if shape == "sphere" else X


def miniballcpp(X: Array) -> Any:
    return importlib.import_module("miniball").Miniball(X).center()


@cache
def _welzl() -> Any:
    """Both packages are imported as `miniball`, so this one is loaded from its file."""
    return runpy.run_path(str(metadata.distribution("miniball").locate_file("miniball.py")))


def miniball(X: Array) -> Any:
    return _welzl()["get_bounding_ball"](X)[0]


def clarabel(X: Array) -> Any:
    """As a quadratic program, which it solves faster than the cone program."""
    cp = importlib.import_module("cvxpy")
    center, level = cp.Variable(X.shape[1]), cp.Variable()
    inside = (X * X).sum(axis=1) - 2 * X @ center <= level
    cp.Problem(cp.Minimize(cp.sum_squares(center) + level), [inside]).solve(solver="CLARABEL")
    return center.value


def ours(X: Array) -> Any:
    result = optserve.solve(X, kind="enclosing_ball", tolerance=1e-9)
    assert result.converged
    return result.center


PEERS = {"miniballcpp": miniballcpp, "miniball": miniball, "CVXPY with Clarabel": clarabel}


def timed(solver: Callable[[Array], Any], X: Array, enough: float = 0.2) -> tuple[float, float]:
    """The median seconds, and the radius."""
    seconds: list[float] = []
    while len(seconds) < 15 and sum(seconds) < enough:
        began = time.perf_counter()
        center = solver(X)
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds)), float(np.linalg.norm(X - center, axis=1).max())


def _on_cloud(solver: Callable[[Array], Any], *shape: Any) -> tuple[float, float]:
    return timed(solver, cloud(*shape))


def entered(
    solver: Callable[[Array], Any], goals: dict[Any, tuple[float, float]]
) -> dict[Any, tuple[float, str]]:
    """For each shape, given the patience and the radius: the seconds that it takes at least, and its cell."""
    times, pool = {}, None
    for shape, (patience, radius) in goals.items():
        if pool is None:
            pool = multiprocessing.get_context("spawn").Pool(1)
            pool.apply(_on_cloud, (solver, "normal", 20, 2))
        try:
            seconds, found = pool.apply_async(_on_cloud, (solver, *shape)).get(
                patience + 1
            )  # And for the data.
            right = found <= radius * (1 + 1e-6)
            times[shape] = (seconds, f"{seconds * 1000:,.1f}") if right else (math.inf, "wrong")
        except multiprocessing.TimeoutError:
            pool.terminate()
            times[shape], pool = (patience, f"over {patience * 1000:,.0f}"), None
        except (np.linalg.LinAlgError, RecursionError):
            times[shape] = math.inf, "failed"
    if pool:
        pool.terminate()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patience", type=float, default=2, help="seconds, after which a peer is stopped")
    least = parser.parse_args().patience
    ours(cloud("normal", 2000, 100))
    own = {shape: timed(ours, cloud(*shape), 1.0) for shape in SHAPES}
    goals = {shape: (max(least, 6 * seconds), radius) for shape, (seconds, radius) in own.items()}
    theirs = list(map(partial(entered, goals=goals), PEERS.values()))
    print(f"| Points | optserve, ms | {', ms | '.join(PEERS)}, ms | Ratio |\n{'|---' * (len(PEERS) + 3)}|")
    for shape, (seconds, _) in own.items():
        fastest, cell = min(times[shape] for times in theirs)
        ratio = f"{'over ' * cell.startswith('over')}{fastest / seconds:,.1f}x"
        cells = " | ".join(times[shape][1] for times in theirs)
        print(f"| {shape[1]:,} x {shape[2]}, {shape[0]} | {seconds * 1000:,.1f} | {cells} | {ratio} |")


if __name__ == "__main__":
    main()
