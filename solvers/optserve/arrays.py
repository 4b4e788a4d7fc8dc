"""Names for the kinds of array that the solver core passes around."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.uint32]  # Unsigned, which spares kernels the check for negative positions.
Operator = Callable[[Array], Array]

EPSILON = float(np.finfo(np.float64).eps)


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view. Numba compiles anew for writable arrays, so users' data is always passed so."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


def optional(vector: Array | None) -> Array:
    """Kernels take an empty vector for "not given", which needs no second compilation."""
    return _ABSENT if vector is None else frozen(vector)


_ABSENT = frozen(np.empty(0))
