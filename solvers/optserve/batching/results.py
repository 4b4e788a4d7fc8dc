"""What a batch hands back."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.results import Result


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

    @property
    def counts(self) -> dict[str, int]:
        """How many groups had each outcome."""
        return dict(Counter(self.outcomes.tolist()).most_common())

    def __len__(self) -> int:
        return len(self.groups)

    def __repr__(self) -> str:
        return f"BatchResult(groups={len(self)}, counts={self.counts})"
