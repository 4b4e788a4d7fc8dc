"""Takes a table from memory: a pandas, Polars or Arrow frame, or a mapping of names to columns."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from optserve.errors import InputError


def to_arrow(frame: Any) -> pa.Table:
    # Column by column, since pandas allows any names and mixes types within a column.
    if isinstance(frame, Mapping) or hasattr(frame, "iloc"):
        columns = [(str(name), _column(values, name)) for name, values in frame.items()]
        if len(lengths := {len(column) for _, column in columns}) > 1:
            raise InputError(
                f"the columns must be equally long, but have {min(lengths)} to {max(lengths)} rows"
            )
        return pa.table([column for _, column in columns], [name for name, _ in columns])
    if not hasattr(frame, "__arrow_c_stream__"):
        raise InputError(f"expected a path, a data frame or a dict of columns, not {type(frame).__name__}")
    return pa.table(frame)


def _column(values: Any, name: object) -> Any:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) != 1:
        raise InputError(f"column {name!r} must be a sequence of values")
    with suppress(pa.ArrowException, OverflowError, TypeError):
        column = pa.array(values, from_pandas=True)
        if "extension<pandas." not in str(column.type):
            return column
    # Mixed types, periods and intervals are read as their text would be. NaN and <NA> are words for a gap.
    return pa.array(
        [None if cell is None or str(cell) == "NaT" else str(cell) for cell in values], pa.string()
    )


def save(frame: Any, path: Path) -> None:
    table = to_arrow(frame)
    with pa.ipc.new_stream(str(path), table.schema) as stream:
        stream.write_table(table)
