"""How a model reads the columns that it is given."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from optserve.arrays import Array
from optserve.data.encoding import sql
from optserve.data.encoding.cells import Cells
from optserve.data.words import PADDING


@dataclass(frozen=True)
class Inputs:
    """`means` fill numeric columns, `booleans` hold true and false, and `gaps` spell a missing cell."""

    means: dict[str, float]
    booleans: Sequence[str]
    gaps: Sequence[str]

    def filled(self, cells: Cells, column: str) -> Array:
        values = cells.numbers(column)
        return np.where(np.isnan(values), self.means[column], values)

    def filled_sql(self, column: str) -> str:
        return f"COALESCE({self.number_sql(column)}, {sql.number(self.means[column])})"

    def number_sql(self, column: str) -> str:
        """NULL for a gap."""
        if column in self.booleans:
            return sql.double(
                f"CASE CAST({sql.name(column)} AS BOOLEAN) WHEN TRUE THEN 1 WHEN FALSE THEN 0 END"
            )
        cell = sql.cell(column)
        for number in Cells.numbers_among(self.gaps):
            cell = f"NULLIF({cell}, {sql.number(number)})"
        return cell

    def text_sql(self, column: str) -> str:
        return f"TRIM(CAST({sql.name(column)} AS VARCHAR), {sql.text(PADDING)})"

    def is_gap_sql(self, column: str) -> str:
        """Of a column of text."""
        words = ", ".join(map(sql.text, ["", *self.gaps]))
        return f"COALESCE(LOWER({self.text_sql(column)}), '') IN ({words})"
