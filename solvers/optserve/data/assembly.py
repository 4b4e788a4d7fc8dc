"""From stored rows to a design. A whole dataset, a group of its rows and a rank's shard all come this way."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.comm import Comm
from optserve.data import layout
from optserve.data.description import Description
from optserve.data.design import Design, Matrix, Rows, logged
from optserve.data.encoding.cells import Cells
from optserve.data.encoding.counts import Counts
from optserve.data.encoding.encoder import Encoder, TableEncoder
from optserve.data.encoding.inputs import Inputs
from optserve.data.encoding.learning import Learner
from optserve.data.encoding.matrix import MatrixEncoder, is_indexed
from optserve.data.roles import ROW_ROLES, Roles
from optserve.data.selection import Selection, Source
from optserve.data.words import MISSING_WORDS
from optserve.errors import InputError

Slicer = Callable[[str, int, int], NDArray[Any]]  # Part of a stored array, by name.


class Texts:
    """The levels of a table's text columns, each decoded once."""

    def __init__(self, description: Description, stored: Slicer) -> None:
        self._description, self._stored = description, stored
        self._levels: dict[int, list[str]] = {}

    def levels(self, position: int) -> list[str]:
        if position not in self._levels:
            bounds, text = self.packed(position)
            spans, data = pairwise(bounds.tolist()), text.data
            self._levels[position] = [str(data[start:stop], "utf-8") for start, stop in spans]
        return self._levels[position]

    def packed(self, position: int) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        """The levels' bounds in their joined UTF-8 text, and that text."""
        table = self._description.table
        first = sum(each.levels for each in table[:position])
        bounds = self._stored("level_starts", first, first + table[position].levels + 1)
        return bounds - bounds[0], self._stored("level_text", bounds[0], bounds[-1])

    def cells(self, values: Array, positions: Sequence[int], rows: Rows, *, whole: bool = False) -> Cells:
        """`values` has these stored columns, or if `whole`, all of them."""
        names = [self._description.name(position) for position in positions]
        levels = {
            name: self.levels(at) for name, at in zip(names, positions, strict=True) if self._is_text(at)
        }
        return Cells(
            values, dict(zip(names, positions if whole else range(len(names)), strict=True)), levels, rows
        )

    def decoded(self, source: Source | None, values: NDArray[Any]) -> NDArray[Any]:
        """The values, with a text column's codes turned back into its text."""
        if not isinstance(source, int) or not self._is_text(source):
            return values
        levels = self.levels(source)
        # Fixed-width strings sort fastest, but one long cell would widen every row.
        dtype = str if max(map(len, levels), default=0) <= 64 else object
        return np.array(levels, dtype)[values.astype(np.intp)]

    def _is_text(self, position: int) -> bool:
        return bool(self._description.table) and self._description.table[position].type == "text"


class Assembly:
    """Features are made from the stored columns at `positions`, in rows with no gap in those `required`."""

    def __init__(self, description: Description, roles: Roles, selection: Selection, texts: Texts) -> None:
        self._description, self._roles, self._selection, self._texts = description, roles, selection, texts
        self.positions = selection.positions(description.columns)
        if not selection.is_plain and 2 * len(self.positions) >= description.columns:
            self.positions = range(description.columns)  # Encoding makes a copy, so this one is spared.
        self.required = np.array(selection.required, np.intp)
        self.sources: dict[str, Source | None] = {role: getattr(selection, role) for role in ROW_ROLES}
        target, weights, offset, exposure = map(self._name, self.sources.values())
        self._names = target, weights, offset, exposure

    def complete(self, blocks: Iterable[Any]) -> tuple[NDArray[np.bool_] | None, Counts]:
        """Which rows to keep (None for all), given their required columns, and the counts of the others."""
        kept, without_target = [], 0
        for gaps in (np.isnan(dense(block)) for block in blocks):
            kept.append(~gaps.any(axis=1))
            without_target += int(gaps[:, self.required == self._selection.target].sum())
        if not kept:
            return None, Counts()
        whole = np.concatenate(kept)
        if not whole.any():
            cause = "the target" if without_target == len(whole) else "every column that is used"
            raise InputError(f"no row has a value for {cause}", field="missing")
        with_gaps = int(np.count_nonzero(~whole)) - without_target
        return whole, Counts(rows_without_target=without_target, rows_with_gaps=with_gaps)

    def design(
        self,
        X: Matrix,
        vector: Callable[[Source], NDArray[Any]],
        rows: Rows,
        counts: Counts,
        comm: Comm,
        *,
        some: bool = False,
    ) -> Design:
        """X has the stored columns of these rows, and `vector` gives their other roles."""
        y, weights, offset, exposure = (None if at is None else vector(at) for at in self.sources.values())
        with comm.agreeing():
            if not len(rows):
                raise InputError("there are too few rows to give each fit or node one", field="dataset")
            offset = logged(offset, exposure, self._names[-1], rows)
        description, selection = self._description, self._selection
        warnings = [*description.warnings, *selection.warnings]
        if selection.terms is None:
            columns = description.first_index, description.columns, is_indexed(description)
            encoder: Encoder = MatrixEncoder(*self._names, *columns, selection.listed, selection.left_out)
            own = Counts(len(rows))
        else:
            values: Any = X if selection.is_plain and selection.storage == "sparse" else dense(X)
            cells = self._texts.cells(
                values, selection.listed or (), rows, whole=isinstance(self.positions, range)
            )
            encoder = learnt = self._learnt(_weighty(cells, weights, comm), comm, some, warnings)
            with comm.agreeing():
                X, own = learnt.matrix(cells)
        if comm.size > 1:
            own = sum(map(Counts.from_json, comm.gather(own.to_json())), Counts())
        counts = replace(counts + own, unseen=Counter())  # Only rows with no weight can have any.
        y = None if y is None else self._texts.decoded(selection.target, y)
        return Design(
            X, y, weights, offset, encoder, counts, warnings + counts.warnings(encoder.target), rows
        )

    def _learnt(self, cells: Cells, comm: Comm, some: bool, warnings: list[str]) -> TableEncoder:
        table, given = self._description.table, self._description.reading.get("missing_values")
        booleans = [table[at].name for at in self._selection.listed or () if table and table[at].boolean]
        gaps = MISSING_WORDS if given is None else tuple(word.lower() for word in given)
        learner = Learner(cells, self._roles, comm, some, Inputs({}, booleans, gaps))
        terms = learner.terms(self._selection.terms or ())
        warnings += learner.warnings
        return TableEncoder(*self._names, learner.inputs, learner.references, terms)

    def _name(self, source: Source | None) -> str | None:
        if isinstance(source, int):
            return self._description.name(source)
        return source and self._description.vector_names.get(source, source)


def _weighty(cells: Cells, weights: Array | None, comm: Comm) -> Cells:
    """A row with no weight is as good as removed. Weights that are all 0 are refused later."""
    if weights is None or not comm.total(weights.any())[0] or weights.all():
        return cells
    return cells.take(np.flatnonzero(weights))


def dense(matrix: Matrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def as_index(rows: Rows) -> Any:
    return slice(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def features(matrix: Matrix, positions: Rows, rows: Rows | None = None) -> Matrix:
    """A range of positions stands for all the columns."""
    rows = range(matrix.shape[0]) if rows is None else rows
    if isinstance(matrix, np.ndarray) and not isinstance(positions, range):
        X = np.empty((len(rows), len(positions)))
        for block in layout.blocks(len(X), matrix.shape[1]):
            matrix[as_index(rows[block])].take(positions, axis=1, out=X[block], mode="clip")
        return X
    is_whole = isinstance(rows, range) and len(rows) == matrix.shape[0]
    chosen: Any = matrix if is_whole else matrix[as_index(rows)]
    if not isinstance(positions, range):
        chosen = chosen[:, positions.astype(np.int32)]
        chosen.sort_indices()
    return chosen  # type: ignore[no-any-return]


def column(matrix: Matrix, position: int, rows: Rows | None = None) -> Array:
    if isinstance(matrix, np.ndarray):
        return matrix[slice(None) if rows is None else as_index(rows), position].copy()
    return dense(features(matrix, np.array([position]), rows)).ravel()
