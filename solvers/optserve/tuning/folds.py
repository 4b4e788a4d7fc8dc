"""Deals rows, or whole groups of them, into folds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.errors import InputError


def deal(
    count: int, folds: int, seed: int, strata: Array | None, groups: NDArray[np.intp] | None
) -> NDArray[np.intp]:
    """Each row's fold. Rows or groups are lined up by stratum, or else by size, and dealt out in rounds."""
    rng, owners = (
        np.random.default_rng(seed),
        None if groups is None else np.unique(groups, return_inverse=True)[1],
    )
    units = count if owners is None else int(owners.max()) + 1
    if units < folds:
        things = "rows" if owners is None else "groups"
        raise InputError(f"{units:,} {things} cannot fill {folds:,} folds; ask for fewer", field="folds")
    order = rng.permutation(units)
    key: NDArray[Any] | None = strata
    if owners is not None:
        sizes = np.bincount(owners)
        key = -sizes if strata is None else np.bincount(owners, strata) / sizes
    hands = np.arange(units) % folds
    if key is not None:
        order = order[np.argsort(key[order], kind="stable")]
        if owners is not None or len(np.unique(key)) > units / folds:
            # With keys that rise all the way, a fixed order of dealing would favour the same fold each round.
            hands = rng.permuted(np.tile(np.arange(folds), (-(-units // folds), 1)), axis=1).ravel()[:units]
    dealt = np.empty(units, np.intp)
    dealt[order] = hands
    return dealt if owners is None else dealt[owners]
