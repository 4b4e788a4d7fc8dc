"""The encoder makes a fitted model's features from other rows, by column name."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from operator import add
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from optserve import spec, threads
from optserve.arrays import Array
from optserve.data.design import Design, Matrix, Rows, logged
from optserve.data.encoding import direct, sql
from optserve.data.encoding.cells import Cells, column_sums
from optserve.data.encoding.counts import Counts
from optserve.data.encoding.factors import KINDS, UNSEEN, Categorical, Factor, Levels, label
from optserve.data.encoding.inputs import Inputs
from optserve.data.encoding.terms import Term
from optserve.data.options import LARGEST_INDEX
from optserve.data.words import MISSING_WORDS
from optserve.errors import InputError
from optserve.features import Features, listing

if TYPE_CHECKING:
    from optserve.data.dataset import Dataset

Unseen = Literal["zero", "refuse"]
UNSEEN_RULES = ("zero", "refuse")

_LEAST_ROWS, _CACHED_CELLS = 4096, 2**17  # Of the blocks in which rows are encoded.


@dataclass(frozen=True)
class Encoder(ABC):
    """All that was learnt from the training rows. Its own fields name the columns that had these roles.

    A gap in a numeric column takes the training mean. A level that the training rows lack has none of
    its column's features, like the reference level, unless `unseen` is "refuse". Both are counted.
    """

    target: str | None
    weights: str | None
    offset: str | None
    exposure: str | None

    @property
    @abstractmethod
    def features(self) -> Features: ...

    @property
    @abstractmethod
    def inputs(self) -> Sequence[str]:
        """The columns that the features are made from."""

    def encode(self, columns: Mapping[str, Any], unseen: Unseen = "zero", count: int | None = None) -> Design:
        """X and the offset, from a sequence of values for each column. Other columns are ignored.

        `count` is the number of rows, which is needed only if no column is given.
        """
        count = next((len(columns[name]) for name in columns), count or 0)
        roles = [name for name in (self.offset, self.exposure) if name is not None]
        self._require([name for name in roles if name not in columns])
        X, counts = self._given(columns, count, _refusing(unseen))
        cells = Cells.of(columns, roles, count)
        offset = self._offset({name: cells.numbers(name) for name in roles}, cells.rows)
        return Design(X, None, None, offset, self, counts, counts.warnings(), cells.rows)

    def design(
        self,
        dataset: "Dataset",
        rows: slice | Rows | None = None,
        unseen: Unseen = "zero",
        *,
        target: bool = False,
    ) -> Design:
        """X and the offset for some rows of another dataset.

        With `target`, also y and any weights, and the rows that have no target are left out.
        """
        chosen, y, weights = dataset.rows(rows), None, None
        wanted = (self.offset, self.exposure, self.target if target else None)
        self._require([name for name in wanted if name is not None and dataset.source(name) is None])
        count = len(chosen)
        if target and self.target is not None:
            chosen, y = dataset.targets(self.target, chosen)
            if self.weights is not None and dataset.source(self.weights) is not None:
                weights = dataset.numbers(self.weights, chosen)
        X, counts = self._stored(dataset, chosen, _refusing(unseen))
        counts = replace(counts, rows_without_target=count - len(chosen))
        offset = self._offset(
            {name: dataset.numbers(name, chosen) for name in wanted[:2] if name is not None}, chosen
        )
        return Design(X, y, weights, offset, self, counts, counts.warnings(self.target), chosen)

    def read_options(self) -> dict[str, Any]:
        """Those that keep a file's cells from being read otherwise than in training."""
        return {}

    @abstractmethod
    def addends(self, coefficients: Array) -> list[str]:
        """SQL for each term's share of x.w, leaving out those that are 0. A categorical is one CASE."""

    def sql(self, coefficients: Array, intercept: float = 0.0) -> str:
        """SQL for the linear predictor, with the offset and the exposure."""
        offset = sql.ZERO if self.offset is None else sql.double(sql.name(self.offset))
        exposure = sql.ZERO if self.exposure is None else f"LN({sql.double(sql.name(self.exposure))})"
        addends = self.addends(np.asarray(coefficients, np.float64))
        return sql.double(sql.total([sql.number(intercept), *addends, offset, exposure]))

    def to_json(self) -> dict[str, Any]:
        return {role: getattr(self, role) for role in ("target", "weights", "offset", "exposure")}

    @staticmethod
    def from_json(document: Mapping[str, Any]) -> "Encoder":
        from optserve.data.encoding.matrix import MatrixEncoder

        parts = dict(document)
        if parts.pop("kind") == "matrix":
            return MatrixEncoder(**parts)
        factors = {
            factor["name"]: KINDS[factor["kind"]](**{key: factor[key] for key in factor if key != "kind"})
            for factor in parts.pop("factors")
        }
        terms = [
            Term([factors[name] for name in term["factors"]], term["keys"]) for term in parts.pop("terms")
        ]
        reading = Inputs(parts.pop("means"), parts.pop("booleans"), tuple(parts.pop("gaps")))
        return TableEncoder(**parts, reading=reading, terms=terms)

    @abstractmethod
    def _given(self, columns: Mapping[str, Any], count: int, refuse: bool) -> tuple[Matrix, Counts]: ...

    @abstractmethod
    def _stored(self, dataset: "Dataset", rows: Rows, refuse: bool) -> tuple[Matrix, Counts]: ...

    def _require(self, absent: Sequence[str]) -> None:
        if absent:
            hint = "; for a rate, give an exposure of 1" if self.exposure in absent else ""
            raise InputError(
                f"the model needs columns that are not given: {listing(absent)}{hint}", field="rows"
            )

    def _offset(self, vectors: Mapping[str, Array], rows: Rows) -> Array | None:
        for name, values in vectors.items():
            if (gaps := np.isnan(values)).any():
                row = rows[int(gaps.argmax())]
                message = f"{name!r} is missing in row {row} (rows count from 0); an offset or an exposure "
                raise InputError(message + "needs a number in every row", field="rows")
        offset, exposure = (None if name is None else vectors[name] for name in (self.offset, self.exposure))
        return logged(offset, exposure, self.exposure, rows)


def _refusing(unseen: str) -> bool:
    return spec.choice("unseen", unseen, UNSEEN_RULES) == "refuse"


@dataclass(frozen=True)
class TableEncoder(Encoder):
    """`references` has each categorical's reference level, if it has one."""

    reading: Inputs
    references: dict[str, str]
    terms: Sequence[Term]

    @cached_property
    def features(self) -> Features:
        parts = zip(self.terms, self._starts, strict=False)
        groups = [(term.name, term.columns, range(start, start + term.width)) for term, start in parts]
        return Features(_distinct([name for term in self.terms for name in term.labels()]), groups)

    @cached_property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(column for term in self.terms for column in term.columns))

    def addends(self, coefficients: Array) -> list[str]:
        parts = zip(self.terms, np.split(coefficients, self._starts[1:]), strict=False)
        return [term.sql(part, self.reading) for term, part in parts if part.any()]

    def to_json(self) -> dict[str, Any]:
        factors = [
            {"kind": factor.kind, **{key: getattr(factor, key) for key in factor.__match_args__}}
            for factor in self._factors.values()
        ]
        terms = [
            {"factors": [factor.name for factor in term.factors], "keys": list(term.keys)}
            for term in self.terms
        ]
        learnt = {
            **vars(self.reading),
            "gaps": list(self.reading.gaps),
            "references": self.references,
            "factors": factors,
            "terms": terms,
        }
        return {"kind": "table", **super().to_json(), **learnt}

    def matrix(self, cells: Cells, refuse: bool = False) -> tuple[Matrix, Counts]:
        """Sparse if any factor is categorical."""
        slots = len(self._usual)
        if len(self._plain) == len(self.terms):
            counts = Counts(len(cells))
            return self._filled(cells, counts.filled), counts
        _check_entries(len(cells) * slots)
        if self._categorical and direct.applies(self.terms, cells):
            X, counts = direct.matrix(self.terms, cells, self.reading.means)
            if not (refuse and counts.unseen):  # Otherwise the slower way finds the row to name.
                return X, counts
        data, indices = np.empty((len(cells), slots)), np.empty((len(cells), slots), np.int32)
        step = max(_LEAST_ROWS, _CACHED_CELLS // max(slots, 1))

        def part(start: int, stop: int) -> Counts:
            counts = Counts(stop - start)
            for block in (slice(first, min(first + step, stop)) for first in range(start, stop, step)):
                values, features = self._by_slot(cells.take(block), counts, refuse)
                data[block] = values.T
                if self._categorical:
                    indices[block] = features.T
            return counts

        # Threads pay only on whole blocks, in which NumPy lets go of the interpreter for long enough.
        counts = reduce(add, threads.split(part, len(cells), 10 * data.size * (len(cells) > 4 * step)))
        return _compressed(data, indices, self._starts[-1]) if self._categorical else data, counts

    def _by_slot(self, cells: Cells, counts: Counts, refuse: bool) -> tuple[Array, NDArray[np.int32]]:
        """Each slot's value and feature in each row. The value is 0 if the row's levels have no feature."""
        values, features = (
            np.empty((len(self._usual), len(cells))),
            self._usual[:, None].repeat(len(cells), 1),
        )
        values[list(self._plain)] = self._filled(cells, counts.filled).T
        codes = {factor.name: self._codes(factor, cells, counts, refuse) for factor in self._categorical}
        for term, own in self._slotted:
            if term.plain is None:
                values[own] = np.transpose(term.values(cells, self.reading))
            if term.categorical:
                places = term.places([codes[factor.name] for factor in term.categorical])
                values[own] *= places >= 0
                features[own] += np.maximum(places, 0) * term.slots
        return values, features

    def _given(self, columns: Mapping[str, Any], count: int, refuse: bool) -> tuple[Matrix, Counts]:
        self._require([name for name in self.inputs if name not in columns])
        return self.matrix(Cells.of(columns, self.inputs, count, self.reading.gaps), refuse)

    def _stored(self, dataset: "Dataset", rows: Rows, refuse: bool) -> tuple[Matrix, Counts]:
        self._require([name for name in self.inputs if dataset.source(name) is None])
        cells = dataset.cells(self.inputs, rows).with_gaps(self.reading.gaps)
        for factor in (factor for factor in self._texts if factor.name not in cells.levels):
            if (lost := np.isin(values := cells.column(factor.name), factor.ambiguous)).any():
                advice = "several levels are written as that number, so read the file like its training file"
                raise cells.fault(factor.name, lost, label(values[lost.argmax()]), advice, "dataset")
        return self.matrix(cells, refuse)

    def read_options(self) -> dict[str, Any]:
        gaps = None if self.reading.gaps == MISSING_WORDS else self.reading.gaps
        return {"text_columns": [each.name for each in self._texts if each.ambiguous], "missing_values": gaps}

    def _filled(self, cells: Cells, filled: Counter[str]) -> Array:
        """The plain terms' columns. The gaps of every numeric column are counted."""
        names = list(self._plain.values())
        X = cells.matrix(names)
        gappy = np.flatnonzero(np.isnan(column_sums(X)))
        X = X.copy() if len(gappy) and X is cells.values else X
        for at in gappy:
            gaps = np.isnan(X[:, at])
            X[gaps, at] = self.reading.means[names[at]]
            filled[names[at]] += int(gaps.sum())
        for name in sorted(self.reading.means.keys() - set(names)):
            if count := int(np.isnan(cells.numbers(name)).sum()):
                filled[name] += count
        return X

    def _codes(self, factor: Categorical, cells: Cells, counts: Counts, refuse: bool) -> NDArray[np.intp]:
        codes = factor.codes(cells, self.reading)
        if not isinstance(factor, Levels):
            return codes
        if factor.missing != UNSEEN and (gaps := int(np.count_nonzero(codes == factor.missing))):
            counts.missing_levels[factor.name] += gaps
        if (unseen := codes == UNSEEN).any():
            counts.unseen[factor.name] += int(unseen.sum())
            if refuse:
                cell, levels = cells.column(factor.name)[unseen.argmax()], cells.levels.get(factor.name)
                value = (
                    "missing"
                    if np.isnan(cell)
                    else label(cell)
                    if levels is None
                    else repr(levels[int(cell)])
                )
                advice = "the training rows have no such level, and unseen is 'refuse'"
                raise cells.fault(factor.name, unseen, value[:60], advice)
        return codes

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate((term.width for term in self.terms), initial=0))

    @cached_property
    def _slotted(self) -> list[tuple[Term, slice]]:
        """The terms that have features, each with its slots."""
        terms = [term for term in self.terms if term.width]
        bounds = pairwise(accumulate((term.slots for term in terms), initial=0))
        return [(term, slice(*own)) for term, own in zip(terms, bounds, strict=True)]

    @cached_property
    def _usual(self) -> NDArray[np.int32]:
        """Each slot's feature, in a row that is in its term's first cell."""
        parts = zip(self.terms, self._starts, strict=False)
        return np.array([at + k for term, at in parts if term.width for k in range(term.slots)], np.int32)

    @cached_property
    def _plain(self) -> dict[int, str]:
        """By slot, the columns that are features as they stand."""
        return {own.start: term.plain for term, own in self._slotted if term.plain is not None}

    @cached_property
    def _categorical(self) -> list[Categorical]:
        return [factor for factor in self._factors.values() if isinstance(factor, Categorical)]

    @cached_property
    def _texts(self) -> list[Levels]:
        every = (factor for factor in self._categorical if isinstance(factor, Levels))
        return [factor for factor in every if isinstance(factor.levels[0], str)]

    @cached_property
    def _factors(self) -> dict[str, Factor]:
        return {factor.name: factor for term in self.terms for factor in term.factors}


def _check_entries(entries: int) -> None:
    if entries > LARGEST_INDEX:
        raise InputError(
            f"the features would have {entries:,} entries, and the limit is {LARGEST_INDEX:,}; "
            "use fewer columns or terms, or share the rows among nodes",
            field="features",
        )


def _compressed(data: Array, indices: NDArray[np.int32], width: int) -> Matrix:
    from scipy.sparse import csr_array

    starts = np.arange(len(data) + 1, dtype=np.int32) * np.int32(data.shape[1])
    X = csr_array((data.ravel(), indices.ravel(), starts), shape=(len(data), width))
    X.eliminate_zeros()
    return X


def _distinct(names: list[str]) -> list[str]:
    """A column may be called `a=b` beside a column `a` with a level `b`."""
    if len(taken := set(names)) == len(names):
        return names
    seen = set()
    for at, name in enumerate(names):
        while names[at] in seen or (names[at] != name and names[at] in taken):
            names[at] += "'"
        seen.add(names[at])
    return names
