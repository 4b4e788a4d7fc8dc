"""AdaGrad, RMSProp and Adam, which divide each variable's step by the size of its past gradients.

Their step size is a distance, so one number cannot suit columns in different units. By default each
variable's is a multiple of the distance that a safe step of `sgd` would move it at the start.
"""

from dataclasses import dataclass, replace

import numpy as np

from optserve.methods.stochastic.kernels import Rule
from optserve.methods.stochastic.sgd import Sgd, SgdState
from optserve.methods.stochastic.step_sizes import gradient_sizes
from optserve.problems.base import FiniteSum
from optserve.settings import setting

_MOST_NONCONVEX_REACH = 2.0  # Longer first steps saturate a network's units, which then never recover.

# Of the distance over which a variable's curvature would double the objective. A step of bounded
# length cannot blow up, so a few long rows need not hold these methods back as they do SGD.
_LEAST_SHARE = 0.01


@dataclass(frozen=True)
class AdaGrad(Sgd):
    """Stochastic steps over the root of the summed squared gradients (Duchi, Hazan and Singer, 2011).

    v+ = v + g^2, and x+ = prox(x - rate * steps * g / (sqrt(v+) + epsilon)), on the schedule of `sgd`.
    """

    name = "adagrad"
    reach = 8.0

    epsilon: float = setting(
        1e-8,
        "number",
        "Added to the root. With the default step size it is relative to the first gradients.",
        exclusiveMinimum=0,
    )

    def _with_moments(self, problem: FiniteSum, state: SgdState) -> SgdState:
        point = state.iterate
        sizes = np.ones(problem.size) if self.step_size else gradient_sizes(problem, point, state.batches)
        # With l1 in the divisor, a variable that has had no gradient of late is not shrunk to zero at once.
        floors = self.epsilon * sizes + problem.thresholds
        units = sizes * self.steps(problem, point, state.smoothness)
        if not self.step_size:
            spans = np.sqrt(abs(point.objective) / problem.diagonal(point))
            units = np.maximum(units, self.reach * _LEAST_SHARE * spans)
            units *= 1.0 if problem.has_bound else min(_MOST_NONCONVEX_REACH / self.reach, 1.0)
        return replace(state, squares=np.zeros(problem.size), units=units, floors=floors)


@dataclass(frozen=True)
class RmsProp(AdaGrad):
    """Stochastic steps over the root mean square of recent gradients (Tieleman and Hinton, 2012).

    v+ = beta2 v + (1 - beta2) g^2, corrected for having started at zero. It has no proof of convergence.
    """

    name = "rmsprop"
    reach = 0.25
    may_be_lazy = False

    beta2: float = setting(
        0.99, "number", "The share of the mean square kept at each step.", exclusiveMaximum=1
    )

    def _rule(self, state: SgdState) -> Rule:
        return super()._rule(state)._replace(keep=self.beta2)


@dataclass(frozen=True)
class Adam(RmsProp):
    """RMSProp along a moving average of the gradients (Kingma and Ba, 2015).

    Both averages are corrected for having started at zero. It has no proof of convergence.
    """

    name = "adam"

    beta1: float = setting(0.9, "number", "The share of the mean kept at each step.", exclusiveMaximum=1)
    beta2: float = setting(
        0.999, "number", "The share of the mean square kept at each step.", exclusiveMaximum=1
    )

    def _rule(self, state: SgdState) -> Rule:
        return super()._rule(state)._replace(momentum=self.beta1, debias=True)

    def _with_moments(self, problem: FiniteSum, state: SgdState) -> SgdState:
        return replace(super()._with_moments(problem, state), mean=np.zeros(problem.size))
