"""The device itself: finding it, sharing out its memory, and telling its failures apart."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import cupy as cp
import numpy as np

from optserve.devices import Device, DeviceError, DeviceFault, bytes_needed
from optserve.errors import InputError
from optserve.gpu.dense import GpuDense
from optserve.gpu.matrix import GpuMatrix
from optserve.gpu.sparse import GpuSparse
from optserve.matrices import DenseMatrix, Matrix
from optserve.spec import Shape

_KEPT_SHARE = 0.6  # Of the memory. Past it, older datasets make way, which leaves a solve room to work.

_kept: OrderedDict[Hashable, GpuMatrix] = OrderedDict()
_lock = threading.Lock()


def probe() -> list[Device]:
    try:
        found = map(cp.cuda.runtime.getDeviceProperties, range(cp.cuda.runtime.getDeviceCount()))
        devices = [Device(k, it["name"].decode(), it["totalGlobalMem"]) for k, it in enumerate(found)]
        GpuDense.of(DenseMatrix(np.ones((2, 2)))).product(np.ones(2))
    except Exception as error:
        raise _unusable(error) from error
    return devices


def _unusable(cause: Exception) -> DeviceError:
    return DeviceError(f"cannot use a GPU: {cause}; check nvidia-smi and CUDA_VISIBLE_DEVICES")


@contextmanager
def guarded() -> Iterator[None]:
    try:
        cp.cuda.runtime.getDeviceCount()
    except cp.cuda.runtime.CUDARuntimeError as error:
        raise _unusable(error) from None
    try:
        yield
    except cp.cuda.memory.OutOfMemoryError as error:
        _kept.clear()
        total = _gibibytes(cp.cuda.runtime.memGetInfo()[1])
        message = f"the solve does not fit in the GPU's {total} ({str(error).rstrip('.')})"
        raise InputError(f"{message}; use the CPU, more nodes or another method", field="device") from None
    except (InputError, DeviceFault):
        raise
    except Exception as error:
        # After a fault every call fails, whichever library first came upon it.
        try:
            cp.cuda.runtime.deviceSynchronize()
        except cp.cuda.runtime.CUDARuntimeError as fault:
            raise DeviceFault(f"CUDA failed ({fault}), and this process must start again") from error
        raise


def resident(matrix: Matrix, key: Hashable | None) -> GpuMatrix:
    if isinstance(matrix, GpuMatrix):
        return matrix.afresh()
    with _lock:
        if key in _kept:
            _kept.move_to_end(key)
            return _kept[key].afresh()
        _make_room(matrix)
        copied = (GpuDense if isinstance(matrix, DenseMatrix) else GpuSparse).of(matrix)
        if key is not None:
            _kept[key] = copied
        return copied.afresh()


def release(key: Hashable) -> None:
    _kept.pop(key, None)  # Without the lock, since a finalizer may call this at any moment.


def _make_room(matrix: Matrix) -> None:
    shape = Shape(len(matrix), matrix.width, round(len(matrix) * matrix.row_length))
    needed = bytes_needed(shape, matrix.source().dtype.itemsize)
    while True:
        free, total = cp.cuda.runtime.memGetInfo()
        free += cp.get_default_memory_pool().free_bytes()
        if not _kept or needed + total - free <= _KEPT_SHARE * total:
            break
        _kept.popitem(last=False)
    if needed > free:
        sizes = (
            f"needs {_gibibytes(needed)}, and {_gibibytes(free)} of the GPU's {_gibibytes(total)} are free"
        )
        raise InputError(f"the data {sizes}; use float32, more nodes or the CPU", field="device")


def _gibibytes(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB"
