"""Encodes each group's rows as a fit of that group alone would, among the features of the whole table."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from optserve.data.dataset import Dataset
from optserve.data.design import Design
from optserve.data.encoding.encoder import TableEncoder
from optserve.data.encoding.factors import Levels, Number
from optserve.data.encoding.terms import Term
from optserve.data.roles import Roles
from optserve.errors import InputError

Faults = dict[int, str]  # Why a group cannot be encoded, by its code.


def by_group(
    dataset: Dataset, roles: Roles, whole: Design, codes: NDArray[np.intp], stopped: Callable[[], bool]
) -> tuple[Design, Faults]:
    """`codes` has the group of each of the whole design's rows."""
    encoder = whole.encoder
    if not isinstance(encoder, TableEncoder):
        return whole, {}
    if all(_is_simple(term, encoder) for term in encoder.terms):
        return _all_at_once(dataset, whole, encoder, codes)
    return _one_by_one(dataset, roles, whole, codes, stopped)


def lacked(design: Design, codes: NDArray[np.intp], count: int) -> NDArray[np.bool_]:
    """For each group and feature, whether that is a level's which the group alone would not have."""
    terms = design.encoder.terms if isinstance(design.encoder, TableEncoder) else []
    if not any(term.categorical for term in terms):
        return np.zeros((count, len(design.features)), np.bool_)
    weights = np.ones(len(codes)) if design.weights is None else design.weights
    members = sparse.csr_array((weights, (codes, np.arange(len(codes)))), shape=(count, len(codes)))
    of_levels = np.repeat([bool(term.categorical) for term in terms], [term.width for term in terms])
    return np.asarray(of_levels & ((members @ abs(sparse.csr_array(design.X))).toarray() == 0))


def _is_simple(term: Term, encoder: TableEncoder) -> bool:
    """Whether it learns no more than the means that fill gaps, or one column's levels."""
    first, *others = term.factors
    if isinstance(first, Levels):
        return not others and first.name not in encoder.reading.means
    return all(isinstance(factor, Number) for factor in term.factors)


def _all_at_once(
    dataset: Dataset, whole: Design, encoder: TableEncoder, codes: NDArray[np.intp]
) -> tuple[Design, Faults]:
    """Edits the cells, so that the whole table's encoder makes each group's own features of them."""
    referring = [term for term in encoder.terms if term.categorical and term.width < len(term.categorical[0])]
    if not (whole.counts.filled or referring):
        return whole, {}
    cells, count = dataset.cells(encoder.inputs, whole.rows), int(codes.max()) + 1
    cells = replace(cells, values=np.require(cells.values, requirements=["O", "W"]))
    counted = np.ones(len(codes), np.bool_) if whole.weights is None else whole.weights != 0
    faults: Faults = {}
    warnings = []
    for name in whole.counts.filled:
        column = cells.column(name)
        gaps = np.isnan(column)
        known = counted & ~gaps
        sums, sizes = (np.bincount(codes[known], each, count) for each in (column[known], None))
        column[gaps] = np.where(sizes, sums / np.maximum(sizes, 1), np.nan)[codes[gaps]]
        empty = np.unique(codes[counted & np.isnan(column)]).tolist()
        faults |= dict.fromkeys(empty, f"column {name!r} is empty in every row that has a target")
    for term in referring:
        (factor,) = term.categorical
        levels = factor.codes(cells, encoder.reading)
        is_reference = counted & (term.places([levels]) < 0)
        lacking = counted & (np.bincount(codes[is_reference], minlength=count) == 0)[codes]
        if lacking.any():
            first, column = np.full(count, len(factor)), cells.column(factor.name)
            np.minimum.at(first, codes[lacking], levels[lacking])
            column[lacking & (levels == first[codes])] = column[is_reference.argmax()]
            warnings.append(
                f"{np.count_nonzero(first < len(factor)):,} groups lack the reference level of "
                f"{factor.name!r}, so each has its own first level as the reference"
            )
    X = encoder.matrix(cells)[0] if whole.counts.filled or warnings else whole.X
    return replace(whole, X=X, warnings=[*whole.warnings, *warnings]), faults


def _one_by_one(
    dataset: Dataset, roles: Roles, whole: Design, codes: NDArray[np.intp], stopped: Callable[[], bool]
) -> tuple[Design, Faults]:
    order, numbers = np.argsort(codes, kind="stable"), np.asarray(whole.rows)
    faults: Faults = {}
    parts, borrowing = [], 0
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        if stopped():
            return whole, faults
        try:
            own = dataset.design(roles, numbers[rows])
        except InputError as error:
            faults[int(codes[rows[0]])] = str(error)
            continue
        X, places = own.X, whole.features.locate(own.features)
        if (places < 0).any():
            X, places, borrowing = whole.X[rows], np.arange(len(whole.features)), borrowing + 1
        entries = sparse.coo_array(X)
        parts.append((entries.data, rows[entries.row], places[entries.col]))
    if not parts:
        return whole, faults
    values, owners, columns = (np.concatenate(each) for each in zip(*parts, strict=True))
    joined: Any = sparse.csr_array((values, (owners, columns)), shape=whole.X.shape)
    warning = (
        f"{borrowing:,} groups are encoded like the whole table, since alone they would have other features, "
        "as quantile bins do"
    )
    warnings = [*whole.warnings, *[warning] * bool(borrowing)]
    return replace(
        whole, X=joined if sparse.issparse(whole.X) else joined.toarray(), warnings=warnings
    ), faults
