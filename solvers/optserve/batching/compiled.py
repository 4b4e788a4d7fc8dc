"""Fits runs of small groups in one call of the kernel each. It fills in only what it has proven."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import EPSILON, Array, frozen, optional
from optserve.batching.results import BatchResult
from optserve.matrices import Matrix, Targets
from optserve.methods.parts.stored_rows import Rows
from optserve.models.linear import LinearModel
from optserve.problems import box, rounding, separation
from optserve.problems.penalties import Penalty
from optserve.problems.vectors import LARGEST
from optserve.tracing import group_kernels, kernels

MOST_VARIABLES = 1000
_MOST_ENTRIES = 2**21  # Of a group's dense table. The interpreter's share of a larger fit is small.
_RUN_ENTRIES = 2**18


@dataclass(frozen=True)
class Run:
    """Some groups, and their rows in order."""

    groups: NDArray[np.intp]
    rows: NDArray[np.uint32]
    edges: NDArray[np.int64]


def runs(
    codes: NDArray[np.intp], order: NDArray[np.intp], fit: NDArray[np.bool_], size: int
) -> Iterator[Run]:
    """Of the groups that are `fit` for the kernel and small. `order` has the rows that count, by group."""
    heights = np.bincount(codes[order], minlength=len(fit))
    fit = fit & (heights * size <= _MOST_ENTRIES)
    groups, rows = np.flatnonzero(fit), order[fit[codes[order]]].astype(np.uint32)
    edges = np.append(0, np.cumsum(heights[groups]))
    cuts = np.flatnonzero(np.diff(edges[:-1] * size // _RUN_ENTRIES, prepend=-1)).tolist()
    for first, last in zip(cuts, [*cuts[1:], len(groups)], strict=False):
        yield Run(
            groups[first:last], rows[edges[first] : edges[last]], edges[first : last + 1] - edges[first]
        )


def fit(
    run: Run, matrix: Matrix, targets: Targets, model: LinearModel, job: kernels.Job, into: BatchResult
) -> None:
    loss, width, size, edges = model.loss, matrix.width, matrix.width + job.intercept, run.edges
    own, heights = targets.take(run.rows), np.diff(edges)

    def sums(values: Array) -> Array:
        return np.add.reduceat(values, edges[:-1])

    weights = np.ones(len(run.rows)) if own.weights is None else own.weights
    shares, tables = frozen(weights / sums(weights).repeat(heights)), np.zeros(len(run.rows) * size)
    matrix.take(run.rows).compiled(group_kernels.copy_groups)(edges, size, tables)
    means, stored, variances, typical = group_kernels.measure_groups(
        tables, edges, shares, width, job.intercept
    )
    errors = np.full(len(heights), rounding.sum_error(heights.max()))
    noise = errors[:, None] * stored + EPSILON * abs(means)
    scales = np.array([noise, stored, np.zeros_like(stored), abs(means), typical])

    units, x = np.zeros((4, len(heights), size)), np.zeros((len(heights), size))
    penalty = Penalty(model.l2, model.l1, None, *model.factors(variances))
    units[0, :, :width], units[1, :, :width] = penalty.ridge, penalty.thresholds
    units[2], units[3] = -np.inf, np.inf
    if bounds := box.spread(model.lower, model.upper, width):
        units[2, :, :width], units[3, :, :width], x[:, :width] = (
            bounds.lower,
            bounds.upper,
            bounds.clip(x[:, :width]),
        )
    if job.intercept:
        x[:, -1] = [loss.link(mean) for mean in sums(shares * own.y).tolist()]
        x[:, -1] -= 0.0 if own.offset is None else sums(shares * own.offset)

    rows = Rows(
        (np.empty(0, np.uint64), np.empty(0, np.uint32), tables), frozen(own.y), shares, optional(own.offset)
    )
    slopes = np.zeros(len(run.rows))
    objectives, lower, steps, _ = group_kernels.fit_groups(
        rows, job, edges, scales, errors, units, x, slopes
    ).T
    proven = (objectives > 0) & (stored + abs(means) <= LARGEST).all(axis=1)
    if not loss.attained:
        left = (objectives - lower).repeat(heights)
        pinned = separation.pinned_rows(loss.falling_side(own.y), abs(slopes) / shares, shares, left)
        penalised = ((units[0] + units[1])[:, :width] > 0) | (stored == 0)
        proven &= penalised.all(axis=1) | np.logical_and.reduceat(pinned, edges[:-1])

    at, w, perfect = run.groups[proven], x[proven, :width], loss.perfect(own.y)
    baseline = 0.0 if perfect is None else sums(shares * perfect)[proven]
    into.coefficients[at] = w + 0.0
    into.intercepts[at] = x[proven, -1] - (means[proven] * w).sum(axis=1) if job.intercept else 0.0
    into.objectives[at], into.lower_bounds[at] = objectives[proven] + baseline, lower[proven] + baseline
    into.gaps[at], into.iterations[at] = 1 - lower[proven] / objectives[proven], steps[proven]
    into.outcomes[at] = "optimal"
