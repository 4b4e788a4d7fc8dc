"""One rank's rows of a stored dataset, read without ever holding the others'."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from optserve.data import dataset, layout
from optserve.data.dataset import Design, FeatureNames, Matrix, Positions, Source, Total
from optserve.data.ranges import Ranges, Rows
from optserve.data.roles import Roles, Selection, check_roles

# Takes the number of rows in the fit and a function that gives their targets; returns ours, rising.
Choose = Callable[[int, Callable[[], NDArray[Any]]], NDArray[Any]]


def shard(stored: Ranges, roles: Roles, choose: Choose, total: Total) -> tuple[Design, Rows]:
    """The chosen rows of `Dataset.design`, and their numbers in the dataset.

    Every rank must call this, since `total` sums over all of them to find the means of columns.
    """
    description = stored.description
    selection = check_roles(description, roles)
    rows = np.asarray(choose(selection.rows, partial(_all_targets, stored, selection)), np.intp)
    if selection.rows < description.rows:
        rows = _among_all(stored, selection, rows)
    sources = {selection.target, selection.weights, selection.offset, selection.exposure}
    vectors: dict[Source, NDArray[Any]] = {s: stored.take(s, rows) for s in sources if isinstance(s, str)}
    columns = {source: np.empty(len(rows)) for source in sources if isinstance(source, int)}
    X = _gather(stored, rows, FeatureNames(description, selection).positions, columns)
    vector = (vectors | columns).__getitem__
    return dataset.assemble(description, selection, X, rows, vector, stored.slice, total), rows


def _gather(stored: Ranges, rows: Rows, positions: Positions, columns: dict[int, NDArray[Any]]) -> Matrix:
    """The features of these rows. The further `columns` are filled in on the way."""
    shape, is_dense = (len(rows), len(positions)), stored.description.storage == "dense"
    X = np.empty(shape if is_dense else 0)
    room = 0 if is_dense else stored.entries(rows)  # What is not filled takes no memory.
    data, indices = np.empty(room), np.empty(room, np.int32)
    indptr, done = np.zeros(0 if is_dense else len(rows) + 1, np.int32), 0
    for block in stored.blocks(rows):
        start, done = done, done + block.shape[0]
        for position, values in columns.items():
            values[start:done] = dataset.column(block, position)
        if isinstance(part := dataset.features(block, positions), np.ndarray):
            X[start:done] = part
        else:
            indptr[start : done + 1] = indptr[start] + part.indptr
            filled = slice(indptr[start], indptr[done])
            data[filled], indices[filled] = part.data, part.indices
    return X if is_dense else csr_array((data[: indptr[-1]], indices[: indptr[-1]], indptr), shape)


def _target_blocks(stored: Ranges, target: Source | None) -> Iterator[NDArray[Any]]:
    assert target is not None
    for part in layout.blocks(stored.description.rows):
        if isinstance(target, str):
            yield stored.slice(target, part.start, part.stop)
        else:
            yield from (dataset.column(rows, target) for rows in stored.blocks(np.r_[part]))


def _all_targets(stored: Ranges, selection: Selection) -> NDArray[Any]:
    y = np.concatenate(list(_target_blocks(stored, selection.target)))
    if selection.rows < len(y):
        y = y[~np.isnan(y)]
    return dataset.decoded(stored.description, selection.target, y, stored.slice)


def _among_all(stored: Ranges, selection: Selection, places: Rows) -> Rows:
    """The numbers of the rows that have these places among those with a target."""
    rows, seen, first = np.empty_like(places), 0, 0
    for y in _target_blocks(stored, selection.target):
        present = first + np.flatnonzero(~np.isnan(y))
        ours = slice(*np.searchsorted(places, [seen, seen + len(present)]))
        rows[ours] = present[places[ours] - seen]
        seen, first = seen + len(present), first + len(y)
    return rows
