"""A pass of stochastic steps: compiled for a linear model, and by `batch_gradient` for any other sum."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array, Indices, optional
from optserve.errors import InputError
from optserve.methods.parts.row_order import order_key
from optserve.methods.stochastic import kernels
from optserve.methods.stochastic.kernels import Rule, Vectors
from optserve.problems.base import FiniteSum
from optserve.problems.design import Design
from optserve.problems.linear import LinearProblem
from optserve.problems.mlp.problem import MlpProblem
from optserve.problems.softmax.problem import SoftmaxProblem
from optserve.records import Record

T = TypeVar("T")

UNUSED = np.empty(0)
USUAL_BATCH = 32
_FEWEST_BATCHES = 16  # However wide the data, unless they would be smaller than usual.
_LAZY_COST = 8  # Of a lazy update, over one in a vectorised loop on every variable.
_STRETCH = 5e7  # Entries and updates between two looks at the clock.


@dataclass(frozen=True)
class Batches(Record):
    """How each pass is cut up. The batches' sizes differ by at most one row."""

    count: int
    lazy: bool
    key: int  # For `visits`.


def cut(problem: FiniteSum, size: int, rng: Generator, *, may_be_lazy: bool) -> Batches:
    if not isinstance(problem, LinearProblem) and type(problem).batch_gradient is FiniteSum.batch_gradient:
        raise InputError("stochastic methods need the problem to define batch_gradient", field="method")
    count = -(-problem.rows // size)
    lazy = may_be_lazy and isinstance(problem, LinearProblem) and _LAZY_COST * size < _sparsity(problem)
    return Batches(count, lazy, order_key(rng))


def usual_size(problem: FiniteSum) -> int:
    """On sparse data, enough rows that changing every variable costs less than reading them."""
    return max(USUAL_BATCH, min(int(2 * _sparsity(problem)), problem.rows // _FEWEST_BATCHES))


def _sparsity(problem: FiniteSum) -> float:
    """How many rows hold as many entries as there are columns."""
    if isinstance(problem, LinearProblem | SoftmaxProblem):
        return problem.width / max(problem.design.matrix.row_length, 1)
    return len(problem.means) / max(problem.row_length, 1) if isinstance(problem, MlpProblem) else 1.0


def vectors(
    problem: FiniteSum,
    x: Array,
    steps: Array,
    mean: Array = UNUSED,
    squares: Array = UNUSED,
    floors: Array = UNUSED,
) -> Vectors:
    """For one pass, with copies of what it changes. Given `squares`, steps are divided by their root."""
    thresholds = problem.thresholds if problem.thresholds.any() else UNUSED
    sides = (problem.box.lower, problem.box.upper) if problem.box else (UNUSED, UNUSED)
    # A lazy variable's step size is needed before its first gradient.
    first = steps / (np.sqrt(squares) + floors) if len(squares) else steps
    if len(squares):
        first[squares == 0] = 0.0
    return Vectors(x.copy(), first, mean.copy(), squares.copy(), steps, floors, thresholds, *sides)


def general_pass(
    problem: FiniteSum, batches: Iterable[T], gradient: Callable[[Array, T], Array], rule: Rule, at: Vectors
) -> None:
    """A step for each batch, along a gradient which it may overwrite."""
    for t, batch in enumerate(batches):
        kernels.update(rule, t, at, gradient(at.x.copy(), batch))
        _count_prox_calls(problem, at, 1)
        if t % 16 == 15 and problem.late():
            break


def stepping_design(problem: LinearProblem, batches: Batches) -> Design:
    """The variables in which steps are taken.

    Centring a column makes every step change its coefficient. So lazy steps centre only the columns
    whose mean exceeds their spread, each of which has an entry in most rows.
    """
    design, columns = problem.design, problem.design.columns
    if not batches.lazy:
        return design
    lift = np.where(columns.lift**2 > columns.squares, columns.lift, 0.0)
    squares = columns.squares + (columns.lift - lift) ** 2
    return replace(design, columns=replace(columns, lift=lift, squares=squares))


def linear_pass(
    problem: LinearProblem,
    batches: Batches,
    order: Indices,
    rule: Rule,
    at: Vectors,
    table: Array = UNUSED,
    drift: Array = UNUSED,
    *,
    remember: bool = False,
) -> None:
    """The compiled pass. `at.x` and `drift` come and go in the problem's own variables."""
    design, width, penalty = stepping_design(problem, batches), problem.width, problem.penalty
    lift = np.append(design.columns.lift, 1.0)[: problem.size]
    lifted = np.flatnonzero(lift if batches.lazy else UNUSED).astype(np.uint32)

    def change_variables(sign: float) -> None:
        if batches.lazy and design.intercept:
            apart = sign * (problem.design.columns.lift - design.columns.lift)
            at.x[-1] += apart @ at.x[:width]
            if len(drift):
                drift[:width] -= apart * drift[-1]

    kernel = design.matrix.compiled(kernels.linear_steps(batches.lazy))
    entries = len(order) / batches.count * (design.matrix.row_length + 16)
    stretch = 1 + int(_STRETCH / (_LAZY_COST * entries if batches.lazy else entries + width))
    share = batches.count / problem.total_weight
    strengths = (penalty.l2, penalty.l1, optional(penalty.l2_factors), optional(penalty.l1_factors))
    model = (problem.loop, *problem.targets.arguments(), share, width, *strengths, lift, lifted)
    change_variables(1)
    for first in range(0, batches.count, stretch):
        last = min(first + stretch, batches.count)
        kernel(order, batches.count, first, last, *model, table, drift, remember, rule, at)
        if last < batches.count and problem.late():
            break
    change_variables(-1)
    visited = last / batches.count * len(order)
    problem.work.read(visited / design.pass_rows, visited * design.matrix.row_length)
    _count_prox_calls(problem, at, last)


def _count_prox_calls(problem: FiniteSum, at: Vectors, steps: int) -> None:
    problem.work.count("prox_calls", steps if len(at.thresholds) or len(at.lower) else 0)
