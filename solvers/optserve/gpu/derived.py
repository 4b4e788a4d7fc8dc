"""Matrices made from one that is on the device. Dense ones are made there; sparse ones are sent anew."""

from typing import Any

import cupy as cp
import numpy as np

from optserve.arrays import Indices
from optserve.devices import to_gpu
from optserve.gpu.dense import GpuDense
from optserve.gpu.transfers import OnDevice, download, upload
from optserve.matrices import DenseMatrix, Matrix


def values(matrix: Matrix) -> OnDevice:
    """The whole array of a dense matrix, or the stored values of a sparse one."""
    return matrix._storage[0 if isinstance(matrix, GpuDense) else 2]


def moved(matrix: Matrix, host: Matrix) -> Matrix:
    """`host` is the same rows, from another origin."""
    return _dense(host, values(matrix)) if isinstance(matrix, GpuDense) else to_gpu(host)


def transposed(matrix: Matrix, host: Matrix) -> Matrix:
    """`host` is the transpose."""
    return _dense(host, values(matrix).T.copy()) if isinstance(matrix, GpuDense) else to_gpu(host)


def part(matrix: Matrix, rows: Indices, columns: Indices) -> Matrix:
    if not isinstance(matrix, GpuDense):
        return to_gpu(matrix.source()[np.ix_(rows, columns)])
    chosen: Any = (upload(places.astype(np.intp)) for places in np.ix_(rows, columns))
    copy = cp.ascontiguousarray(values(matrix)[tuple(chosen)])
    return _dense(DenseMatrix(download(copy)), copy)


def _dense(host: Matrix, there: OnDevice) -> Matrix:
    return GpuDense(host, (there, upload(host.shift)))
