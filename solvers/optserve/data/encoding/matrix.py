"""The encoder of a matrix, such as a LIBSVM file's, whose features are numbered columns as they stand."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.data.description import Description
from optserve.data.design import Matrix, Rows
from optserve.data.encoding import sql
from optserve.data.encoding.cells import Cells
from optserve.data.encoding.counts import Counts
from optserve.data.encoding.encoder import Encoder
from optserve.errors import InputError
from optserve.features import Features

if TYPE_CHECKING:
    from scipy.sparse import coo_array

    from optserve.data.dataset import Dataset

_OTHER_COLUMNS = "(other columns)"


@dataclass(frozen=True)
class MatrixEncoder(Encoder):
    """The training file had `width` columns, named from `first`. A column that is not given is 0.

    The features are those `listed`, or if that is None, all but those `left_out`, both as positions.
    If `indexed`, the file named its columns itself, as LIBSVM does.
    """

    first: int
    width: int
    indexed: bool
    listed: Sequence[int] | None
    left_out: Sequence[int]

    @cached_property
    def features(self) -> Features:
        if self.listed is not None:
            return Features(np.array(self.listed, np.intp) + self.first)
        every = range(self.first, self.first + self.width)
        return Features(
            np.delete(np.arange(every.start, every.stop), self.left_out) if self.left_out else every
        )

    @property
    def inputs(self) -> Features:
        return self.features

    def addends(self, coefficients: Array) -> list[str]:
        used = np.flatnonzero(coefficients).tolist()
        return [
            sql.times(sql.number(coefficients[j]), f"COALESCE({sql.cell(self.features[j])}, 0e0)")
            for j in used
        ]

    def to_json(self) -> dict[str, Any]:
        listed = None if self.listed is None else list(self.listed)
        own = {"first": self.first, "width": self.width, "indexed": self.indexed}
        return {
            "kind": "matrix",
            **super().to_json(),
            **own,
            "listed": listed,
            "left_out": list(self.left_out),
        }

    def _given(self, columns: Mapping[str, Any], count: int, refuse: bool) -> tuple[Matrix, Counts]:
        given = {str(name): columns[name] for name in columns}
        names = self._numbered(list(given))
        return self._named(Cells.of(given, names, count), refuse)

    def _stored(self, dataset: "Dataset", rows: Rows, refuse: bool) -> tuple[Matrix, Counts]:
        from scipy.sparse import coo_array

        description = dataset.description
        if description.table:
            self._require(
                [name for name in self.features[: description.columns + 1] if dataset.source(name) is None]
            )
            return self._named(dataset.cells(self.features, rows), refuse)
        first, X = self._first_of(description), dataset.matrix(rows)
        if self.features.compact() == range(first, first + description.columns):
            return X, Counts(len(rows))
        entries = coo_array(X)
        used, columns = np.unique(entries.col, return_inverse=True)
        return self._moved(entries, columns, used + first, refuse)

    def _numbered(self, names: list[str]) -> list[str]:
        roles = {"y", self.target, self.weights, self.offset, self.exposure}
        numbers = [name for name in names if name.isdecimal() and len(name) < 19]
        for name in sorted(set(names) - set(numbers) - roles):
            known = f"{self.first!s} to {self.first + self.width - 1!s}"
            raise InputError(
                f"there is no column {name!r:.60}; the model's are numbered {known}", field="rows"
            )
        return numbers

    def _named(self, cells: Cells, refuse: bool) -> tuple[Matrix, Counts]:
        from scipy.sparse import coo_array

        names = list(cells.places)
        entries = coo_array(np.nan_to_num(cells.matrix(names)))
        return self._moved(entries, entries.col, np.array(list(map(int, names)), np.intp), refuse)

    def _first_of(self, other: Description) -> int:
        """Our name for the other file's first column."""
        indexed = is_indexed(other)
        if indexed and (self.indexed or other.first_index == self.first):
            return other.first_index
        if other.columns != self.width:
            way_out = "; read it with index_base and columns set" if indexed else ""
            raise InputError(
                f"the model has {self.width:,} columns, and this file has {other.columns:,}{way_out}",
                field="dataset",
            )
        return self.first

    def _moved(
        self, entries: "coo_array[Any, Any]", columns: NDArray[Any], numbers: NDArray[Any], refuse: bool
    ) -> tuple[Matrix, Counts]:
        """Entry k is in the column that is called numbers[columns[k]]."""
        from scipy.sparse import csr_array

        count, places = entries.shape[0], self.features.locate(Features(numbers))[columns]
        unseen = ((numbers < self.first) | (numbers >= self.first + self.width))[columns]
        if refuse and unseen.any():
            name = numbers[columns[unseen.argmax()]]
            raise InputError(
                f"the training rows have no column '{name}', and unseen is 'refuse'", field="rows"
            )
        kept = places >= 0
        X = csr_array(
            (entries.data[kept], (entries.row[kept], places[kept])), shape=(count, len(self.features))
        )
        return X, Counts(count, unseen=+Counter({_OTHER_COLUMNS: int(unseen.sum())}))


def is_indexed(description: Description) -> bool:
    return bool(description.reading.get("format") == "libsvm")
