"""How well linear models predict rows that they were not fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from optserve import pointwise
from optserve.arrays import Array, frozen, optional
from optserve.errors import InputError
from optserve.losses.base import Loss
from optserve.matrices import Matrix, Targets
from optserve.predicting import outputs as predicted

METRICS = {
    "numbers": ("loss", "squared_error", "absolute_error"),
    "binary": ("loss", "error_rate", "auc"),
    "classes": ("loss", "error_rate"),
}
RISING = ("auc",)  # For these, more is better.

_MOST_ENTRIES = 2**22  # Of the coefficients or the predictors that are dense at one time.


def check_metric(metric: str, loss: Loss) -> None:
    if metric not in METRICS[loss.target]:
        choices = ", ".join(METRICS[loss.target])
        raise InputError(f"the {loss.name} loss has no {metric}; choose from {choices}", field="metric")


@dataclass(frozen=True)
class HeldOut:
    """Targets are as the loss takes them: -1 and +1 for two classes, and a number from 0 for more."""

    matrix: Matrix
    targets: Targets
    loss: Loss

    def scores(
        self, coefficients: sparse.csr_array, intercepts: Array, metrics: Sequence[str]
    ) -> dict[str, Array]:
        """Each metric for each model, given as in a `Trace`. NaN where it is undefined."""
        count, outputs = intercepts.shape
        step = max(_MOST_ENTRIES // (outputs * max(len(self.matrix), self.matrix.width)), 1)
        found: dict[str, list[Array]] = {metric: [] for metric in metrics}
        for first in range(0, count, step):
            these = coefficients if step >= count else coefficients[first : first + step]
            V = these.toarray().reshape(-1, self.matrix.width).T
            constants = intercepts[first : first + step].ravel()
            Z = (
                self.matrix.block_product(V, constants).T
                if len(constants) > 1
                else self.matrix.product(V[:, 0].copy(), constants[0])
            )
            Z = np.ascontiguousarray(Z).reshape(-1, outputs, len(self.matrix))
            if self.targets.offset is not None:
                Z += self.targets.offset
            for metric in metrics:
                found[metric].append(self._measured(metric, Z))
        return {metric: np.concatenate(parts) for metric, parts in found.items()}

    def _measured(self, metric: str, Z: Array) -> Array:
        """Z is models by outputs by rows."""
        y, weights, z = self.targets.y, self.targets.weights, Z[:, 0]
        if self.loss.target == "classes":
            own = Z[:, y.astype(np.intp), np.arange(len(y))]
            rows = special.logsumexp(Z, axis=1) - own if metric == "loss" else Z.argmax(axis=1) != y
        elif metric == "loss":
            loop, given, perfect = self.loss.loop(), (frozen(y), optional(weights)), self.loss.perfect(y)
            totals = np.array([pointwise.total_loss(loop, *given, each, 0.0) for each in frozen(z)])
            return np.asarray(
                totals / self.targets.total_weight
                + (0.0 if perfect is None else np.average(perfect, weights=weights))
            )
        elif metric == "auc":
            return np.array([_area(each, y > 0, weights) for each in z])
        elif metric == "error_rate":
            rows = (z > 0) != (y > 0)
        else:
            mean: Any = predicted.MEANS[self.loss.link_name]
            rows = abs(mean(z) - y)
            rows = rows**2 if metric == "squared_error" else rows
        return np.asarray(np.average(rows, axis=1, weights=weights))


def _area(z: Array, positive: NDArray[np.bool_], weights: Array | None) -> float:
    """The chance that a positive row scores above a negative one, with ties as half."""
    ranks, weights = np.unique(z, return_inverse=True)[1], np.ones(len(z)) if weights is None else weights
    above, below = np.bincount(ranks, weights * positive), np.bincount(ranks, weights * ~positive)
    return float(above @ (below.cumsum() - below / 2) / (above.sum() * below.sum()))
