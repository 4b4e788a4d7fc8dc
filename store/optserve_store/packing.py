"""The stored form of a solution: a dict of arrays and JSON values.

Version 1 is the bytes `OSV1`, a header's length (uint32, little-endian), the header (JSON, with
`values` and each array's shape under `arrays`), then the arrays as little-endian float64.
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
    arrays = {name: value for name, value in solution.items() if isinstance(value, np.ndarray)}
    values = {name: value for name, value in solution.items() if name not in arrays}
    shapes = {name: array.shape for name, array in arrays.items()}
    header = json.dumps({"values": values, "arrays": shapes}, separators=(",", ":")).encode()
    body = (np.asarray(array, "<f8").tobytes() for array in arrays.values())
    return b"".join([_PREFIX.pack(MAGIC, len(header)), header, *body])


def unpack(data: bytes) -> dict[str, Any]:
    """The solution, with its arrays as lists."""
    magic, length = _PREFIX.unpack_from(data)
    if magic != MAGIC:
        raise ValueError(f"stored solution has format {magic!r}; it needs a newer optserve")
    offset = _PREFIX.size + length
    header = json.loads(data[_PREFIX.size : offset])
    solution: dict[str, Any] = header["values"]
    for name, shape in header["arrays"].items():
        array = np.frombuffer(data, "<f8", math.prod(shape), offset)
        solution[name] = array.reshape(shape).tolist()
        offset += array.nbytes
    return solution
