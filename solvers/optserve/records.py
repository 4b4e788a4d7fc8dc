"""Frozen bundles of arrays and numbers, which can be saved and read back without pickle."""

import json
from dataclasses import fields
from typing import IO, Any, ClassVar, TypeVar

import numpy as np

FORMAT_VERSION = 1

T = TypeVar("T")


class Record:
    """Base of the dataclasses that make up a checkpoint.

    Fields hold numbers, strings, None, arrays, other records, or tuples of these.
    """

    kinds: ClassVar[dict[str, type["Record"]]] = {}

    def __init_subclass__(cls) -> None:
        Record.kinds[_kind(cls)] = cls


def changed(original: T, /, **changes: Any) -> T:
    """`dataclasses.replace` in a tenth of its time, for a class that checks and caches nothing."""
    copy = object.__new__(type(original))
    copy.__dict__.update(original.__dict__, **changes)
    return copy


def _kind(cls: type) -> str:
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}"


def size(record: Record) -> int:
    """About how many bytes `write` would give."""
    return sum(array.nbytes for array in _flattened(record)[1].values())


def write(record: Record, file: IO[bytes], release: str | None = None) -> None:
    """An npz file: the arrays, and a JSON tree of everything else. It takes no copy of the whole."""
    root, arrays = _flattened(record)
    tree = json.dumps({"version": FORMAT_VERSION, "release": release, "root": root})
    arrays = {name: array.get() if _is_on_gpu(array) else array for name, array in arrays.items()}
    np.savez(file, tree=np.frombuffer(tree.encode(), np.uint8), **arrays)


def _is_on_gpu(value: object) -> bool:
    """Such an array is read back as NumPy's."""
    return hasattr(value, "__cuda_array_interface__")


def _flattened(record: Record) -> tuple[Any, dict[str, Any]]:
    arrays: dict[str, Any] = {}
    names: dict[int, str] = {}  # One array often stands in several places.

    def pack(value: Any) -> Any:
        if isinstance(value, Record):
            parts = {field.name: pack(getattr(value, field.name)) for field in fields(value)}  # type: ignore[arg-type]
            return {"record": _kind(type(value)), "fields": parts}
        if isinstance(value, np.ndarray) or _is_on_gpu(value):
            arrays[name := names.setdefault(id(value), str(len(names)))] = value
            return {"array": name}
        if isinstance(value, tuple):
            return [pack(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    return pack(record), arrays


def read(file: IO[bytes], release: str | None = None) -> Any:
    """Raises if the file is damaged, as its checksums show, or if it names another `release`."""

    def unpack(node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(unpack, node))
        if not isinstance(node, dict):
            return node
        if "array" in node:
            return arrays[node["array"]]
        return Record.kinds[node["record"]](**{name: unpack(part) for name, part in node["fields"].items()})

    with np.load(file, allow_pickle=False) as stored:
        arrays = dict(stored)
    tree = json.loads(arrays["tree"].tobytes())
    if tree["version"] != FORMAT_VERSION:
        raise ValueError(f"this checkpoint has format {tree['version']}; upgrade optserve to read it")
    if release and (writer := tree.get("release") or release) != release:
        raise ValueError(f"this checkpoint is from optserve {writer}, whose methods may differ")
    return unpack(tree["root"])
