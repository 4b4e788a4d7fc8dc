"""Applies a ball or a classifier to new rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from optserve.arrays import Array
from optserve.errors import InputError
from optserve.matrices import as_matrix
from optserve.problems.simplex.kernels import Kernel
from optserve.problems.simplex.points import Block, is_sparse, middle, translated


def scores(solution: Mapping[str, Any], X: Any, kernel: Kernel | None) -> Array:
    """w.x + b."""
    if kernel:
        return _expanded(solution, X, kernel)[0] + float(solution["intercept"])
    w = np.asarray(solution["coefficients"], np.float64)
    return _rows(X, np.zeros(len(w))).matrix.product(w, float(solution["intercept"]))


def distances(solution: Mapping[str, Any], X: Any, kernel: Kernel | None) -> Array:
    """From the centre."""
    if kernel:
        products, squares = _expanded(solution, X, kernel)
        squares = kernel.diagonal(squares) - 2 * products + solution["center_norm"] ** 2
    elif is_sparse((X := as_matrix(X)).source()):
        center = np.asarray(solution["center"], np.float64)
        # Only columns in which these rows are far from 0 are worth filling in.
        block = _rows(X, middle(X.source()) if X.width == len(center) else center)
        center = center - block.origin
        squares = block.squares - 2 * block.matrix.product(center) + center @ center
    else:
        squares = _rows(X, np.asarray(solution["center"], np.float64)).squares
    return np.sqrt(np.maximum(squares, 0.0))


def _rows(X: Any, origin: Array) -> Block:
    matrix = as_matrix(X)
    if matrix.width != len(origin):
        raise InputError(f"X must have {len(origin)} columns, but has {matrix.width}", field="X")
    return Block(0, matrix, origin)


def _expanded(solution: Mapping[str, Any], X: Any, kernel: Kernel) -> tuple[Array, Array]:
    """Each row's sum of kernel functions, and its squared norm as the kernel measures it."""
    centers = _support(solution, np.shape(X)[-1])
    origin = middle(centers) if kernel.stationary else np.zeros(centers.shape[1])
    block, coefficients = _rows(X, origin), np.asarray(solution["dual_coefficients"], np.float64)
    sums = kernel.expansion(
        lambda these: translated(block.data(these), origin),
        len(block),
        translated(centers, origin),
        coefficients,
    )
    return sums, block.squares


def _support(solution: Mapping[str, Any], width: int) -> Any:
    if "support_vectors" in solution:
        return np.asarray(solution["support_vectors"], np.float64)
    if "support_values" not in solution:
        raise InputError(
            "this is only an iterate; with a kernel, predict from a final solution", field="solution"
        )
    starts, columns = (np.asarray(solution[f"support_{name}"], np.intp) for name in ("starts", "columns"))
    shape = len(starts) - 1, max(width, columns.max(initial=0) + 1)
    return sparse.csr_array((np.asarray(solution["support_values"], np.float64), columns, starts), shape)
