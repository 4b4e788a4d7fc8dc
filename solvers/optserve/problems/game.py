"""A zero-sum game: the value is the most that the row player can be sure of, in the mean."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from optserve.arrays import EPSILON, Array, Indices
from optserve.errors import InputError
from optserve.matrices import Matrix, as_matrix
from optserve.problems import starts
from optserve.problems.brackets import Bracket, Bracketed
from optserve.problems.entries import LARGEST, largest_entry
from optserve.problems.lines import Lines, lines_of
from optserve.spec import Names
from optserve.work import Work

_LEAST_ON_DEVICE = 2**17  # Entries. The host solves a smaller part in less time than it takes to ask a GPU.


@dataclass(frozen=True)
class Play(Bracket):
    """x is the row strategy p and then the column strategy q. Any two give min(p M) <= value <= max(M q)."""

    row_payoffs: Array  # M q
    column_payoffs: Array  # p M

    @property
    def width(self) -> float:
        return self.objective - self.lower_bound


class Game(Bracketed[Play]):
    def __init__(self, payoffs: Matrix, names: Names | None = None) -> None:
        self.payoffs, self.work = payoffs, Work()
        self.rows, self.columns = len(payoffs), payoffs.width
        self.entries = self._pass = round(self.rows * payoffs.row_length)
        copy = None if payoffs.device == "cpu" else _derived().values(payoffs)
        self.largest = largest_entry(payoffs.source(), names=names, copy=copy) or 1.0
        self.work.prepare(self.entries)
        if self.largest < 1 / LARGEST:
            raise InputError(f"every payoff is below {1 / LARGEST:g} in size; scale them up", field="X")

    def start(self) -> Array:
        return np.repeat([1 / self.rows, 1 / self.columns], [self.rows, self.columns])

    def scale(self, objective: float) -> float:
        return self.largest

    def halves(self, x: Array) -> tuple[Array, Array]:
        """The row player's part, and the column player's."""
        return x[: self.rows], x[self.rows :]

    def read(self, entries: int) -> None:
        """Count them. A pass is of the whole game, also for a copy or a part of it."""
        self.work.read_entries(entries, self._pass)

    def row_payoffs(self, q: Array) -> Array:
        self.read(self.entries)
        return self.payoffs.product(q)

    def column_payoffs(self, p: Array) -> Array:
        self.read(self.entries)
        return self.payoffs.transposed_product(p)[:-1]

    def among(self, rows: Indices, columns: Indices) -> Matrix:
        """A copy of the payoffs of these choices."""
        if self.payoffs.device == "cpu" or len(rows) * len(columns) < _LEAST_ON_DEVICE:
            return as_matrix(self.payoffs.source()[np.ix_(rows, columns)])
        return cast(Matrix, _derived().part(self.payoffs, rows, columns))

    @cached_property
    def transposed(self) -> Matrix:
        host = as_matrix(self.payoffs.source().T)
        return host if self.payoffs.device == "cpu" else _derived().transposed(self.payoffs, host)

    def evaluate(self, x: Array) -> Play:
        p, q = (half / half.sum() for half in self.halves(x))
        return self.play(p, q, self.row_payoffs(q), self.column_payoffs(p))

    def play(self, p: Array, q: Array, row_payoffs: Array, column_payoffs: Array, sums: int = 0) -> Play:
        """From payoffs that are known: as products, or as the means of so many running `sums`."""
        # A pure strategy's payoffs are entries of the matrix, which carry no rounding.
        above, below = (EPSILON * self.largest * (sums or np.count_nonzero(s) - 1) for s in (q, p))
        upper, lower = float(row_payoffs.max() + above), float(column_payoffs.min() - below)
        return Play(np.concatenate([p, q]), upper, 0.0, np.empty(0), lower, row_payoffs, column_payoffs)

    @cached_property
    def lines(self) -> tuple[Lines, Lines]:
        """The rows and the columns, for reading one at a time."""
        # A line that is spread over memory takes about twice as long to read as to copy.
        steps = np.log(self.rows * self.columns) / max(self.stop.tolerance, EPSILON) ** 2
        source = self.payoffs.source()
        rows, columns, copies = lines_of(source, copy=steps > min(source.shape) / 2)
        self.work.prepare(copies * self.entries)
        return rows, columns

    def answer(self, upper: Play, lower: Play) -> dict[str, Any]:
        return {
            "row_strategy": self.halves(lower.x)[0].copy(),
            "column_strategy": self.halves(upper.x)[1].copy(),
            "value": (lower.lower_bound + upper.objective) / 2,
            "bracket": [lower.lower_bound, upper.objective],
        }

    def variables(self, solution: Mapping[str, Any]) -> Array:
        halves = []
        for name, size in (("row_strategy", self.rows), ("column_strategy", self.columns)):
            if solution.get(name) is None:
                raise InputError(f"start must have a {name}", field="start")
            half = starts.checked(solution[name], name, (size,))
            if half.min() < 0 or not half.any():
                raise InputError(
                    f"start's {name} must be chances: none below 0, and not all 0", field="start"
                )
            halves.append(half / half.sum())
        return np.concatenate(halves)


def _derived() -> Any:
    from optserve.gpu import derived

    return derived
