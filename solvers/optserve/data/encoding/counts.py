"""What was done about gaps and unknown values, in figures and in words."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

from optserve.features import listing


@dataclass(frozen=True)
class Counts:
    """The counters are by column. The counts of parts of a file add up."""

    rows: int = 0  # Those that were kept.
    rows_without_target: int = 0
    rows_with_gaps: int = 0  # Those that missing="drop" left out.
    filled: Counter[str] = field(default_factory=Counter)
    missing_levels: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: Self) -> Self:
        return type(self)(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def to_json(self) -> dict[str, Any]:
        return {
            key: dict(value) if isinstance(value, Counter) else value for key, value in vars(self).items()
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {k: Counter(v) if isinstance(v, dict) else v for k, v in document.items()}
        return cls(**parts)

    def warnings(self, target: str | None = None) -> list[str]:
        total = self.rows + self.rows_without_target + self.rows_with_gaps
        rows = (
            (self.rows_without_target, f"have no value for the target {target!r}"),
            (self.rows_with_gaps, "have a missing cell"),
        )
        cells = (
            (self.filled, "missing cells took their column's mean"),
            (self.missing_levels, "missing categories were taken as a level of their own"),
            (self.unseen, "values that the training rows lack add nothing to their rows' predictors"),
        )
        return [
            *(f"left out {count:,} of {total:,} rows, which {why}" for count, why in rows if count),
            *(f"{what}: {each.total():,} in {listing(list(each))}" for each, what in cells if each),
        ]
