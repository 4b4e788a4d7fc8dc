"""One rank's rows of a stored dataset, read without ever holding the others'."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from optserve.comm import Comm
from optserve.data import layout
from optserve.data.assembly import Assembly, Texts, column, features
from optserve.data.design import Design, Matrix
from optserve.data.ranges import Ranges, Rows
from optserve.data.roles import Roles
from optserve.data.selection import Source, check_roles
from optserve.features import Numbers

# Takes the number of rows in the fit and a function that gives their targets; returns ours, rising.
Choose = Callable[[int, Callable[[], NDArray[Any]]], NDArray[Any]]


def shard(stored: Ranges, roles: Roles, choose: Choose, comm: Comm) -> tuple[Design, Rows]:
    """The chosen rows of `Dataset.design`, and their numbers in the dataset.

    Every rank must call this, since they learn the means and the levels together.
    """
    description, texts = stored.description, Texts(stored.description, stored.slice)
    assembly = Assembly(description, roles, check_roles(description, roles), texts)
    required = (features(block, assembly.required) for block in _every_block(stored))
    kept, counts = assembly.complete(required if len(assembly.required) else [])

    def targets() -> NDArray[Any]:
        y = _whole_vector(stored, assembly.sources["target"])
        return texts.decoded(assembly.sources["target"], y if kept is None else y[kept])

    rows = np.asarray(choose(description.rows if kept is None else int(kept.sum()), targets), np.intp)
    rows = rows if kept is None else np.flatnonzero(kept)[rows]
    sources = assembly.sources.values()
    vectors: dict[Source, NDArray[Any]] = {s: stored.take(s, rows) for s in sources if isinstance(s, str)}
    columns = {source: np.empty(len(rows)) for source in sources if isinstance(source, int)}
    X = _gather(stored, rows, assembly.positions, columns)
    return assembly.design(X, (vectors | columns).__getitem__, rows, counts, comm), rows


def _gather(stored: Ranges, rows: Rows, positions: Numbers, columns: dict[int, NDArray[Any]]) -> Matrix:
    """The features of these rows. The further `columns` are filled in on the way."""
    shape, is_dense = (len(rows), len(positions)), stored.description.storage == "dense"
    X = np.empty(shape if is_dense else 0)
    room = 0 if is_dense else stored.entries(rows)  # What is not filled takes no memory.
    data, indices = np.empty(room), np.empty(room, np.int32)
    indptr, done = np.zeros(0 if is_dense else len(rows) + 1, np.int32), 0
    for block in stored.blocks(rows):
        start, done = done, done + block.shape[0]
        for position, values in columns.items():
            values[start:done] = column(block, position)
        if isinstance(part := features(block, positions), np.ndarray):
            X[start:done] = part
        else:
            indptr[start : done + 1] = indptr[start] + part.indptr
            filled = slice(indptr[start], indptr[done])
            data[filled], indices[filled] = part.data, part.indices
    return X if is_dense else csr_array((data[: indptr[-1]], indices[: indptr[-1]], indptr), shape)


def _every_block(stored: Ranges) -> Iterator[Matrix]:
    for part in layout.blocks(stored.description.rows):
        yield from stored.blocks(np.r_[part])


def _whole_vector(stored: Ranges, source: Source | None) -> NDArray[Any]:
    assert source is not None
    if isinstance(source, str):
        return stored.take(source, np.arange(stored.description.rows))
    return np.concatenate([column(block, source) for block in _every_block(stored)])
