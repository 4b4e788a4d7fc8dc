"""A matrix's rows and columns in one form, so that one kernel reads either, dense or sparse."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Indices, frozen

_BLOCK = 128  # Rows transposed together, which keeps both sides in cache.


class Lines(NamedTuple):
    """Dense: entry i of line k is values[k * apart + i * stride]. Sparse: compressed, with `starts`."""

    values: NDArray[Any]
    apart: int
    stride: int
    starts: NDArray[np.uint64]
    positions: Indices


def lines_of(matrix: Any, *, copy: bool) -> tuple[Lines, Lines, int]:
    """The rows, the columns, and the number of copies made. With `copy`, each line is in one piece."""
    if not isinstance(matrix, np.ndarray):
        return _compressed(matrix), _compressed(matrix.tocsc()), 1
    if matrix.flags.f_contiguous and not matrix.flags.c_contiguous:
        columns, rows, copies = lines_of(matrix.T, copy=copy)
        return rows, columns, copies
    values = np.ascontiguousarray(matrix, np.result_type(matrix.dtype, np.float32))
    (count, width), copies = values.shape, int(values is not matrix)
    if not copy:
        return _dense(values, width, 1), _dense(values, 1, width), copies
    transposed = np.empty((width, count), values.dtype)
    for first in range(0, count, _BLOCK):
        transposed[:, first : first + _BLOCK] = values[first : first + _BLOCK].T
    return _dense(values, width, 1), _dense(transposed, count, 1), copies + 1


def _dense(values: NDArray[Any], apart: int, stride: int) -> Lines:
    return Lines(frozen(values.ravel()), apart, stride, np.empty(0, np.uint64), np.empty(0, np.uint32))


def _compressed(matrix: Any) -> Lines:
    values = frozen(np.ascontiguousarray(matrix.data, np.float64))
    return Lines(values, 0, 0, matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32))
