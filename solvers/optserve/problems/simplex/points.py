"""The rows of a simplex problem: in memory or streamed, on one rank or on several.

Rows are numbered through all ranks in turn, and every rank asks for the same ones.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from optserve import threads
from optserve.arrays import Array, Indices
from optserve.comm import Comm
from optserve.matrices import DenseMatrix, Matrix, SparseMatrix

Rows = NDArray[np.intp]

_SAMPLE = 64
_MOST_KEPT = 4  # The lowest and the highest row of each group.
_FAR = 100.0  # Times its spread: a sparse column that is this far from 0 is worth filling in.
_WORTH_FILLING = 0.03  # Of the entries.
_MOST_COPIED = 4096  # Entries.
_NARROW = 64
_LEAST_ON_DEVICE = 2e7  # Multiply-adds.
_MISS = 30  # The time of a read that misses the cache, in multiply-adds.


def is_sparse(X: Any) -> bool:
    return sparse.issparse(X)


def merged(*parts: Rows) -> Rows:
    """All these rows, rising and each once. It is several times as quick as `np.unique`."""
    rows = np.concatenate(parts)
    rows.sort()
    return np.concatenate([rows[:1], rows[1:][rows[1:] != rows[:-1]]])


def middle(X: Any, rows: Indices | None = None) -> Array:
    """A point among the rows, or among these. Measured from it, a distant cloud keeps its digits."""
    rows = rows if rows is not None and len(rows) else np.arange(X.shape[0], dtype=np.uint32)
    some = X[rows[:: -(-len(rows) // _SAMPLE)]].astype(np.float64, copy=False)
    if is_sparse(X):
        low, high = some.min(axis=0).toarray().ravel(), some.max(axis=0).toarray().ravel()
        mean = np.clip(np.asarray(some.mean(axis=0)).ravel(), low, high)
        mean[abs(mean) <= _FAR * (high - low)] = 0.0
    else:  # Either way a constant column becomes exactly zero.
        mean = some[0] + (some - some[0]).sum(axis=0) / len(some)
    return np.where(abs(mean) <= 1e100, mean, 0.0)


def translated(X: Any, origin: Array) -> Any:
    """X less the origin, in float64 and in the same storage."""
    if not is_sparse(X):
        return X - origin
    X = sparse.csr_array(X, dtype=np.float64)
    if not origin.any():
        return X
    return X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(origin[None])


def squared_norms(X: Any) -> Array:
    return np.asarray(X.multiply(X).sum(axis=1) if is_sparse(X) else np.einsum("ij,ij->i", X, X))


def compact(X: Any) -> Any:
    """A few rows, in the storage in which their products are quickest."""
    return X.toarray() if is_sparse(X) and X.nnz > _WORTH_FILLING * X.shape[0] * X.shape[1] else X


def inner_products(X: Any, others: Any) -> Array:
    X, others = (compact(X),) * 2 if others is X else (compact(X), compact(others))
    # Of a matrix times itself NumPy makes one triangle, and for narrow rows mirroring it costs more.
    products = X @ (others.T.copy() if others is X and X.shape[1] < _NARROW else others.T)
    return products.toarray() if is_sparse(products) else products  # type: ignore[no-any-return]


@dataclass
class Block:
    """Consecutive rows, measured from an origin. A vector that is None is all 0, or for `signs` all 1."""

    first: int
    given: Matrix
    origin: Array
    linear: Array | None = None
    signs: Array | None = None
    ridge: Array | None = None

    def __len__(self) -> int:
        return len(self.given.rows)

    @cached_property
    def matrix(self) -> Matrix:
        source = self.given.source()
        if not np.count_nonzero(self.origin):
            return self.given
        moved: Matrix
        if is_sparse(source):
            moved = SparseMatrix(translated(source[self.given.rows], self.origin))
        else:
            moved = DenseMatrix(source, self.origin)
            moved.rows = self.given.rows
        if self.given.device == "cpu":
            return moved
        from optserve.gpu import derived

        return derived.moved(self.given, moved)

    @cached_property
    def squares(self) -> Array:
        return self.matrix.row_norms(np.ones(self.given.width))

    @cached_property
    def classes(self) -> tuple[Rows, Rows]:
        """The places of the rows with sign -1, and of those with +1."""
        assert self.signs is not None
        return np.flatnonzero(self.signs < 0), np.flatnonzero(self.signs > 0)

    @cached_property
    def by_column(self) -> Any:
        """A copy, for sparse rows."""
        return sparse.csc_array(self.matrix.source()[self.matrix.rows], dtype=np.float64)

    def own(self, rows: Rows) -> tuple[slice, Rows]:
        """Which of these rising rows are here, and their places."""
        if not self.first and (not len(rows) or rows[-1] < len(self)):
            return slice(0, len(rows)), rows
        which = slice(*rows.searchsorted((self.first, self.first + len(self))))
        return which, rows[which] - self.first

    def data(self, places: Rows | slice) -> Any:
        """A copy of some rows, as the user gave them."""
        return self.given.source()[self.given.rows[places]]

    def facts(self, places: Rows) -> Array:
        """Their linear terms, signs and ridges."""
        facts = np.zeros((3, len(places)))
        facts[1] = 1.0
        for line, vector in enumerate((self.linear, self.signs, self.ridge)):
            if vector is not None:
                facts[line] = vector[places]
        return facts

    def signed(self, values: Array, places: Rows | slice = slice(None)) -> Array:
        return values if self.signs is None else values * self.signs[places]

    def combined(self, places: Rows, factors: Array) -> Array:
        """The sum of these rows, each times its factor."""
        if not is_sparse(self.given.source()) and len(places) * len(self.origin) <= _MOST_COPIED:
            return factors @ (self.data(places) - self.origin)  # type: ignore[no-any-return]
        if not len(places):
            return np.zeros(len(self.origin))
        part = self.matrix if len(places) == len(self) else self.matrix.take(places.astype(np.uint32))
        return part.transposed_product(factors)[:-1]

    def column(self, j: int) -> tuple[Array, int]:
        """A new vector, and how many entries were read for it."""
        source, column = self.given.source(), np.zeros(len(self))
        if is_sparse(source):
            stored = slice(*self.by_column.indptr[j : j + 2])
            column[self.by_column.indices[stored]] = self.by_column.data[stored]
            return column, stored.stop - stored.start

        def part(start: int, stop: int) -> None:
            rows: Any = slice(start, stop) if len(self) == len(source) else self.given.rows[start:stop]
            np.subtract(source[rows, j], self.origin[j], out=column[start:stop])

        threads.split(part, len(self), _MISS * len(self))
        return column, len(self)

    def alone(self, row: int) -> "Block":
        """A copy of one row."""
        place = np.array([row - self.first])
        data = self.data(place)
        given = SparseMatrix(data) if is_sparse(data) else DenseMatrix(data)
        return Block(row, given, self.origin, *self.facts(place))


@dataclass(frozen=True)
class Subset:
    """A few rows, which every rank has."""

    rows: Rows
    data: Any  # Measured from the origin.
    linear: Array
    signs: Array
    ridge: Array


class Points:
    """One block, in memory."""

    streamed = False

    def __init__(
        self, blocks: Callable[[], Iterable[Block]], origin: Array, sizes: Array, comm: Comm
    ) -> None:
        """`sizes` has each rank's rows and entries, and whether it is sparse."""
        self._blocks, self.origin, self.comm, self.work = blocks, origin, comm, comm.work()
        self.lengths, self.width = sizes[:, 0].astype(np.intp), len(origin)
        count, self.entries, sparse_ranks = sizes.sum(axis=0).tolist()
        self.count, self.row_length, self.sparse = int(count), self.entries / count, sparse_ranks > 0

    @cached_property
    def block(self) -> Block:
        (block,) = self._blocks()
        return block

    def blocks(self) -> Iterable[Block]:
        """Whoever reads them counts the entries."""
        return (self.block,)

    def read(self, entries: float) -> None:
        self.work.read_entries(entries, self.entries)

    def remember(self, block: Block, rows: Callable[[], Rows]) -> None:
        """Note, during a pass, that the next step will ask for some of these rows."""

    def combine(self, rows: Rows, weights: Array) -> Array:
        """The weighted sum of the signed rows."""
        total = np.zeros(self.width)
        for block in self._holding(rows):
            which, places = block.own(rows)
            total += block.combined(places, block.signed(weights[which], places))
        return self.comm.all_reduce(total)

    def fetch(self, rows: Rows, *, as_given: bool = False) -> Subset:
        facts, parts, first = np.zeros((3, len(rows))), [], len(rows)
        for block in self._holding(rows):
            which, places = block.own(rows)
            facts[:, which], first = block.facts(places), min(first, which.start)
            parts.append(block.data(places))
        data = parts[0] if len(parts) == self.comm.size == 1 else self._shared(parts, first, len(rows))
        origin, facts = np.zeros(self.width) if as_given else self.origin, self.comm.all_reduce(facts)
        return Subset(rows, translated(data, origin), facts[0], facts[1], facts[2])

    def gram(self, subset: Subset) -> Array:
        """The rows' inner products. A GPU makes them if it has all the rows, and there is enough to do."""
        large = len(subset.rows) ** 2 * self.width >= _LEAST_ON_DEVICE
        if large and not (
            self.streamed or self.sparse or self.comm.size > 1 or self.block.given.device == "cpu"
        ):
            return self.block.matrix.take(subset.rows.astype(np.uint32)).row_gram(np.ones(self.width))
        return inner_products(subset.data, subset.data)

    def _holding(self, rows: Rows) -> Iterable[Block]:
        self.read(len(rows) * self.row_length)
        return self.blocks()

    def _shared(self, parts: list[Any], first: int, count: int) -> Any:
        """All ranks' parts, given ours and where they begin."""
        if not self.sparse:
            data = np.zeros((count, self.width))
            for part in parts:
                data[first : first + part.shape[0]] = part.toarray() if is_sparse(part) else part
                first += part.shape[0]
            return self.comm.all_reduce(data)
        own = sparse.vstack([sparse.csr_array(part) for part in parts or [(0, self.width)]], format="coo")
        triples = np.column_stack([own.row + first, own.col, own.data]).ravel()
        rows, columns, values = self.comm.joined(triples, self.comm.stack(len(triples))).reshape(-1, 3).T
        return sparse.csr_array(
            (values, (rows.astype(np.intp), columns.astype(np.intp))), (count, self.width)
        )


class StreamedPoints(Points):
    """Between passes it holds only the few rows that the next step needs."""

    streamed = True

    @cached_property
    def _kept(self) -> dict[int, Block]:
        return {}

    def blocks(self) -> Iterator[Block]:
        yield from self._blocks()

    def remember(self, block: Block, rows: Callable[[], Rows]) -> None:
        self._kept = {row: self._kept.get(row) or block.alone(row) for row in rows().tolist()}

    def _holding(self, rows: Rows) -> Iterable[Block]:
        kept = [block for row, block in sorted(self._kept.items()) if row in rows]
        if self.comm.total(len(kept))[0] == len(rows):
            return kept
        self.read(self.entries)
        if len(rows) > _MOST_KEPT:
            return self.blocks()
        # One by one, so that a resumed run, which has kept nothing, rounds as the first did.
        return (block.alone(row) for block in self.blocks() for row in rows[block.own(rows)[0]].tolist())
