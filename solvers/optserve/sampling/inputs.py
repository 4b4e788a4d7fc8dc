"""Checks the sampling tools' arguments, without reading entries that the tools would not."""

from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import sparse

from optserve import spec
from optserve.errors import InputError
from optserve.matrices import numbers

Seed = int | Generator | None


def operand(values: Any, name: str, dimensions: tuple[int, ...] = (2,)) -> Any:
    """An array or a sparse array with one of these numbers of dimensions."""
    is_sparse = sparse.issparse(values)
    array = values if is_sparse else numbers(values, name, name)
    if array.ndim not in dimensions or array.dtype.kind == "c" or 0 in array.shape:
        wanted = " or ".join(map(str, dimensions))
        raise InputError(
            f"{name} must hold real numbers in {wanted} dimensions, not {array.dtype} of shape {array.shape}",
            field=name,
        )
    if is_sparse:
        return sparse.csc_array(array) if array.format == "csc" else sparse.csr_array(array)
    return array


def finite(values: Any, name: str) -> Any:
    if not np.isfinite(values).all():
        raise InputError(f"{name} holds NaN or infinity, or is so large that it overflows", field=name)
    return values


def generator(seed: Seed) -> Generator:
    return np.random.default_rng(seed if isinstance(seed, Generator | None) else spec.whole("seed", seed))
