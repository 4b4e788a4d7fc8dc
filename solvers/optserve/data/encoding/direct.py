"""Encodes many rows in one compiled pass, if each term is just a column of numbers or of text."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from optserve.arrays import Array, frozen
from optserve.data.design import Matrix
from optserve.data.encoding.cells import Cells
from optserve.data.encoding.counts import Counts
from optserve.data.encoding.factors import UNSEEN, Levels
from optserve.data.encoding.terms import Term
from optserve.jit import kernel

FEWEST_ROWS = 50_000  # Fewer do not repay loading the kernel.


def applies(terms: Sequence[Term], cells: Cells) -> bool:
    def is_direct(term: Term) -> bool:
        if term.plain is not None:
            return term.plain not in cells.levels
        is_text = len(term.factors) == 1 and isinstance(term.factors[0], Levels) and term.name in cells.levels
        return is_text and len(cells.levels[term.name]) <= len(cells)

    return len(cells) >= FEWEST_ROWS and all(map(is_direct, terms))


def matrix(terms: Sequence[Term], cells: Cells, means: Mapping[str, float]) -> tuple[Matrix, Counts]:
    """Each term has a table: a number's one feature, or that of each stored level and lastly of a gap."""
    *starts, width = accumulate((term.width for term in terms), initial=0)
    columns, tables, codes = [term.columns[0] for term in terms], [], {}
    for term, name, start in zip(terms, columns, starts, strict=True):
        places = np.zeros(1, np.intp)
        if isinstance(factor := term.factors[0], Levels):
            codes[name] = np.array([factor.code(cell, cells.gaps) for cell in (*cells.levels[name], None)])
            places = term.places([codes[name]])
        tables.append(np.where(places < 0, -1, start + places))
    bounds = np.cumsum([0, *map(len, tables)], dtype=np.uint64)
    fills = np.array([means[term.plain] if term.plain is not None else np.nan for term in terms])
    stored = np.array([cells.places[name] for name in columns], np.uint64)
    data, indices = np.empty(len(cells) * len(terms)), np.empty(len(cells) * len(terms), np.int32)
    values = frozen(np.ascontiguousarray(cells.values))
    indptr, tallies = _encode(values, stored, fills, bounds, np.concatenate(tables), data, indices)

    counts = Counts(len(cells))
    for term, name, tally in zip(terms, columns, np.split(tallies, bounds[1:-1].tolist()), strict=True):
        found = [(counts.filled, tally[-1])]
        if isinstance(factor := term.factors[0], Levels):
            unseen = codes[name] == UNSEEN
            gaps = (codes[name] == factor.missing) & ~unseen
            found = [(counts.unseen, tally[unseen].sum()), (counts.missing_levels, tally[gaps].sum())]
        for counter, count in found:
            if count:
                counter[name] = int(count)
    return csr_array((data[: indptr[-1]], indices[: indptr[-1]], indptr), (len(cells), width)), counts


@kernel
def _encode(
    values: Array,
    columns: NDArray[Any],
    fills: Array,
    bounds: NDArray[Any],
    features: NDArray[Any],
    data: Array,
    indices: NDArray[np.int32],
) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """The rows' starts, and a count of each level and of each number's gaps. A text column's fill is NaN."""
    indptr, tallies = np.zeros(len(values) + 1, np.int32), np.zeros(len(features), np.int64)
    count = np.uint64(0)  # Unsigned positions are spared the check for negative ones.
    for i in range(len(values)):
        row = values[i]
        for term in range(len(columns)):
            x, entry = row[columns[term]], bounds[term]
            if np.isnan(fills[term]):
                entry = bounds[term + 1] - np.uint64(1) if np.isnan(x) else entry + np.uint32(x)
                tallies[entry] += 1
                x = 1.0
            elif np.isnan(x):
                tallies[entry] += 1
                x = fills[term]
            data[count], indices[count] = x, features[entry]
            count += np.uint64((features[entry] >= 0) & (x != 0))
        indptr[i + 1] = count
    return indptr, tallies
