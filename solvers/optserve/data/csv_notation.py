"""Works out how a table writes its numbers, from a sample of its cells."""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from optserve.data.options import ReadOptions
from optserve.data.words import INFINITE_WORDS, MISSING_WORDS
from optserve.errors import InputError

_INFINITE = "|".join(map(re.escape, INFINITE_WORDS))
# Loose on purpose: it serves the guesses that are made before the decimal mark is known.
_NUMBER = re.compile(rf"(?i)[-+]?[.,]?\d+(?:[.,']\d+)*\.?(?:e[-+]?\d+)?|{_INFINITE}")
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<mark>[.,' ])\d{3}(?P<rest>((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?)"
)
_GROUPED_LINE = re.compile(rf"\n{_GROUPED.pattern}(?=\n)")
_DECIMAL_LINE = {mark: re.compile(rf"\n[-+]?(?=.?\d)\d*[{mark}]\d*(?:[eE][-+]?\d+)?(?=\n)") for mark in ".,"}
_OTHER = {".": ",", ",": "."}


def plain(text: str) -> str:
    """With the typographers' spaces and minus sign, which the kernels also take, made ordinary."""
    return text.replace("\xa0", " ").replace("\u202f", " ").replace("\u2212", "-")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_number_with_comma(cell: str) -> bool:
    return "," in cell and bool(_DECIMAL_LINE[","].match(f"\n{cell}\n") or _GROUPED.fullmatch(cell))


def is_word(cell: str) -> bool:
    return bool(cell) and cell.lower() not in MISSING_WORDS and not is_number(cell)


def number_marks(
    cells: Iterable[str],
    line_of: Callable[[str], int],
    doubted: str,
    options: ReadOptions,
    usual: dict[str, Any],
) -> tuple[str, str | None]:
    """The decimal mark and any thousands mark. `usual` has those to take where the cells leave it open.

    With nothing else to go by, a number such as 1,200 is refused if its mark is among the `doubted`.
    """
    groupings: list[str] = []
    doubtful: dict[str, str] = {}
    text = "\n".join(["", *cells, ""])
    for grouped in _GROUPED_LINE.finditer(text):
        if grouped["rest"] or grouped["mark"] in "' ":
            groupings.append(grouped["mark"])
        else:
            doubtful.setdefault(grouped["mark"], grouped[0].strip())
    if groupings or doubtful:
        text = _GROUPED_LINE.sub(lambda grouped: grouped[0].replace(grouped["mark"], ""), text)
    commas = len(_DECIMAL_LINE[","].findall(text)) if "," in text else 0
    decimals = {".": len(list(islice(_DECIMAL_LINE["."].finditer(text), commas + 1))), ",": commas}
    # A mark that is also seen as a decimal mark groups nothing: 192.168.100.200 beside 0.5 is an address.
    groupings.sort(key=str.isspace)  # Spaces may be in codes, such as telephone numbers.
    found = (mark for mark in groupings if not decimals.get(mark) and mark != options.decimal)
    thousands = options.thousands or next(found, None)
    decimal = options.decimal or _OTHER.get(thousands or "")
    if not decimal and any(decimals.values()):
        decimal = max(decimals, key=lambda mark: decimals[mark])
    if usual.get("decimal") and decimal in (None, usual["decimal"]):
        return usual["decimal"], thousands or usual.get("thousands")
    for mark in "" if decimal else doubted:
        if cell := doubtful.get(mark):
            raise InputError(
                f"line {line_of(cell)}: {cell!r} could be a decimal or a number of thousands; "
                f"set decimal to {mark!r}, or thousands to {mark!r}",
                field="decimal",
            )
    return decimal or ".", thousands


def is_marked_number(cell: str) -> bool:
    """Whether a cell that was not read as a number would be one with other marks."""
    return bool(re.search("[.,' ]", cell)) and (is_number(cell) or _GROUPED.fullmatch(cell) is not None)
