"""A term is a product of factors. Its features are each kept cell of levels times each product of curves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.data.encoding import expressions, sql
from optserve.data.encoding.cells import Cells
from optserve.data.encoding.factors import UNSEEN, Categorical, Codes, Factor, Number, Numeric
from optserve.data.encoding.inputs import Inputs

_MOST_TABULATED = 2**20


def cell_keys(factors: Sequence[Categorical], codes: Sequence[Codes]) -> Codes:
    """One number for each row's levels, with the first factor's as its highest digit."""
    keys = codes[0]
    for factor, digits in zip(factors[1:], codes[1:], strict=True):
        keys = np.where((keys < 0) | (digits < 0), UNSEEN, keys * len(factor) + digits)
    return keys


@dataclass
class Term:
    """`keys` rise, and are those of the cells that have features. With no categorical factor it is [0].

    `plain` is the column, if the term is one column of numbers as it stands. A row can have `slots` features.
    """

    factors: Sequence[Factor]
    keys: Sequence[int] = (0,)

    def __post_init__(self) -> None:
        # At once, since a table may have a term for each of thousands of columns, and all of this is needed.
        first = self.factors[0]
        if isinstance(first, Number) and isinstance(first.expression, str) and len(self.factors) == 1:
            self.plain: str | None = first.expression
            self.name, self.columns, self._shape = first.name, [first.expression], [1]
            self.categorical: list[Categorical] = []
            self.numeric: list[Numeric] = [first]
        else:
            self.plain, self.name = None, ":".join(factor.name for factor in self.factors)
            self.columns = [
                name for factor in self.factors for name in expressions.columns(factor.expression)
            ]
            self.categorical = [factor for factor in self.factors if isinstance(factor, Categorical)]
            self.numeric = [factor for factor in self.factors if isinstance(factor, Numeric)]
            self._shape = [len(factor.labels()) for factor in self.numeric]
        self.slots = math.prod(self._shape)
        self.width = len(self.keys) * self.slots

    def labels(self) -> list[str]:
        if len(self.factors) == 1:
            labels = self.factors[0].labels()
            return [labels[key] for key in self.keys] if self.categorical else labels
        own = {factor.name: factor.labels() for factor in self.factors}
        order = [factor.name for factor in (*self.categorical, *self.numeric)]
        every = product(self._cells.tolist(), product(*map(range, self._shape)))
        chosen = (dict(zip(order, (*cell, *curves), strict=True)) for cell, curves in every)
        return [":".join(labels[at[name]] for name, labels in own.items()) for at in chosen]

    def places(self, codes: Sequence[Codes]) -> Codes:
        """Which of the kept cells each row is in, or -1, given the codes of its categorical factors."""
        keys = cell_keys(self.categorical, codes)
        if self._table is not None:
            return self._table.take(keys)
        own = np.append(self.keys, -2).astype(np.intp)
        nearest = np.searchsorted(own[:-1], keys)
        return np.where(own[nearest] == keys, nearest, UNSEEN)

    def values(self, cells: Cells, inputs: Inputs) -> Array | float:
        """The products of the numeric factors, a column for each slot."""
        if not self.numeric:
            return 1.0
        values = self.numeric[0].values(cells, inputs)
        for factor in self.numeric[1:]:
            values = (values[:, :, None] * factor.values(cells, inputs)[:, None]).reshape(len(cells), -1)
        return values

    def sql(self, coefficients: Array, inputs: Inputs) -> str:
        """The sum of its features times these."""
        table = coefficients.reshape(len(self.keys), *self._shape)
        used = np.flatnonzero(table.reshape(len(self.keys), self.slots).any(axis=1))
        leaves = {tuple(self._cells[at].tolist()): _weighed(self.numeric, table[at], inputs) for at in used}
        return _switched(self.categorical, leaves, inputs) if leaves else sql.ZERO

    @cached_property
    def _cells(self) -> NDArray[np.intp]:
        """The codes of each kept cell."""
        if not self.categorical:
            return np.empty((1, 0), np.intp)
        sizes = [len(factor) for factor in self.categorical]
        return np.column_stack(np.unravel_index(np.array(self.keys, np.intp), sizes))

    @cached_property
    def _table(self) -> Codes | None:
        """Its last entry is where UNSEEN leads."""
        size = math.prod(map(len, self.categorical))
        if size > _MOST_TABULATED:
            return None
        table = np.full(size + 1, UNSEEN)
        table[list(self.keys)] = np.arange(len(self.keys))
        return table


def _weighed(factors: Sequence[Numeric], table: Array, inputs: Inputs) -> str:
    if not factors:
        return sql.number(float(table))
    first, *rest = factors
    if not rest:
        return first.sql(table, inputs)
    parts = zip(np.eye(len(table)), table, strict=True)
    return sql.total(
        sql.times(first.sql(unit, inputs), _weighed(rest, part, inputs)) for unit, part in parts if part.any()
    )


def _switched(factors: Sequence[Categorical], leaves: dict[tuple[int, ...], str], inputs: Inputs) -> str:
    if not factors:
        return leaves[()]
    branches: dict[int, dict[tuple[int, ...], str]] = {}
    for cell, leaf in leaves.items():
        branches.setdefault(cell[0], {})[cell[1:]] = leaf
    return factors[0].sql(
        {code: _switched(factors[1:], rest, inputs) for code, rest in branches.items()}, inputs
    )
