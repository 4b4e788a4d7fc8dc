"""Tells a file's format from its first bytes."""

import codecs
import re
from itertools import islice
from pathlib import PurePath

from optserve.data.options import Format
from optserve.errors import InputError

# What the file is, and what to save it as instead.
_UNSUPPORTED = {
    rb"PAR1\x15": ("Parquet", "CSV"),
    rb"ARROW1\0|\xff\xff\xff\xff": ("Arrow", "CSV"),
    rb"\xd0\xcf\x11\xe0": ("an Excel workbook", "CSV"),
    rb"%%MatrixMarket": ("MatrixMarket", "npz (scipy.io.mmread, then scipy.sparse.save_npz)"),
    rb"\x93NUMPY": ("a single .npy array", "npz (numpy.savez(path, X=X, y=y))"),
    rb"\x89HDF|MATLAB \d": ("HDF5 or MATLAB data", "npz"),
    rb"\x80[\x02-\x05]": ("a pickle", "npz or CSV"),
    rb"SQLite format 3": ("an SQLite database", "CSV"),
    rb"(?s:.{257})ustar[ \0]": ("a tar archive", "one file, compressed or not"),
    rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh\d1AY": ("a file compressed twice", "one compressed once"),
    rb"""\s*(\{\s*"|\[\s*[\[{])""": ("JSON", "CSV"),
    rb"(?i)\s*<(\?xml|!doctype|html)": ("a web page or XML", "CSV"),
}

_LIBSVM_LINE = re.compile(
    rb"""[^\s;]* (\s+ (qid|[-+]?\d+) : [^\s:]* (?!\S)){2}  # Any label and two pairs,
       | [^\s;]* \s+ (qid|[-+]?\d+) : [^\s:,;]* \s*$        # or one that is not a time in a CSV row,
       | [-+]?[\d.]+ \ + [\w.]* : [^\s:,;]* (?!\S)          # or a number and something like a pair.""",
    re.VERBOSE,
)
_LIBSVM_SUFFIXES = {".svm", ".libsvm", ".svmlight"}


def detect(head: bytes, name: str) -> Format:
    if head.startswith(b"PK\x03\x04"):
        return "npz"
    for pattern, (what, instead) in _UNSUPPORTED.items():
        if re.match(pattern, head):
            raise unsupported(what, instead)
    return "libsvm" if _is_libsvm(head, name) else "csv"


def _is_libsvm(head: bytes, name: str) -> bool:
    # Without its zero bytes, UTF-16 text looks enough like ASCII.
    text = head[: 2**16].replace(b"\0", b"").removeprefix(codecs.BOM_UTF8)
    if _LIBSVM_SUFFIXES & set(PurePath(name).suffixes) and not re.search(rb"[,;|]", text):
        return True
    lines = (line.partition(b"#")[0][:200] for line in text.splitlines())
    telling = list(islice((line for line in lines if len(line.split()) > 1), 30))
    # A header above one colon to a line is a table with times of day.
    if not telling or (b":" not in telling[0] and all(line.count(b":") < 2 for line in telling)):
        return False
    matches = sum(bool(_LIBSVM_LINE.match(line) or _LIBSVM_LINE.match(line.lstrip())) for line in telling)
    return 2 * matches >= len(telling)


def unsupported(what: str, instead: str) -> InputError:
    return InputError(f"the file is {what}, which is not supported; save it as {instead}", field="format")
