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
from optserve.bare import bare_formula
from optserve.jit import vector_formula, vector_kernel
from optserve.methods.parts.lasso_kernels import Positions, Store, column_add, column_dot
from optserve.pointwise import Loop, run, total_slack
from optserve.problems.bounds import Evidence, Scales, Strengths, proven
from optserve.tracing.models import BUILT, FACTORED, Hessian, build, by_faces, by_sweeps, refine

_MOST_STEPS = 60
_FIRST_ROOM = 32
_BLOCK = 512


class Rows(NamedTuple):
    """With an intercept, the store ends in a column of ones, and that is the last variable."""

    store: Store
    y: Array
    shares: Array  # The weights, all above 0, adding up to 1.
    offset: Array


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


class _Fit(NamedTuple):
    """The rows at some x. Slopes and curvatures are multiplied by the shares."""

    z: Array
    slopes: Array
    curvatures: Array
    sums: Array  # The means of the loss, its squared slope and its curvature.


@vector_kernel
def follow(
    rows: Rows, job: Job, scales: Scales, unit: Strengths, l2s: Array, l1s: Array, x: Array, trail: Trail
) -> None:
    """Move x through the minimisers for `unit` times each l2 and l1, until one cannot be proven."""
    store, height, size = rows.store, len(rows.y), len(x)
    width, most = size - job.intercept, min(size, job.most_built)
    penalty = Strengths(np.zeros(size), np.zeros(size), unit.lower, unit.upper)
    hessian = Hessian(
        np.empty(height),
        np.empty((most, most)),
        np.empty(most),
        np.empty((most, most)),
        np.empty(most, np.int64),
        np.zeros(2, np.int64),
    )
    now, trial, dual, v, earlier = _fit(height), _fit(height), np.empty(height), np.empty(size), x.copy()
    members, held = np.empty(size, np.int64), np.zeros(size, np.bool_)
    count, debt, length = _enlist(x, job.intercept, members, held), 0.0, 1.0
    _evaluate(rows, job, members[:count], x, now)
    _pulls(store, now.slopes, v)
    for k in range(len(l1s)):
        for j in range(width):
            penalty.l2[j], penalty.l1[j] = l2s[k] * unit.l2[j], l1s[k] * unit.l1[j]
        if k and l2s[k] != l2s[k - 1]:
            hessian.counts[FACTORED] = 0
        read = 0.0
        if count > most or (not job.quadratic and debt >= _price(store, height, members[:count])):
            count, hessian.counts[BUILT] = _enlist(x, job.intercept, members, held), 0
        guessed = k > 1 and (count > most or not job.quadratic)
        _extrapolate(x, earlier, penalty, _stride(l2s, l1s, k) if guessed else 0.0)
        if guessed:
            _evaluate(rows, job, members[:count], x, now)
        # The strong rule: a slope seldom grows faster than the threshold falls.
        cut = max(2 - l1s[k - 1] / l1s[k], 0.8) if k and l1s[k] else 1.0
        count, bound, objective = _admit(v, penalty.l1, min(cut, 1.0), members, count, held), 0.0, 0.0
        known, slow = job.quadratic and not guessed, 0
        for step in range(_MOST_STEPS):
            if job.stop[0]:
                return
            chosen = members[:count]
            price, entries = _price(store, height, chosen), _entries(store, chosen)
            if count > most or not (job.quadratic or (debt < 2 * price and price > 1 and length == 1)):
                hessian.counts[BUILT] = 0
            if not hessian.counts[BUILT]:
                debt, hessian.counts[FACTORED] = 0.0, 0
                for i in range(height):
                    hessian.curvatures[i] = now.curvatures[i]
            start, goal, gradient, slope = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
            ridge, terms = np.empty(count), (np.empty(count), np.empty(count), np.empty(count))
            for a in range(count):
                j = chosen[a]
                start[a], goal[a], ridge[a] = x[j], x[j], penalty.l2[j]
                terms[0][a], terms[1][a], terms[2][a] = penalty.l1[j], penalty.lower[j], penalty.upper[j]
                slope[a] = (-v[j] if known else column_dot(store, j, now.slopes)) + ridge[a] * x[j]
                gradient[a] = slope[a]
            objective, known = now.sums[0] + _penalty(penalty, chosen, x), False
            target = job.tolerance * objective
            if count > most:
                rough = step == 0 and not job.quadratic
                accuracy = (0.05 * job.tolerance / (1 + slow), 0.05 * target, 1e-3 if rough else 0.0)
                model = (ridge, slope, goal)
                read += entries * by_sweeps(
                    store, chosen, job.intercept, now.curvatures, model, terms, accuracy
                )
            else:
                build(store, chosen, hessian)
                enough = 0.0 if step else 0.01 * target
                for a in range(job.intercept, count):
                    enough = min(enough, 0.01 * target * ridge[a] / (hessian.diagonal[a] + ridge[a]))
                by_faces(hessian, ridge, slope, goal, terms, objective, enough)
            predicted = 0.0
            for a in range(count):
                predicted += gradient[a] * (goal[a] - start[a]) + terms[0][a] * (abs(goal[a]) - abs(start[a]))
            length, before = 2.0, objective
            while length == 2 or not objective <= before * (1 + 1e-12) + 1e-4 * length * predicted:
                length /= 2
                if length < 1e-9:
                    return
                for a in range(count):
                    x[chosen[a]] = goal[a] if length == 1 else start[a] + length * (goal[a] - start[a])
                _evaluate(rows, job, chosen, x, trial)
                objective = trial.sums[0] + _penalty(penalty, chosen, x)
            now, trial, target, read = trial, now, job.tolerance * objective, read + 2 * entries
            # Where steps cost next to nothing, one more gives the coefficients twice the digits.
            near = _dual(trial, now, hessian.curvatures, dual) <= target * (0.5 if price > 1 else 1e-3)
            complete = True
            for attempt in range(2 if near and length == 1 else 0):
                bound = _prove(rows, job, scales, penalty, x, now, objective, dual, v)
                read += len(store[2])
                if objective - bound <= target:
                    break
                grown = _admit(v, penalty.l1, 1.0, members, count, held)
                complete, count = grown == count, grown
                if attempt or not (complete and hessian.counts[FACTORED]):
                    break
                for a in range(count):
                    j = chosen[a]
                    slope[a] = v[j] - ridge[a] * x[j] - math.copysign(terms[0][a], x[j])
                refine(store, chosen, hessian, slope, dual)
            if objective - bound <= target:
                trail.figures[k, 0], trail.figures[k, 1] = objective, min(bound, objective)
                trail.figures[k, 2], trail.figures[k, 3] = step + 1, read
                break
            slow += complete
            debt += slow * complete
        else:
            return
        if not _record(trail, k, members[:count], x):
            return
    for i in range(len(trail.slopes)):
        trail.slopes[i] = now.slopes[i]


@vector_formula
def _fit(height: int) -> _Fit:
    return _Fit(np.empty(height), np.empty(height), np.empty(height), np.empty(3))


@vector_formula
def _evaluate(rows: Rows, job: Job, members: Positions, x: Array, fit: _Fit) -> None:
    z, values = fit.z, np.empty(min(_BLOCK, len(fit.z)))
    for i in range(len(z)):
        z[i] = rows.offset[i] if len(rows.offset) else 0.0
    for j in members:
        if x[j]:
            column_add(rows.store, j, x[j], z)
    loss = spread = curvature = 0.0
    for first in range(0, len(z), _BLOCK):
        count, s = min(_BLOCK, len(z) - first), rows.shares[first:]
        u, h = fit.slopes[first:], fit.curvatures[first:]
        run(job.derivatives, count, rows.y[first:], z[first:], values, u, h)
        for i in range(count):
            loss += s[i] * values[i]
            spread += s[i] * u[i] * u[i]
            u[i] *= s[i]
            h[i] *= s[i]
            curvature += h[i]
    fit.sums[0], fit.sums[1], fit.sums[2] = loss, spread, curvature


@bare_formula
def _penalty(penalty: Strengths, members: Positions, x: Array) -> float:
    total = 0.0
    for j in members:
        total += (penalty.l2[j] / 2 * abs(x[j]) + penalty.l1[j]) * abs(x[j])
    return total


@bare_formula
def _pulls(store: Store, dual: Array, v: Array) -> None:
    for j in range(len(v)):
        v[j] = -column_dot(store, j, dual)


@bare_formula
def _dual(old: _Fit, new: _Fit, curvatures: Array, dual: Array) -> float:
    """Write the model's dual point, and return an estimate of the rows' slack."""
    slack = 0.0
    for i in range(len(dual)):
        dual[i] = old.slopes[i] + curvatures[i] * (new.z[i] - old.z[i])
        change = dual[i] - new.slopes[i]
        slack += change * change / (2 * new.curvatures[i]) if change else 0.0
    return slack


@vector_formula
def _prove(
    rows: Rows, job: Job, scales: Scales, penalty: Strengths, x: Array, fit: _Fit, objective: float, dual: Array, v: Array
) -> float:  # fmt: skip
    """The bound that the dual point proves, once it adds up to zero. Leaves -A'dual in v."""
    width, change, imbalance = len(x) - job.intercept, np.empty(len(dual)), 0.0
    for i in range(len(dual) if job.intercept else 0):
        imbalance += dual[i]
    excess = imbalance / fit.sums[2] if imbalance else 0.0
    for i in range(len(dual)):
        dual[i] -= excess * fit.curvatures[i]
        change[i] = dual[i] - fit.slopes[i]
    slack = total_slack(job.slacks, rows.y, rows.shares, fit.z, change)
    _pulls(rows.store, dual, v)
    constant = abs(x[width]) if job.intercept else 0.0
    for i in range(len(rows.offset)):
        constant += rows.shares[i] * abs(rows.offset[i])
    at = Evidence(objective, slack, math.sqrt(fit.sums[1]), fit.sums[2], constant)
    sizes = np.empty(width)
    for j in range(width):
        sizes[j] = abs(x[j])
    bound = proven(x[:width], sizes, v[:width], penalty, scales, at, job.tolerance * objective)[0]
    return bound if slack < math.inf else 0.0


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
    read, gram = (1.4, count / 14) if len(store[1]) else (0.5, 0.5 + count / 50)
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
