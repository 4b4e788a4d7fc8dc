"""Checks the rows of a simplex problem, and prepares them in one pass."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from optserve.arrays import Array
from optserve.comm import Comm
from optserve.errors import InputError
from optserve.matrices import Matrix
from optserve.problems import vectors
from optserve.problems.simplex.kernels import Kernel
from optserve.problems.simplex.points import (
    Block,
    Points,
    Rows,
    StreamedPoints,
    is_sparse,
    middle,
    translated,
)
from optserve.problems.simplex.problem import Setting
from optserve.problems.simplex.spaces import Flat, Lifted, Space
from optserve.spec import Names
from optserve.streams import Stream

_LARGEST_SQUARE = 1e210
_SMALLEST_SQUARE = 1e-210


@dataclass(frozen=True)
class Data:
    """This rank's rows."""

    X: Matrix | Stream
    y: Any
    names: Names
    comm: Comm

    def parts(self) -> Iterator[tuple[Matrix, Any, Names]]:
        """Each block, with its y and what to call its rows."""
        y = None if self.y is None else vectors.vector(self.y, len(self.X), "target", self.names)
        if not isinstance(self.X, Stream):
            yield self.X, y, self.names
            return
        first, numbers = 0, range(len(self.X)) if self.names.rows is None else self.names.rows
        for matrix, own in self.X:
            these = slice(first, first := first + len(matrix))
            yield matrix, own if y is None else y[these], replace(self.names, rows=numbers[these])

    def classes(self, kind: str, positive_label: Any) -> list[Any]:
        """Those taken as -1 and +1."""
        found: dict[Any, None] = {}
        with self.comm.agreeing():
            for matrix, y, names in self.parts():
                y = vectors.labels(y, len(matrix), names)
                found |= dict.fromkeys((y if y.dtype == object else np.unique(y)).tolist())
                if len(found) > vectors.MOST_CLASSES:
                    break
        labels = np.array(list(found), object)
        try:
            return vectors.signs(labels, None, kind, positive_label, self.names, self.comm)[1]
        except InputError as error:
            raise InputError(str(error).replace(f"the {kind} loss", kind), field=error.field) from None


def prepared(
    data: Data,
    furnish: Callable[[Block, Any, Names], None],
    *,
    movable: bool,
    kernel: Kernel | None = None,
    groups: int = 1,
    classes: list[Any] | None = None,
    kept: Rows | None = None,
) -> tuple[Space, Setting]:
    """`furnish` gives a block its vectors, from its y. `movable` rows are measured from their middle.

    If some rows of the user's were left out, `kept` has the numbers of the others.
    """
    X, comm = data.X, data.comm
    with comm.agreeing():
        leading = next(data.parts())[0]
        if not X.width:
            raise InputError("X has no columns", field="X")
    origin = comm.broadcast(middle(leading.source(), leading.rows)) if movable else np.zeros(X.width)
    sizes = comm.stack([len(X), len(X) * X.row_length, is_sparse(leading.source())])
    offset = int(sizes[: comm.rank, 0].sum())

    def blocks() -> Iterator[Block]:
        first = offset
        for matrix, y, names in data.parts():
            furnish(block := Block(first, matrix, origin), y, names)
            first += len(block)
            yield block

    points = (StreamedPoints if isinstance(X, Stream) else Points)(blocks, origin, sizes, comm)
    points.work.prepare(points.entries * (2 if points.streamed else 1))  # A stream was also counted.
    largest = np.zeros(5)
    vertex = np.full(groups, -1.0)
    with comm.agreeing():
        for block in points.blocks():
            largest = np.maximum(largest, _measured(block, block.first - offset, kept, data.names))
            members: Any = block.classes if groups == 2 else [range(len(block))]
            for group, places in enumerate(members):
                if vertex[group] < 0 and len(places):
                    vertex[group] = block.first + places[0]
    square, linear, ridge, longest, differ = comm.largest(largest).tolist()
    if square < _SMALLEST_SQUARE and differ:
        raise InputError(
            "X's values differ by less than 1e-100, so their squares vanish; scale them up", field="X"
        )
    space = (
        Flat(points, math.sqrt(square), longest)
        if kernel is None
        else Lifted(points, kernel, square, longest)
    )
    if not _SMALLEST_SQUARE <= space.reach * space.reach <= _LARGEST_SQUARE and kernel and square:
        raise InputError(
            "the kernel's values are out of float64's range; scale X, or lower degree", field="degree"
        )
    start = np.sort(comm.largest(vertex).astype(np.intp))
    return space, Setting(groups, start, linear, ridge, _numbers(data, kept, points), classes)


def _measured(block: Block, first: int, kept: Rows | None, names: Names) -> Array:
    """The largest square, linear term, ridge and row length, and whether any row is off the origin."""
    source, square = block.matrix.source(), block.squares.max(initial=0.0)
    if not square <= _LARGEST_SQUARE:
        place = int(np.argmin(block.squares <= _LARGEST_SQUARE))
        values = sparse.csr_array(block.data(np.array([place])), dtype=np.float64).toarray()[0]
        column = int(np.argmax(np.nan_to_num(abs(values), nan=np.inf)))
        where = (
            f"row {names.row(first + place if kept is None else kept[place])}, column {names.feature(column)}"
        )
        raise InputError(f"X is {values[column]} in {where}; {vectors.MUST_BE_FINITE}", field="X")
    differ = square > 0 or (len(block) and abs(translated(block.data(slice(None)), block.origin)).max() > 0)
    sizes = (
        0.0 if part is None else max(part.max(initial=0.0), -part.min(initial=0.0))
        for part in (block.linear, block.ridge)
    )
    longest = np.diff(source.indptr).max(initial=0) if is_sparse(source) else source.shape[1]
    return np.array([square, *sizes, longest, differ])


def _numbers(data: Data, kept: Rows | None, points: Points) -> Rows | None:
    """The user's number for every row of every rank, unless they simply count."""
    comm, given = data.comm, data.names.rows
    if not comm.total(kept is not None or given is not None)[0]:
        return None
    own = np.arange(len(data.X)) if kept is None else kept
    # Unnamed, a rank's rows follow those of the rank before, whether or not they were kept.
    before = comm.stack(len(data.X) if isinstance(data.X, Stream) else data.X.source().shape[0])[
        : comm.rank
    ].sum()
    numbers = own + before if given is None else np.asarray(given)[own]
    return comm.joined(numbers, points.lengths).astype(np.intp)
