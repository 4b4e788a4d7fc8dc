"""From a user's file to a stored dataset: the one way in, for every format."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from optserve.data import formats, layout, sparse
from optserve.data.dataset import Dataset, Design
from optserve.data.description import Description
from optserve.data.options import Limits, ReadOptions
from optserve.data.parts import Parts
from optserve.data.roles import Roles
from optserve.errors import InputError

# Each module has `read(parts, folder) -> Description`. It is imported only when its format turns up.
_MODULES = {"mtx": "matrix_market"}

# Counting y's distinct values stops past this many.
MOST_CLASSES = 100_000


def ingest(
    source: Any,
    folder: Path,
    *,
    name: str = "",
    options: ReadOptions = ReadOptions(),  # noqa: B008 (frozen)
    limits: Limits = Limits(),  # noqa: B008 (frozen)
    like: Description | None = None,
    y: Dataset | None = None,
) -> Description:
    """Parse a file, a folder of parts or a data frame into the empty `folder`, which a failure leaves empty.

    The content decides the compression and the format. `name`, the user's name for the file, only
    settles whether lines with no separator but spaces are faulty LIBSVM or a table. `like` is the
    description of the training file, if this is its test file. `y` is one column: a matrix's target.
    """
    if any(folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty")
    try:
        with _as_path(source, folder) as path:
            parts = Parts(path, folder, options.like(like) if like else options, limits, like)
            description = _parse(parts, folder, name or path.name)
        if description.storage == "dense":
            description = sparse.thinned(description, folder, limits)
        if y is not None:
            description = _with_target(description, y, folder)
        if "y" in description.vectors:
            description = replace(description, classes=_count_classes(folder))
        layout.write_manifest(folder, description)
    except BaseException:
        for path in folder.iterdir():
            path.unlink()
        raise
    return description


@contextmanager
def _as_path(source: Any, scratch: Path) -> Iterator[Path]:
    if isinstance(source, str | os.PathLike):
        yield Path(source)
        return
    from optserve.data import frames

    frames.save(source, path := scratch / "frame.arrow")
    yield path
    path.unlink()


def _parse(parts: Parts, folder: Path, name: str) -> Description:
    with parts.reading():
        kind = parts.options.format or formats.detect(parts.first, name, parts.like)
        reading: dict[str, Any] = {"format": kind, "compression": parts.first.compression}
        reader = import_module(f"optserve.data.{_MODULES.get(kind, kind)}")
        description: Description = reader.read(parts, folder)
    if len(parts.names) > 1:
        reading["parts"] = len(parts.names)
    return replace(description, reading=reading | description.reading)


def _with_target(matrix: Description, y: Dataset, folder: Path) -> Description:
    if matrix.table or "y" in matrix.vectors:
        raise InputError("y is for a matrix with no target of its own; a table's is a column", field="y")
    rows, columns = y.description.rows, y.description.columns
    if (rows, columns) != (matrix.rows, 1):
        raise InputError(
            f"y must be {matrix.rows:,} rows by 1 column, not {rows:,} by {columns:,}", field="y"
        )
    values = y.targets(y.description.name(0), range(rows))[1]
    if len(values) < rows:
        raise InputError(f"y has no value in {rows - len(values):,} rows; fill them in", field="y")
    if values.dtype.hasobject:
        raise InputError("y holds text that is too long for labels", field="y")
    np.save(layout.array_path(folder, "y"), values)
    return replace(matrix, vectors=("y", *matrix.vectors))


def _count_classes(folder: Path) -> int | None:
    y = layout.load(folder, "y")
    found = y[:0]
    for block in layout.blocks(len(y), y.itemsize):
        found = np.union1d(found, layout.load(folder, "y")[block])  # A new map, so that pages do not pile up.
        if len(found) > MOST_CLASSES:
            return None
    are_proportions = y.dtype.kind == "f" and len(found) > 2 and found[0] >= 0 and found[-1] <= 1
    return None if are_proportions else len(found)


def load(
    source: Any,
    *,
    like: Dataset | Description | None = None,
    y: Dataset | None = None,
    limits: Limits = Limits(),  # noqa: B008 (frozen)
    **options: Any,
) -> Dataset:
    """Parse a file, a folder of parts or a data frame. The further keywords are the fields of ReadOptions."""
    like = like.description if isinstance(like, Dataset) else like
    # The maps outlive the files' names, so the folder can go at once.
    with TemporaryDirectory(prefix="optserve-", ignore_cleanup_errors=True) as folder:
        ingest(source, Path(folder), options=ReadOptions(**options), limits=limits, like=like, y=y)
        return Dataset.open(Path(folder))


def read(source: Any, **given: Any) -> Design:
    """Read data for a fit. The keywords are the fields of Roles, and those of `load`."""
    roles = Roles(**{role.name: given.pop(role.name) for role in fields(Roles) if role.name in given})
    return load(source, **given).design(roles)


def is_table(source: Any) -> bool:
    """Whether this is for `load`, as opposed to an array."""
    is_mapping = isinstance(source, Mapping) and not hasattr(source, "tocsr")
    return is_mapping or isinstance(source, str | os.PathLike) or hasattr(source, "__arrow_c_stream__")
