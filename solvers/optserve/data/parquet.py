"""Reads Parquet, some rows at a time."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from optserve.data import arrow
from optserve.data.description import Description
from optserve.data.parts import Parts
from optserve.data.source import Source

_TEXT = pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()


def read(parts: Parts, folder: Path) -> Description:
    return arrow.read_batches(parts, folder, _open, "Parquet")


def _open(source: Source) -> arrow.Batches:
    stream = source.seekable()
    file = pq.ParquetFile(stream)
    schema, metadata = file.schema_arrow, file.metadata
    source.limits.check("table_columns", metadata.num_columns)
    # Arrow aborts the process if asked about a damaged column of a row group, so only totals are read.
    unpacked = sum(metadata.row_group(at).total_byte_size for at in range(metadata.num_row_groups))
    size = max(8 * metadata.num_rows * metadata.num_columns, unpacked)
    source.limits.check("decompressed_bytes", size, "the table")
    source.limits.check_expansion(max(metadata.num_rows * metadata.num_columns, unpacked), source.size)
    source.limits.check("line_bytes", size // max(1, metadata.num_rows), "a row")
    # As dictionaries, strings are read once each, however many rows repeat them. Without the buffer and
    # with reading ahead, whole row groups would be held in memory.
    file = pq.ParquetFile(
        stream,
        metadata=metadata,
        read_dictionary=[field.name for field in schema if field.type in _TEXT],
        buffer_size=max(2**12, 2**24 // max(1, metadata.num_columns)),
        pre_buffer=False,
        page_checksum_verification=True,
    )
    # Rows of long lists or long strings come fewer at a time.
    rows = min(arrow.rows_at_a_time(schema), max(1, 2**24 * metadata.num_rows // max(1, size)))
    return arrow.Batches(schema, file.iter_batches(rows, use_threads=False), source)
