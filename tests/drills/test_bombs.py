"""Every limit on a file refuses under a cap on memory, disk and processor time."""

import gzip
import io
import struct
import subprocess
import sys
import zipfile
from dataclasses import fields
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from optserve.data import Limits
from tests.data.files import npz, workbook, zipped

MIB = 2**20
COMMENT = b"#" * (MIB - 1) + b"\n"


def npy_header(*shape: int) -> bytes:
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
    return file.getvalue()


def arrow(*columns: pa.Array, new=pa.ipc.new_stream, claimed: int = 0) -> bytes:
    """With `claimed`, the column's buffer says that it unpacks to so many bytes."""
    table, file = pa.table({f"x{at}": each for at, each in enumerate(columns)}), io.BytesIO()
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    true, claim = (struct.pack("<q", size) + b"\x28\xb5\x2f\xfd" for size in (table.nbytes, claimed))
    return file.getvalue().replace(true, claim) if claimed else file.getvalue()


def parquet(table: pa.Table) -> bytes:
    file = io.BytesIO()
    pq.write_table(table, file, row_group_size=2**26, compression="zstd", max_rows_per_page=2**26)
    return file.getvalue()


def footer(table: pa.Table, times: int) -> bytes:
    """Parquet that lists the table's rows so many times."""
    metadata, file = pq.read_metadata(io.BytesIO(parquet(table))), io.BytesIO()
    pq.write_metadata(table.schema, file, [metadata] * times)
    return file.getvalue()


def bombs() -> dict[str, bytes]:
    """Each is named after the limit that it passes. Joined streams make the large ones cheap to write."""
    rows, zeros = b"1 1:1\n", pa.array(np.zeros(1234, np.int64))
    codecs = {"gzip": gzip.compress, "zstd": partial(pa.compress, codec="zstd", asbytes=True)}
    long = pa.DictionaryArray.from_arrays(np.zeros(2**16, np.int32), ["a" * MIB])
    views = pa.array(["a" * MIB], pa.string_view()).buffers()
    shared = [None, pa.py_buffer(views[1].to_pybytes() * 5000), views[2]]
    matrix = zipfile.ZipFile(io.BytesIO(npz(format="csr", shape=[1, 2], indices=[0], indptr=[0, 1])))
    sparse = {name: matrix.read(name) for name in matrix.namelist()} | {"data.npy": npy_header(2**31)}
    cell = "<c><v>1</v></c>"
    return {
        **{f"expansion.{name}": pack(rows * 9) + pack(COMMENT * 16) * 640 for name, pack in codecs.items()},
        "expansion.npz": zipped({"X.npy": npy_header(2**20, 2**12)}, X=2**32 + 128),
        "expansion.parquet": footer(pa.table({"x": pa.nulls(2**20)}), times=4100),
        "expansion.arrow": arrow(*[pa.nulls(2**31 - 1)] * 3),
        "entries.npz": zipped(sparse, data=2**31 + 128),
        "levels.csv": b"x,y\n" + b"".join(b"a%d,1\n" % (at // 3) for at in range(6000)),
        "batch_bytes.stream": arrow(zeros, claimed=2**35),
        "batch_bytes.file": arrow(zeros, new=pa.ipc.new_file, claimed=2**35),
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
    (tmp_path / "parts").mkdir()
    for at in range(200):
        (tmp_path / "parts" / str(at)).touch()
    command = [sys.executable, "-m", "tests.drills.bombs", tmp_path]

    ran = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    print(ran.stdout)
    assert ran.returncode == 0, ran.stderr
    refusals = dict(line.split("\t") for line in ran.stdout.splitlines())
    assert {name for name in refusals if f"limit `{Path(name).stem}`" not in refusals[name]} == set()
    assert {limit.name for limit in fields(Limits)} == {Path(name).stem for name in refusals}
