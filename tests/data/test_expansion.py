"""Files that pack very well are read, and only those that unpack without end are refused."""

import bz2
import gzip
import lzma
from functools import partial

import pyarrow as pa
import pytest

from optserve.data import Limits, options, source, xlsx_size
from tests.data.files import refusal, stored, workbook

CODECS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": partial(lzma.compress, preset=0),
    "zstd": partial(pa.compress, codec="zstd", asbytes=True),
}
MIB = 2**20
ROW = b"1 1:1 #" + b" " * (MIB - 8) + b"\n"


def test_hundreds_of_megabytes_may_come_from_a_few_kilobytes() -> None:
    content = CODECS["zstd"](ROW * 10) * 30
    assert len(content) < 100_000
    assert stored(content).description.rows == 300


@pytest.mark.parametrize("codec", CODECS)
def test_a_bomb_is_refused_before_it_is_parsed(codec: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(options, "FREE_EXPANSION", 12 * MIB)
    monkeypatch.setattr(source, "TRIAL_BYTES", MIB)
    packed, limits = CODECS[codec](ROW), Limits(expansion=20)

    assert stored(packed * 11, limits=limits).description.rows == 11
    assert "limit `expansion`" in refusal(packed * 2 + CODECS[codec](b"1 bad\n") + packed * 11, limits=limits)


def test_a_workbook_with_one_long_note_is_not_walked(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delattr(xlsx_size, "_Walk")
    rows = "".join(f'<row><c r="B{at}"><v>1</v></c></row>' for at in range(2, 1000))
    content = workbook(f'<row><c r="B1" t="s"><v>0</v></c></row>{rows}', "a" * 2000)
    assert stored(content, limits=Limits(workbook_bytes=MIB)).description.rows == 998
