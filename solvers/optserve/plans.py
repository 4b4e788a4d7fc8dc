"""Which methods run, in what order."""

from dataclasses import dataclass
from typing import Any

from optserve.methods.base import Method


@dataclass(frozen=True)
class Stage:
    """A method that runs until it stalls, or for `steps` if that comes first."""

    method: Method[Any, Any]
    steps: int | None = None


@dataclass(frozen=True)
class Plan:
    """Each stage goes on from the best iterate of those before. A named method is a plan of one stage."""

    stages: tuple[Stage, ...]
    reason: str | None = None

    @property
    def name(self) -> str:
        return self.stages[0].method.name
