"""One-shot averaging."""

from dataclasses import dataclass

from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.base import Method, State, Stuck
from optserve.methods.distributed.local import NEEDS, averaged, minimise, on_own_rows
from optserve.problems.base import FiniteSum

_ACCURACY = 1e-13
_STEPS = 200


@dataclass(frozen=True)
class OneShotState(State):
    iterate: Array
    done: bool


@dataclass(frozen=True)
class OneShot(Method[FiniteSum, OneShotState]):
    """The average of the shards' own minimisers, in one round (Zhang, Duchi and Wainwright, 2013).

    The average is biased, so a solve ends `stalled`, with its proven gap, unless that is within the
    tolerance. The gap falls quickly as random shards grow.
    """

    name = "one-shot"
    needs = NEEDS
    pools = ("cpu", "gpu", "cluster")

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> OneShotState:
        return OneShotState(x, done=False)

    def step(self, problem: FiniteSum, state: OneShotState, rng: Generator) -> OneShotState:
        if state.done:
            raise Stuck("it averages only once")
        own, _ = on_own_rows(
            problem, lambda local: minimise(local, state.iterate, None, rng, _ACCURACY, _STEPS)
        )
        x = averaged(problem, own)
        return OneShotState(problem.box.clip(x) if problem.box else x, done=True)
