"""What a solve hands back."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from optserve.arrays import Array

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
    lower_bound: float
    scale: float  # What the gap is relative to.
    counters: dict[str, float]

    @property
    def gap(self) -> float:
        return relative_gap(self.objective, self.lower_bound, self.scale)

    def __getitem__(self, name: str) -> float:
        """Read a field or a counter by name, as in the HTTP API's items."""
        if name == "gap" or name in self.__slots__:
            return getattr(self, name)  # type: ignore[no-any-return]
        return self.counters[name]


@dataclass(frozen=True, repr=False)
class Result:
    """The best iterate, and what is proven about it."""

    outcome: Outcome
    message: str
    warnings: list[str]
    objective: float
    lower_bound: float
    gap: float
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

    @property
    def converged(self) -> bool:
        return self.outcome in ("optimal", "stationary")

    @property
    def coefficients(self) -> Array:
        return self.solution["coefficients"]  # type: ignore[no-any-return]

    @property
    def intercept(self) -> float:
        return float(self.solution["intercept"])

    @property
    def classes(self) -> list[Any] | None:
        """For a binary loss, the labels that count as -1 and as +1."""
        return self.solution.get("classes")

    def summary(self) -> dict[str, Any]:
        """Everything but the solution and the metrics, as strict JSON."""
        small = (field.name for field in fields(self) if field.name not in ("solution", "metrics"))
        return {"converged": self.converged, **{name: getattr(self, name) for name in small}}

    def __repr__(self) -> str:
        shown = ("outcome", "objective", "lower_bound", "gap", "method", "iterations", "message")
        return f"Result({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"
