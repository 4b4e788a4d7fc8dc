"""Some rows of a table, by column name, whether they were stored or were given in memory."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.data.words import MISSING_WORDS, PADDING, TRUTH_WORDS
from optserve.errors import InputError

_NUMERAL = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)


def as_number(cell: object, gaps: Sequence[str] = MISSING_WORDS) -> float | None:
    """What a cell stands for, however it is written: a number, NaN for a gap, or None for a word."""
    word = "" if cell is None else str(cell).strip(PADDING).lower()
    if word in ("", "nan", "<na>", *gaps) or (isinstance(cell, float) and word.removesuffix(".0") in gaps):
        return math.nan
    return float(word) if _NUMERAL.fullmatch(word) else TRUTH_WORDS.get(word)


def column_sums(values: Array) -> Array:
    """NaN for a column with a gap. A product with ones would leave BLAS's threads spinning into the solve."""
    return np.asarray(np.einsum("ij->j", values) if isinstance(values, np.ndarray) else values.sum(axis=0))


@dataclass(frozen=True)
class Cells:
    """NaN is a gap. A column that has `levels` holds their positions.

    `values` may be sparse rows, if each of its columns is a feature as it stands and has no gap.
    """

    values: Array
    places: Mapping[str, int]
    levels: Mapping[str, Sequence[Any]]
    rows: range | NDArray[np.intp]  # What messages call them.
    gaps: Sequence[str] = MISSING_WORDS
    _tables: dict[Any, Any] = field(default_factory=dict)  # Of `mapped`; parts that are taken share them.

    @classmethod
    def of(
        cls, columns: Mapping[str, Any], names: Sequence[str], count: int, gaps: Sequence[str] = MISSING_WORDS
    ) -> Self:
        values, levels = np.empty((count, len(names))), {}
        for place, name in enumerate(names):
            values[:, place], found = _coded(name, columns[name], count)
            if found is not None:
                levels[name] = found
        places = {name: place for place, name in enumerate(names)}
        return cls(values, places, levels, range(count)).with_gaps(gaps)

    def with_gaps(self, gaps: Sequence[str]) -> Self:
        """`gaps` are the words for a missing cell, in lower case."""
        values = self.values
        if numbers := self.numbers_among(gaps):
            is_gap = np.isin(values, numbers)
            is_gap[:, [self.places[name] for name in self.levels]] = False
            values = np.where(is_gap, np.nan, values)
        return replace(self, values=values, gaps=gaps)

    @staticmethod
    def numbers_among(gaps: Sequence[str]) -> list[float]:
        """Such as -999."""
        return [float(word) for word in gaps if _NUMERAL.fullmatch(word) and math.isfinite(float(word))]

    def __len__(self) -> int:
        return int(self.values.shape[0])

    def take(self, rows: slice | NDArray[np.intp]) -> Self:
        numbers = self.rows[rows] if isinstance(rows, slice) else np.asarray(self.rows)[rows]
        return replace(self, values=self.values[rows], rows=numbers)

    def column(self, name: str) -> Array:
        return self.values[:, self.places[name]]

    def codes(self, name: str) -> NDArray[np.intp]:
        """Of a column with levels. A gap comes after the last."""
        return np.fmin(self.column(name), len(self.levels[name])).astype(np.intp)

    def mapped(self, name: str, function: Callable[[Any], float], dtype: type) -> NDArray[Any]:
        """A function of each row's level, or of None for a gap. It is called once for each that occurs."""
        levels, codes = self.levels[name], self.codes(name)
        if (tables := self._tables.get((name, dtype))) is None:
            tables = self._tables[name, dtype] = (
                np.zeros(len(levels) + 1, np.bool_),
                np.empty(len(levels) + 1, dtype),
            )
        known, table = tables
        if len(new := codes[~known.take(codes)]):
            new = np.unique(new)
            table[new] = [function(levels[at] if at < len(levels) else None) for at in new.tolist()]
            known[new] = True  # Last, since other threads read these.
        return np.asarray(table.take(codes))

    def numbers(self, name: str) -> Array:
        if name not in self.levels:
            return self.column(name)
        values = self.mapped(
            name, lambda cell: math.inf if (x := as_number(cell, self.gaps)) is None else x, float
        )
        if (bad := np.isinf(values)).any():
            level = self.levels[name][int(self.column(name)[bad.argmax()])]
            raise self.fault(name, bad, f"{level!r:.60}", "it must be a finite number")
        return values

    def matrix(self, names: Sequence[str]) -> Array:
        """These columns as numbers. It may be `values` itself, so it must not be changed."""
        places = [self.places[name] for name in names]
        text = [at for at, name in enumerate(names) if name in self.levels]
        if not text and places == list(range(self.values.shape[1])):
            return self.values
        X = self.values.take(places, axis=1)
        for at in text:
            X[:, at] = self.numbers(names[at])
        return X

    def fault(
        self, name: str, bad: NDArray[np.bool_], value: str, advice: str, field: str = "rows"
    ) -> InputError:
        row = self.rows[int(bad.argmax())]
        return InputError(f"{name!r} is {value} in row {row} (rows count from 0); {advice}", field=field)


def _coded(name: str, given: Any, count: int) -> tuple[Any, list[Any] | None]:
    if len(given) != count:
        raise InputError(f"column {name!r} has {len(given):,} values, and another {count:,}", field="rows")
    if not isinstance(given, list | tuple):
        array = np.asarray(given)
        if array.dtype.kind in "iuf" and array.ndim == 1 and not np.isinf(array).any():
            return array, None
        given = array.tolist()
    elif all(type(cell) is float and not math.isinf(cell) for cell in given):
        return given, None
    levels: dict[Any, int] = {}
    try:
        return [levels.setdefault(cell, len(levels)) for cell in given], list(levels)
    except TypeError:
        raise InputError(f"column {name!r} must hold one number or text in each row", field="rows") from None
