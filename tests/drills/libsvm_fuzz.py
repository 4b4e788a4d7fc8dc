"""Holds the LIBSVM reader to a plain one, on mutated files: `python -m tests.drills.libsvm_fuzz`.

Numba's bounds checks are on. They do not cover the text, which is read by address, so that is put against
pages which cannot be read.
"""

import os
from pathlib import Path

# Before Numba is imported. Its cache does not tell kernels with the checks from those without.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).with_name("__pycache__") / "bounds-checked")

import argparse
import codecs
import ctypes
import math
import mmap
import random
import re
from collections import Counter
from itertools import pairwise
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pytest
from scipy.sparse import csr_array

from optserve import InputError, threads
from optserve.data import Limits, Roles, load, source
from optserve.data.libsvm_kernel import Parsed, parse_lines

Rows = list[tuple[float, Any]]  # Each label, with its entries.

COLUMNS, LONGEST = 5000, 2**16
NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
PIECES = [
    *(bytes([byte]) for byte in b"\n\n\r\t  ::#.-+eE0019,_\0\x0b\xff"),
    *(b"qid:", b"nan", b"inf", b"0x1", b"1e308", b"2e308", b"5e-324", b"1e-400", b" 1:1", b" 0:0", b"\n1\n"),
    *(b"0" * 17, b"9" * 19, b"9007199254740993", b"18446744073709551617", b"4294967297", b"5000", b"5001"),
]


def reference(text: bytes) -> Rows | int:
    """The labels and entries, or else the number of the first faulty line."""
    rows = []
    for number, line in enumerate(text.split(b"\n"), 1):
        if not (words := re.findall(rb"[^ \t\r]+", line.partition(b"#")[0])):
            continue
        label, *pairs = words
        pairs = [pair.partition(b":")[::2] for pair in pairs[bool(pairs and pairs[0].startswith(b"qid:")) :]]
        numbers = [label, *(value for _, value in pairs)]
        if not all(NUMBER.fullmatch(each) and math.isfinite(float(each)) for each in numbers):
            return number
        if not all(index.isdigit() and len(index) <= 18 and int(index) <= COLUMNS for index, _ in pairs):
            return number
        if len(entries := {int(index): float(value) for index, value in pairs}) < len(pairs):
            return number
        rows.append((float(label), entries))
    return rows


def generated(rng: random.Random) -> bytes:
    def number() -> str:
        any_float = rng.uniform(-1, 1) * 10.0 ** rng.randint(-323, 308)
        digits = f"{rng.getrandbits(rng.randint(1, 90))}.{rng.getrandbits(rng.randint(1, 90))}"
        return rng.choice(["1", "1", "0", "-1", f"{rng.random():.4f}", repr(any_float), digits])

    def line() -> str:
        indices = rng.sample(range(rng.choice([0, 1]), rng.choice([10, 10, COLUMNS])), rng.randint(0, 9))
        pairs = (f"{index}:{number()}" for index in (sorted(indices) if rng.random() < 0.7 else indices))
        return " ".join([number(), *["qid:3"] * (rng.random() < 0.1), *pairs])

    # The last two have as many rows, or entries, as their bytes allow.
    make = rng.choice([line] * 8 + [lambda: "1", lambda: "1 1:1 2:1 3:1 4:1 5:1 6:1 7:1 8:1 9:1"])
    text = bytearray("\n".join(make() for _ in range(rng.randint(1, 8))).encode() + b"\n" * rng.randint(0, 1))
    for _ in range(rng.choice([0, 1, 1, 2, 5])):
        at, other = rng.randint(0, len(text)), rng.randint(0, len(text))
        piece = rng.choice([rng.choice(PIECES), rng.choice(PIECES), b"", rng.randbytes(1), text[other:][:12]])
        text[at : at + rng.choice([0, 0, 1, 3])] = piece
    return bytes(text)


def fenced() -> tuple[mmap.mmap, int]:
    """Memory, and the address at which its readable part ends. That has a closed page on either side."""
    memory = mmap.mmap(-1, 3 * LONGEST)
    start = np.frombuffer(memory, np.uint8).ctypes.data
    for fence in start, start + 2 * LONGEST:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(LONGEST), 0) == 0
    return memory, start + 2 * LONGEST


MEMORY, END = fenced()


def by_kernel(text: bytes, *, at_end: bool, spare: int = 0) -> Rows | int:
    """With arrays no larger than the kernel is promised."""
    text = text.removesuffix(b"\n") + b"\n"
    start = 2 * LONGEST - len(text) if at_end else LONGEST
    MEMORY[start : start + len(text)] = text
    rows, entries, address = len(text) // 2 + 1 + spare, len(text) // 4 + 1, END - 2 * LONGEST + start
    arrays = np.empty(rows), np.empty(rows, np.int32), np.empty(entries, np.int32), np.empty(entries)
    parsed = Parsed(*parse_lines(address, address + len(text), 0, COLUMNS, 0, *arrays))
    if parsed.fault:
        return parsed.lines + 1
    labels, ends, indices, values = arrays
    return _rows(labels[: parsed.rows], [0, *ends[: parsed.rows]], indices, values)


def _rows(labels, bounds, indices, values) -> Rows:
    spans = (slice(start, stop) for start, stop in pairwise(bounds))
    return [
        (label, list(zip(indices[span].tolist(), values[span].tolist(), strict=True)))
        for label, span in zip(labels.tolist(), spans, strict=True)
    ]


def stored_form(expected: Rows | int) -> Rows | int:
    if isinstance(expected, int):
        return expected
    return [(label, sorted(pair for pair in entries.items() if pair[1])) for label, entries in expected]


def check_reader(text: bytes, file: Path, rng: random.Random) -> None:
    """The whole reader, with blocks and threads that cut the file anywhere."""
    source.BLOCK_BYTES, threads.WORK_PER_THREAD = rng.choice([4, 16, 64, 2**21]), rng.choice([8, 10**9])
    file.write_bytes(text)
    try:
        dataset = load(file, format="libsvm", limits=Limits(columns=COLUMNS))
        fit = dataset.design(Roles())
        X = csr_array(fit.X)
        found = _rows(fit.y, X.indptr, X.indices + dataset.description.first_index, X.data)
    except InputError as error:
        line = re.match(r"line (\d+):", str(error))
        found = int(line[1]) if line else None
    head = text[: source.BLOCK_BYTES]
    if b"\0" in head[:64] or (b"\r" in head and b"\n" not in head):  # It is decoded first.
        return
    expected = reference(text.removeprefix(codecs.BOM_UTF8))
    indices = set() if isinstance(expected, int) else {index for _, entries in expected for index in entries}
    is_refused_whole = not isinstance(expected, int) and (not indices or {0, COLUMNS} <= indices)
    assert found == (None if is_refused_whole else stored_form(expected)), (text, found)


def fuzz(seed: int, files: int) -> Counter[str]:
    with pytest.raises(IndexError):  # Which shows that the checks are on.
        by_kernel(b"1\n1\n", at_end=True, spare=-2)
    rng, counts = random.Random(seed), Counter()
    with TemporaryDirectory() as folder:
        for number in range(files):
            expected = reference(text := generated(rng))
            assert by_kernel(text, at_end=number % 4 > 0) == stored_form(expected), text
            counts["refused" if isinstance(expected, int) else "read"] += 1
            if number % 20 == 0:
                check_reader(text, Path(folder, "file"), rng)
                counts["also through the whole reader"] += 1
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=500_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(", ".join(f"{count} {what}" for what, count in sorted(fuzz(options.seed, options.files).items())))
