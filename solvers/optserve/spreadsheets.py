"""Keeps users' text from running as a formula when an exported CSV file is opened."""

import re

# Spreadsheets pass over leading blanks, and some read the full-width signs as the plain ones.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def inert(text: str) -> str:
    """The text, behind an apostrophe if it could start a formula. A label such as -1 stays as it is."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
