"""Tells a file's format from its first bytes."""

import codecs
import re
import zipfile
from contextlib import suppress
from itertools import islice
from pathlib import PurePath

from optserve.data.description import Description
from optserve.data.npz_archive import DAMAGE
from optserve.data.options import Format
from optserve.data.source import Source
from optserve.errors import InputError

_MARKS: dict[bytes, Format] = {
    rb"PAR1[\0-\x1f]": "parquet",
    rb"ARROW1\0|\xff\xff\xff\xff": "arrow",
    rb"\x93NUMPY": "npy",
}
_TEXT_MARKS: dict[bytes, Format] = {
    rb"(?i)\s*%%?MatrixMarket": "mtx",
    rb"""((#|//|```).*\n)?\s*\{\s*["}]""": "jsonl",
}

# What the file is, and what to save it as instead.
_UNSUPPORTED = {
    rb"\xd0\xcf\x11\xe0": ("an old or encrypted Excel workbook", "xlsx, with no password"),
    rb"ORC[\0-\x1f]|Obj\x01|FEA1": ("ORC, Avro or the first version of Feather", "Parquet"),
    rb"\xff\x06\0\0sNaPpY|\x04\x22\x4d\x18": ("compressed with Snappy or LZ4", "gzip, bz2, xz or zstd"),
    rb"\x89HDF|MATLAB \d": ("HDF5 or MATLAB data", "npz"),
    rb"\x80[\x02-\x05]": ("a pickle", "npz or CSV"),
    rb"SQLite format 3": ("an SQLite database", "CSV"),
    rb"(?s:.{257})ustar[ \0]": ("a tar archive", "one file, compressed or not"),
    rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh\d1AY": ("a file compressed twice", "one compressed once"),
    rb"\s*\[\s*[\[{]": ("a JSON array", "JSON Lines, with one object on each line"),
    rb"(?i)\s*<(\?xml|!doctype|html)": ("a web page or XML", "CSV"),
}

_LIBSVM_LINE = re.compile(
    rb"""[^\s;]* (\s+ (qid|[-+]?\d+) : [^\s:]* (?!\S)){2}  # Any label and two pairs,
       | [^\s;]* \s+ (qid|[-+]?\d+) : [^\s:,;]* \s*$        # or one that is not a time in a CSV row,
       | [-+]?[\d.]+ \ + [\w.]* : [^\s:,;]* (?!\S)          # or a number and something like a pair.""",
    re.VERBOSE,
)
_LIBSVM_SUFFIXES = {".svm", ".libsvm", ".svmlight"}


def detect(source: Source, name: str, like: Description | None) -> Format:
    head = source.head[: 2**16]
    if head.startswith(b"PK\x03\x04"):
        return "xlsx" if _is_workbook(source) else "npz"
    # Without its zero bytes and its byte order mark, UTF-16 text looks enough like ASCII.
    text = head.replace(b"\0", b"").removeprefix(codecs.BOM_UTF8).lstrip(b"\xfe\xff")
    for marks, start in (_MARKS, head), (_TEXT_MARKS, text):
        for pattern, kind in marks.items():
            if re.match(pattern, start):
                return kind
    for pattern, (what, instead) in _UNSUPPORTED.items():
        if re.match(pattern, head):
            raise unsupported(what, instead)
    is_expected = like is not None and like.reading.get("format") == "libsvm"
    return (
        "libsvm"
        if _is_libsvm(text, is_expected or not _LIBSVM_SUFFIXES.isdisjoint(PurePath(name).suffixes))
        else "csv"
    )


def _is_workbook(source: Source) -> bool:
    with suppress(*DAMAGE):
        return "xl/workbook.xml" in zipfile.ZipFile(source.seekable()).namelist()
    return re.match(rb"(?s).{30}(\[Content_Types]|_rels/|docProps/|xl/)", source.head) is not None


def _is_libsvm(text: bytes, is_expected: bool) -> bool:
    if is_expected and not re.search(rb"[,;|]", text):
        return True
    if b":" not in text:
        return False
    lines = (line.partition(b"#")[0][:200] for line in text.splitlines())
    telling = list(islice((line for line in lines if len(line.split()) > 1), 30))
    # A header above one colon to a line is a table with times of day.
    if not telling or (b":" not in telling[0] and all(line.count(b":") < 2 for line in telling)):
        return False
    matches = sum(bool(_LIBSVM_LINE.match(line) or _LIBSVM_LINE.match(line.lstrip())) for line in telling)
    return 2 * matches >= len(telling)


def unsupported(what: str, instead: str) -> InputError:
    return InputError(f"the file is {what}, which is not supported; save it as {instead}", field="format")
