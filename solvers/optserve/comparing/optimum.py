"""What all the solves of one problem have proven between them, and how far an iterate is from that."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

Summary = Mapping[str, Any]  # Shaped like `Result.summary()`.
End = Literal["upper", "lower"]

# Which end of its bracket on the optimum is a run's answer. A separator attains the lower bound on
# the margin, and each player of a game holds one end.
_ENDS: dict[str, tuple[End, ...]] = {"max_margin": ("lower",), "game": ("upper", "lower")}


@dataclass(frozen=True)
class Optimum:
    """It lies between `lower_bound` and `objective`. With no lower bound, nothing is proven."""

    lower_bound: float | None
    objective: float | None
    kind: str = "linear"

    @classmethod
    def of(cls, summaries: Iterable[Summary], kind: str) -> Self:
        found = [(each["lower_bound"], each["objective"]) for each in summaries]
        objective = min((upper for _, upper in found if upper is not None), default=None)
        bound = max((lower for lower, _ in found if lower is not None), default=None)
        return cls(None if bound is None or objective is None else min(bound, objective), objective, kind)

    @property
    def ends(self) -> tuple[End, ...]:
        return () if self.lower_bound is None else _ENDS.get(self.kind, ("upper",))

    @property
    def basis(self) -> list[float | None]:
        """What `excess` depends on. A figure that was worked out from the same basis still holds."""
        return [self.lower_bound if end == "upper" else self.objective for end in self.ends]

    def excess(self, end: End, at: Any) -> Any:
        """At most how far this end is from the optimum: of one metric, of arrays, or of columns in SQL."""
        return at.objective - self.lower_bound if end == "upper" else self.objective - at.lower_bound
