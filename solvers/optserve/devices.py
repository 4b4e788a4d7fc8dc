"""Where a solve runs. Importing this needs no GPU, and touches none."""

import ctypes
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from optserve.errors import InputError
from optserve.matrices import DENSE_FROM, Matrix, as_matrix
from optserve.spec import Shape

DEVICES = ("cpu", "gpu")
SCRATCH_BYTES = 2**30  # Blocks of rows, partial sums and the libraries' workspaces.


class DeviceError(InputError):
    """There is no GPU that can be used."""

    def __init__(self, message: str, *, field: str | None = "device") -> None:
        super().__init__(message, field=field)


class DeviceFault(RuntimeError):
    """CUDA failed in a way that leaves the device of no use to this process."""


@dataclass(frozen=True)
class Device:
    index: int
    name: str
    memory: int  # Bytes.


def available() -> bool:
    """Whether the `gpu` extra and a driver are installed."""
    return _lacking() is None


def _lacking() -> str | None:
    if not (find_spec("cupy") and find_spec("numba_cuda")):
        return "CuPy and numba-cuda are not installed; install optserve with its gpu extra"
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        return None
    return "no NVIDIA driver was found; install one for CUDA 13, or give the container its GPUs"


def _runtime() -> Any:
    if cause := _lacking():
        raise DeviceError(f"cannot use a GPU: {cause}")
    try:
        from optserve.gpu import runtime
    except ImportError as error:  # CuPy can be installed without CUDA's libraries.
        cause = str(error).partition("\n")[0]
        raise DeviceError(f"cannot use a GPU: {cause}; install optserve with its gpu extra") from error
    return runtime


def probe() -> list[Device]:
    """The visible devices, after a kernel has run on the first. This starts CUDA; do not fork after it."""
    devices: list[Device] = _runtime().probe()
    return devices


def bytes_needed(shape: Shape, itemsize: int = 8) -> int:
    """On each rank's device: the data, a few numbers for each row and class, and scratch space."""
    dense = shape.density >= DENSE_FROM
    data = shape.rows * shape.columns * itemsize if dense else 12 * shape.entries + 8 * shape.rows
    vectors = 8 * (4 + 2 * shape.classes) * (shape.rows / shape.nodes + shape.columns)
    return round(data / shape.nodes + vectors) + SCRATCH_BYTES


def to_gpu(X: Any, *, key: Hashable | None = None) -> Matrix:
    """A copy of X on the GPU, to give to any number of solves in its place. X must not change meanwhile.

    With a `key`, the copy is also kept, and given again for that key, until its room is needed.
    """
    with using("gpu"):
        matrix: Matrix = _runtime().resident(as_matrix(X), key)
    return matrix


def release(key: Hashable) -> None:
    """Keep the copy for this key no longer, nor the data on the host that it refers to."""
    _runtime().release(key)


def placed(matrix: Matrix, device: str) -> Matrix:
    """The matrix for one solve on this device."""
    if not isinstance(matrix, Matrix):
        if device == "gpu":
            raise InputError("a stream is read on the CPU; give the GPU a matrix", field="device")
        return matrix
    return matrix.host if device == "cpu" else to_gpu(matrix)


@contextmanager
def using(device: str) -> Iterator[None]:
    """Turn what goes wrong on a GPU into an `InputError` or a `DeviceFault`."""
    if device == "cpu":
        yield
    else:
        with _runtime().guarded():
            yield
