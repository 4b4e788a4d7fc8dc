"""Compression, detection and limits, and the promise that any bytes give a dataset or an InputError."""

import bz2
import gzip
import json
import lzma
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from optserve.data import Limits, ReadOptions, Roles
from optserve.errors import InputError
from tests.data.files import SEEDED, dense, npz, refusal, stored

CODECS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": lambda content: gzip.compress(content, mtime=0),
    "bz2": lambda content: bz2.compress(content, 1),
    "xz": lambda content: lzma.compress(content, preset=0),
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
}
FILES = {"libsvm": b"1 1:2\n3 1:4\n", "csv": b"y,x\n1,2\n3,4\n", "npz": npz(X=[[2], [4]], y=[1, 3])}
LONG = "".join(f"{row} 1:{row**2}\n" for row in range(30_000)).encode()


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("kind", FILES)
def test_the_content_decides_compression_and_format(codec: str, kind: str) -> None:
    # In two streams, as parallel compressors write.
    content = CODECS[codec](FILES[kind][:5]) + CODECS[codec](FILES[kind][5:])
    dataset = stored(content, name="misleading.svm.zip")
    assert dataset.description.reading.items() >= {"format": kind, "compression": codec}.items()
    assert dense(dataset.design(Roles(target="y"))).tolist() == [[2], [4]]


@pytest.mark.parametrize("codec", CODECS)
def test_a_truncated_or_damaged_file_is_never_taken_for_a_shorter_one(codec: str) -> None:
    packed = CODECS[codec](LONG)
    half = len(packed) // 2
    for length in 12, half, len(packed) - 1:
        assert re.match(rf"line \d+: the {codec} file is truncated", refusal(packed[:length]))
    if codec != "zstd":  # Arrow writes it with no checksum.
        assert re.search("damaged|truncated", refusal(packed[:half] + bytes(8) + packed[half + 8 :]))


@pytest.mark.parametrize("content", [b"", b"\n \n", b"\xef\xbb\xbf", gzip.compress(b"")])
def test_an_empty_file_is_refused(content: bytes) -> None:
    assert re.search("empty|blank", refusal(content))


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (npz(a=1).replace(b"a.npy", b"a.csv"), "a zip archive"),
        (pickle.dumps([1]), "a pickle"),
        (b'[{"x": 1, "y": 2}]\n', "a JSON array"),
        (b"<!DOCTYPE html>\n<html>", "a web page"),
    ],
)
def test_other_formats_are_named_with_the_way_out(content: bytes, what: str) -> None:
    assert re.match(f"the file is {what}.* not supported; save it as", refusal(content))


@pytest.mark.parametrize(
    "text", ["2024-01-01 12:30,5\n2024-01-02 08:15,6\n", "x\twhen\n1\t12:30\n2\t08:15\n"]
)
def test_times_of_day_do_not_make_a_table_libsvm(text: str) -> None:
    assert stored(text).description.reading["format"] == "csv"


@pytest.mark.parametrize(("text", "name"), [("1 a:2\n", ""), ("1 1:1 7\n", ""), ("1 2 3\n", "train.svm.gz")])
def test_faulty_libsvm_is_not_taken_for_a_table(text: str, name: str) -> None:
    assert re.match("line 1: .*index", refusal(text, name=name))


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (FILES["libsvm"], "decompressed_bytes"),
        *((compress(b"1 1:1\n" * 10**5), "decompressed_bytes") for compress in CODECS.values()),
        (FILES["libsvm"], "entries"),
        (b"x,y\n1,a\n2,b\n", "levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_past_a_limit_is_refused_by_its_name(content: bytes, limit: str) -> None:
    assert f"limit `{limit}` of 1" in refusal(content, limits=Limits(**{limit: 1}))


@pytest.mark.parametrize(
    "option",
    [
        {"format": "xls"},
        {"index_base": 2},
        {"columns": 0},
        {"separator": '"'},
        {"separator": ""},
        {"encoding": "zlib"},
        {"skip_lines": -1},
        {"thousands": ",", "decimal": ","},
    ],
)
def test_a_bad_option_is_refused_by_its_name(option: dict[str, Any]) -> None:
    with pytest.raises(InputError) as raised:
        ReadOptions(**option)
    assert raised.value.field == next(iter(option))


def assert_dataset_or_refusal(content: bytes, **options: Any) -> None:
    with suppress(InputError):
        dataset = stored(content, **options)
        json.dumps(dataset.description.to_json(), allow_nan=False, ensure_ascii=False).encode()
        fit = dataset.design(Roles(target=None if "y" in dataset.description.vectors else -1))
        assert fit.X.shape == (len(fit.y), len(fit.features))
        assert np.isfinite(fit.X if isinstance(fit.X, np.ndarray) else fit.X.data).all()


@SEEDED
@given(st.binary(max_size=200), st.sampled_from([None, *FILES]))
def test_arbitrary_bytes(content: bytes, kind: str | None) -> None:
    assert_dataset_or_refusal(content, format=kind)


@settings(SEEDED, max_examples=200)
@given(
    st.lists(st.sampled_from([*'\n\n\n\r,,,;\t  ""::#.-e012x\0é', "NA", "inf", "qid:", "1 1:1"]), max_size=40)
)
def test_arbitrary_punctuation(pieces: list[str]) -> None:
    assert_dataset_or_refusal("".join(pieces).encode())


@settings(SEEDED, max_examples=200)
@given(
    st.sampled_from([*FILES.values(), *(compress(FILES["libsvm"]) for compress in CODECS.values())]),
    st.lists(st.tuples(st.integers(0, 1000), st.integers(0, 255)), max_size=3),
)
def test_good_files_with_some_bytes_changed(content: bytes, changes: list[tuple[int, int]]) -> None:
    changed = bytearray(content)
    for at, byte in changes:
        changed[at % len(changed)] = byte
    assert_dataset_or_refusal(bytes(changed))
