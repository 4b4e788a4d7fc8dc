from dataclasses import dataclass

import numpy as np

from optserve import FiniteSum, Method, Point, State, Stuck, needs, setting


@dataclass(frozen=True)
class SpectralState(State):
    iterate: Point
    step_size: float


@dataclass(frozen=True)
class BarzilaiBorwein(Method[FiniteSum, SpectralState]):
    """Gradient steps whose size comes from the last secant (Barzilai and Borwein, 1988).

    x+ = x - (s.s / s.y) gradient(x), where s and y are the last changes in x and in the gradient.
    """

    name = "barzilai-borwein"
    needs = (needs.convex, *needs.SMOOTH)
    patience = 100  # The objective does not fall at every step.

    first_step: float = setting(0.01, "number", "The size of the first step.", exclusiveMinimum=0)

    def init(self, problem: FiniteSum, x: np.ndarray, rng: np.random.Generator) -> SpectralState:
        return SpectralState(problem.evaluate(x), self.first_step)

    def step(self, problem: FiniteSum, state: SpectralState, rng: np.random.Generator) -> SpectralState:
        last = state.iterate
        point = problem.evaluate(last.x - state.step_size * last.gradient)
        s, y = point.x - last.x, point.gradient - last.gradient
        if s @ y <= 0:
            raise Stuck("the gradient no longer changes")
        return SpectralState(point, float(s @ s / (s @ y)))
