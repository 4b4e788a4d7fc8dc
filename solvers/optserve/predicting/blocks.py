"""Cuts whatever a user predicts for into blocks of encoded rows, so that memory stays small."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from optserve.data import Dataset, Design
from optserve.data.encoding.counts import Counts
from optserve.data.encoding.encoder import Encoder, TableEncoder, Unseen
from optserve.data.ingestion import load
from optserve.errors import InputError
from optserve.features import listing
from optserve.matrices import numbers

BLOCK_CELLS = 2**22
_MOST_UNSTORED_ROWS = 2000
_SPARSE_BLOCK_ROWS = 32  # Such rows share few keys, and a block has a cell for each key in each row.


def designs(encoder: Encoder, given: Any, outputs: int, unseen: Unseen) -> Iterator[Design]:
    """`outputs` is about how many numbers the model makes of a row."""
    if isinstance(given, np.ndarray) or sparse.issparse(given):
        yield _positional(encoder, given, unseen)
    elif isinstance(given, Mapping) or (hasattr(given, "items") and given.ndim == 1):  # Or a row of pandas.
        yield encoder.encode(_columns(given), unseen)
    elif isinstance(given, Sequence) and not isinstance(given, str):
        yield from _listed(encoder, given, outputs, unseen)
    elif (columns := _plain_columns(encoder, given := _needed(encoder, given))) is not None:
        yield encoder.encode(columns, unseen)
    else:
        dataset = given if isinstance(given, Dataset) else load(given, **encoder.read_options())
        rows, entries = dataset.description.rows, dataset.description.entries
        is_filled_in = isinstance(encoder, TableEncoder) or dataset.description.table
        width = max(entries // rows, len(encoder.inputs) if is_filled_in else 0)
        length = max(1, BLOCK_CELLS // (width + outputs + 1))
        for first in range(0, rows, length):
            yield encoder.design(dataset, slice(first, min(first + length, rows)), unseen)


def _needed(encoder: Encoder, given: Any) -> Any:
    """Of a data frame, only the model's columns, since the others may hold anything."""
    if not (isinstance(encoder, TableEncoder) and hasattr(given, "__arrow_c_stream__")):
        return given
    from optserve.data.frames import to_arrow

    table = to_arrow(given)
    names = {*encoder.inputs, encoder.offset, encoder.exposure} - {None}
    places = [at for at, name in enumerate(table.column_names) if name in names]
    return table.select(places) if len(places) == len(names) > 0 else table


def _plain_columns(encoder: Encoder, table: Any) -> dict[str, Any] | None:
    """Those of a small frame of numbers and strings, which is encoded sooner than it could be stored."""
    if not (isinstance(encoder, TableEncoder) and hasattr(table, "__arrow_c_stream__")):
        return None
    from optserve.data.arrow_cells import is_string, numbers_of

    is_small = 0 < table.num_rows <= _MOST_UNSTORED_ROWS
    if not is_small or encoder.read_options()["text_columns"]:
        return None
    texts = set(encoder.inputs) - encoder.reading.means.keys()
    columns = {
        name: column.to_pylist()
        if name in texts and is_string(column.type)
        else numbers_of(column.combine_chunks())
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
    is_plain = columns.keys() >= set(encoder.inputs) and all(each is not None for each in columns.values())
    return columns if is_plain and len(columns) == table.num_columns else None


def _columns(given: Mapping[Any, Any]) -> dict[str, Any]:
    """A single value stands for the same in every row."""
    columns = {str(name): values for name, values in given.items()}
    lengths = {
        name: len(each)
        for name, each in columns.items()
        if hasattr(each, "__len__") and not np.isscalar(each)
    }
    count = max(lengths.values(), default=1)
    return {name: values if name in lengths else [values] * count for name, values in columns.items()}


def _listed(encoder: Encoder, rows: Sequence[Any], outputs: int, unseen: Unseen) -> Iterator[Design]:
    if not rows:
        raise InputError("there are no rows to predict for", field="rows")
    if not all(isinstance(row, Mapping) for row in rows):
        yield _positional(encoder, rows, unseen)
    elif isinstance(encoder, TableEncoder):
        # Only the keys that are needed, so that the rest of a wide row costs nothing.
        wanted = {*encoder.inputs, encoder.offset, encoder.exposure}
        needed = [key for key in set().union(*rows) if str(key) in wanted]
        if len(needed) * len(rows) > 8 * BLOCK_CELLS:
            raise InputError(f"{len(rows):,} rows are too many to list; give them as a file", field="rows")
        yield encoder.encode({str(key): [row.get(key) for row in rows] for key in needed}, unseen, len(rows))
    else:
        for first in range(0, len(rows), _SPARSE_BLOCK_ROWS):
            block = rows[first : first + _SPARSE_BLOCK_ROWS]
            columns = {key: [row.get(key) for row in block] for key in {key for row in block for key in row}}
            try:
                yield encoder.encode(columns, unseen, len(block))
            except InputError as error:
                place = f"counting from row {first}: " if first else ""
                raise InputError(f"{place}{error}", field=error.field) from None


def _positional(encoder: Encoder, given: Any, unseen: Unseen) -> Design:
    """Values in the order of the columns that the model reads, with any offset and exposure last."""
    roles = [name for name in (encoder.offset, encoder.exposure) if name is not None]
    width, by_name = len(encoder.inputs) + len(roles), isinstance(encoder, TableEncoder) or roles
    is_sparse = bool(sparse.issparse(given))
    X: Any = sparse.csr_array(given) if is_sparse else given
    if isinstance(X, Sequence):
        X = np.array(X, object) if by_name else numbers(X, "rows", "rows")
    if X.ndim != 2 or X.shape[1] != width:
        order = listing([*encoder.inputs[:13], *roles]) if width < 14 else f"{width:,} columns"
        raise InputError(f"each row must be {{name: value}}, or hold in order: {order}", field="rows")
    if by_name:
        X = X.toarray() if is_sparse else X
        return encoder.encode(dict(zip([*encoder.inputs, *roles], X.T, strict=True)), unseen)
    if not np.isfinite(X.data if is_sparse else (X := numbers(X, "rows", "rows"))).all():
        raise InputError("rows must hold finite numbers", field="rows")
    return Design(X, None, None, None, encoder, Counts(X.shape[0]), [], range(X.shape[0]))
