"""Makes small files, and reads them back as plain arrays."""

import io
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, settings
from numpy.typing import NDArray

from optserve.data import Dataset, Design, Roles
from optserve.data.ingestion import load
from optserve.errors import InputError

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def stored(content: str | bytes, *, name: str = "", **options: Any) -> Dataset:
    with TemporaryDirectory() as scratch:
        Path(scratch, name := name or "file").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return load(Path(scratch, name), **options)


def design(content: str | bytes, **roles: Any) -> Design:
    return stored(content).design(Roles(**roles))


def refusal(content: str | bytes, **options: Any) -> str:
    with pytest.raises(InputError) as raised:
        stored(content, **options)
    return str(raised.value)


def dense(fit: Design) -> NDArray[np.float64]:
    return fit.X if isinstance(fit.X, np.ndarray) else fit.X.toarray()


def least_squares(fit: Design) -> NDArray[Any]:
    """The coefficients, then the intercept."""
    return np.asarray(np.linalg.lstsq(np.column_stack([dense(fit), np.ones(len(fit.y))]), fit.y)[0])


def npz(**arrays: Any) -> bytes:
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def parquet(**columns: Any) -> bytes:
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file)
    return file.getvalue()


def cells(dataset: Dataset) -> dict[str, list[Any]]:
    """A table's columns, as numbers, text and None."""
    columns = {}
    for at, (column, values) in enumerate(
        zip(dataset.description.table, dataset._matrix.T.tolist(), strict=True)
    ):
        levels = dataset.levels(at) if column.type == "text" else None
        columns[column.name] = [
            None if np.isnan(v) else v if levels is None else levels[int(v)] for v in values
        ]
    return columns


def zipped(parts: dict[str, bytes | str], **claimed: int) -> bytes:
    """`claimed` has the sizes that the archive's directory gives, by the start of a name."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
            archive.getinfo(name).file_size = claimed.get(Path(name).stem, len(content))
    return file.getvalue()


def workbook(rows: str, string: str = "", **claimed: int) -> bytes:
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    parts = {
        "_rels/.rels": f'<Relationships><Relationship Type="{kinds}/officeDocument" '
        'Target="xl/workbook.xml"/></Relationships>',
        "xl/workbook.xml": '<workbook><sheets><sheet name="a" r:id="a"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": '<Relationships><Relationship Id="a" Target="worksheets/sheet.xml" '
        f'Type="{kinds}/worksheet"/></Relationships>',
        "xl/sharedStrings.xml": f"<sst><si><t>{string}</t></si></sst>",
        "xl/worksheets/sheet.xml": f"<worksheet><sheetData>{rows}</sheetData></worksheet>",
    }
    return zipped(parts, **claimed)
