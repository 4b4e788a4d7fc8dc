"""Copies between the host and the device, through pinned memory."""

import weakref
from functools import partial
from typing import Any

import cupy as cp
import cupyx
import numpy as np
from numpy.typing import NDArray

from optserve import threads

OnDevice = Any  # A CuPy array.

_STAGE_BYTES = 2**26
_PINNED_FROM = 2**16  # Below this, the driver's own buffer is as quick.


def pinned(shape: int | tuple[int, ...]) -> NDArray[np.float64]:
    """Host memory that the device reaches at full speed."""
    array: NDArray[np.float64] = cupyx.empty_pinned(shape) if np.prod(shape) else np.empty(shape)
    return array


def download(array: OnDevice) -> NDArray[Any]:
    """This waits for the device."""
    large = array.nbytes >= _PINNED_FROM
    out: NDArray[Any] = array.get(out=cupyx.empty_pinned(array.shape, array.dtype) if large else None)
    return out


def upload(array: NDArray[Any]) -> OnDevice:
    """On the device, in row-major order. While one stage is on its way, threads fill the other."""
    if array.nbytes <= _STAGE_BYTES // 16 or isinstance(array, cp.ndarray):
        return cp.asarray(array, order="C")
    out = cp.empty(array.shape, array.dtype)
    step = min(max(_STAGE_BYTES // array[:1].nbytes, 1), len(array))
    stages = [cupyx.empty_pinned((step, *array.shape[1:]), array.dtype) for _ in range(2)]
    stream = cp.cuda.get_current_stream()
    for turn, first in enumerate(range(0, len(array), step)):
        part = array[first : first + step]
        stage = stages[turn % 2][: len(part)]
        threads.split(partial(_copy, part, stage), len(part), part.size / 2)
        stream.synchronize()
        out[first : first + step].set(stage, stream)
    stream.synchronize()
    return out


def _copy(source: NDArray[Any], copy: NDArray[Any], start: int, stop: int) -> None:
    copy[start:stop] = source[start:stop]


class Twins:
    """Device copies of host arrays that one solve reads many times and never changes."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, OnDevice]] = {}

    def of(self, array: NDArray[Any]) -> OnDevice:
        """The copy lasts for as long as the array does."""
        if (key := id(array)) not in self._copies:
            twins = weakref.ref(self)
            self._copies[key] = weakref.ref(array, lambda _: _forget(twins(), key)), upload(array)
        return self._copies[key][1]


def _forget(twins: Twins | None, key: int) -> None:
    if twins:
        del twins._copies[key]
