"""What Arrow data will unpack to, worked out before Arrow allocates it."""

import struct
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_CONTINUATION = b"\xff\xff\xff\xff"
_SMALL_DICTIONARY_BYTES = 256  # Too few to reach `batch_bytes`, even in the widest table.
_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3
_OLD_COMPRESSION = b"ARROW:experimental_compression"  # A key of a message's metadata, before version 5.


class _Table:
    """A FlatBuffers table, whose fields are found by their positions in Arrow's Message.fbs and File.fbs."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self.data = data
        self._at = self._follow(pointer)

    def number(self, field: int, form: str) -> int:
        return self._read(form, at) if (at := self._find(field)) else 0

    def table(self, field: int) -> "_Table | None":
        return _Table(self.data, at) if (at := self._find(field)) else None

    def structs(self, field: int, form: str) -> list[tuple[int, ...]]:
        if not (at := self._find(field)):
            return []
        start = self._follow(at) + 4
        stop = start + self._read("<I", start - 4) * struct.calcsize(form)
        return list(struct.iter_unpack(form, self.data[start:stop]))

    def _find(self, field: int) -> int:
        fields, slot = self._at - self._read("<i", self._at), 4 + 2 * field
        offset = self._read("<H", fields + slot) if slot < self._read("<H", fields) else 0
        return offset and self._at + offset

    def _follow(self, pointer: int) -> int:
        return pointer + self._read("<I", pointer)

    def _read(self, form: str, at: int) -> int:
        value: int = struct.unpack_from(form, self.data, at)[0]
        return value


def unpacked_batches(file: IO[bytes], size: int, *, has_footer: bool) -> Iterator[int]:
    """The bytes that each batch of a file or a stream is decompressed to, with the dictionaries before it."""

    def read(start: int, count: int) -> bytes:
        if not 0 <= start <= start + count <= size:
            raise struct.error
        file.seek(start)
        return file.read(count)

    def number(start: int, count: int) -> int:
        return int.from_bytes(read(start, count), "little", signed=True)

    def message(start: int) -> tuple[_Table, int] | None:
        """The one that starts here, and where its body does."""
        start += 4 * (read(start, 4) == _CONTINUATION)
        length = number(start, 4)
        return (_Table(read(start + 4, length)), start + 4 + length) if length else None

    def messages() -> Iterator[tuple[_Table, int]]:
        if has_footer:
            length = number(size - 10, 4)
            footer = _Table(read(size - 10 - length, length))
            blocks = footer.structs(2, "<3q") + footer.structs(3, "<3q")
            yield from filter(None, (message(block[0]) for block in blocks))
            return
        start = 0
        while found := message(start):
            yield found
            start = found[1] + found[0].number(3, "<Q")

    dictionaries = 0
    try:
        for head, body in messages():
            kind, batch = head.number(1, "<B"), head.table(2)
            batch = batch and batch.table(1) if kind == _DICTIONARY_BATCH else batch
            is_batch = kind in (_DICTIONARY_BATCH, _RECORD_BATCH)
            if is_batch and batch and (batch.table(3) or _OLD_COMPRESSION in head.data):
                # A compressed buffer starts with its full length.
                own = sum(max(0, number(body + at, 8)) for at, length in batch.structs(2, "<2q") if length)
                yield dictionaries + own
                dictionaries += own * (kind == _DICTIONARY_BATCH)
    except struct.error:
        raise pa.ArrowInvalid("a message lies outside the file") from None


def spelt_bytes(column: pa.Array) -> int:
    """The length of a column's text where its cells may share many bytes, as in a dictionary; otherwise 0."""
    if isinstance(column, pa.DictionaryArray):
        is_shared = column.dictionary.get_total_buffer_size() > _SMALL_DICTIONARY_BYTES
    else:
        is_shared = isinstance(column, pa.StringViewArray | pa.BinaryViewArray)
    return pc.sum(_lengths(column)).as_py() or 0 if is_shared else 0


def _lengths(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _lengths(column.dictionary).take(column.indices)
    if kind in (pa.string_view(), pa.binary_view()) and len(column):
        views = np.frombuffer(column.buffers()[1], np.int32, 4 * len(column), 16 * column.offset)
        return pa.array(views[::4], mask=column.is_null().to_numpy(zero_copy_only=False))
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()) or (
        pa.types.is_fixed_size_binary(kind)
    ):
        return pc.binary_length(column)
    return pa.nulls(len(column), pa.int32())
