"""Where the core-set method can begin, to save passes."""

import numpy as np

import optserve
from optserve.problems.simplex.classifiers import Svm
from optserve.problems.simplex.points import Rows
from optserve.problems.simplex.problem import SimplexProblem
from optserve.problems.simplex.spaces import Mix
from optserve.problems.simplex.surveys import groups_of, lowest_places, survey


def likely_rows(problem: SimplexProblem, count: int) -> list[Rows]:
    """Some evenly spaced, and those with the least b: for a ball, the farthest from the middle."""
    points = problem.points
    if points.streamed or (linear := points.block.linear) is None:
        return [np.arange(0, points.count, -(-points.count // count))]
    spaced = np.arange(0, points.count, -(-4 * points.count // count))
    if problem.comm.size == 1:
        return [spaced, lowest_places(linear, count)]
    return [spaced, *survey(points, [(points.block, linear)], np.empty(0, np.intp), 1, count).lowest]


def from_primal(problem: Svm) -> Mix | None:
    """At the optimum a row's weight is in proportion to its slack over its ridge.

    Newton's method on a few coefficients finds many supporting rows far sooner than work on their weights.
    """
    points, block = problem.points, problem.points.block
    if not points.lengths.all():  # A rank whose rows all lack weight has nothing to pass on.
        return None
    _, signs, ridge = block.facts(np.arange(len(block)))
    fit = optserve.solve(
        block.given,
        signs,
        weights=1 / ridge,
        loss="squared_hinge",
        l2=problem.l2,
        intercept=problem.groups == 2,
        tolerance=problem.stop.tolerance / 1000,
        max_seconds=None,
        cancelled=lambda: problem.seconds_left() <= 0,
        comm=problem.comm,
        device=block.given.device,
    )
    points.read(fit.counters["entries_read"] + points.entries)
    slacks = np.maximum(1 - signs * block.given.product(fit.coefficients, fit.intercept), 0.0)
    weights, groups = slacks / ridge, groups_of(signs, problem.groups)
    masses = np.array(problem.comm.total(*np.bincount(groups, weights, problem.groups)))
    if not masses.all():
        return None
    weights = problem.comm.joined(weights / (problem.groups * masses[groups]), points.lengths)
    return problem.space.mix(rows := np.flatnonzero(weights), weights[rows])
