"""Writing to the terminal. Names and messages hold users' text, so all of it goes through `safe`."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

LONGEST_CELL = 60


def safe(text: object) -> str:
    """With control characters, and those that turn text around, spelt out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def say(*lines: object) -> None:
    print(*map(safe, lines), sep="\n", flush=True)


def note(line: object) -> None:
    """What is not the command's result goes to stderr."""
    print(safe(line), file=sys.stderr, flush=True)


def say_json(document: object) -> None:
    print(json.dumps(document, indent=2), flush=True)


def pour(lines: Iterable[bytes]) -> None:
    """Print a file: exactly as it is, unless that is to a terminal."""
    if sys.stdout.isatty():
        for line in lines:
            say(line.decode(errors="replace").rstrip("\r\n"))
    else:
        sys.stdout.buffer.writelines(lines)


def explained(terms: Iterable[tuple[str, str]]) -> Iterator[str]:
    width = min(shutil.get_terminal_size().columns, 110)
    for term, meaning in terms:
        yield from textwrap.wrap(
            f"{term:23} {meaning}", width, initial_indent="  ", subsequent_indent=" " * 26
        )


def table(rows: Iterable[Sequence[object]], indent: str = "") -> list[str]:
    """Lines with their columns aligned. Only the last column may be long."""
    cells = [[*(_clipped(cell(value)) for value in row[:-1]), cell(row[-1])] for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells]


def cell(value: object) -> str:
    return "-" if value is None else f"{value:.7g}" if isinstance(value, float) else safe(value)


def _clipped(text: str) -> str:
    return text if len(text) <= LONGEST_CELL else f"{text[: LONGEST_CELL - 3]}..."


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:,.1f} s"


def small(number: float | None) -> str:
    return "-" if number is None else f"{number:.1e}"
