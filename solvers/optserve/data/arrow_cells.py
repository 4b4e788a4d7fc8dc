"""Turns Arrow columns into cells, spelt as a CSV file of the same table would have them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from optserve.data.cell_kernels import (
    CELL_END,
    EXACT_BELOW,
    TRUTH,
    WHOLE,
    Kinds,
    Values,
    classify_numbers,
)
from optserve.data.cells import Block, Notation, Spans

_EMPTY_TEXT, _CELL_END = pa.scalar("", pa.large_string()), pa.scalar(CELL_END, pa.large_string())
_NUMERIC = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_null
_CACHED_CELLS = 2**15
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

    def fill(places: list[int]) -> None:
        """These columns have one type. Numbers are converted all at once, since a call costs 500 cells."""
        first, notation = columns[places[0]], notations[places[0]]
        if _is_numeric(first.type):
            joined = first if len(places) == 1 else pa.concat_arrays([columns[at] for at in places])
            if (numbers := numbers_of(joined)) is not None:
                numbers, found = np.array(numbers), np.empty(len(numbers), np.uint8)
                classify_numbers(numbers, TRUTH if pa.types.is_boolean(first.type) else WHOLE, found)
                notation.mark_gaps(numbers, found)
                values[places], kinds[places] = (
                    numbers.reshape(len(places), -1),
                    found.reshape(len(places), -1),
                )
                return
        if len(places) > 1:
            for at in places:
                fill([at])
        else:
            spelt[places[0]], values[places[0]], kinds[places[0]] = _classified(first, notation)

    alike: dict[int, list[int]] = {}
    for at, column in enumerate(columns):
        alike.setdefault(column.type.id, []).append(at)
    step = max(1, _CACHED_CELLS // len(lines))
    for places in alike.values():
        for start in range(0, len(places), step):
            fill(places[start : start + step])
    return Block(values, kinds, lambda at: spelt[at] if at in spelt else _spans(columns[at]), lines)


def numbers_of(column: pa.Array) -> Values | None:
    """The column as float64, if it holds numbers that lose nothing by that."""
    if not _is_numeric(column.type):
        return None
    numbers: Values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return None if pa.types.is_integer(column.type) and (np.abs(numbers) >= EXACT_BELOW).any() else numbers


def _is_numeric(kind: pa.DataType) -> bool:
    return any(test(kind) for test in _NUMERIC)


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
