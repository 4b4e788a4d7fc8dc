"""What a solve hands back."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from optserve.arrays import Array
from optserve.errors import InputError
from optserve.neighbors import Index

if TYPE_CHECKING:
    from optserve.models.base import Model
    from optserve.predicting.predictor import Predictions

Outcome = Literal[
    "optimal", "stationary", "iteration_limit", "time_limit", "cancelled", "stalled", "unbounded", "diverged"
]


def relative_gap(objective: float, lower_bound: float, scale: float) -> float:
    """The proven gap, in the units of `tolerance`."""
    return (objective - lower_bound) / scale if objective > lower_bound else 0.0


@dataclass(frozen=True, slots=True)
class Metric:
    """One iteration. `objective` is the full objective of that very iterate."""

    iteration: int
    seconds: float
    objective: float
    lower_bound: float | None
    scale: float  # What the gap is relative to.
    counters: dict[str, float]

    @property
    def gap(self) -> float | None:
        if self.lower_bound is None:
            return None
        return relative_gap(self.objective, self.lower_bound, self.scale)

    def __getitem__(self, name: str) -> Any:
        """Read a field or a counter by name, as in the HTTP API's items."""
        if name == "gap" or name in self.__slots__:
            return getattr(self, name)
        return self.counters[name]


@dataclass(frozen=True, repr=False)
class Result:
    """The best iterate, and what is proven about it.

    A problem that is not convex has no `lower_bound` or `gap`. It alone has the `gradient_norm` and
    the Hessian's least eigenvalue, `least_curvature`, whatever the outcome.
    """

    outcome: Outcome
    message: str
    warnings: list[str]
    objective: float
    lower_bound: float | None
    gap: float | None
    gradient_norm: float | None
    least_curvature: float | None
    iterations: int
    best_iteration: int
    method: str
    reason: str | None
    device: str
    nodes: int
    timings: dict[str, float]
    counters: dict[str, float]
    solution: dict[str, Any]
    metrics: list[Metric]
    relatedness: float | None = None  # Of the shards at the answer, if it was asked for.
    validation: dict[str, float] | None = None  # The answer's metrics on the validation set.
    index: Index | None = None  # For the kind `neighbors`, unless the build was broken off.
    deviance: float | None = None  # These three are of the losses that are likelihoods.
    null_deviance: float | None = None
    dispersion: float | None = None  # What the standard errors assume.
    features: Sequence[str] | None = None  # Their names, if the solve had any.
    model: "Model | None" = None  # The kind and its fields, unless the problem was the user's own.

    @property
    def converged(self) -> bool:
        return self.outcome in ("optimal", "stationary")

    @property
    def coefficients(self) -> Array:
        return self._part("coefficients")  # type: ignore[no-any-return]

    @property
    def intercept(self) -> Any:
        """A number; for softmax, an array with one for each class."""
        intercept = np.asarray(self._part("intercept"), np.float64)
        return intercept if intercept.ndim else float(intercept)

    @property
    def standard_errors(self) -> Array | None:
        """Shaped like the coefficients, with NaN for one that the data do not determine."""
        errors = self.solution.get("standard_errors")
        return None if errors is None else np.array(errors, np.float64)

    @property
    def center(self) -> Array:
        return self._part("center")  # type: ignore[no-any-return]

    @property
    def radius(self) -> float:
        return float(self._part("radius"))

    @property
    def margin(self) -> float:
        return float(self._part("margin"))

    @property
    def row_strategy(self) -> Array:
        return self._part("row_strategy")  # type: ignore[no-any-return]

    @property
    def column_strategy(self) -> Array:
        return self._part("column_strategy")  # type: ignore[no-any-return]

    @property
    def value(self) -> float:
        return float(self._part("value"))

    @property
    def classes(self) -> list[Any] | None:
        """The labels in order; for a binary loss, those that count as -1 and as +1."""
        return self.solution.get("classes")

    def predict(self, rows: Any, **options: Any) -> "Predictions":
        """For an array or a sparse matrix with the solve's columns, and perhaps an `offset` for each row."""
        from optserve.predicting.predictor import for_matrix

        if self.model is None:
            raise InputError("this result has no model to predict with", field="kind")
        return for_matrix(self.model, self.solution, rows, **options)

    def _part(self, name: str) -> Any:
        if name not in self.solution:
            raise AttributeError(f"this result has no {name}; its solution has {', '.join(self.solution)}")
        return self.solution[name]

    def summary(self) -> dict[str, Any]:
        """Everything but what may be large, as strict JSON."""
        large = ("solution", "metrics", "features", "index", "model")
        small = (field.name for field in fields(Result) if field.name not in large)
        return {"converged": self.converged, **{name: getattr(self, name) for name in small}}

    def __repr__(self) -> str:
        grades = (
            ("lower_bound", "gap") if self.gradient_norm is None else ("gradient_norm", "least_curvature")
        )
        shown = ("outcome", "objective", *grades, "method", "iterations", "message")
        return f"Result({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"
