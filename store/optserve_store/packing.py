"""The stored form of a solution: a JSON tree in which arrays and numbered names may stand anywhere.

Version 1 is the bytes `OSV1`, a header's length (uint32, little-endian), the header, and then the
arrays as little-endian float64, in the order in which the header names them. The header is the tree, with
`{"$array": shape}` for an array and `{"$range": [start, stop]}` for names that merely count.

Version 2, `OSV2`, adds arrays that are mostly zeros: `{"$array": shape, "entries": count}` stands for so many
values, and then their flat positions as int64. A solution with no such array is still written as version 1.
"""

import json
import math
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array

PLAIN, SPARSE = b"OSV1", b"OSV2"
_PREFIX = struct.Struct("<4sI")
_LEAST_SPARSE = 256  # Entries of an array.


def pack(solution: Mapping[str, Any]) -> bytes:
    """A `range` stands for the names of those numbers."""
    magic, body = PLAIN, list[Any]()

    def stand_in(array: Array) -> object:
        nonlocal magic
        flat = np.asarray(array, "<f8").ravel()
        if flat.size < _LEAST_SPARSE or 4 * np.count_nonzero(is_entry := flat != 0) > flat.size:
            body.append(flat)
            return {"$array": array.shape}
        magic, positions = SPARSE, np.flatnonzero(is_entry)
        body.extend([flat[positions], positions.astype("<i8", copy=False)])
        return {"$array": array.shape, "entries": len(positions)}

    text = _header(solution, stand_in)
    return b"".join([_PREFIX.pack(magic, len(text)), text, *body])


def size(solution: Mapping[str, Any]) -> int:
    """The bytes that it would take if it had no zeros."""
    sizes = []

    def stand_in(array: Array) -> object:
        sizes.append(8 * array.size)
        return {"$array": array.shape}

    return _PREFIX.size + len(_header(solution, stand_in)) + sum(sizes)


def _header(solution: Mapping[str, Any], for_array: Callable[[Array], object]) -> bytes:
    def stand_in(value: object) -> object:
        if isinstance(value, np.ndarray):
            return for_array(value)
        if isinstance(value, range):
            return {"$range": (value.start, value.stop)}
        if isinstance(value, np.generic):
            return value.item()
        raise TypeError(f"a solution cannot hold a {type(value).__name__}")

    return json.dumps(solution, default=stand_in, separators=(",", ":")).encode()


def unpack(data: bytes, *, lists: bool = False) -> dict[str, Any]:
    """The solution as it was packed, or with `lists` in place of its arrays and ranges."""
    magic, length = _PREFIX.unpack_from(data)
    if magic not in (PLAIN, SPARSE):
        raise ValueError(f"stored solution has format {magic!r}; it needs a newer optserve")
    offset = _PREFIX.size + length

    def take(count: int, dtype: str) -> NDArray[Any]:
        nonlocal offset
        start, offset = offset, offset + 8 * count
        return np.frombuffer(data, dtype, count, start)

    def restore(node: dict[str, Any]) -> object:
        if "$array" in node:
            shape = node["$array"]
            if "entries" in node:
                array, values = np.zeros(shape), take(node["entries"], "<f8")
                array.put(take(len(values), "<i8"), values)
            else:
                array = take(math.prod(shape), "<f8").reshape(shape)
            return array.tolist() if lists else array
        if "$range" in node:
            return list(map(str, range(*node["$range"]))) if lists else range(*node["$range"])
        return node

    solution: dict[str, Any] = json.loads(data[_PREFIX.size : offset], object_hook=restore)
    return solution
