"""Default step sizes: the inverse of a diagonal bound on the Hessian of one batch.

For batches of B rows that bound is L + Lmax / B, where L belongs to the whole sum and Lmax to the
worst row, its weight included. Both are measured with the columns scaled, so units do not matter.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array, Indices, Operator
from optserve.methods.stochastic.batches import Batches, stepping_design
from optserve.problems.base import FiniteSum, Point
from optserve.problems.linear import LinearPoint, LinearProblem
from optserve.records import Record

_POWER_STEPS = 8
_LEAST_SAMPLE = 500
_PROBED_BATCHES = 3


@dataclass(frozen=True)
class Smoothness(Record):
    """For a loss of curvature 1, a batch's Hessian is at most about (whole + row) * metric."""

    metric: Array
    whole: float
    row: float = 0.0
    norms: Array | None = None  # Squared and over B, where the rows' curvatures have no bound.


def measure(problem: FiniteSum, point: Point, batches: Batches, rng: Generator) -> Smoothness:
    size = problem.rows / batches.count
    if isinstance(problem, LinearProblem):
        return _of_rows(problem, _typical_curvature(problem, point), batches, rng)
    metric = problem.diagonal(point)
    probes = [_probe(problem, point, metric, size, rng) for _ in range(min(_PROBED_BATCHES, batches.count))]
    return Smoothness(metric, max(float(np.median(probes)), 1.0))


def safe_steps(problem: FiniteSum, point: Point, smoothness: Smoothness) -> Array:
    """One step size for each variable."""
    if not isinstance(problem, LinearProblem):
        return 1 / (smoothness.whole * smoothness.metric)
    assert isinstance(point, LinearPoint)
    typical = _typical_curvature(problem, point)
    row = typical * smoothness.row
    if smoothness.norms is not None:
        row = max(row, _heavy(point.curvatures * smoothness.norms))
    return 1 / ((typical * smoothness.whole + row or 1.0) * smoothness.metric + problem.ridge)


def gradient_sizes(problem: FiniteSum, point: Point, batches: Batches) -> Array:
    """About how large each entry of a batch's gradient is."""
    if isinstance(problem, LinearProblem):
        assert isinstance(point, LinearPoint)
        squares = point.slope_size**2 * np.append(problem.design.columns.squares, 1.0)[: problem.size]
    else:
        squares = 2 * abs(point.smooth) * problem.diagonal(point)
    sizes = np.sqrt(squares * batches.count / problem.rows + point.gradient**2) + problem.thresholds
    return np.where(sizes > 0, sizes, 1.0)


def _heavy(values: Array) -> float:
    """Stands in for Lmax. A step may overshoot a rare row, but not so far as to make its error larger."""
    return max(float(values @ values) / (float(values.sum()) or 1.0), float(values.max()) / 4)


def _typical_curvature(problem: LinearProblem, point: Point) -> float:
    """That of a parabola with the loss's value and slope, which a kinked loss has too."""
    assert isinstance(point, LinearPoint)
    loss = point.smooth - problem.penalty.smooth(point.x[: problem.width])
    secant = point.slope_size**2 / (2 * loss) if loss > 1e-12 * point.smooth else 0.0
    return max(secant, point.mean_curvature) or 1.0


def _of_rows(problem: LinearProblem, curvature: float, batches: Batches, rng: Generator) -> Smoothness:
    design, weights = stepping_design(problem, batches), problem.targets.weights
    columns, size = design.columns, problem.rows / batches.count
    # A rare column is far larger than its variance in the few batches that have it.
    metric = np.append(columns.squares * (1 + (columns.peaks - 1) / size), 1.0)[: problem.size]
    metric += problem.ridge / curvature
    metric[metric <= 0] = 1.0
    norms = design.row_norms(1 / metric[: problem.width])
    if design.intercept:
        pull = columns.lift / metric[:-1]
        norms += 2 * design.product(np.append(pull, 0.0)) - pull @ columns.lift + 1
    norms *= batches.count / problem.total_weight
    rows = _some_rows(problem, max(size, _LEAST_SAMPLE), rng)
    shares = np.ones(len(rows)) if weights is None else weights.take(rows)
    sample, shares = design.take(rows), shares / shares.sum()
    whole = _largest(lambda v: sample.normal_product(shares, v), metric, rng)
    row = _heavy(norms if weights is None else norms * weights)
    unbounded = problem.loss.smooth and problem.loss.most_curvature == math.inf
    return Smoothness(metric, whole, row, norms if unbounded else None)


def _probe(problem: FiniteSum, point: Point, metric: Array, size: float, rng: Generator) -> float:
    """The largest eigenvalue of one batch's Hessian, by differences of its gradient."""
    rows, length = _some_rows(problem, size, rng), 1e-3 * (math.sqrt(abs(point.smooth)) or 1.0)
    base = problem.batch_gradient(point.x, rows)
    return _largest(
        lambda v: (problem.batch_gradient(point.x + length * v, rows) - base) / length, metric, rng
    )


def _some_rows(problem: FiniteSum, count: float, rng: Generator) -> Indices:
    rows = rng.choice(problem.rows, min(math.ceil(count), problem.rows), replace=False)
    return np.sort(rows).astype(np.uint32)


def _largest(product: Operator, metric: Array, rng: Generator) -> float:
    """The size of the largest eigenvalue in this metric, by power iteration."""
    scales = 1 / np.sqrt(metric)
    v = rng.random(len(metric)) - 0.4
    for _ in range(_POWER_STEPS):
        v = scales * product(scales * v / (np.linalg.norm(v) or 1.0))
    return float(np.linalg.norm(v))
