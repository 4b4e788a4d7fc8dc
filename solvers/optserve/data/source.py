"""An uploaded file as a stream of bytes or text, whatever its compression and encoding."""

import bz2
import codecs
import lzma
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, TypeVar

from optserve.data.options import Limits, ReadOptions
from optserve.errors import InputError

T = TypeVar("T")

# Small enough that a block and its parsed form stay in the processor's cache.
TRIAL_BYTES = 2**28
BLOCK_BYTES = 2**21

# Unicode, and the code pages in which Windows saves text. Rarer ones would fit a short text by chance.
_USUAL_ENCODINGS = [
    *("ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"),
    *(f"cp{page}" for page in (*range(1250, 1258), 932, 949, 950)),
    "gb18030",
]


def _open_gzip(file: IO[bytes]) -> Any:
    from isal import igzip

    return igzip.open(file)  # type: ignore[no-untyped-call]


def _open_zstd(file: IO[bytes]) -> Any:
    import pyarrow as pa

    return pa.input_stream(file, compression="zstd")


_CODECS: dict[str, tuple[tuple[bytes, ...], Callable[[IO[bytes]], Any]]] = {
    "gzip": ((b"\x1f\x8b",), _open_gzip),
    "bz2": (tuple(b"BZh%d" % level for level in range(1, 10)), bz2.open),
    "xz": ((b"\xfd7zXZ\0",), lzma.open),
    # The second mark is that of a skippable frame, which the parallel compressor writes first.
    "zstd": ((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"), _open_zstd),
}


def _damage() -> tuple[Any, ...]:
    """What the decompressors raise."""
    from isal import igzip_lib

    return EOFError, OSError, igzip_lib.IsalError, lzma.LZMAError


class Source:
    """A file being read once, from start to end. `head` is its first block, for making guesses.

    `partition` has the columns that the file's place in a folder stands for.
    """

    likely_encoding = "cp1252"

    def __init__(
        self, path: Path, scratch: Path, options: ReadOptions, limits: Limits, partition: dict[str, str]
    ) -> None:
        self.path, self.options, self.limits, self.partition = path, options, limits, partition
        self.encoding = options.encoding or "utf_8"
        self._scratch, self._open = scratch, ExitStack()
        self.size = path.stat().st_size
        with path.open("rb") as file:
            mark = file.read(8)
        self.compression = next(
            (name for name, (marks, _) in _CODECS.items() if mark.startswith(marks)), None
        )
        self._blocks = ahead(self._decompressed()) if self.compression else self._plain()
        self._open.callback(self._blocks.close)
        self.head = next(self._blocks, b"")
        self.is_small = len(self.head) < BLOCK_BYTES

    def close(self) -> None:
        self._open.close()

    def blocks(self) -> Iterator[bytes]:
        return chain([self.head], self._blocks)

    def seekable(self) -> IO[bytes]:
        """The content, for a format that is read from its end. If it is compressed, it is unpacked first."""
        self._file.seek(0)
        return self._file

    @cached_property
    def _file(self) -> IO[bytes]:
        if not self.compression:
            return self._open.enter_context(self.path.open("rb"))
        file = self._open.enter_context(TemporaryFile(dir=self._scratch))  # noqa: SIM115
        file.writelines(self.blocks())
        return file

    def text(self) -> Iterator[bytes]:
        """Blocks of UTF-8, with no byte order mark, in which every line break is a line feed."""
        after_return = False
        for block in filter(None, self._as_utf8()):
            block, after_return = block.removeprefix(b"\n" * after_return), block.endswith(b"\r")
            yield block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block

    def _as_utf8(self) -> Iterator[bytes]:
        blocks = self.blocks()
        block = next(blocks)
        if not self.options.encoding:
            # ASCII says nothing of the encoding, and needs no decoding.
            while block.isascii() and b"\0" not in block[:64]:
                yield block
                if not (block := next(blocks, b"")):
                    return
            self.encoding = _encoding(block, self.likely_encoding)
        decoder = codecs.getincrementaldecoder(self.encoding)()
        try:
            yield decoder.decode(block).lstrip("\ufeff").encode(errors="replace")
            yield from (decoder.decode(block).encode(errors="replace") for block in blocks)
            yield decoder.decode(b"", final=True).encode(errors="replace")
        except UnicodeError as error:
            raise InputError(
                f"the file is not {self.encoding} throughout; set encoding (say, cp1252) or save it as UTF-8",
                field="encoding",
            ) from error

    def _plain(self) -> Generator[bytes, None, None]:
        self.limits.check("decompressed_bytes", self.size)
        with self.path.open("rb") as file:
            yield from iter(partial(file.read, BLOCK_BYTES), b"")

    def _pieces(self, size: int) -> Iterator[bytes]:
        """A file that may pass `expansion` is first only unpacked, which is quick and fills no disk."""
        is_tried = self.options.max_rows is not None
        for piece, is_suspect in self._unpacking(size):
            if is_suspect and not is_tried:
                is_tried = True
                deque(self._unpacking(BLOCK_BYTES), maxlen=0)
            yield piece

    def _unpacking(self, size: int) -> Iterator[tuple[bytes, bool]]:
        """Each piece, and whether the file has so far unpacked as a bomb would."""
        assert self.compression
        with self.path.open("rb") as file, _CODECS[self.compression][1](file) as stream:
            unpacked = 0
            for piece in iter(partial(stream.read1, size), b""):
                unpacked += len(piece)
                self.limits.check("decompressed_bytes", unpacked)
                self.limits.check_expansion(unpacked, file.tell())
                yield piece, unpacked > max(TRIAL_BYTES, self.limits.expansion * file.tell())

    def _decompressed(self) -> Generator[bytes, None, None]:
        pieces: list[bytes] = []
        size = sent = 0
        try:
            for piece in self._pieces(BLOCK_BYTES):
                size += len(piece)
                pieces.append(piece)
                if size - sent >= BLOCK_BYTES:
                    yield b"".join(pieces)
                    pieces, sent = [], size
        except _damage() as error:
            is_cut = isinstance(error, EOFError) or "Truncated" in str(error)
            fault = "truncated" if is_cut else f"damaged ({error})"
            raise InputError(
                f"line {self._damaged_line()}: the {self.compression} file is {fault}; "
                "copy or compress it again"
            ) from error
        if size > sent:
            yield b"".join(pieces)

    def _damaged_line(self) -> int:
        line = 1
        with suppress(*_damage()):
            for piece in self._pieces(2**12):  # A read that fails gives nothing.
                line += piece.count(b"\n")
        return line


def _encoding(block: bytes, likely: str) -> str:
    sample = block[:BLOCK_BYTES]
    # A sample cut inside a character would rule out the right encoding.
    while len(block) >= BLOCK_BYTES and not sample[-1:].isascii():
        sample = sample[:-4]
    # Statistics would take some valid UTF-8 for Cyrillic, and a lone ° or £ for half a Korean letter.
    with suppress(UnicodeError):
        if b"\0" not in sample[:64]:
            sample.decode()
            return "utf_8"
    with suppress(UnicodeError):
        if not re.search(rb"\0|^\xff\xfe|^\xfe\xff|[\x80-\xff]{4}", sample):
            sample.decode(likely)
            return likely

    from charset_normalizer import from_bytes

    matches = from_bytes(sample, preemptive_behaviour=False, cp_isolation=[*_USUAL_ENCODINGS, likely])
    if (best := matches.best()) is None:
        raise InputError("the file is in no known format; if it is text, set encoding", field="encoding")
    if best.encoding.startswith(("utf", "ascii")):
        return best.encoding.replace("ascii", "utf_8")
    # A table's few accented letters make sense in several code pages.
    is_tied = any(likely in each.could_be_from_charset and each.chaos <= best.chaos for each in matches)
    return likely if is_tied else best.encoding


def ahead(blocks: Generator[T, None, None]) -> Generator[T, None, None]:
    """Make the next block on another thread while the caller works on this one."""
    with closing(blocks), ThreadPoolExecutor(1, thread_name_prefix="optserve-read") as pool:
        coming = pool.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = pool.submit(next, blocks, None)
            yield block


def whole_lines(blocks: Iterator[bytes], limits: Limits) -> Iterator[memoryview]:
    """Cut blocks anew, so that each ends in a line feed. Only a line that spans blocks is copied."""
    unfinished = bytearray()
    for block in blocks:
        start, stop = block.find(b"\n") + 1, block.rfind(b"\n") + 1
        limits.check("line_bytes", len(unfinished) + (start or len(block)))
        if stop and unfinished:
            yield memoryview(unfinished + block[:start])
            unfinished.clear()
        else:
            start = 0
        if start < stop:
            yield memoryview(block)[start:stop]
        unfinished += block[stop:]
    if unfinished:
        yield memoryview(unfinished + b"\n")
