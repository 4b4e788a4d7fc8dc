"""Every limit on a file, at its default, refuses under a cap on memory, disk and processor time."""

import bz2
import gzip
import io
import lzma
import struct
import subprocess
import sys
import zipfile
from dataclasses import fields
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from optserve.data import Limits
from tests.data.files import npz

MIB = 2**20
COMMENT = b"#" * (MIB - 1) + b"\n"


def zipped(parts: dict[str, bytes | str], **claimed: int) -> bytes:
    """`claimed` has the sizes that the archive's directory gives, by the start of a name."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
            archive.getinfo(name).file_size = claimed.get(Path(name).stem, len(content))
    return file.getvalue()


def workbook(rows: str, string: str = "", **claimed: int) -> bytes:
    parts = {
        "xl/workbook.xml": '<workbook><sheets><sheet name="a" r:id="a"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": '<Relationships><Relationship Id="a" Target="worksheets/sheet.xml"/>'
        "</Relationships>",
        "xl/sharedStrings.xml": f"<sst><si><t>{string}</t></si></sst>",
        "xl/worksheets/sheet.xml": f"<worksheet><sheetData>{rows}</sheetData></worksheet>",
    }
    return zipped(parts, **claimed)


def npy_header(*shape: int) -> bytes:
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
    return file.getvalue()


def arrow(column: pa.Array, new=pa.ipc.new_stream, claimed: int = 0) -> bytes:
    """With `claimed`, the column's buffer says that it unpacks to so many bytes."""
    table, file = pa.table({"x": column}), io.BytesIO()
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    true, claim = (struct.pack("<q", size) + b"\x28\xb5\x2f\xfd" for size in (column.nbytes, claimed))
    return file.getvalue().replace(true, claim) if claimed else file.getvalue()


def parquet(table: pa.Table) -> bytes:
    file = io.BytesIO()
    pq.write_table(table, file, row_group_size=2**26, compression="zstd", max_rows_per_page=2**26)
    return file.getvalue()


def bombs() -> dict[str, bytes]:
    """Each is named after the limit that it passes. Joined streams make the large ones cheap to write."""
    rows, zeros = b"1 1:1\n", pa.array(np.zeros(1234, np.int64))
    streams = {
        "gzip": gzip.compress(COMMENT * 16) * 640,
        "bz2": bz2.compress(COMMENT * 4) * 2560,
        "xz": lzma.compress(COMMENT * 4, preset=0) * 2560,
        "zstd": pa.compress(COMMENT * 16, "zstd", asbytes=True) * 640,
    }
    first = {"gzip": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
    long = pa.DictionaryArray.from_arrays(np.zeros(2**16, np.int32), ["a" * MIB])
    views = pa.array(["a" * MIB], pa.string_view()).buffers()
    shared = [None, pa.py_buffer(views[1].to_pybytes() * 5000), views[2]]
    cell = "<c><v>1</v></c>"
    return {
        **{f"expansion.{name}": compress(rows * 9) + streams[name] for name, compress in first.items()},
        "expansion.zstd": pa.compress(rows * 9, "zstd", asbytes=True) + streams["zstd"],
        "expansion.npz": zipped({"X.npy": npy_header(2**20, 2**12)}, X=2**32 + 128),
        "expansion.parquet": parquet(pa.table({f"x{at}": pa.nulls(2**22) for at in range(80)})),
        "expansion.arrow": arrow(zeros, claimed=2**31),
        "expansion.xlsx": workbook('<row><c t="s"><v>0</v></c></row>' * 20_000, "a" * 32_000),
        "batch_bytes.stream": arrow(zeros, claimed=2**35),
        "batch_bytes.file": arrow(zeros, pa.ipc.new_file, claimed=2**35),
        "batch_bytes.dictionary": arrow(long),
        "batch_bytes.parquet": parquet(pa.table({"x": long})),
        "batch_bytes.views": arrow(pa.Array.from_buffers(pa.string_view(), 5000, shared)),
        "decompressed_bytes.npy": npy_header(2**20, 2**20),
        "decompressed_bytes.xlsx": workbook("", sheet=2**38),
        "line_bytes.libsvm": gzip.compress(rows * 9) + gzip.compress(b"1" * MIB, 1) * 400,
        "line_bytes.csv": gzip.compress(b"x,y\n" + b"1,2\n" * 10**4) + gzip.compress(b"1" * MIB, 1) * 400,
        "columns.libsvm": b"1 2000000000:1\n",
        "columns.mtx": b"%%MatrixMarket matrix coordinate real general\n1 2000000000 1\n1 1 1\n",
        "columns.npz": npz(format="csr", shape=[1, 2**31], data=[1], indices=[0], indptr=[0, 1]),
        "empty_columns.libsvm": b"1 99000000:1\n",
        "table_columns.csv": gzip.compress(b"1," * 2**22) * 8,
        "table_columns.jsonl": str({f"x{at}": 1 for at in range(50_001)}).replace("'", '"').encode(),
        "reordered_entries.mtx": b"%%MatrixMarket matrix coordinate real general\n2000000000 2 1\n1 1 1\n",
        "workbook_bytes.unpacked": workbook("", sheet=2**31),
        "workbook_bytes.strings": workbook('<row><c t="s"><v>0</v></c></row>' * 40_000, "a" * 32_000),
        "sheet_cells.apart": workbook('<row><c r="A1"><v>1</v></c><c r="XFD1048576"><v>1</v></c></row>'),
        "sheet_cells.counted": workbook(f"<row>{cell * 16_000}</row>" + f"<row>{cell}</row>" * 20_000),
        "depth.objects": b'{"a":' * 101 + b"1" + b"}" * 101,
        "depth.lists": b'{"a":' + b"[" * MIB,
    }


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's memory")
def test_each_is_refused_by_the_name_of_its_limit(tmp_path: Path) -> None:
    files = bombs()
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    command = [sys.executable, "-m", "tests.drills.bombs", tmp_path]

    ran = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    print(ran.stdout)
    assert ran.returncode == 0, ran.stderr
    refusals = dict(line.split("\t") for line in ran.stdout.splitlines())
    assert {name for name in files if f"limit `{Path(name).stem}`" not in refusals[name]} == set()
    # Only files that really are large can reach these three, so other tests try them at lower values.
    assert {limit.name for limit in fields(Limits)} - {Path(name).stem for name in files} == {
        "entries",
        "levels",
        "parts",
    }
