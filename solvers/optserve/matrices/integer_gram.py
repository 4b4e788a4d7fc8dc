"""A rough Gram matrix from products of 16-bit integers, which x86 takes twice as fast as those of floats.

In each block of rows, every column is scaled to a length just under 2^15 and rounded. No entry and no
sum can then overflow, so the result is the exact Gram matrix of rows that moved by about 2e-4 of each
column's typical entry. It is positive semidefinite, and its eigenvalues rise by about 4e-8 of the diagonal.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from optserve import simd
from optserve.arrays import Array, Indices
from optserve.jit import bare_formula, formula, inlined, kernel
from optserve.matrices.passes import Kernel

_SIDE = 16 if "+avx512bw" in simd.FEATURES else 8  # Of a tile, whose sums fill half of the registers.
_BLOCK = 512
_PANEL = 256  # Columns whose share of a block stays in the second cache.
_LENGTH = 32_700.0
_LEAST_PRODUCTS = 2e6  # Fewer take no time either way, and would not repay compiling.


def pays(rows: int, size: int) -> bool:
    return "+avx2" in simd.FEATURES and rows * size**2 >= _LEAST_PRODUCTS


def _tile(_: Any, pairs: Any, count: Any, units: Any, i: Any, j: Any, gram: Any) -> Any:
    """Add to the tile at gram[i, j] the products over `count` pairs of rows, times both columns' units."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        ints, doubles = ir.VectorType(ir.IntType(32), _SIDE), ir.VectorType(ir.DoubleType(), _SIDE)
        count, i, j = values[1], values[3], values[4]

        def address(argument: int, *position: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, values[argument])
            return cgutils.get_item_pointer(context, builder, signature.args[argument], array, position)

        def vector(pointer: Any, kind: Any) -> Any:
            return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=4)

        def spread(pointer: Any) -> Any:
            return simd.repeated(builder, builder.load(pointer), _SIDE)

        rows = [builder.add(i, i.type(row)) for row in range(_SIDE)]
        sums = [cgutils.alloca_once_value(builder, ir.Constant(ints, None)) for _ in rows]
        with cgutils.for_range(builder, count) as pair:
            right, left = vector(address(0, pair.index, j), ints), address(0, pair.index, i)
            for row, total in enumerate(sums):
                terms = simd.paired_products(builder, right, spread(builder.gep(left, [i.type(row)])))
                builder.store(builder.add(builder.load(total), terms), total)
        across = vector(address(2, j), doubles)
        for row, total in zip(rows, sums, strict=True):
            scales, target = builder.fmul(across, spread(address(2, row))), address(5, row, j)
            term = builder.fmul(builder.sitofp(builder.load(total), doubles), scales)
            raised = builder.fadd(vector(target, doubles), term)
            builder.store(raised, builder.bitcast(target, doubles.as_pointer()), align=8)
        return context.get_dummy_value()

    return types.void(pairs, types.intp, units, types.intp, types.intp, gram), emit


_add_tile = inlined(intrinsic(_tile))


@formula
def _rounded(value: float) -> Any:
    return np.int32(np.rint(value))


@bare_formula
def _add_block(
    block: NDArray[np.float32], count: int, scales: Any, units: Array, pairs: NDArray[np.int32], gram: Array
) -> None:
    """Of the first `count` pairs of rows, to the lower triangle. `scales`, `units` and `pairs` are room."""
    side = len(gram)
    for j in range(side):
        scales[j] = 1e-30  # Above what underflow can hide.
    for k in range(count):
        for j in range(side):
            scales[j] += block[2 * k, j] * block[2 * k, j] + block[2 * k + 1, j] * block[2 * k + 1, j]
    for j in range(side):
        scales[j] = _LENGTH / math.sqrt(scales[j])
        units[j] = 1.0 / scales[j]
    for k in range(count):
        for j in range(side):
            low, high = _rounded(block[2 * k, j] * scales[j]), _rounded(block[2 * k + 1, j] * scales[j])
            pairs[k, j] = (low & 0xFFFF) | (high << 16)
    for first in range(0, side, _PANEL):
        for i in range(first, side, _SIDE):
            for j in range(first, min(first + _PANEL, i + 1), _SIDE):
                _add_tile(pairs, count, units, i, j, gram)


@formula
def symmetric(lower: Array, size: int) -> Array:
    """The matrix whose lower triangle is in the first rows and columns of this one, in the same memory."""
    whole = lower.reshape(lower.size)[: size * size].reshape(size, size)
    for i in range(size):
        for j in range(i + 1):
            whole[i, j] = lower[i, j]
    for top in range(0, size, 8):
        for i in range(top, size):
            for j in range(top, min(top + 8, i)):
                whole[j, i] = whole[i, j]
    return whole


def compile_gram(gather: Kernel) -> Kernel:
    """The Gram matrix of what a storage's `gather` writes, with the weights as shares of the heaviest."""

    def integer_gram(
        storage: Any, rows: Indices, weights: Array, heaviest: float, columns: Indices, scales: Array
    ) -> Array:
        size = len(scales)
        side = -(-size // 16) * 16
        apart = side | 16  # An odd number of cache lines, so that a column uses the whole cache.
        room = np.empty(_BLOCK // 2 * apart + 16, np.int32)
        first_line = -np.int64(room.ctypes.data) % 64 // 4
        pairs = room[first_line : first_line + _BLOCK // 2 * apart].reshape(_BLOCK // 2, apart)
        block, lengths = np.zeros((_BLOCK, side), np.float32), np.empty(side, np.float32)
        roots, units, gram = np.empty(_BLOCK), np.empty(side), np.zeros((side, side))
        for first in range(0, len(rows), _BLOCK):
            count, these = min(_BLOCK, len(rows) - first), weights[first:]
            for k in range(count):
                roots[k] = math.sqrt(these[k] / heaviest)
            gather(storage, rows[first : first + count], roots, columns, scales, block)
            for j in range(side if count % 2 else 0):
                block[count, j] = 0.0
            _add_block(block, (count + 1) // 2, lengths, units, pairs, gram)
        return symmetric(gram, size)

    return inlined(kernel(integer_gram))
