"""Reads the arrays of an .npz file a block at a time, trusting nothing that their headers claim."""

import lzma
import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from optserve.data.options import Limits
from optserve.errors import InputError

# What zipfile and NumPy's header parser raise on damaged bytes.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, OverflowError),
    *(ValueError, TypeError, SyntaxError, tokenize.TokenError),
)


@contextmanager
def _reporting_damage(what: str) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise InputError(f"{what} is truncated or damaged ({error}); save it again with NumPy") from error


def open_archive(file: IO[bytes]) -> zipfile.ZipFile:
    with _reporting_damage("the npz file"):
        return zipfile.ZipFile(file)


class Member:
    """One array in NumPy's format. `take` gives its cells in the order in which they are stored."""

    def __init__(self, name: str, file: IO[bytes], size: int, limits: Limits) -> None:
        self.name, self._file = name, file
        with _reporting_damage(f"the array {name}"):
            self.shape, self.fortran_order, self.dtype = _read_header(self._file)
        if self.dtype.hasobject:
            raise InputError(
                f"the array {name} holds Python objects, which are never loaded; save it as numbers or "
                "strings (for a sparse X, use scipy.sparse.save_npz)"
            )
        self.size = math.prod(self.shape)
        limits.check("line_bytes", self.dtype.itemsize, f"a cell of the array {name}")
        # Cells are stored as float64, however narrow they arrive.
        limits.check_arrays(self.size * max(8, self.dtype.itemsize), f"the array {name}")
        if min(self.shape, default=0) < 0 or self.size * self.dtype.itemsize != size - self._file.tell():
            raise InputError(f"the array {name} is damaged: its size does not match its shape {self.shape}")

    @classmethod
    def of(cls, archive: zipfile.ZipFile, name: str, limits: Limits) -> Self:
        entry = archive.getinfo(f"{name}.npy")
        limits.check_expansion(entry.file_size, entry.compress_size, f"the array {name}")
        with _reporting_damage(f"the array {name}"):
            file = archive.open(entry)
        return cls(name, file, entry.file_size, limits)

    def require(self, kinds: str, what: str) -> None:
        if self.dtype.kind not in kinds or self.dtype.itemsize == 0:
            raise InputError(f"the array {self.name} must hold {what}, not {self.dtype}")

    def take(self, count: int) -> NDArray[Any]:
        with _reporting_damage(f"the array {self.name}"):
            return np.frombuffer(self._file.read(count * self.dtype.itemsize), self.dtype, count)


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def checked_shape(shape: tuple[int, ...], limits: Limits) -> tuple[int, int]:
    if len(shape) != 2 or min(shape) < 1:
        raise InputError(f"X must have two axes, rows by columns, and not be empty; its shape is {shape}")
    limits.check("columns", shape[1], "X")
    return shape[0], shape[1]


def finite_numbers(cells: NDArray[Any], place: Callable[[int], str]) -> NDArray[np.float64]:
    """The cells as float64. `place` names a cell, given its position among them."""
    with np.errstate(over="ignore", invalid="ignore"):
        numbers = cells.astype(np.float64, copy=False)
    if not (finite := np.isfinite(numbers)).all():
        bad = int(finite.argmin())
        raise InputError(f"{place(bad)} is {numbers[bad]}; every value must be a finite number")
    return numbers
