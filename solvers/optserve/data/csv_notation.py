"""Works out how a table writes its numbers, from a sample of its cells."""

import re

from optserve.data.csv_cells import INFINITE_WORDS, MISSING_WORDS
from optserve.data.options import ReadOptions
from optserve.errors import InputError

# Loose on purpose: it serves the guesses that are made before the decimal mark is known.
_NUMBER = re.compile(rf"(?i)[-+]?(?:[.,]?\d+(?:[.,']\d+)*\.?(?:e[-+]?\d+)?|{'|'.join(INFINITE_WORDS)})")
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<mark>[.,' ])\d{3}(?P<rest>((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?)"
)
_OTHER = {".": ",", ",": "."}


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return bool(cell) and cell.lower() not in MISSING_WORDS and not is_number(cell)


def number_marks(
    cells: list[tuple[int, str]], separator: str, options: ReadOptions
) -> tuple[str, str | None]:
    """The decimal mark and any thousands mark. Each cell comes with its line."""
    decimals = dict.fromkeys(".,", 0)
    groupings: list[str] = []
    doubtful: dict[str, tuple[int, str]] = {}
    for line, cell in cells:
        if grouped := _GROUPED.fullmatch(cell):
            if grouped["rest"] or grouped["mark"] == "'":
                groupings.append(grouped["mark"])
            else:
                doubtful.setdefault(grouped["mark"], (line, cell))
            cell = cell.replace(grouped["mark"], "")
        if is_number(cell):
            for mark in decimals:
                decimals[mark] += cell.count(mark) == 1
    # A mark that is also seen as a decimal mark groups nothing: 192.168.100.200 beside 0.5 is an address.
    found = (mark for mark in groupings if not decimals.get(mark) and mark != options.decimal)
    thousands = options.thousands or next(found, None)
    if decimal := options.decimal or _OTHER.get(thousands or ""):
        return decimal, thousands
    if any(decimals.values()):
        return max(decimals, key=lambda mark: decimals[mark]), thousands
    # Semicolons come from the countries that write a thousand as 1.000.
    for mark in ",." if separator == ";" else ",":
        if mark in doubtful:
            line, cell = doubtful[mark]
            raise InputError(
                f"line {line}: {cell!r} could be a decimal or a number of thousands; "
                f"set decimal to {mark!r}, or thousands to {mark!r}",
                field="decimal",
            )
    return ".", thousands


def is_marked_number(cell: str) -> bool:
    """Whether a cell that was not read as a number would be one with other marks."""
    return bool(re.search("[.,' ]", cell)) and (is_number(cell) or _GROUPED.fullmatch(cell) is not None)
