"""A stored dataset, mapped into memory, and the arrays that a fit takes from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from optserve.data import layout
from optserve.data.description import Description
from optserve.data.roles import Roles, Selection, check_roles, listing
from optserve.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Matrix: TypeAlias = "NDArray[np.float64] | csr_array[np.float64, tuple[int, int]]"
Positions: TypeAlias = range | NDArray[np.intp]


@dataclass(frozen=True)
class Design:
    """The inputs of a fit. Arrays that map the stored files are read-only."""

    X: Matrix
    y: NDArray[Any]
    weights: NDArray[np.float64] | None
    offset: NDArray[np.float64] | None
    features: Sequence[str]
    target_name: str
    weights_name: str | None
    offset_name: str | None
    warnings: list[str]


class FeatureNames(Sequence[str]):
    """Names made on demand, since a sparse matrix may have a hundred million columns."""

    def __init__(self, description: Description, positions: Positions) -> None:
        self._description = description
        self._positions = positions

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, at: int) -> str: ...
    @overload
    def __getitem__(self, at: slice) -> list[str]: ...
    def __getitem__(self, at: int | slice) -> str | list[str]:
        if isinstance(at, slice):
            return [self._description.name(position) for position in self._positions[at]]
        return self._description.name(int(self._positions[at]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and self[:] == list(other)

    def __repr__(self) -> str:
        return f"<{len(self):,} features: {listing(self)}>"


@dataclass(frozen=True)
class Dataset:
    """An immutable dataset. Once open, it no longer needs its folder to exist."""

    description: Description
    _matrix: Matrix
    _arrays: dict[str, NDArray[Any]]

    @classmethod
    def open(cls, folder: Path) -> Self:
        description = layout.read_manifest(folder)
        arrays = {path.stem: layout.load(folder, path.stem) for path in folder.glob("*.npy")}
        if description.storage == "dense":
            return cls(description, arrays["X"], arrays)
        from scipy.sparse import csr_array

        shape = (description.rows, description.columns)
        matrix = csr_array((arrays["data"], arrays["indices"], arrays["indptr"]), shape=shape)
        matrix.has_canonical_format = True
        return cls(description, matrix, arrays)

    def design(self, roles: Roles) -> Design:
        selection = check_roles(self.description, roles)
        positions = _feature_positions(self.description, selection)
        warnings = list(self.description.warnings)
        y = self._vector(selection.target)
        rows = None
        if selection.rows < self.description.rows:
            rows = np.flatnonzero(~np.isnan(y))
            warnings.append(
                f"left out {len(y) - len(rows):,} of {len(y):,} rows, "
                f"which have no value for the target {self._name(selection.target)!r}"
            )
        kept = slice(None) if rows is None else rows
        X = self._features(rows, positions)
        if self.description.table:
            assert isinstance(X, np.ndarray)
            warnings += _fill_with_means(X, self.description, positions)
        weights, offset = selection.weights, selection.offset
        return Design(
            X=X,
            y=self._decoded(selection.target, y[kept]),
            weights=None if weights is None else self._vector(weights)[kept],
            offset=None if offset is None else self._vector(offset)[kept],
            features=FeatureNames(self.description, positions),
            target_name=self._name(selection.target),
            weights_name=None if weights is None else self._name(weights),
            offset_name=None if offset is None else self._name(offset),
            warnings=warnings,
        )

    def levels(self, position: int) -> list[str]:
        """The distinct values of a text column, in the order of their codes."""
        first = sum(column.levels for column in self.description.table[:position])
        bounds = self._arrays["level_starts"][first : first + self.description.table[position].levels + 1]
        text = self._arrays["level_text"].data
        return [str(text[start:stop], "utf-8") for start, stop in pairwise(bounds.tolist())]

    def _name(self, source: int | str) -> str:
        return source if isinstance(source, str) else self.description.name(source)

    def _vector(self, source: int | str) -> NDArray[Any]:
        if isinstance(source, str):
            return self._arrays[source]
        if isinstance(self._matrix, np.ndarray):
            return self._matrix[:, source].copy()
        return _sparse_columns(self._matrix, np.array([source])).toarray().ravel()

    def _decoded(self, source: int | str, values: NDArray[Any]) -> NDArray[Any]:
        table = self.description.table
        if isinstance(source, str) or not table or table[source].type == "number":
            return values
        levels = self.levels(source)
        # Fixed-width strings sort fastest, but one long cell would widen every row.
        dtype = str if max(map(len, levels)) <= 64 else object
        return np.array(levels, dtype)[values.astype(np.intp)]

    def _features(self, rows: NDArray[np.intp] | None, positions: Positions) -> Matrix:
        if isinstance(positions, range):
            return self._matrix
        if not isinstance(self._matrix, np.ndarray):
            return _sparse_columns(self._matrix, positions)
        X = np.empty((self.description.rows if rows is None else len(rows), len(positions)))
        for block in layout.blocks(len(X), self.description.columns):
            X[block] = self._matrix[block if rows is None else rows[block]].take(positions, axis=1)
        return X


def _feature_positions(description: Description, selection: Selection) -> Positions:
    if selection.listed is not None:
        return np.array(selection.listed, np.intp)
    if selection.left_out:
        return np.delete(np.arange(description.columns), selection.left_out)
    return range(description.columns)


def _sparse_columns(
    matrix: "csr_array[np.float64, tuple[int, int]]", positions: NDArray[np.intp]
) -> "csr_array[np.float64, tuple[int, int]]":
    chosen = matrix[:, positions.astype(np.int32)]
    chosen.sort_indices()
    return chosen


def _fill_with_means(X: NDArray[np.float64], description: Description, positions: Positions) -> list[str]:
    """Fill the missing cells in place, and return a warning if there were any."""
    filled = {}
    for values, position in zip(X.T, positions, strict=True):
        column = description.table[position]
        if not column.missing:
            continue
        missing = np.isnan(values)
        if missing.all():
            raise InputError(
                f"column {column.name!r} is empty in every row that has a target; add it to exclude",
                field="features",
            )
        if missing.any():
            values[missing] = values[~missing].mean()
            filled[column.name] = int(missing.sum())
    if not filled:
        return []
    return [f"missing cells took their column's mean: {sum(filled.values()):,} in {listing(list(filled))}"]
