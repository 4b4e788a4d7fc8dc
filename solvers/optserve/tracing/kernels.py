"""Proximal Newton along a list of penalties, with a proof at each.

A step minimises the quadratic model on a working set. Its Hessian and that Hessian's factor are kept from
step to step and from penalty to penalty, until the extra steps have cost as much as new ones would.
The model also gives the dual point: with c its curvatures, the rows' slopes plus c times the move in z are
what the penalty wants, however old c is. As in `duality`, nothing of that is trusted.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, Indices
from optserve.jit import bare_formula, vector_formula, vector_kernel
from optserve.matrices.column_copies import Store
from optserve.methods.parts.column_sweeps import unweighed
from optserve.methods.parts.faces import COUNT
from optserve.methods.parts.lasso_kernels import Positions
from optserve.methods.parts.stored_rows import Fit, Rows, evaluate, model_at, new_fit, pulls, search
from optserve.pointwise import Loop, total_slack
from optserve.problems.bounds import Evidence, Scales, Strengths, proven
from optserve.tracing.models import begin, by_faces, by_sweeps, new_hessian, refine

_MOST_STEPS = 60
_FIRST_ROOM = 32


class Job(NamedTuple):
    derivatives: Loop
    slacks: Loop
    quadratic: bool
    intercept: int
    tolerance: float
    most_built: int  # A larger working set gets no Hessian.
    stop: Positions  # Its first entry becomes 1 when the kernel should give up.


class Trail(NamedTuple):
    """What is found at each penalty. Its non-zero variables are in [ends[k], ends[k + 1])."""

    figures: Array  # Rows of objective, lower bound, steps and entries read.
    ends: Positions
    variables: Indices
    values: Array
    done: Positions  # Its first entry counts the penalties that are proven.
    slopes: Array  # The rows', times their shares, at the last of them.


@vector_kernel
def follow(
    rows: Rows, job: Job, scales: Scales, unit: Strengths, l2s: Array, l1s: Array, x: Array, trail: Trail
) -> None:
    """Move x through the minimisers for `unit` times each l2 and l1, until one cannot be proven."""
    store, height, size = rows.store, len(rows.y), len(x)
    most, penalty = (
        min(size, job.most_built),
        Strengths(np.zeros(size), np.zeros(size), unit.lower, unit.upper),
    )
    hessian, now, trial = new_hessian(height, most), new_fit(height), new_fit(height)
    weighed, whole = unweighed(store, height), float(store[0][size])
    dual, v, earlier = np.empty(height), np.empty(size), x.copy()
    every, members, held = np.arange(size), np.empty(size, np.int64), np.zeros(size, np.bool_)
    count, debt, length = _enlist(x, job.intercept, members, held), 0.0, 1.0
    evaluate(rows, job.derivatives, members[:count], x, now)
    pulls(store, every, now.slopes, v)
    for k in range(len(l1s)):
        for j in range(size - job.intercept):
            penalty.l2[j], penalty.l1[j] = l2s[k] * unit.l2[j], l1s[k] * unit.l1[j]
        if k and l2s[k] != l2s[k - 1]:
            hessian.faces.notes[COUNT] = 0
        if count > most or (not job.quadratic and debt >= _price(store, height, members[:count])):
            count, hessian.built[0] = _enlist(x, job.intercept, members, held), 0
        # An exact step on a quadratic gains nothing from a better start.
        guessed = k > 1 and (count > most or not job.quadratic)
        _extrapolate(x, earlier, penalty, _stride(l2s, l1s, k) if guessed else 0.0)
        if guessed:
            evaluate(rows, job.derivatives, members[:count], x, now)
        # The strong rule: a slope seldom grows faster than the threshold falls.
        cut = min(max(2 - l1s[k - 1] / l1s[k], 0.8), 1.0) if k and l1s[k] else 1.0
        count, bound, slow, read = _admit(v, penalty.l1, cut, members, count, held), 0.0, 0, 0.0

        for step in range(_MOST_STEPS):
            chosen, before = members[:count], now.sums[0] + _penalty(penalty, members[:count], x)
            if job.stop[0] or not before < math.inf:
                return
            price, entries = _price(store, height, chosen), _entries(store, chosen)
            keeps = count <= most and (job.quadratic or (debt < 2 * price and price > 1 and length == 1))
            if not (keeps and hessian.built[0]):
                debt = 0.0
                begin(hessian, now.curvatures)
            if step or guessed or not job.quadratic:
                pulls(store, chosen, now.slopes, v)
            model, target, solved = model_at(penalty, chosen, x, v), job.tolerance * before, True
            if count > most:
                rough = 1e-3 if step == 0 and not job.quadratic else 0.0
                accuracy = (0.05 * job.tolerance / (1 + slow), 0.05 * target, rough)
                for j in chosen[: 0 if job.quadratic else count]:
                    weighed.norms[j] = -1.0
                solved, swept = by_sweeps(
                    store, chosen, job.intercept, now.curvatures, weighed, model, accuracy
                )
                read += swept
            else:
                by_faces(store, chosen, job.intercept, hessian, model, before, 0.0 if step else 0.01 * target)
            length, objective, _ = search(rows, job.derivatives, chosen, model, now.sums[0], x, trial)
            if not length:
                return
            now, trial, target, read = trial, now, job.tolerance * objective, read + 2 * entries

            # Where steps cost next to nothing, one more gives the coefficients twice the digits.
            near = _dual(trial, now, hessian.curvatures, dual) <= target * (0.5 if price > 1 else 1e-3)
            for attempt in range(2 if near and solved and length == 1 else 0):
                if attempt:
                    refine(store, chosen, hessian, model, v, dual)
                slack = _balance(rows, job, now, dual)
                if not slack <= target:
                    break
                pulls(store, every, dual, v)
                bound, read = (
                    _bound(rows, job, scales, penalty, x, now, (objective, slack), v),
                    read + whole,
                )
                if objective - bound > target:
                    count = _admit(v, penalty.l1, 1.0, members, count, held)
                if objective - bound <= target or count > len(chosen) or not hessian.faces.notes[COUNT]:
                    break
            if objective - bound <= target:
                trail.figures[k, 0], trail.figures[k, 1] = objective, min(bound, objective)
                trail.figures[k, 2], trail.figures[k, 3] = step + 1, read
                break
            if solved and count == len(chosen):  # The step fell short through no fault of the working set.
                slow, debt = slow + 1, debt + slow + 1
        else:
            return
        if not _record(trail, k, members[:count], x):
            return
    for i in range(len(trail.slopes)):
        trail.slopes[i] = now.slopes[i]


@bare_formula
def _penalty(penalty: Strengths, members: Positions, x: Array) -> float:
    total = 0.0
    for j in members:
        total += (penalty.l2[j] / 2 * abs(x[j]) + penalty.l1[j]) * abs(x[j])
    return total


@bare_formula
def _dual(old: Fit, new: Fit, curvatures: Array, dual: Array) -> float:
    """Write the model's dual point, and return an estimate of the rows' slack."""
    slack = 0.0
    for i in range(len(dual)):
        dual[i] = old.slopes[i] + curvatures[i] * (new.z[i] - old.z[i])
        change = dual[i] - new.slopes[i]
        slack += change * change / (2 * new.curvatures[i]) if change else 0.0
    return slack


@vector_formula
def _balance(rows: Rows, job: Job, fit: Fit, dual: Array) -> float:
    """Make the dual values add up to zero, as an intercept demands, and return the rows' slack."""
    change, imbalance = np.empty(len(dual)), 0.0
    for i in range(len(dual) * job.intercept):
        imbalance += dual[i]
    excess = imbalance / fit.sums[2] if imbalance else 0.0
    for i in range(len(dual)):
        dual[i] -= excess * fit.curvatures[i]
        change[i] = dual[i] - fit.slopes[i]
    return total_slack(job.slacks, rows.y, rows.shares, fit.z, change)


@vector_formula
def _bound(
    rows: Rows,
    job: Job,
    scales: Scales,
    penalty: Strengths,
    x: Array,
    fit: Fit,
    at: tuple[float, float],
    v: Array,
) -> float:
    """What the dual point proves, given the objective and the rows' slack."""
    (objective, slack), width = at, len(x) - job.intercept
    sizes, constant = np.empty(width), abs(x[width]) if job.intercept else 0.0
    for j in range(width):
        sizes[j] = abs(x[j])
    for i in range(len(rows.offset)):
        constant += rows.shares[i] * abs(rows.offset[i])
    evidence = Evidence(objective, slack, math.sqrt(fit.sums[1]), fit.sums[2], constant)
    return proven(x[:width], sizes, v[:width], penalty, scales, evidence, job.tolerance * objective)[0]


@bare_formula
def _enlist(x: Array, intercept: int, members: Positions, held: NDArray[np.bool_]) -> int:
    """Make the working set the intercept and then the non-zero coefficients, and count it."""
    count = intercept
    members[0], held[-1] = len(x) - 1, True
    for j in range(len(x) - intercept):
        held[j] = x[j] != 0
        if held[j]:
            members[count] = j
            count += 1
    return count


@bare_formula
def _admit(
    v: Array, thresholds: Array, cut: float, members: Positions, count: int, held: NDArray[np.bool_]
) -> int:
    """Add the variables whose slope is over `cut` times their threshold: of very many, the steepest."""
    for _ in range(60):
        eager, top = 0, cut
        for j in range(len(v)):
            if abs(v[j]) > cut * thresholds[j] and not held[j]:
                members[count + eager] = j
                eager += 1
                top = max(top, abs(v[j]) / thresholds[j] if thresholds[j] else top)
        if eager <= max(count, _FIRST_ROOM) or top < 1.001 * cut:
            break
        cut += (top - cut) / 5
    for j in members[count : count + eager]:
        held[j] = True
    return count + eager


@bare_formula
def _stride(l2s: Array, l1s: Array, k: int) -> float:
    """This step along the path as a multiple of the last, or 0 if that is no guide to it."""
    a, b, c = l1s[k - 2] + l2s[k - 2], l1s[k - 1] + l2s[k - 1], l1s[k] + l2s[k]
    return (
        math.sqrt(c / b) * math.log(b / c) / math.log(a / b)
        if a > b > c > a / 4 and b / c < (a / b) ** 2
        else 0.0
    )


@bare_formula
def _extrapolate(x: Array, earlier: Array, penalty: Strengths, stride: float) -> None:
    """Go on from `earlier` through x, but not across zero or a bound. `earlier` becomes what x was."""
    for j in range(len(x)):
        guess = x[j] + stride * (x[j] - earlier[j])
        crossed = not x[j] or (penalty.l1[j] and guess * x[j] < 0)
        earlier[j], x[j] = x[j], min(max(0.0 if crossed else guess, penalty.lower[j]), penalty.upper[j])


@bare_formula
def _entries(store: Store, members: Positions) -> float:
    total = 0.0
    for j in members:
        total += store[0][j + 1] - store[0][j]
    return total


@bare_formula
def _price(store: Store, height: int, members: Positions) -> float:
    """The time of a new Hessian and its factor, in steps."""
    count, entries = float(len(members)), _entries(store, members)
    read, gram = (1.4, 4 + entries / height / 2) if len(store[1]) else (0.5, 0.5 + count / 50)
    return (entries * gram + count * count * count / 30) / (entries * read + 8 * height + count * count / 2)


@bare_formula
def _record(trail: Trail, k: int, members: Positions, x: Array) -> bool:
    """Says whether there was room."""
    end = trail.ends[k]
    if end + len(members) > len(trail.values):
        return False
    for j in members:
        if x[j]:
            trail.variables[end], trail.values[end] = j, x[j]
            end += 1
    trail.ends[k + 1], trail.done[0] = end, k + 1
    return True
