"""Storage for the data, chosen once, when a solve begins."""

from typing import Any

import numpy as np
import scipy.sparse

from optserve.errors import InputError
from optserve.matrices.base import Matrix, Targets
from optserve.matrices.dense import DenseMatrix
from optserve.matrices.sparse import SparseMatrix

__all__ = ["DenseMatrix", "Matrix", "SparseMatrix", "Targets", "as_matrix"]

MAX_SIDE = 2**31 - 1
DENSE_FROM = 1 / 3  # At this density a dense copy is twice as large, and solves repay it.


def as_matrix(X: Any) -> Matrix:
    """Wrap a NumPy array, anything that converts to one, or a SciPy sparse matrix."""
    if isinstance(X, Matrix):
        return X
    is_sparse = scipy.sparse.issparse(X)
    X = X if is_sparse else numbers(X, "X")
    if X.ndim != 2:
        raise InputError(
            f"X must have two dimensions, but its shape is {X.shape}; for one feature use X.reshape(-1, 1)",
            field="X",
        )
    if X.dtype.kind == "c":
        raise InputError("X must hold real numbers, not complex ones", field="X")
    if X.shape[0] == 0:
        raise InputError("X has no rows", field="X")
    if max(X.shape) > MAX_SIDE:
        raise InputError(f"X has shape {X.shape}; the limit is {MAX_SIDE:,} rows or columns", field="X")
    if not is_sparse:
        return DenseMatrix(X)
    X = X.tocsr()
    checked = SparseMatrix(X)
    return (
        DenseMatrix(numbers(X.toarray(), "X")) if checked.row_length >= DENSE_FROM * X.shape[1] else checked
    )


def numbers(values: Any, name: str, field: str = "X") -> Any:
    """An array of a type that kernels read, without a copy if `values` already is one."""
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked entries; fill them in or drop those rows", field=field)
    try:
        array = np.asarray(values)
        if array.dtype == np.bool_:
            return array.view(np.uint8)
        readable = array.dtype.kind in "iu" or array.dtype in (np.float32, np.float64)
        if readable and array.dtype.isnative and array.flags.aligned:
            return array
        if array.dtype.kind not in "cmM":
            return array.astype(np.float64)
        cause = f"it holds {array.dtype}"
    except (TypeError, ValueError, OverflowError) as error:
        cause = str(error)
    raise InputError(f"{name} must hold real numbers: {cause}", field=field)
