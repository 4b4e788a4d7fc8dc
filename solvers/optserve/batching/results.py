"""What a batch hands back."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.results import Result

if TYPE_CHECKING:
    import pyarrow as pa

_FIGURES = {
    "rows": "rows",
    "objective": "objectives",
    "lower_bound": "lower_bounds",
    "gap": "gaps",
    "iterations": "iterations",
}


@dataclass(frozen=True, repr=False)
class BatchResult:
    """Arrays have an entry for each of `groups`, with NaN where a group has no model.

    An outcome is that of a solve, or `failed`, for which `messages` has the cause. A class that a group lacks
    has, under softmax, an intercept of minus infinity.
    """

    groups: list[Any]
    classes: list[Any] | None
    rows: NDArray[np.intp]
    outcomes: NDArray[np.object_]
    messages: NDArray[np.object_]  # None for an optimal fit with nothing to warn of.
    coefficients: Array
    intercepts: Array
    objectives: Array
    lower_bounds: Array
    gaps: Array
    iterations: NDArray[np.int64]
    timings: dict[str, float]
    features: Sequence[str] = ()
    group_by: str = "group"
    warnings: Sequence[str] = ()

    @classmethod
    def blank(
        cls, groups: list[Any], classes: list[Any] | None, rows: NDArray[np.intp], shape: tuple[int, ...]
    ) -> Self:
        """`shape` is that of one model's coefficients."""
        count = len(groups)
        texts = (np.full(count, None, object) for _ in range(2))
        numbers = (np.full((count, *own), np.nan) for own in (shape, shape[:-1], (), (), ()))
        return cls(groups, classes, rows, *texts, *numbers, np.zeros(count, np.int64), {})  # type: ignore[call-arg, arg-type]

    def fill(self, group: int, result: Result) -> None:
        if self.intercepts.ndim == 1:
            self.coefficients[group], self.intercepts[group] = result.coefficients, result.intercept
        else:
            assert self.classes is not None
            own = [self.classes.index(label) for label in result.classes or ()]
            self.coefficients[group], self.intercepts[group] = 0.0, -np.inf
            self.coefficients[group, own], self.intercepts[group, own] = result.coefficients, result.intercept
        self.objectives[group], self.iterations[group] = result.objective, result.iterations
        self.lower_bounds[group], self.gaps[group] = result.lower_bound, result.gap
        told = [] if result.outcome == "optimal" else [result.message]
        self.outcomes[group], self.messages[group] = (
            result.outcome,
            " ".join([*told, *result.warnings]) or None,
        )

    def fail(self, group: int, cause: str) -> None:
        self.outcomes[group], self.messages[group], self.iterations[group] = "failed", cause, 0
        for figures in (self.coefficients, self.intercepts, self.objectives, self.lower_bounds, self.gaps):
            figures[group] = np.nan

    def among(self, labels: list[Any], cause: str) -> Self:
        """Its groups are places among these labels. Those that it lacks have failed for this cause."""
        whole = self.blank(labels, self.classes, np.zeros(len(labels), np.intp), self.coefficients.shape[1:])
        whole.outcomes[:], whole.messages[:] = "failed", cause
        arrays: dict[str, Any] = {
            name: array for name, array in vars(whole).items() if isinstance(array, np.ndarray)
        }
        for name, array in arrays.items():
            array[self.groups] = getattr(self, name)
        return replace(self, groups=labels, **arrays)

    def to_arrow(self) -> "pa.Table":
        """A row for each group, or under softmax for each class of each, with null for NaN."""
        import pyarrow as pa

        each, width = self.intercepts.size // len(self), self.coefficients.shape[-1]
        owners = np.arange(len(self)).repeat(each)
        columns = {
            name: pa.array(getattr(self, f"{name}s")[owners], pa.string()) for name in ("outcome", "message")
        }
        figures = {name: getattr(self, field)[owners] for name, field in _FIGURES.items()}
        figures |= {"class": self.classes * len(self)} if each > 1 and self.classes else {}
        figures["intercept"] = self.intercepts.ravel()
        figures |= zip(
            (f"coef_{name}" for name in self.features),
            self.coefficients.reshape(len(owners), width).T,
            strict=True,
        )
        columns |= {name: pa.array(values, from_pandas=True) for name, values in figures.items()}
        title = "group" if self.group_by.casefold() in map(str.casefold, columns) else self.group_by
        return pa.table({title: pa.array(self.groups).take(owners), **columns})

    @property
    def counts(self) -> dict[str, int]:
        """How many groups had each outcome."""
        return dict(Counter(self.outcomes.tolist()).most_common())

    def __len__(self) -> int:
        return len(self.groups)

    def __repr__(self) -> str:
        return f"BatchResult(groups={len(self)}, counts={self.counts})"
