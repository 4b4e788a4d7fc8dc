"""The terms that a request asks of a table, worked out from its description alone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from optserve.data import identifiers
from optserve.data.description import Column
from optserve.data.encoding import expressions
from optserve.data.encoding.formulas import Piece
from optserve.errors import InputError
from optserve.features import listing

Asked = tuple[tuple[Piece, ...], ...]

MOST_SLOTS = 20_000  # Entries in one row, beyond one for each column.
_UNCOUNTED_LEVELS = 10


@dataclass(frozen=True)
class Table:
    """If `takes_text`, text columns are categoricals without being listed, and ids are left out."""

    columns: Mapping[str, Column]
    rows: int
    categorical: frozenset[str]
    takes_text: bool

    def identifiers(self, names: Sequence[str]) -> list[str]:
        """Those of these columns to leave out."""
        unasked = [name for name in names if self.takes_text and name not in self.categorical]
        return [name for name in unasked if self._is_identifier(name)]

    def warnings(self, left_out: Sequence[str], kept: Sequence[str]) -> list[str]:
        """About the columns that the request did not name."""
        doubts: dict[str, list[str]] = {}
        for name in (name for name in kept if name not in self.categorical):
            column = self.columns[name]
            # Points and payoffs may well be distinct whole numbers.
            is_asked = self.takes_text or self._is_identifier(name)
            if is_asked and (doubt := identifiers.doubt(column, self.rows)):
                doubts.setdefault(doubt, []).append(name)
        advice = "add an id to exclude, and a code to categorical; listing features ends this warning"
        warnings = [
            f"used as features, though {why}: {listing(names)}; {advice}" for why, names in doubts.items()
        ]
        if left_out:
            why = "left out as ids, since most rows have a value of their own"
            warnings.insert(0, f"{why}: {listing(left_out)}; to use one, list it in features or categorical")
        return warnings

    def typed(self, terms: Asked, references: Mapping[str, Any]) -> Asked:
        """With each column that is categorical marked so, and given its reference level."""
        if not references and self._are_numbers(terms):
            return terms
        typed = tuple(
            tuple(dict.fromkeys(self._typed(piece, references) for piece in term)) for term in terms
        )
        meanings: dict[str, object] = {}
        for piece in (piece for term in typed for piece in term):
            meaning = piece.expression, piece.function
            if meanings.setdefault(piece.name, meaning) != meaning:
                message = (
                    f"the formula uses {piece.name!r} in two senses; write I({piece.name}) for the number"
                )
                raise InputError(message, field="formula")
        if others := [name for name in references if meanings.get(name) != (name, "C")]:
            message = f"only a categorical feature has a reference level, unlike {listing(others)}"
            raise InputError(f"{message}; for a column of numbers, add it to categorical", field="reference")
        return tuple({frozenset(piece.name for piece in term): term for term in typed}.values())

    def size(self, terms: Asked) -> tuple[int, int]:
        """At most about this many features, and this many entries in a row."""
        if self._are_numbers(terms):
            return len(terms), len(terms)
        features = slots = 0
        for term in terms:
            own = math.prod(_curves(piece) for piece in term if not piece.is_categorical)
            cells = math.prod(self._levels(piece) for piece in term if piece.is_categorical)
            features, slots = features + own * min(cells, self.rows), slots + own
        if slots > (most := MOST_SLOTS + len(self.columns)):
            message = f"the formula gives each row {slots:,} entries, and the limit is {most:,}"
            raise InputError(f"{message}; use fewer interactions or smaller splines", field="formula")
        return features, slots

    def _are_numbers(self, terms: Asked) -> bool:
        """Whether each is a column of numbers as it stands, as in most tables with thousands of them."""
        return are_plain(terms) and all(
            self.columns[piece.name].type == "number" and piece.name not in self.categorical
            for (piece,) in terms
        )

    def _is_identifier(self, name: str) -> bool:
        # pandas and R write the rows' numbers first, under an empty name, which is read as its position.
        is_unnamed = (
            name == "0" == next(iter(self.columns)) and "1" not in self.columns and len(self.columns) > 1
        )
        column = replace(self.columns[name], name="unnamed") if is_unnamed else self.columns[name]
        return identifiers.is_identifier(column, self.rows)

    def _typed(self, piece: Piece, references: Mapping[str, Any]) -> Piece:
        columns = [self.columns[name] for name in expressions.columns(piece.expression)]
        is_plain = piece.function is None and piece.expression == piece.name
        if is_plain and (piece.name in self.categorical or (self.takes_text and columns[0].type == "text")):
            piece = replace(piece, function="C")
        if piece.function != "C":
            for column in (column for column in columns if column.type == "text"):
                way_out = (
                    "add it to exclude, or to categorical" if is_plain else "use it as a factor of its own"
                )
                raise InputError(
                    f"{'features' if is_plain else piece.name} must be numbers, but column {column.name!r} "
                    f"holds text such as {column.example!r}; {way_out}",
                    field="features" if is_plain else "formula",
                )
            return piece
        if not columns[0].coded:
            message = f"column {piece.name!r} has too many distinct values to be a categorical; exclude it"
            raise InputError(message, field="features")
        if piece.name in references:
            return replace(piece, arguments=(("reference", references[piece.name]),))
        return piece

    def _levels(self, piece: Piece) -> int:
        if piece.function == "bin":
            bins = piece.arguments[0][1]
            return bins if isinstance(bins, int) else len(bins) + 1
        column = self.columns[piece.name]
        return (column.levels or column.distinct or _UNCOUNTED_LEVELS) + bool(column.missing)


def are_plain(terms: Asked) -> bool:
    """Whether each is one column, with nothing done to it."""
    return all(
        len(term) == 1 and term[0].function is None and term[0].expression == term[0].name for term in terms
    )


def _curves(piece: Piece) -> int:
    given = dict(piece.arguments)
    if piece.function in ("bs", "cr"):
        return int(given.get("df") or len(given.get("knots", ())) + given.get("degree", 3))
    return int(given.get("degree", 1))
