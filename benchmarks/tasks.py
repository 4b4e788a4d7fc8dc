"""What is raced. Objectives are computed here in plain NumPy, with no code of optserve's.

A peer takes a task and returns `fit(rung) -> solution`, or None if it cannot solve that task. Only
`fit` is timed, so whatever a peer does before that is free to it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

ACCURACY = 1e-6
Fit = Callable[[float], Any]

LOSSES: dict[str, Callable[..., np.ndarray]] = {
    "squared": lambda y, z: (y - z) ** 2 / 2,
    "logistic": lambda y, z: np.logaddexp(0, -y * z),
    "poisson": lambda y, z: np.exp(z) - y * z,
    "hinge": lambda y, z: np.maximum(0, 1 - y * z),
    "squared_hinge": lambda y, z: np.maximum(0, 1 - y * z) ** 2,
    "quantile": lambda y, z, quantile: np.maximum(quantile * (y - z), (quantile - 1) * (y - z)),
    "softmax": lambda y, z: special.logsumexp(z, axis=1) - z[np.arange(len(y)), y],
}


@dataclass(frozen=True)
class Task:
    """A linear model, whose solutions are (w, b). Labels are -1 and +1, or for softmax count from 0."""

    X: Any
    y: np.ndarray
    loss: str
    l2: float = 0.0
    l1: float = 0.0
    intercept: bool = True
    parameters: dict[str, Any] = field(default_factory=dict)  # The loss's own.

    ladder = np.geomspace(10, 1e-13, 57)  # The rungs, quickest first: four tolerances a decade.

    @property
    def cost(self) -> float:
        """The penalty as liblinear's C, which multiplies the sum of the losses."""
        return 1 / ((self.l1 or self.l2) * len(self.y))

    def objective(self, solution: Any) -> float:
        w, b = solution
        losses = LOSSES[self.loss](self.y, self.X @ w.T + b, **self.parameters)
        return float(losses.mean() + self.l2 / 2 * (w**2).sum() + self.l1 * abs(w).sum())

    def solve(self, **options: Any) -> Any:
        import optserve

        penalties = {"l2": self.l2, "l1": self.l1, "intercept": self.intercept}
        return optserve.solve(self.X, self.y, loss=self.loss, **penalties, **self.parameters, **options)

    def ours(self, method: str) -> Fit | None:
        """With defaults, whatever the rung. The time includes the input checks and the certificate."""

        def fit(_: float) -> Any:
            result = self.solve(method=method)
            return (result.coefficients, result.intercept) if result.outcome == "optimal" else None

        return fit

    def goal(self) -> tuple[float, float]:
        """A value that no objective can be below, which every entrant checks; and the one to reach."""
        result = self.solve(tolerance=ACCURACY / 100)
        if result.outcome != "optimal":
            raise RuntimeError(result.message)
        least = self.objective((result.coefficients, result.intercept))
        return result.lower_bound - 1e-12 * abs(least), least + ACCURACY * abs(least)
