"""Ways out of a saddle, where the gradient is too small to show one."""

from numpy.random import Generator

from optserve.arrays import Array
from optserve.problems.base import Point, Problem

_HALVINGS = 40


def downhill(problem: Problem, point: Point, rng: Generator) -> Array | None:
    """At a saddle, a unit direction of negative curvature; anywhere else, None."""
    if problem.has_bound or not problem.is_flat(point):
        return None
    least = problem.least_curvature(point, rng)
    return least.vector() if least.value < -problem.stop.curvature_tolerance / 2 else None


def escaped(problem: Problem, point: Point, rng: Generator) -> Point | None:
    """At a saddle, a lower point along that direction, within the bounds."""
    if (direction := downhill(problem, point, rng)) is None:
        return None
    for halvings in range(_HALVINGS):
        for sign in (1, -1):
            x = point.x + sign * 0.5**halvings * direction
            trial = problem.evaluate(problem.box.clip(x) if problem.box else x)
            if trial.objective < point.objective:
                return trial
    return None
