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
    y: NDArray[Any] | None
    weights: NDArray[np.float64] | None
    offset: NDArray[np.float64] | None
    features: "FeatureNames"
    target_name: str | None
    weights_name: str | None
    offset_name: str | None
    warnings: list[str]


class FeatureNames(Sequence[str]):
    """Names made on demand, since a sparse matrix may have a hundred million columns."""

    def __init__(self, description: Description, selection: Selection) -> None:
        self._description = description
        self.positions = _feature_positions(description, selection)

    def __len__(self) -> int:
        return len(self.positions)

    @overload
    def __getitem__(self, at: int) -> str: ...
    @overload
    def __getitem__(self, at: slice) -> list[str]: ...
    def __getitem__(self, at: int | slice) -> str | list[str]:
        if isinstance(at, slice):
            return [self._description.name(position) for position in self.positions[at]]
        return self._description.name(int(self.positions[at]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and self[:] == list(other)

    def compact(self) -> list[str] | range:
        """The names, or if they are a whole matrix's and so merely count, their numbers."""
        if self._description.table or not isinstance(self.positions, range):
            return self[:]
        return range(self._description.first_index, self._description.first_index + len(self))

    def locate(self, names: Sequence[str] | range) -> NDArray[np.intp]:
        """Where each name is among these, or -1. A range stands for the names of its numbers."""
        if self._description.table:
            places = {name: at for at, name in enumerate(self[:])}
            return np.array([places.get(str(name), -1) for name in names], np.intp)
        own, wanted = _numbers(self.positions) + self._description.first_index, _numbers(names)
        order = np.argsort(own, kind="stable")
        nearest = order[np.searchsorted(own, wanted, sorter=order).clip(max=len(own) - 1)]
        return np.where(own[nearest] == wanted, nearest, -1)

    def listing(self) -> str:
        return f"{len(self):,} features: {listing(self)}"

    def __repr__(self) -> str:
        return f"<{self.listing()}>"


def _numbers(names: Sequence[str] | Positions) -> NDArray[np.intp]:
    if isinstance(names, range):
        return np.arange(names.start, names.stop)
    if isinstance(names, np.ndarray):
        return names
    return np.array([int(name) if name.isdecimal() and len(name) < 19 else -1 for name in names], np.intp)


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
        features, target = FeatureNames(self.description, selection), selection.target
        warnings = list(self.description.warnings)
        rows = None
        if target is not None and selection.rows < self.description.rows:
            rows = np.flatnonzero(~np.isnan(self._vector(target)))
            warnings.append(
                f"left out {self.description.rows - len(rows):,} of {self.description.rows:,} rows, "
                f"which have no value for the target {self._name(target)!r}"
            )
        kept = slice(None) if rows is None else rows
        X = self._features(rows, features.positions)
        if self.description.table:
            assert isinstance(X, np.ndarray)
            warnings += _fill_with_means(X, self.description, features.positions)
        weights = selection.weights
        return Design(
            X=X,
            y=None if target is None else self._decoded(target, self._vector(target)[kept]),
            weights=None if weights is None else self._vector(weights)[kept],
            offset=self._offset(selection, kept),
            features=features,
            target_name=self._name(target),
            weights_name=self._name(weights),
            offset_name=self._name(selection.offset),
            warnings=warnings,
        )

    def levels(self, position: int) -> list[str]:
        """The distinct values of a text column, in the order of their codes."""
        first = sum(column.levels for column in self.description.table[:position])
        bounds = self._arrays["level_starts"][first : first + self.description.table[position].levels + 1]
        text = self._arrays["level_text"].data
        return [str(text[start:stop], "utf-8") for start, stop in pairwise(bounds.tolist())]

    def _name(self, source: int | str | None) -> str | None:
        return self.description.name(source) if isinstance(source, int) else source

    def _offset(self, selection: Selection, kept: slice | NDArray[np.intp]) -> NDArray[np.float64] | None:
        offset = None if selection.offset is None else self._vector(selection.offset)[kept]
        if selection.exposure is None:
            return offset
        exposure = self._vector(selection.exposure)[kept]
        if exposure.min() <= 0:
            row = np.arange(self.description.rows)[kept][exposure.argmin()]
            raise InputError(
                f"the exposure column {self._name(selection.exposure)!r} is {exposure.min():g} in row {row} "
                "(rows count from 0); exposures must be above 0, so correct or remove such rows",
                field="exposure",
            )
        return np.asarray(np.log(exposure) + (0.0 if offset is None else offset))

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
