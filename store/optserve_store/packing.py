"""The stored form of a solution: a JSON tree in which arrays and numbered names may stand anywhere.

Version 1 is the bytes `OSV1`, a header's length (uint32, little-endian), the header, and then the
arrays as little-endian float64, in the order in which the header names them. The header is the tree, with
`{"$array": shape}` for an array and `{"$range": [start, stop]}` for names that merely count.
"""

import json
import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

MAGIC = b"OSV1"
_PREFIX = struct.Struct("<4sI")


def pack(solution: Mapping[str, Any]) -> bytes:
    """A `range` stands for the names of those numbers."""
    body = []

    def stand_in(value: object) -> object:
        if isinstance(value, np.ndarray):
            body.append(np.asarray(value, "<f8").tobytes())
            return {"$array": value.shape}
        if isinstance(value, range):
            return {"$range": (value.start, value.stop)}
        if isinstance(value, np.generic):
            return value.item()
        raise TypeError(f"a solution cannot hold a {type(value).__name__}")

    text = json.dumps(solution, default=stand_in, separators=(",", ":")).encode()
    return b"".join([_PREFIX.pack(MAGIC, len(text)), text, *body])


def unpack(data: bytes, *, lists: bool = False) -> dict[str, Any]:
    """The solution as it was packed, or with `lists` in place of its arrays and ranges."""
    magic, length = _PREFIX.unpack_from(data)
    if magic != MAGIC:
        raise ValueError(f"stored solution has format {magic!r}; it needs a newer optserve")
    offset = _PREFIX.size + length

    def restore(node: dict[str, Any]) -> object:
        nonlocal offset
        if "$array" in node:
            array = np.frombuffer(data, "<f8", math.prod(node["$array"]), offset).reshape(node["$array"])
            offset += array.nbytes
            return array.tolist() if lists else array
        if "$range" in node:
            return list(map(str, range(*node["$range"]))) if lists else range(*node["$range"])
        return node

    solution: dict[str, Any] = json.loads(data[_PREFIX.size : offset], object_hook=restore)
    return solution
