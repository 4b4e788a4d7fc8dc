"""The Method interface: frozen settings, and `init` and `step` over a state of arrays and numbers."""

import inspect
from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import UnionType
from typing import Any, ClassVar, Generic, TypeVar

from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.needs import Need
from optserve.problems.base import Hint, Point, Problem
from optserve.problems.brackets import BracketTraits
from optserve.records import Record
from optserve.settings import Settings
from optserve.spec import Stop, Traits


@dataclass(frozen=True)
class State(Record):
    """All that a method remembers. The driver evaluates a bare vector itself."""

    iterate: Point | Array

    @property
    def hint(self) -> Hint:
        return None

    @property
    def warnings(self) -> tuple[str, ...]:
        """For the result, if the run ends here."""
        return ()


class Stuck(Exception):
    """Raised by a step that cannot move, with the reason. The certificate then decides the outcome."""


@dataclass(frozen=True)
class Solver(Settings):
    """What a request can name: a method, or `auto`."""

    # With "cluster" it runs on shards, where every rank must take the same branches. With "gpu" it
    # reads the data only through a matrix's whole passes.
    pools: ClassVar[tuple[str, ...]] = ("cpu",)
    needs: ClassVar[tuple[Need, ...]] = ()
    default_tolerance: ClassVar[float] = Stop.tolerance

    def refusal(self, traits: Traits) -> str | None:
        """Why this cannot take the problem, as the rest of a sentence that starts with its name."""
        if traits.nodes > 1 and "cluster" not in self.pools:
            return f"needs all the rows on one node, and cannot run on {traits.nodes:,}"
        if traits.shape.device == "gpu" and "gpu" not in self.pools:
            return "goes a row or a column at a time, and does not run on a GPU"
        return next(filter(None, (need(traits) for need in self.needs)), None)


P = TypeVar("P", bound=Problem)
S = TypeVar("S", bound=State)


class Method(Solver, ABC, Generic[P, S]):
    """An algorithm. It never decides when to stop, and never changes a state that it was given."""

    # Steps without a better objective or bound, after which the run has stalled. With None, only the
    # method itself can tell.
    patience: ClassVar[int | None] = 5
    # The bracketed kinds that it is for. With none, it is for every problem that has a gradient.
    kinds: ClassVar[tuple[str, ...]] = ()

    def refusal(self, traits: Traits) -> str | None:
        if self.kinds and traits.kind not in self.kinds:
            return f"is for the kind {' or '.join(self.kinds)}, not for {traits.kind}"
        if not self.kinds and isinstance(traits, BracketTraits):
            return f"needs a gradient, which the kind {traits.kind} does not have"
        return super().refusal(traits)

    def continues(self, state: State) -> bool:
        """Whether `step` takes this state, as far as its annotation tells."""
        kind: Any = inspect.get_annotations(type(self).step).get("state")
        is_told = isinstance(kind, UnionType) or (isinstance(kind, type) and issubclass(kind, State))
        return not is_told or isinstance(state, kind)

    @abstractmethod
    def init(self, problem: P, x: Array, rng: Generator) -> S: ...

    @abstractmethod
    def step(self, problem: P, state: S, rng: Generator) -> S: ...
