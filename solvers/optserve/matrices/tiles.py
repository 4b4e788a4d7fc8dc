"""Small matrix products whose sums stay in vector registers, for tables that are already in cache.

BLAS spends most of such a product on packing its operands. Tables are made by `table`, whose rows are whole
vectors. While they multiply, the products ask for the memory from `ahead` to `end`, which the caller reads
next, and return the address that they reached.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from optserve import simd
from optserve.arrays import Array, Indices
from optserve.jit import bare_formula, formula, inlined
from optserve.matrices.prefetch import prefetch

# The sums of a tile fill three quarters of the registers. Any value is correct on any processor.
LANES = 8 if "+avx512f" in simd.FEATURES else 4
_LINE = 64
_INT = ir.IntType(32)


class _Emitter:
    """LLVM's portable vector operations on the arrays of an intrinsic."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]

    def plus(self, index: Any, more: int) -> Any:
        return self.builder.add(index, index.type(more))

    def place(self, array: Any, *indices: Any) -> Any:
        builder = self.builder
        address = builder.bitcast(array.data, cgutils.voidptr_t)
        for index, stride in zip(indices, cgutils.unpack_tuple(builder, array.strides), strict=True):
            address = builder.gep(address, [builder.mul(index, stride)])
        return builder.bitcast(address, array.data.type)

    def load(self, place: Any, lanes: int, skipped: int = 0) -> Any:
        """The vector that lies so many vectors past the place."""
        return self.builder.load(self._vector_at(place, lanes, skipped), align=1)

    def store(self, vector: Any, place: Any, skipped: int = 0) -> None:
        self.builder.store(vector, self._vector_at(place, vector.type.count, skipped), align=1)

    def _vector_at(self, place: Any, lanes: int, skipped: int) -> Any:
        pointer = ir.VectorType(place.type.pointee, lanes).as_pointer()
        return self.builder.bitcast(self.builder.gep(place, [_INT(lanes * skipped)]), pointer)

    def picked(self, first: Any, second: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INT, len(lanes))(lanes))

    def sums(self, kind: Any, count: int, steps: Any, factors: Callable[[Any], list[Any]]) -> list[Any]:
        """So many sums of products, for which `factors(step)` gives each a pair."""
        builder = self.builder
        totals = [cgutils.alloca_once_value(builder, kind(None)) for _ in range(count)]
        with cgutils.for_range(builder, steps) as loop:
            for total, pair in zip(totals, factors(loop.index), strict=True):
                term = builder.fmul(*pair, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        return [builder.load(total) for total in totals]

    def add_to(self, place: Any, vector: Any, skipped: int = 0) -> None:
        """To doubles, whatever the vector's own precision."""
        lanes = vector.type.count
        if vector.type.element != ir.DoubleType():
            vector = self.builder.fpext(vector, ir.VectorType(ir.DoubleType(), lanes))
        self.store(self.builder.fadd(self.load(place, lanes, skipped), vector), place, skipped)

    def ask_for(self, address: Any, line: Any) -> None:
        builder = self.builder
        byte = builder.inttoptr(builder.add(address, builder.mul(line, line.type(_LINE))), cgutils.voidptr_t)
        simd.call(builder, "prefetch.p0", ir.VoidType(), byte, _INT(0), _INT(2), _INT(1))


def _tile(emit: Callable[[_Emitter, int], None]) -> Any:
    """The intrinsic (out, A, B, i, j, depth, ahead), which is told the lanes of B's vectors."""

    def typed(_: Any, out: Any, A: Any, B: Any, i: Any, j: Any, depth: Any, ahead: Any) -> Any:
        def generate(*given: Any) -> None:
            emit(_Emitter(*given), LANES * 64 // B.dtype.bitwidth)

        return types.void(out, A, B, *[types.intp] * 4), generate

    return inlined(intrinsic(typed))


def _outer_tile(rows: int, vectors: int) -> Any:
    """out[i:, j:] += A[i:, :depth] @ B[:depth, j:], on so many rows and vectors."""

    def emit(code: _Emitter, lanes: int) -> None:
        out, A, B, i, j, depth, ahead = code.arguments

        def factors(t: Any) -> list[Any]:
            code.ask_for(ahead, t)
            right = [code.load(code.place(B, t, j), lanes, v) for v in range(vectors)]
            left = [code.builder.load(code.place(A, code.plus(i, r), t)) for r in range(rows)]
            return [
                (a, b) for a in (simd.repeated(code.builder, number, lanes) for number in left) for b in right
            ]

        kind = ir.VectorType(B.data.type.pointee, lanes)
        for at, total in enumerate(code.sums(kind, rows * vectors, depth, factors)):
            code.add_to(code.place(out, code.plus(i, at // vectors), j), total, at % vectors)

    return _tile(emit)


def _inner_tile(rows: int) -> Any:
    """out[i:, j:] += A[i:] @ B[j:].T over `depth` vectors of doubles: so many rows of A, and LANES of B."""

    def emit(code: _Emitter, lanes: int) -> None:
        out, A, B, i, j, depth, ahead = code.arguments

        def factors(t: Any) -> list[Any]:
            code.ask_for(ahead, t)
            column = code.builder.mul(t, t.type(lanes))
            left = [code.load(code.place(A, code.plus(i, r), column), lanes) for r in range(rows)]
            right = [code.load(code.place(B, code.plus(j, r), column), lanes) for r in range(LANES)]
            return [(a, b) for b in right for a in left]

        def folded(a: Any, b: Any) -> Any:
            """The sums of neighbouring lanes: a's, and then b's."""
            halves = [code.picked(a, b, list(range(first, 2 * a.type.count, 2))) for first in (0, 1)]
            return code.builder.fadd(*halves)

        totals = code.sums(ir.VectorType(B.data.type.pointee, lanes), rows * LANES, depth, factors)
        for r in range(rows):
            parts = totals[r::rows]
            while len(parts) > 1:
                parts = [folded(a, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
            code.add_to(code.place(out, code.plus(i, r), j), parts[0])

    return _tile(emit)


_TALL_1, _TALL_2, _TALL_3 = (_outer_tile(LANES, vectors) for vectors in (1, 2, 3))
_FLAT_1, _FLAT_2, _FLAT_3 = (_outer_tile(rows, 4) for rows in (1, 2, 3))
_THIN_1, _THIN_2, _THIN_3 = (_outer_tile(rows, 1) for rows in (1, 2, 3))
_INNER_1, _INNER_2, _INNER_3 = (_inner_tile(rows) for rows in (1, 2, 3))


@formula
def padded(count: int, unit: int) -> int:
    return (count + unit - 1) // unit * unit


@formula
def lanes_of(like: Any) -> int:
    return int(LANES * 8 // like.itemsize)


@formula
def table(rows: int, columns: int, like: Any) -> Any:
    """Zeros of the type of `like`, whose rows are whole cache lines."""
    lanes = _LINE // like.itemsize
    size = rows * padded(columns, lanes)
    flat = np.zeros(size + lanes, like.dtype)
    skipped = -np.int64(flat.ctypes.data) % _LINE // like.itemsize
    return flat[skipped : skipped + size].reshape(rows, padded(columns, lanes))


@bare_formula
def upcoming(X: Any, rows: Indices, first: int, count: int) -> tuple[Any, Any]:
    """The addresses that so many rows span, if they are all that lies there; or else none."""
    base, last = np.int64(X.ctypes.data), min(first + count, len(rows)) - 1
    if last < first or X.strides[1] != X.itemsize or np.int64(rows[last]) - np.int64(rows[first]) > 2 * count:
        return base, base
    return base + np.int64(rows[first]) * X.strides[0], base + np.int64(rows[last]) * X.strides[0]


@bare_formula
def load(X: Any, shift: Array, rows: Indices, start: int, out: Any) -> None:
    """Fill a table with these rows less the shift, from this column on, and with zeros up to a whole tile."""
    count, first = min(X.shape[1] - start, out.shape[1]), np.uint64(start)
    if abs(X.strides[1]) > abs(X.strides[0]):
        for j in range(np.uint64(count)):
            for i in range(len(rows)):
                out[i, j] = X[rows[i], first + j] - shift[first + j]
    else:
        for i in range(len(rows)):
            row, later = rows[i], rows[min(i + 4, len(rows) - 1)]
            for j in range(0, count, simd.LANES):
                if later - row > 4:  # The processor cannot foresee such a row.
                    prefetch(X, np.int64(later) * X.strides[0] + (start + j) * X.itemsize)
                entries = simd.load(X, (row, start + j), count - j) - simd.load(shift, start + j, count - j)
                simd.store(out, (i, j), simd.LANES, entries)
    for i in range(len(rows), padded(len(rows), LANES)):
        for j in range(count):
            out[i, j] = 0.0


@bare_formula
def add_gram(out: Any, B: Any, size: int, depth: int, ahead: int, end: int) -> int:
    """out += B[:depth].T @ B[:depth], on and below the diagonal of its first `size` rows."""
    lanes, A = lanes_of(B), B.T
    for j in range(0, size, 3 * lanes):
        for i in range(j, size, LANES):
            if i >= j + 2 * lanes:
                _TALL_3(out, A, B, i, j, depth, ahead)
            elif i >= j + lanes:
                _TALL_2(out, A, B, i, j, depth, ahead)
            else:
                _TALL_1(out, A, B, i, j, depth, ahead)
            ahead = min(ahead + _LINE * depth, end)
    return ahead


@bare_formula
def add_product(out: Any, A: Any, B: Any, depth: int, ahead: int, end: int) -> int:
    """out += A[:, :depth] @ B[:depth], for an A of few rows."""
    lanes, j = lanes_of(B), 0
    while j < B.shape[1]:
        is_flat = j + 4 * lanes <= B.shape[1]
        for i in range(0, len(A), 3):
            rows = len(A) - i
            if is_flat and rows > 2:
                _FLAT_3(out, A, B, i, j, depth, ahead)
            elif is_flat and rows > 1:
                _FLAT_2(out, A, B, i, j, depth, ahead)
            elif is_flat:
                _FLAT_1(out, A, B, i, j, depth, ahead)
            elif rows > 2:
                _THIN_3(out, A, B, i, j, depth, ahead)
            elif rows > 1:
                _THIN_2(out, A, B, i, j, depth, ahead)
            else:
                _THIN_1(out, A, B, i, j, depth, ahead)
            ahead = min(ahead + _LINE * depth, end)
        j += 4 * lanes if is_flat else lanes
    return ahead


@bare_formula
def add_inner_products(out: Any, A: Any, B: Any, count: int, lower: bool, ahead: int, end: int) -> int:
    """out += A @ B[:count].T; if `lower`, only on and below the diagonal. B's rows come in whole LANES."""
    depth = B.shape[1] // lanes_of(B)
    for j in range(0, count, LANES):
        for i in range(j * lower, len(A), 3):
            if i + 2 < len(A):
                _INNER_3(out, A, B, i, j, depth, ahead)
            elif i + 1 < len(A):
                _INNER_2(out, A, B, i, j, depth, ahead)
            else:
                _INNER_1(out, A, B, i, j, depth, ahead)
            ahead = min(ahead + _LINE * depth, end)
    return ahead
