"""Learns an encoder from the training rows, which ranks may share. Their order does not matter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from optserve.arrays import Array
from optserve.comm import Comm
from optserve.data import layout
from optserve.data.encoding import curves, expressions
from optserve.data.encoding.cells import Cells, column_sums
from optserve.data.encoding.factors import (
    MISSING_LABEL,
    UNSEEN,
    Bins,
    Categorical,
    Factor,
    Level,
    Levels,
    Number,
    computed,
    in_order,
    label,
)
from optserve.data.encoding.formulas import Piece
from optserve.data.encoding.inputs import Inputs
from optserve.data.encoding.terms import Term, cell_keys
from optserve.data.roles import Roles
from optserve.errors import InputError
from optserve.features import listing


@dataclass
class Learner:
    """If the rows are only `some` of a table's, a chosen reference level may well be absent from them."""

    cells: Cells
    roles: Roles
    comm: Comm
    some: bool
    inputs: Inputs  # Its means are filled in.
    references: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def terms(self, asked: Sequence[Sequence[Piece]]) -> list[Term]:
        pieces = {piece.name: piece for term in asked for piece in term}
        numeric = [piece.expression for piece in pieces.values() if piece.function != "C"]
        self._learn_means(list(dict.fromkeys(name for each in numeric for name in expressions.columns(each))))
        self._factors = {name: self._factor(piece) for name, piece in pieces.items()}
        self._chosen = {
            p.name: p.arguments[0][1] for term in asked for p in term if p.function == "C" and p.arguments
        }
        # Each set of factors whose product the terms so far can express. The empty one is a constant.
        self._spanned: set[frozenset[str]] = {frozenset()} if self.roles.intercept else set()
        return [self._term([self._factors[piece.name] for piece in term]) for term in asked]

    @cached_property
    def _sums(self) -> Array:
        """Of each column; NaN if it has a gap."""
        return column_sums(self.cells.values)

    def _learn_means(self, names: list[str]) -> None:
        cells = self.cells
        sums = self._sums[[cells.places[name] for name in names]]
        counts = np.full(len(names), float(len(cells)))
        for at in np.flatnonzero(np.isnan(sums)):
            values = cells.column(names[at])
            sums[at], counts[at] = np.nansum(values), np.count_nonzero(~np.isnan(values))
        sums, counts = self.comm.all_reduce(np.array([sums, counts]))
        for at in np.flatnonzero(counts == 0):
            message = f"column {names[at]!r} is empty in every row that has a target; add it to exclude"
            raise InputError(message, field="features")
        for at in np.flatnonzero(~np.isfinite(sums)):
            raise InputError(
                f"column {names[at]!r} has values that are too large to add up", field="features"
            )
        self.inputs.means.update(zip(names, (sums / counts).tolist(), strict=True))

    def _factor(self, piece: Piece) -> Factor:
        if piece.function is None:
            return Number(piece.name, piece.expression)
        if piece.function == "C":
            return Levels(piece.name, self._levels(piece.name))
        if piece.function != "bin":
            return curves.learn(piece, self._sorted(piece))
        edges = piece.arguments[0][1]
        if isinstance(edges, int):
            # Edges that are values of the column make short names, and leave no bin empty.
            x = self._sorted(piece)
            edges = np.unique(np.quantile(x, np.arange(1, edges) / edges, method="inverted_cdf"))
            edges = edges[edges < x[-1]]
        return Bins(piece.name, piece.expression, [float(edge) for edge in edges])

    def _sorted(self, piece: Piece) -> Array:
        with self.comm.agreeing() as lengths:
            x = computed(piece.name, piece.expression, self.cells, self.inputs)
            lengths.append(len(x))
        return np.sort(self.comm.joined(x, lengths) if self.comm.size > 1 else x)

    def _levels(self, name: str) -> list[Level]:
        if (texts := self.cells.levels.get(name)) is not None:
            codes = self._union(self._present(name))
            gap = codes[-1] == len(texts)
            return [*in_order([texts[code] for code in codes[: len(codes) - gap]]), *[None] * gap]
        values = np.unique(self.cells.column(name))
        (gaps,) = self.comm.total(np.isnan(values).any())
        return [*self._union(values[~np.isnan(values)].tolist()), *[None] * bool(gaps)]

    def _present(self, name: str) -> list[int]:
        """The codes that occur. The first rows often have them all."""
        seen = np.zeros(len(self.cells.levels[name]) + 1, np.bool_)
        seen[-1] = np.isnan(self._sums[self.cells.places[name]])
        for block in layout.blocks(len(self.cells), 64):
            seen[self.cells.take(block).codes(name)] = True
            if seen[:-1].all():
                break
        present: list[int] = np.flatnonzero(seen).tolist()
        return present

    def _union(self, own: list[Any]) -> list[Any]:
        """Of every rank's rising values."""
        return sorted(set().union(*self.comm.gather(own))) if self.comm.size > 1 else own

    def _term(self, factors: list[Factor]) -> Term:
        """A factor loses its reference level if the term without that factor is already spanned, as in R."""
        term = Term(factors)
        names, categorical = frozenset(factor.name for factor in factors), term.categorical
        if not categorical:
            self._spanned.add(names)
            return term
        keys = self._seen(categorical)
        digits = np.unravel_index(keys, [len(factor) for factor in categorical])
        kept, rest = np.ones(len(keys), np.bool_), names - {factor.name for factor in categorical}
        for factor, codes in zip(categorical, digits, strict=True):
            is_spanned = names - {factor.name} in self._spanned
            if (is_spanned and self._drops(term, factor)) or (
                len(factors) == 1 and factor.name in self._chosen
            ):
                kept &= codes != self._reference(factor, int(codes.min()))
        if kept.all() and rest in self._spanned and self._drops(term, categorical[0]):
            kept[0] = False  # The cells add up to what is already there.
        elif kept.all():
            self._spanned |= {rest, *(names - {factor.name} for factor in categorical)}
        self._spanned.add(names)
        return Term(factors, keys[kept].tolist())

    def _drops(self, term: Term, factor: Categorical) -> bool:
        roles = self.roles
        if factor.name in self._chosen or roles.drop_first is not None:
            return factor.name in self._chosen or bool(roles.drop_first)
        return not roles.ridge or not {term.name, *term.columns}.isdisjoint(roles.unpenalised)

    def _seen(self, factors: list[Categorical]) -> Any:
        if len(factors) == 1 and isinstance(factors[0], Levels):
            return np.arange(len(factors[0]))
        if math.prod(map(len, factors)) > 2**62:
            names = listing([factor.name for factor in factors])
            raise InputError(f"the interaction of {names} has too many cells to number", field="formula")
        with self.comm.agreeing():
            keys = cell_keys(factors, [factor.codes(self.cells, self.inputs) for factor in factors])
        return np.array(self._union(np.unique(keys).tolist()))

    def _reference(self, factor: Categorical, first: int) -> int:
        if not isinstance(factor, Levels):
            self.references[factor.name] = factor.labels()[first].removeprefix(f"{factor.name}=")
            return first
        chosen = self._chosen.get(factor.name, factor.levels[0])
        code = factor.code(chosen)
        code = factor.missing if code == UNSEEN and chosen == MISSING_LABEL else code
        if code == UNSEEN:
            absent = f"column {factor.name!r} has no level {chosen!r:.60} in the rows that are fitted"
            if not self.some:
                levels = listing([label(level) for level in factor.levels])
                raise InputError(f"{absent}; its levels are {levels}", field="reference")
            code, self._chosen[factor.name] = 0, factor.levels[0]
            self.warnings.append(f"{absent}, so its reference is {label(factor.levels[0])!r}")
        self.references[factor.name] = label(factor.levels[code])
        return code
