"""The stored form of a solution: a dict of arrays, numbered names and JSON values.

Version 1 is the bytes `OSV1`, a header's length (uint32, little-endian), the header, and then the
arrays as little-endian float64. The header is JSON: `values` as they are, the shapes of `arrays`,
and under `numbered` the start and stop of names that merely count.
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
    header: dict[str, dict[str, Any]] = {"values": {}, "arrays": {}, "numbered": {}}
    body = []
    for name, value in solution.items():
        if isinstance(value, np.ndarray):
            header["arrays"][name] = value.shape
            body.append(np.asarray(value, "<f8").tobytes())
        elif isinstance(value, range):
            header["numbered"][name] = value.start, value.stop
        else:
            header["values"][name] = value
    text = json.dumps(header, separators=(",", ":")).encode()
    return b"".join([_PREFIX.pack(MAGIC, len(text)), text, *body])


def unpack(data: bytes) -> dict[str, Any]:
    """The solution, with its arrays and names as lists."""
    magic, length = _PREFIX.unpack_from(data)
    if magic != MAGIC:
        raise ValueError(f"stored solution has format {magic!r}; it needs a newer optserve")
    offset = _PREFIX.size + length
    header = json.loads(data[_PREFIX.size : offset])
    solution: dict[str, Any] = header["values"]
    for name, bounds in header["numbered"].items():
        solution[name] = list(map(str, range(*bounds)))
    for name, shape in header["arrays"].items():
        array = np.frombuffer(data, "<f8", math.prod(shape), offset)
        solution[name] = array.reshape(shape).tolist()
        offset += array.nbytes
    return solution
