"""Kernels for a table of float32 whose rows are whole cache lines, and whole fours in number.

It takes half the bytes and a quarter of the arithmetic of the user's own array, and may only steer.
"""

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, Indices
from optserve.jit import bare_formula
from optserve.matrices.integer_gram import compile_gram
from optserve.simd import SINGLES, load_singles, store_singles, total

Singles = NDArray[np.float32]
LINE = SINGLES.lanes


def empty(rows: int, columns: int) -> Singles:
    """With both sides rounded up. The padding is zero."""
    height, width = -(-rows // 4) * 4, -(-columns // LINE) * LINE
    room = np.empty(height * width + LINE, np.float32)
    first = -room.__array_interface__["data"][0] // 4 % LINE
    table = room[first : first + height * width].reshape(height, width)
    table[rows:] = 0.0
    return table


@bare_formula
def dots(table: Singles, first: int, count: int, w: Singles, out: Array) -> None:
    for k in range(0, count, 4):
        i, v = first + k, load_singles(w, 0)
        a, b = load_singles(table, (i, 0)) * v, load_singles(table, (i + 1, 0)) * v
        c, d = load_singles(table, (i + 2, 0)) * v, load_singles(table, (i + 3, 0)) * v
        for j in range(LINE, table.shape[1], LINE):
            v = load_singles(w, j)
            a, b = a + load_singles(table, (i, j)) * v, b + load_singles(table, (i + 1, j)) * v
            c, d = c + load_singles(table, (i + 2, j)) * v, d + load_singles(table, (i + 3, j)) * v
        out[k], out[k + 1], out[k + 2], out[k + 3] = total(a), total(b), total(c), total(d)


@bare_formula
def accumulate(table: Singles, first: int, count: int, u: Array, out: Singles) -> None:
    for k in range(0, count, 4):
        i, a, b = first + k, np.float32(u[k]), np.float32(u[k + 1])
        c, d = np.float32(u[k + 2]), np.float32(u[k + 3])
        for j in range(0, table.shape[1], LINE):
            upper = load_singles(table, (i, j)) * a + load_singles(table, (i + 1, j)) * b
            lower = load_singles(table, (i + 2, j)) * c + load_singles(table, (i + 3, j)) * d
            store_singles(out, j, load_singles(out, j) + (upper + lower))


@bare_formula
def squared_length(table: Singles, i: int) -> float:
    x = load_singles(table, (i, 0))
    squares = x * x
    for j in range(LINE, table.shape[1], LINE):
        x = load_singles(table, (i, j))
        squares = squares + x * x
    return float(total(squares))


@bare_formula
def _gather(table: Singles, rows: Indices, roots: Array, _: Indices, __: Array, out: Singles) -> None:
    for k in range(len(rows)):
        for j in range(0, out.shape[1], LINE):  # With no intercept, the table may be a line wider.
            store_singles(out, (k, j), load_singles(table, (rows[k], j)) * roots[k])


integer_gram = compile_gram(_gather)
