"""The stored folder: flat .npy files and one JSON document. docs/data.md specifies it."""

import json
import mmap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from optserve.data.description import Description
from optserve.errors import InputError

FORMAT_VERSION = 2
MANIFEST = "dataset.json"

# Arrays are copied this many cells at a time, which bounds the working memory.
BLOCK_CELLS = 2**20


def write_manifest(folder: Path, description: Description) -> None:
    document = {"format_version": FORMAT_VERSION, "description": description.to_json()}
    (folder / MANIFEST).write_text(json.dumps(document, allow_nan=False), encoding="utf-8")


def read_manifest(folder: Path) -> Description:
    return parse_manifest((folder / MANIFEST).read_bytes())


def parse_manifest(content: bytes) -> Description:
    document = json.loads(content)
    if document["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"the dataset is stored in format {document['format_version']}, and this release "
            f"reads formats up to {FORMAT_VERSION}; upgrade optserve"
        )
    return Description.from_json(document["description"])


def array_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.npy"


def load(folder: Path, name: str) -> NDArray[Any]:
    """Map an array, read-only. Its pages stop counting as this process's memory once it is dropped."""
    with array_path(folder, name).open("rb") as file:
        offset, dtype, shape = read_header(file)
        return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), offset)


def read_header(file: BinaryIO) -> tuple[int, np.dtype[Any], tuple[int, ...]]:
    """Where a stored array's data starts, and its type and shape."""
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.hasobject:
        raise ValueError("a stored array cannot hold objects")
    return file.tell(), dtype, shape


def blocks(rows: int, width: int = 1) -> Iterator[slice]:
    """Cut `rows` rows into runs of about BLOCK_CELLS cells."""
    step = max(1, BLOCK_CELLS // max(1, width))
    return (slice(*bounds) for bounds in pairwise([*range(0, rows, step), rows]))


class ArrayWriter:
    """Writes an .npy file a block of rows at a time, when the number of rows is not known ahead."""

    def __init__(self, folder: Path, name: str, dtype: DTypeLike, width: int | None = None) -> None:
        self.rows = 0
        self._dtype = np.dtype(dtype)
        self._row_shape = () if width is None else (width,)
        self._file = array_path(folder, name).open("wb")
        self._write_header()

    def append(self, block: NDArray[Any]) -> None:
        self._file.write(np.ascontiguousarray(block, self._dtype).data)
        self.rows += len(block)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # NumPy pads the header so that the first axis can grow without moving the data.
        with self._file:
            self._file.seek(0)
            self._write_header()

    def _write_header(self) -> None:
        _write_header(self._file, self._dtype, (self.rows, *self._row_shape))


def reshape(path: Path, shape: tuple[int, int]) -> None:
    """Give a stored float64 vector two axes. Both headers are padded to the same 128 bytes."""
    with path.open("r+b") as file:
        _write_header(file, np.dtype(np.float64), shape)


def _write_header(file: BinaryIO, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
