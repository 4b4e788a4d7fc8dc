"""A stored dataset, mapped into memory, and the arrays that a fit takes from it."""

from collections.abc import Callable, Sequence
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
Source: TypeAlias = int | str  # A column's position, or the name of a vector beside the matrix.
Slicer: TypeAlias = Callable[[str, int, int], NDArray[Any]]  # Part of a stored array, by name.
Total: TypeAlias = Callable[[NDArray[np.float64]], NDArray[np.float64]]  # The sum over all shards.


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
        selection, rows = check_roles(self.description, roles), None
        if selection.target is not None and selection.rows < self.description.rows:
            rows = np.flatnonzero(~np.isnan(self._vector(selection.target)))
        X = features(self._matrix, _feature_positions(self.description, selection), rows)
        kept = slice(None) if rows is None else rows
        return assemble(self.description, selection, X, rows, lambda at: self._vector(at)[kept], self._slice)

    def levels(self, position: int) -> list[str]:
        """The distinct values of a text column, in the order of their codes."""
        return _levels(self.description, position, self._slice)

    def _slice(self, name: str, start: int, stop: int) -> NDArray[Any]:
        return self._arrays[name][start:stop]

    def _vector(self, source: Source) -> NDArray[Any]:
        return self._arrays[source] if isinstance(source, str) else column(self._matrix, source)


def assemble(
    description: Description,
    selection: Selection,
    X: Matrix,
    rows: NDArray[np.intp] | None,
    vector: Callable[[Source], NDArray[Any]],
    stored: Slicer,
    total: Total = np.asarray,
) -> Design:
    """The design of some `rows` (None for all), whose features are X and whose other roles `vector` gives."""
    names, target, weights = FeatureNames(description, selection), selection.target, selection.weights
    warnings = list(description.warnings)
    if selection.rows < description.rows:
        warnings.append(
            f"left out {description.rows - selection.rows:,} of {description.rows:,} rows, "
            f"which have no value for the target {_name(description, target)!r}"
        )
    if description.table:
        assert isinstance(X, np.ndarray)
        warnings += _fill_with_means(X, description, names.positions, total)
    return Design(
        X=X,
        y=None if target is None else decoded(description, target, vector(target), stored),
        weights=None if weights is None else vector(weights),
        offset=_offset(description, selection, rows, vector),
        features=names,
        target_name=_name(description, target),
        weights_name=_name(description, weights),
        offset_name=_name(description, selection.offset),
        warnings=warnings,
    )


def features(matrix: Matrix, positions: Positions, rows: NDArray[np.intp] | None = None) -> Matrix:
    if isinstance(positions, range):
        return matrix
    if not isinstance(matrix, np.ndarray):
        return _sparse_columns(matrix, positions)
    X = np.empty((len(matrix if rows is None else rows), len(positions)))
    for block in layout.blocks(len(X), matrix.shape[1]):
        X[block] = matrix[block if rows is None else rows[block]].take(positions, axis=1)
    return X


def column(matrix: Matrix, position: int) -> NDArray[Any]:
    if isinstance(matrix, np.ndarray):
        return matrix[:, position].copy()
    return _sparse_columns(matrix, np.array([position])).toarray().ravel()


def decoded(
    description: Description, source: Source | None, values: NDArray[Any], stored: Slicer
) -> NDArray[Any]:
    """The values, with a text column's codes turned back into its text."""
    if not isinstance(source, int) or not description.table or description.table[source].type == "number":
        return values
    levels = _levels(description, source, stored)
    # Fixed-width strings sort fastest, but one long cell would widen every row.
    dtype = str if max(map(len, levels)) <= 64 else object
    return np.array(levels, dtype)[values.astype(np.intp)]


def _levels(description: Description, position: int, stored: Slicer) -> list[str]:
    first = sum(each.levels for each in description.table[:position])
    bounds = stored("level_starts", first, first + description.table[position].levels + 1)
    text = stored("level_text", bounds[0], bounds[-1]).data
    return [str(text[start:stop], "utf-8") for start, stop in pairwise((bounds - bounds[0]).tolist())]


def _name(description: Description, source: Source | None) -> str | None:
    return description.name(source) if isinstance(source, int) else source


def _offset(
    description: Description,
    selection: Selection,
    rows: NDArray[np.intp] | None,
    vector: Callable[[Source], NDArray[Any]],
) -> NDArray[np.float64] | None:
    offset = None if selection.offset is None else vector(selection.offset)
    if selection.exposure is None:
        return offset
    exposure = vector(selection.exposure)
    if exposure.min() <= 0:
        row = exposure.argmin() if rows is None else rows[exposure.argmin()]
        raise InputError(
            f"the exposure column {_name(description, selection.exposure)!r} is {exposure.min():g} in row "
            f"{row} (rows count from 0); exposures must be above 0, so correct or remove such rows",
            field="exposure",
        )
    return np.asarray(np.log(exposure) + (0.0 if offset is None else offset))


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


def _fill_with_means(
    X: NDArray[np.float64], description: Description, positions: Positions, total: Total
) -> list[str]:
    """Fill the missing cells in place, and return a warning if there were any."""
    filled = {}
    for values, position in zip(X.T, positions, strict=True):
        if not description.table[position].missing:
            continue
        name, missing = description.name(position), np.isnan(values)
        known, gaps, rows = total(np.array([values[~missing].sum(), missing.sum(), len(values)]))
        if gaps == rows:
            raise InputError(
                f"column {name!r} is empty in every row that has a target; add it to exclude",
                field="features",
            )
        if gaps:
            values[missing] = known / (rows - gaps)
            filled[name] = int(gaps)
    if not filled:
        return []
    return [f"missing cells took their column's mean: {sum(filled.values()):,} in {listing(list(filled))}"]
