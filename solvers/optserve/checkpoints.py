"""Everything a solve remembers between iterations, so that it can be saved and resumed exactly."""

import io
import math
from dataclasses import dataclass, replace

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
    earlier: int = 0  # The iterations of the runs that this one continues,
    earlier_counters: tuple[tuple[str, float], ...] = ()  # and their share of `counters`.

    def continued(self) -> "Checkpoint":
        """For a new run that takes up this state, with its iterations, seconds and counters from 0."""
        made = self.iteration
        return replace(
            self,
            iteration=0,
            seconds=0.0,
            communication=0.0,
            stage_start=self.stage_start - made,
            best=replace(self.best, iteration=self.best.iteration - made),
            last_gain=self.last_gain - made,
            mark=replace(self.mark, iteration=self.mark.iteration - made),
            earlier=self.earlier + made,
            earlier_counters=self.counters,
        )

    def marked(self) -> Mark:
        return Mark(self.iteration, self.best.objective, self.lower_bound, self.least_gradient)

    def to_bytes(self, release: str | None = None) -> bytes:
        records.write(self, buffer := io.BytesIO(), release)
        return buffer.getvalue()

    @staticmethod
    def from_bytes(data: bytes, release: str | None = None) -> "Checkpoint":
        from optserve import catalog

        catalog.methods()  # A method's kind of state is known once its module has been imported.
        checkpoint: Checkpoint = records.read(io.BytesIO(data), release)
        return checkpoint
