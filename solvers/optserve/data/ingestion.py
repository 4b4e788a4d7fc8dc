"""From a user's file to a stored dataset: the one way in, for every format."""

import os
from contextlib import closing
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from optserve.data import formats, layout
from optserve.data.dataset import Dataset, Design
from optserve.data.description import Description
from optserve.data.options import Limits, ReadOptions
from optserve.data.roles import Roles
from optserve.data.source import Source
from optserve.errors import InputError

# Each module has `read(source, folder) -> Description`, and is imported only when its format turns up.
_READERS = {"libsvm": "optserve.data.libsvm", "csv": "optserve.data.csv", "npz": "optserve.data.npz"}

# Counting y's distinct values stops past this many.
MOST_CLASSES = 100_000


def ingest(
    source: Path,
    folder: Path,
    *,
    name: str = "",
    options: ReadOptions = ReadOptions(),  # noqa: B008 (frozen)
    limits: Limits = Limits(),  # noqa: B008 (frozen)
) -> Description:
    """Parse the file `source` into the empty `folder`, which a failure leaves empty.

    The content decides the compression and the format. `name`, the user's name for the file, only
    settles whether lines with no separator but spaces are faulty LIBSVM or a table.
    """
    if any(folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty")
    try:
        with closing(Source(source, options, limits)) as stream:
            description = _parse(stream, folder, name)
        layout.write_manifest(folder, description)
    except BaseException:
        for path in folder.iterdir():
            path.unlink()
        raise
    return description


def _parse(source: Source, folder: Path, name: str) -> Description:
    if not source.head:
        raise InputError("the file is empty")
    kind = source.options.format or formats.detect(source.head, name)
    description: Description = import_module(_READERS[kind]).read(source, folder)
    reading = {"format": kind, "compression": source.compression, **description.reading}
    classes = _count_classes(folder) if "y" in description.vectors else None
    return replace(description, reading=reading, classes=classes)


def _count_classes(folder: Path) -> int | None:
    y = layout.load(folder, "y")
    found = y[:0]
    for block in layout.blocks(len(y), y.itemsize):
        found = np.union1d(found, layout.load(folder, "y")[block])  # A new map, so that pages do not pile up.
        if len(found) > MOST_CLASSES:
            return None
    return len(found)


def read(path: str | os.PathLike[str], **roles_and_options: Any) -> Design:
    """Read a file for a fit. The keywords are the fields of Roles and of ReadOptions, and `limits`."""
    given: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in roles_and_options.items()
    }
    roles = Roles(**{role.name: given.pop(role.name) for role in fields(Roles) if role.name in given})
    limits = given.pop("limits", Limits())
    source = Path(path)
    # The maps outlive the files' names, so the folder can go at once.
    with TemporaryDirectory(prefix="optserve-", ignore_cleanup_errors=True) as folder:
        ingest(source, Path(folder), name=source.name, options=ReadOptions(**given), limits=limits)
        return Dataset.open(Path(folder)).design(roles)
