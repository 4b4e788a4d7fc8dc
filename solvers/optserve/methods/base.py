"""The Method interface: frozen settings, and `init` and `step` over a state of arrays and numbers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Generic, TypeVar

from numpy.random import Generator

from optserve import spec
from optserve.arrays import Array
from optserve.problems.base import Hint, Point, Problem
from optserve.records import Record


@dataclass(frozen=True)
class State(Record):
    """All that a method remembers. The driver evaluates a bare vector itself."""

    iterate: Point | Array

    @property
    def hint(self) -> Hint:
        return None


class Stuck(Exception):
    """Raised by a step that cannot move, with the reason. The certificate then decides the outcome."""


@dataclass(frozen=True)
class Settings:
    """A frozen dataclass whose fields are made by `setting`, which describes and checks them."""

    name: ClassVar[str]
    pools: ClassVar[tuple[str, ...]] = ("cpu",)

    def __post_init__(self) -> None:
        for item in fields(self):
            value, rule = getattr(self, item.name), item.metadata
            if "type" in rule and not (value is None and item.default is None):
                object.__setattr__(self, item.name, _checked(item.name, value, rule))

    def refusal(self, model: spec.LinearModel, shape: spec.Shape) -> str | None:
        """Why this cannot take the problem, as the rest of a sentence that starts with its name."""
        return None


def setting(default: Any, kind: str, description: str, **limits: Any) -> Any:
    """A method's setting. `kind` and `limits` are in the words of JSON Schema."""
    return field(default=default, metadata={"type": kind, "description": description, **limits})


def _checked(name: str, value: object, rule: Any) -> object:
    if rule["type"] == "boolean":
        return spec.flag(name, value)
    if rule["type"] == "string":
        return spec.choice(name, value, rule["enum"])
    if rule["type"] == "integer":
        return spec.whole(name, value, least=rule["minimum"], most=rule.get("maximum", 2**63 - 1))
    return spec.number(name, value, positive="exclusiveMinimum" in rule, most=rule.get("maximum", 1e300))


P = TypeVar("P", bound=Problem)
S = TypeVar("S", bound=State)


class Method(Settings, ABC, Generic[P, S]):
    """An algorithm. It never decides when to stop, and never changes a state that it was given."""

    # Steps without a better objective or bound, after which the run has stalled.
    patience: ClassVar[int] = 5

    @abstractmethod
    def init(self, problem: P, x: Array, rng: Generator) -> S: ...

    @abstractmethod
    def step(self, problem: P, state: S, rng: Generator) -> S: ...
