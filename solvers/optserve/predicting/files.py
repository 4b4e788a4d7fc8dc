"""Writes the predictions for a dataset to a CSV or Parquet file, a block at a time."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv, parquet

from optserve.data import Counts, Dataset
from optserve.data.assembly import dense
from optserve.data.encoding.encoder import Unseen
from optserve.data.encoding.factors import label
from optserve.errors import InputError
from optserve.predicting.predictor import Predictions, Predictor
from optserve.spreadsheets import inert

Format = Literal["csv", "parquet"]
Shown = Callable[[str], str]


def write(
    predictor: Predictor, dataset: Dataset, path: Path, format: Format, keep: Sequence[str], unseen: Unseen
) -> Iterator[Counts]:
    """One row for each of the dataset's, after its columns in `keep`. Yields the counts after each block."""
    shown: Shown = inert if format == "csv" else str
    kept = {name: _copier(dataset, name, shown) for name in keep}
    counts, writer = Counts(), None
    try:
        for block in predictor.blocks(dataset, unseen=unseen):
            rows, columns = range(counts.rows, counts.rows + len(block.predictions)), _columns(block, shown)
            for name in kept.keys() & columns.keys():
                raise InputError(f"the output has its own column {name!r}; rename that one", field="keep")
            columns = {name: copy(rows) for name, copy in kept.items()} | columns
            table = pa.table(list(columns.values()), names=list(map(shown, columns)))
            writer = writer or (csv.CSVWriter if format == "csv" else parquet.ParquetWriter)(
                path, table.schema
            )
            writer.write_table(table)
            counts += block.counts
            yield counts
    finally:
        if writer:
            writer.close()


def _columns(block: Predictions, shown: Shown) -> dict[str, Any]:
    found = block.predictions
    if found.ndim == 2:
        return {f"prediction_{at}": column for at, column in enumerate(found.T)}
    columns = {"prediction": found}
    if found.dtype == object:
        coded = pa.array(found).dictionary_encode()
        columns["prediction"] = _shown(coded.dictionary, shown).take(coded.indices)
    if block.scores is not None:
        columns["score"] = block.scores
    if block.probabilities is not None and block.classes is not None:
        pairs = zip(block.classes, block.probabilities.T, strict=True)
        columns |= {f"probability_{label(name)}": column for name, column in pairs}
    return columns


def _copier(dataset: Dataset, name: str, shown: Shown) -> Callable[[range], Any]:
    """Gives some rows of a column as the file had them: text as text, and whole numbers with no point."""
    position = dataset.source(name)
    assert isinstance(position, int)
    column, levels = dataset.description.table[position], None
    is_whole = column.whole and max(-(column.min or 0), column.max or 0) <= 2**53
    kind = pa.bool_() if column.boolean else pa.int64() if is_whole else pa.float64()
    if column.type == "text":
        levels = pa.LargeStringArray.from_buffers(
            column.levels, *map(pa.py_buffer, dataset.texts.packed(position))
        )
        kind = pa.int64()

    def copy(rows: range) -> Any:
        cells = pa.array(dense(dataset.matrix(rows, np.array([position])))[:, 0], from_pandas=True).cast(kind)
        return cells if levels is None else _shown(levels.take(cells), shown)

    return copy


def _shown(texts: Any, shown: Shown) -> Any:
    """Text that starts with a letter or a digit is safe, and that spares nearly every id a call."""
    doubtful = compute.invert(compute.utf8_is_alnum(compute.utf8_slice_codeunits(texts, 0, 1))).fill_null(
        False
    )
    safe = pa.array(map(shown, texts.filter(doubtful).to_pylist()), texts.type)
    return compute.replace_with_mask(texts, doubtful, safe)
