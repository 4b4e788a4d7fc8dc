"""Everything a solve remembers between iterations, so that it can be saved and resumed exactly."""

import math
from dataclasses import dataclass

from optserve import records
from optserve.arrays import Array
from optserve.methods.base import State
from optserve.problems.brackets import Bracket
from optserve.records import Record


@dataclass(frozen=True)
class Best(Record):
    x: Array
    objective: float
    iteration: int


@dataclass(frozen=True)
class Mark(Record):
    """Where the run stood at some iteration, to judge its progress since."""

    iteration: int
    objective: float
    lower_bound: float
    least_gradient: float = math.inf


@dataclass(frozen=True)
class Checkpoint(Record):
    iteration: int
    seconds: float
    stage: int
    stage_start: int
    state: State
    best: Best
    lower_bound: float  # Minus infinity while there is none.
    first_objective: float
    last_gain: int  # The last iteration that improved the objective, the bound or the least gradient.
    mark: Mark
    counters: tuple[tuple[str, float], ...]
    handovers: tuple[str, ...] = ()  # Why each earlier stage ended.
    least_gradient: float = math.inf  # With no bound: the least norm so far.
    next_test: float = 0.0  # With no bound: the passes at which the curvature may be tested again.
    communication: float = 0.0  # The share of `seconds` that went to rounds.
    ends: tuple[Bracket, ...] = ()  # Of a bracket: the iterates with the best objective and the best bound.

    def marked(self) -> Mark:
        return Mark(self.iteration, self.best.objective, self.lower_bound, self.least_gradient)

    def to_bytes(self) -> bytes:
        return records.to_bytes(self)

    @staticmethod
    def from_bytes(data: bytes) -> "Checkpoint":
        checkpoint: Checkpoint = records.from_bytes(data)
        return checkpoint
