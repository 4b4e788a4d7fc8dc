"""Turns Arrow columns into cells, spelt as a CSV file of the same table would have them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from optserve.data.cell_kernels import (
    CELL_END,
    EMPTY,
    EXACT_BELOW,
    FRACTION,
    INFINITE,
    TRUTH,
    WHOLE,
    Kinds,
    Values,
)
from optserve.data.cells import Block, Notation, Spans

_EMPTY_TEXT, _CELL_END = pa.scalar("", pa.large_string()), pa.scalar(CELL_END, pa.large_string())
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def leaves(names: Sequence[str], columns: Sequence[pa.Array]) -> Iterator[tuple[str, pa.Array]]:
    """The columns, with each struct replaced by its fields, named as in `address.city`."""
    for name, column in zip(names, columns, strict=True):
        if isinstance(column, pa.ExtensionArray):
            column = column.cast(pa.bool_()) if column.type == pa.bool8() else column.storage
        if pa.types.is_struct(column.type):
            yield from leaves([f"{name}.{field.name}" for field in column.type], column.flatten())
        else:
            yield name, column


def is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_cell(kind: pa.DataType) -> bool:
    """Whether a value of this type is one number or one piece of text."""
    if pa.types.is_dictionary(kind):
        return is_cell(kind.value_type) and not isinstance(kind.value_type, pa.BaseExtensionType)
    return not (pa.types.is_nested(kind) or pa.types.is_interval(kind) or pa.types.is_run_end_encoded(kind))


def block(columns: Sequence[pa.Array], notations: Sequence[Notation], lines: NDArray[np.int64]) -> Block:
    values, kinds = np.empty((len(columns), len(lines))), np.empty((len(columns), len(lines)), np.uint8)
    spelt: dict[int, Spans] = {}
    for at, (column, notation) in enumerate(zip(columns, notations, strict=True)):
        numbers = numbers_of(column)
        if numbers is None:
            spelt[at], values[at], kinds[at] = _classified(column, notation)
        else:
            values[at], kinds[at] = numbers, _kinds(numbers, column.type)
            notation.mark_gaps(values[at], kinds[at])
    return Block(values, kinds, lambda at: spelt[at] if at in spelt else _spans(columns[at]), lines)


def numbers_of(column: pa.Array) -> Values | None:
    """The column as float64, if it holds numbers that lose nothing by that."""
    kind = column.type
    is_whole = pa.types.is_integer(kind)
    if not (is_whole or pa.types.is_floating(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind)):
        return None
    numbers: Values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return None if is_whole and (np.abs(numbers) >= EXACT_BELOW).any() else numbers


def _kinds(numbers: Values, kind: pa.DataType) -> Kinds:
    kinds = np.full(len(numbers), TRUTH if pa.types.is_boolean(kind) else WHOLE, np.uint8)
    if pa.types.is_floating(kind):
        with np.errstate(invalid="ignore"):
            kinds[:] = (numbers != np.floor(numbers)) * np.uint8(FRACTION)
        kinds[np.isinf(numbers)] = INFINITE
    kinds[np.isnan(numbers)] = EMPTY
    return kinds


def _classified(column: pa.Array, notation: Notation) -> tuple[Spans, Values, Kinds]:
    if not pa.types.is_dictionary(column.type) or len(column.dictionary) > len(column):
        spans = _spans(column)
        return spans, *notation.classify(spans)
    levels = column.dictionary
    spans = _spans(pa.concat_arrays([levels, pa.nulls(1, levels.type)]))
    values, kinds = notation.classify(spans)
    codes = column.indices.cast(pa.int64()).fill_null(len(levels)).to_numpy()
    return spans.take(codes), values[codes], kinds[codes]


def _spans(column: pa.Array) -> Spans:
    cells = pc.binary_join_element_wise(text_of(column).fill_null(_EMPTY_TEXT), _EMPTY_TEXT, _CELL_END)
    _, offsets, text = cells.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(cells) + 1) + text.address
    return Spans(bounds[:-1].copy(), bounds[1:] - len(CELL_END), cells)


def text_of(column: pa.Array) -> Any:
    kind = column.type
    if pa.types.is_dictionary(kind):
        if pa.types.is_string_view(kind.value_type):  # Arrow cannot take from views.
            return text_of(column.dictionary).take(column.indices)
        return text_of(column.dictionary_decode())
    if pa.types.is_duration(kind):
        column = pc.divide(column.cast(pa.int64()).cast(pa.float64(), safe=False), _PER_SECOND[kind.unit])
    elif pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp(kind.unit))  # In UTC.
    try:
        text = column.cast(pa.large_string())
    except pa.ArrowInvalid:  # Bytes that are not text.
        return pa.array([cell.hex() if cell else None for cell in column.to_pylist()], pa.large_string())
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return pc.replace_substring_regex(text, r" 00:00:00(\.0+)?$|\.0+$", "")
    return text
