"""The smallest enclosing ball: b_i = -|a_i|^2, the centre is x, and the squared radius is -V."""

from typing import Any

import numpy as np

from optserve.arrays import EPSILON, Array
from optserve.problems.simplex.problem import TINY, Graded, SimplexProblem, root
from optserve.problems.simplex.spaces import Flat, Lifted, Mix
from optserve.problems.simplex.surveys import Survey


class Ball(SimplexProblem):
    """The objective is a radius that holds every row, however a user rounds the distances."""

    def _representable(self, primal: Mix) -> Mix:
        if isinstance(self.space, Lifted):
            return primal
        return Mix(
            primal.rows,
            primal.weights,
            (self.points.origin + primal.image) - self.points.origin,
            primal.noise,
        )

    def _linear_error(self, noise: float) -> float:
        lifted = self.space.ceiling(0.0, 0.0)  # A kernel's diagonal is rounded like its other entries.
        return super()._linear_error(noise) + lifted

    def _ends(self, value: float, primal: Mix, square: float, found: Survey) -> tuple[float, float, Array]:
        radius = root(-self._floor(primal, square, found)) * (1 + self.space.rounding)
        return radius, root(-value) * (1 - EPSILON), np.array([square])

    def scale(self, objective: float) -> float:
        return max(objective, TINY)

    def answer(self, upper: Graded, lower: Graded) -> dict[str, Any]:
        center: dict[str, Any]
        if isinstance(self.space, Flat):
            center = {"center": self.points.origin + upper.primal.image}
        else:
            center = self._expansion(upper, 1.0) | {"center_norm": root(upper.fit[0])}
        return center | {"radius": upper.objective} | self._core_set(lower)

    def remarks(self, upper: Graded, lower: Graded) -> list[str]:
        gap = upper.objective - lower.lower_bound
        if gap <= self.stop.tolerance * upper.objective or isinstance(self.space, Lifted):
            return []
        spacing = float(np.linalg.norm(np.spacing(self.points.origin)))
        if gap > spacing:
            return []
        return [
            f"this far from the origin, float64 can place the centre only to about {spacing:.1g}, and the "
            "radius has to allow for that; for a smaller gap, subtract one of the points from all"
        ]
