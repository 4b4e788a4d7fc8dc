"""CoCoA+."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.matrices import as_matrix
from optserve.methods.base import Method
from optserve.methods.stochastic import duals
from optserve.methods.stochastic.dual_kernels import DUAL, WEIGHT
from optserve.methods.stochastic.rounds import Standing
from optserve.methods.stochastic.sdca import Sdca, SdcaState
from optserve.problems.base import Hint
from optserve.problems.linear import LinearProblem
from optserve.problems.sampling import own_stream

_OFFER_EVERY = 5  # Steps. The certificate takes several rounds to look at the dual values.


@dataclass(frozen=True)
class CocoaState(SdcaState):
    """The table is this rank's own."""

    imbalance: float = 0.0  # The weighted sum of all the dual values.
    steps: int = 0

    @property
    def hint(self) -> Hint:
        return None if self.steps % _OFFER_EVERY else super().hint


@dataclass(frozen=True)
class Cocoa(Method[LinearProblem, CocoaState]):
    """CoCoA+: a pass of dual coordinate ascent on each shard, added up in one round (Ma et al., 2015).

    Each of m ranks takes its own changes to the coefficients to be m times as large, which makes
    their sum safe on any partition. A second round only watches the objective. It takes losses with
    a kink, and suits problems where l2 * rows is not far below m times the squared row norms.
    """

    name = "cocoa"
    needs = Sdca.needs
    pools = ("cpu", "cluster")
    patience = 1000

    def init(self, problem: LinearProblem, x: Array, rng: Generator) -> CocoaState:
        cold = Sdca().init(_subproblem(problem), np.zeros(problem.size), rng)
        return CocoaState(x, cold.table, cold.v, cold.key, begun=False, standing=cold.standing)

    def step(self, problem: LinearProblem, state: CocoaState, rng: Generator) -> CocoaState:
        local, ranks, own_rng = _subproblem(problem), problem.comm.size, own_stream(problem.comm, rng)
        table, v = state.table, state.v.copy()
        # The intercept answers the imbalance of all the rows, in place of the pass's answer to its own.
        rate = duals.intercept_norm(local) / (problem.penalty.l2 * problem.total_weight)
        v[-1] -= rate * state.imbalance
        change = np.zeros(len(v))
        if len(table):
            given = v.copy()
            given[-1] += ranks * rate * (table[:, WEIGHT] @ table[:, DUAL])
            passed = Sdca().step(local, replace(state, v=given), own_rng)
            table, change = passed.table, (passed.v - v) / ranks
        message = problem.comm.all_reduce(np.append(change, table[:, WEIGHT] @ table[:, DUAL]))
        v += message[:-1]
        x, imbalance = duals.variables(local, v), float(message[-1])
        return CocoaState(x, table, v, state.key, True, imbalance, state.steps + 1, standing=Standing())


def _subproblem(problem: LinearProblem) -> LinearProblem:
    """This rank's rows, as if they had their even share of the weight."""
    design = problem.design.local()
    if problem.comm.size > 1:
        # The intercept's step means the same on every rank only if none has shifted its rows.
        matrix, columns = design.matrix, design.columns
        matrix = as_matrix(matrix.source()).take(matrix.rows) if matrix.shift.any() else matrix
        stored = np.sqrt(columns.squares + columns.means**2)
        design = replace(design, matrix=matrix, columns=replace(columns, lift=-columns.means, stored=stored))
    return problem.weighed(design, problem.total_weight / problem.comm.size)
