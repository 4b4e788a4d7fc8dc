"""Estimates of a linear model's Hessian, B'B + l2, that hold however few rows carry a direction."""

import numpy as np
from numpy.random import Generator
from scipy import linalg

from optserve.arrays import Array, Indices
from optserve.factors import cholesky
from optserve.matrices.algebra import Table
from optserve.matrices.base import added
from optserve.problems.base import Curvature
from optserve.problems.design import Design
from optserve.problems.linear import LinearPoint, LinearProblem
from optserve.problems.sampling import draw, own_stream

_PROJECTIONS = 8  # Leverage scores come out within a factor of about two.
_SKETCH_RATIO = 6  # Rows a variable in the sketch behind leverage scores, which adds a like error.


def centring(design: Design) -> Array:
    """What turns a stored row, with a zero for the intercept, into a row in the solver's variables."""
    return np.append(design.columns.lift, 1.0)[: design.width + design.intercept]


def count_sketch(design: Design, chosen: Indices, buckets: Indices, scales: Array, count: int) -> Table:
    """The sums of these rows, each times its scale, by bucket."""
    algebra = design.matrix.algebra
    sketch = algebra.zeros(count, design.width + design.intercept)
    design.matrix.add_rows(chosen, buckets, scales, sketch)
    return algebra.add_outer(sketch, np.asarray(np.bincount(buckets, scales, count), float), centring(design))


def sketched_hessian(problem: LinearProblem, point: LinearPoint, rows: int, rng: Generator) -> Array:
    """(SB)'(SB) + l2, where S adds each row, with a random sign, to one of `rows` buckets."""
    design, size, algebra = problem.design, problem.size, problem.design.matrix.algebra
    design.count_pass()
    draws = own_stream(problem.comm, rng).integers(2 * rows, size=len(design), dtype=np.uint32)
    buckets, scales = draws >> 1, np.copysign(np.sqrt(point.curvatures), (draws & 1) - 0.5)
    held = max(algebra.held // size, 256)

    def part(start: int, stop: int) -> Array:
        total = algebra.zeros(size, size)
        for first in range(start, stop, held):
            count = min(held, stop - first)
            chosen = np.flatnonzero((buckets >= first) & (buckets < first + count)).astype(np.uint32)
            sketch = count_sketch(design, chosen, buckets[chosen] - first, scales[chosen], count)
            total += sketch.T @ sketch
        return algebra.here(total)

    work = len(design) * design.matrix.row_length + rows * size**2 / 16
    hessian = problem.comm.all_reduce(added(algebra.split(part, rows, work))) / problem.total_weight
    hessian.flat[:: size + 1] += problem.ridge
    return hessian


def by_leverage(problem: LinearProblem, point: LinearPoint, rows: float, rng: Generator) -> Curvature:
    """Draw rows by their ridge leverage scores B_i' (B'B + l2)^-1 B_i, as estimated in two passes."""
    design = problem.design
    if rows >= problem.rows or not problem.size:
        return Curvature(None, point.curvatures, 1.0)
    hessian = sketched_hessian(problem, point, _SKETCH_RATIO * problem.size + 32, rng)
    gaussian = rng.standard_normal((problem.size, _PROJECTIONS)) / np.sqrt(_PROJECTIONS)
    # Damping lets dependent columns through. No row has a part in the directions that it inflates.
    if not (factor := cholesky(hessian, damping=1e-11)).least_pivot:
        return problem.curvature(point, rows, "row-norm", rng)
    V = linalg.solve_triangular(factor.lower, gaussian, lower=True, trans="T", check_finite=False).T.copy()
    design.count_pass()
    scores = design.matrix.projected_norms(V, V @ centring(design))
    # No true score is above 1, but that of a row which the sketch cancelled can be.
    scores = np.minimum(scores * point.curvatures / problem.total_weight, 1.0)
    chosen, stands_for = draw(len(design), rows * len(design) / problem.rows, rng, scores)
    weights = stands_for * point.curvatures.take(chosen)
    thinned, total = problem.comm.all_reduce(np.array([weights @ stands_for, weights.sum()]))
    return Curvature(chosen, weights, thinned / total if total else 1.0)
