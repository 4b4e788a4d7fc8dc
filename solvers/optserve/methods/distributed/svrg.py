"""Distributed SVRG without replacement."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from optserve import pointwise
from optserve.arrays import Array, Indices, frozen
from optserve.methods import needs
from optserve.methods.base import Method, State
from optserve.methods.parts.line_search import ROUNDING
from optserve.methods.parts.row_order import order_key
from optserve.methods.stochastic import batches
from optserve.methods.stochastic.kernels import Rule
from optserve.problems.base import Point
from optserve.problems.linear import LinearPoint, LinearProblem
from optserve.settings import setting

_LOOKS = 16  # The iterates of an epoch's second half that are averaged.


@dataclass(frozen=True)
class DistributedSvrgState(State):
    iterate: Point
    ends: Array  # Where each rank's rows end, with all of them in one line.
    step_size: float
    key: int
    used: int = 0  # Rows so far.

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.used <= self.ends[-1]:
            return ()
        return (
            "distributed-svrg ran out of unused rows and reshuffled them, so its guarantee of few rounds "
            "did not apply; that needs a larger l2 or more rows. The proven gap is unaffected.",
        )


@dataclass(frozen=True)
class DistributedSvrg(Method[LinearProblem, DistributedSvrgState]):
    """SVRG on rows that have not been used before, one rank at a time (Shamir, 2016).

    An epoch takes one round for the gradient. The active rank steps through its next unused rows,
    and broadcasts the mean of the later iterates; if it runs out, it hands over in one more round.
    On a random partition, with l2 above about 20 squared row norms / rows, ten epochs or so suffice.
    """

    name = "distributed-svrg"
    needs = (needs.convex, needs.scalar, needs.smooth_loss)
    pools = ("cpu", "cluster")
    patience = 40

    step_size: float | None = setting(
        None,
        "number",
        "By default half the inverse of the largest row's curvature, halved whenever an epoch goes uphill.",
        minimum=1e-100,
        maximum=1e100,
    )
    epoch_rows: int | None = setting(
        None, "integer", "Rows in an epoch; by default 1 / (step_size * l2). At most all of them.", minimum=1
    )

    def init(self, problem: LinearProblem, x: Array, rng: Generator) -> DistributedSvrgState:
        point = problem.evaluate(x)
        counts, largest = problem.comm.stack([len(problem.design), _largest_curvature(problem, point)]).T
        step_size = self.step_size or 0.5 / (float(largest.max()) + problem.ridge.max(initial=0.0) or 1.0)
        return DistributedSvrgState(point, counts.cumsum(), step_size, order_key(rng))

    def step(
        self, problem: LinearProblem, state: DistributedSvrgState, rng: Generator
    ) -> DistributedSvrgState:
        anchor, comm, ridge = state.iterate, problem.comm, state.step_size * problem.penalty.mean_l2
        length = math.ceil(min(self.epoch_rows or 1 / max(ridge, 1e-300), problem.rows))
        looks = state.used + np.unique(np.linspace(length / 2, length, _LOOKS + 1)[1:].round().clip(1))
        both, at = (
            np.array([anchor.x, np.zeros(problem.size)]),
            state.used,
        )  # The iterate, and the looks' sum.
        while at < state.used + length:
            lap, place = divmod(at, problem.rows)
            active = int(np.searchsorted(state.ends, place, side="right"))
            count = min(int(state.ends[active]) - place, state.used + length - at)
            if comm.rank == active:
                order = np.random.default_rng([state.key, active, lap]).permutation(len(problem.design))
                rows = order[place - int(state.ends[active]) :][:count].astype(np.uint32)
                both = _visit(
                    problem, state, both, rows, looks[(looks > at) & (looks <= at + count)] - at, rng
                )
            both, at = comm.broadcast(both, active), at + count
        mean = both[1] / len(looks)
        point = problem.evaluate(problem.box.clip(mean) if problem.box else mean)
        if self.step_size or point.objective <= anchor.objective * (1 + ROUNDING):
            return replace(state, iterate=point, used=at)
        return replace(state, step_size=state.step_size / 2, used=at)


def _largest_curvature(problem: LinearProblem, point: LinearPoint) -> float:
    """Of one of this shard's rows, in the solver's variables."""
    design, lift = problem.design, problem.design.columns.lift
    norms = design.row_norms(np.ones(problem.width))
    if design.intercept:
        norms += 2 * design.product(np.append(lift, 0.0)) - lift @ lift + 1
    return float((norms * point.curvatures).max(initial=0.0)) * problem.rows / problem.total_weight


def _visit(
    problem: LinearProblem,
    state: DistributedSvrgState,
    both: Array,
    rows: Indices,
    looks: Array,
    rng: Generator,
) -> Array:
    """Step through these rows, and add the iterate to the sum after each number of them in `looks`."""
    anchor, slopes, total = state.iterate, np.empty(len(problem.design)), both[1].copy()
    slopes[rows] = pointwise.slopes(
        problem.loop, frozen(problem.targets.y[rows]), problem.predictors(anchor.x, rows)
    )
    at = batches.vectors(problem, both[0], np.full(problem.size, state.step_size))
    cut, design = batches.cut(problem, 1, rng, may_be_lazy=True), problem.design.local()
    for start, stop in pairwise(sorted({0, *map(int, looks), len(rows)})):
        part = problem.weighed(design, (stop - start) * problem.total_weight / problem.rows)
        drift = anchor.gradient - problem.ridge * anchor.x
        batches.linear_pass(
            part, replace(cut, count=stop - start), rows[start:stop], Rule(), at, slopes, drift
        )
        total += at.x if stop in looks else 0.0
    return np.array([at.x, total])
