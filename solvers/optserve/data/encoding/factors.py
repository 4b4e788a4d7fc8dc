"""The factors that terms are products of, with all that they learnt. Each is written in NumPy and in SQL."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.data.encoding import expressions, spellings, sql
from optserve.data.encoding.cells import Cells, as_number
from optserve.data.encoding.expressions import Expression
from optserve.data.encoding.inputs import Inputs
from optserve.data.encoding.spellings import Meaning
from optserve.data.words import MISSING_WORDS, PADDING

Level = str | float | None  # None is the level of the rows that have none.
Codes = NDArray[np.intp]

UNSEEN = -1
MISSING_LABEL = "(missing)"


def label(level: Level) -> str:
    if level is None:
        return MISSING_LABEL
    return level if isinstance(level, str) else spellings.plainest(level)


def computed(name: str, expression: Expression, cells: Cells, inputs: Inputs) -> Array:
    """An expression of columns whose gaps have taken their means."""
    filled = partial(inputs.filled, cells)
    values: Array = expressions.evaluate(expression, filled)
    if (bad := ~np.isfinite(values)).any():
        read = dict.fromkeys(expressions.columns(expression))
        there = " and ".join(f"{column!r} is {filled(column)[bad.argmax()]:g}" for column in read)
        advice = f"there {there}, so correct the data or the formula (log1p and clip may help)"
        raise cells.fault(name, bad, f"{values[bad.argmax()]:g}", advice, "formula")
    return values


@dataclass(frozen=True)
class Number:
    """A column of numbers, or arithmetic on some."""

    kind: ClassVar = "number"
    name: str
    expression: Expression

    def labels(self) -> list[str]:
        return [self.name]

    def values(self, cells: Cells, inputs: Inputs) -> Array:
        return computed(self.name, self.expression, cells, inputs)[:, None]

    def sql(self, coefficients: Array, inputs: Inputs) -> str:
        return sql.times(sql.number(coefficients[0]), expressions.to_sql(self.expression, inputs.filled_sql))


@dataclass(frozen=True)
class Curves:
    """Piecewise polynomials of an expression x, such as a spline's basis.

    Piece i runs from breaks[i - 1], which it includes, to breaks[i]. On it, curve j is the sum over k
    of powers[i][k][j] t^k, where t = (x - origins[i]) / widths[i].
    """

    kind: ClassVar = "curves"
    name: str
    expression: Expression
    breaks: list[float]
    origins: list[float]
    widths: list[float]
    powers: list[list[list[float]]]

    @cached_property
    def _powers(self) -> Array:
        return np.array(self.powers)

    def labels(self) -> list[str]:
        count = self._powers.shape[2]
        return [f"{self.name}[{j + 1}]" for j in range(count)] if count > 1 else [self.name]

    def values(self, cells: Cells, inputs: Inputs) -> Array:
        x = computed(self.name, self.expression, cells, inputs)
        piece = np.searchsorted(self.breaks, x, "right")
        t = ((x - np.take(self.origins, piece)) / np.take(self.widths, piece))[:, None]
        values: Array = self._powers[piece, -1]
        for k in reversed(range(self._powers.shape[1] - 1)):
            values *= t
            values += self._powers[piece, k]
        return values

    def sql(self, coefficients: Array, inputs: Inputs) -> str:
        x, pieces = expressions.to_sql(self.expression, inputs.filled_sql), []
        for origin, width, powers in zip(self.origins, self.widths, self._powers @ coefficients, strict=True):
            t, value = f"(({x} - {sql.number(origin)}) / {sql.number(width)})", sql.ZERO
            for power in powers[::-1]:
                value = sql.total([sql.number(power), sql.times(t, value)])
            pieces.append(value)
        conditions = (f"{x} < {sql.number(edge)}" for edge in self.breaks)
        return sql.case("", zip(conditions, pieces, strict=False), pieces[-1])


@dataclass(frozen=True)
class Bins:
    """Intervals of an expression. Each includes its upper edge, and the outer two are endless."""

    kind: ClassVar = "bins"
    name: str
    expression: Expression
    edges: list[float]

    def __len__(self) -> int:
        return len(self.edges) + 1

    def labels(self) -> list[str]:
        ends = pairwise(map(label, [-math.inf, *self.edges, math.inf]))
        return [f"{self.name}=({low}, {high}{')' if high == 'inf' else ']'}" for low, high in ends]

    def codes(self, cells: Cells, inputs: Inputs) -> Codes:
        return np.searchsorted(self.edges, computed(self.name, self.expression, cells, inputs))

    def sql(self, outcomes: Mapping[int, str], inputs: Inputs) -> str:
        x = expressions.to_sql(self.expression, inputs.filled_sql)
        values = [outcomes.get(code, sql.ZERO) for code in range(len(self))]
        conditions = (f"{x} <= {sql.number(edge)}" for edge in self.edges)
        return sql.case("", zip(conditions, values, strict=False), values[-1])


@dataclass(frozen=True)
class Levels:
    """A categorical column. Its levels are all text or all numbers, but for a last None."""

    kind: ClassVar = "levels"
    name: str
    levels: list[Level]

    @property
    def expression(self) -> str:
        return self.name

    def __len__(self) -> int:
        return len(self.levels)

    def labels(self) -> list[str]:
        return [f"{self.name}={label(level)}" for level in self.levels]

    def code(self, cell: Any, gaps: Sequence[str] = MISSING_WORDS) -> int:
        """The level with this very text, or failing that, the one that stands for the same value."""
        if isinstance(cell, str) and (code := self._exact.get(cell.strip(PADDING))) is not None:
            return code
        if (number := as_number(cell, gaps)) is None:
            moment = spellings.moment(cell)
            return self._exact.get(str(cell), UNSEEN if moment is None else self._meant.get(moment, UNSEEN))
        if isinstance(cell, int) and (code := self._exact.get(str(cell))) is not None:
            return code  # It may have more digits than a float.
        return self.missing if math.isnan(number) else self._meant.get(number, UNSEEN)

    @property
    def missing(self) -> int:
        return len(self) - 1 if self.levels[-1] is None else UNSEEN

    def codes(self, cells: Cells, inputs: Inputs) -> Codes:
        if self.name in cells.levels:
            return cells.mapped(self.name, partial(self.code, gaps=cells.gaps), np.intp)
        values, (numbers, codes) = cells.column(self.name), self._sorted
        nearest = np.searchsorted(numbers, values)
        return np.where((numbers[nearest] == values) | np.isnan(values), codes[nearest], UNSEEN)

    def sql(self, outcomes: Mapping[int, str], inputs: Inputs) -> str:
        is_text = isinstance(self.levels[0], str)
        subject = inputs.text_sql(self.name) if is_text else inputs.number_sql(self.name)
        gap = inputs.is_gap_sql(self.name) if is_text else f"{sql.name(self.name)} IS NULL"
        gap = gap if is_text or self.levels[0] is None else f"{subject} IS NULL"
        of_gaps = outcomes.get(self.missing)
        otherwise = sql.case("", [(gap, of_gaps)], sql.ZERO) if of_gaps else sql.ZERO
        branches = (
            (spelling, outcomes[code]) for code in sorted(outcomes) for spelling in self._spellings(code)
        )
        return sql.case(subject, branches, otherwise)

    def _spellings(self, code: int) -> Iterator[str]:
        """How a database may write this level, since it may have read the column as another type."""
        level = self.levels[code]
        if not isinstance(level, str):
            yield from [] if level is None else [sql.number(level)]
            return
        texts = dict.fromkeys(spellings.in_sql(level, self._meanings[code]))
        yield from (sql.text(text) for text in texts if self.code(text) == code)

    @cached_property
    def _exact(self) -> dict[Level, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _meanings(self) -> list[Meaning | None]:
        known: list[Any] = [level for level in self.levels if level is not None]
        return spellings.meanings(known) if isinstance(self.levels[0], str) else known

    @cached_property
    def _meant(self) -> dict[Meaning, int]:
        """Of "3" and "003", the plainer one is taken."""
        found: dict[Meaning, int] = {}
        for code, meaning in enumerate(self._meanings):
            is_plainest = isinstance(meaning, float) and self.levels[code] == label(meaning)
            if meaning is not None and (is_plainest or meaning not in found):
                found[meaning] = code
        return found

    @cached_property
    def ambiguous(self) -> list[float]:
        """The numbers that several levels stand for."""
        return [x for x, count in Counter(self._meanings).items() if count > 1 and isinstance(x, float)]

    @cached_property
    def _sorted(self) -> tuple[Array, Codes]:
        """NaN sorts last, so every search ends inside these."""
        numbers = sorted(x for x in self._meant if not isinstance(x, datetime))
        codes = [*map(self._meant.__getitem__, numbers), self.missing]
        return np.array([*numbers, math.nan]), np.array(codes, np.intp)


Numeric = Number | Curves
Categorical = Levels | Bins
Factor = Numeric | Categorical
KINDS: Mapping[str, type[Factor]] = {each.kind: each for each in (Number, Curves, Levels, Bins)}


def in_order(levels: Sequence[str]) -> list[str]:
    """Text sorts by code point, unless it is all numerals, which sort as numbers do."""
    if all(level[-1:].isdigit() and as_number(level) is not None for level in levels):
        return sorted(levels, key=lambda level: (as_number(level), level))
    return sorted(levels)
