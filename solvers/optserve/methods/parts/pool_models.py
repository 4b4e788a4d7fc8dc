"""Minimises the quadratic models on a pool of columns, by sweeps or on a Hessian, as their costs suggest.

Times are rough nanoseconds, as in `costs`.
"""

import math
from collections.abc import Callable

import numpy as np

from optserve import threads
from optserve.arrays import Array
from optserve.matrices.column_copies import Store
from optserve.methods.parts import column_sweeps, faces, stored_grams
from optserve.methods.parts.lasso import LEAST_CURVATURE
from optserve.methods.parts.lasso_kernels import Positions
from optserve.methods.parts.stored_rows import Model

_NONE = np.empty(0, np.int64)
_NO_BLOCK = column_sweeps.no_block()
_LARGEST_HESSIAN = 4000
_LOOK = 2e8  # The time between two looks at the clock.
_VISIT = 50  # The time that a sweep spends on a column, apart from its entries.
_SLOW = 5  # Sweeps a digit, beyond which sparse columns get a block.
_BLOCK_SHARE = 0.15  # Of a sweep's time, for the block's columns.
_SWEEPS_TO_FIND, _SWEEPS_ON_BLOCK = 8, 16  # Then the block is chosen anew.


class Minimiser:
    """It keeps the weighed columns, and a Hessian with its factor, until it is told to `forget` them."""

    def __init__(
        self, store: Store, height: int, own: int, lasting: bool, pace: float, late: Callable[[], bool]
    ) -> None:
        """`own` counts the intercept. A Hessian that is `lasting` is given room for more members."""
        self.store, self.height, self.own, self.lasting, self.late = store, height, own, lasting, late
        self.pace = pace  # The sweeps that a digit has taken.
        self.built: Positions = _NONE  # The Hessian's members.
        self._weighed = column_sweeps.unweighed(store, height)
        self._roots: Array | None = None
        self._heat = np.zeros(len(store[0]))  # How much each column has been moving when sweeps were slow.

    def forget(self) -> None:
        self._roots, self.built = None, _NONE

    def members(self, wanted: Positions) -> Positions:
        """These, which rise; or, if the Hessian has room for them, its members and then the rest of these."""
        if len(built := self.built):
            is_new = np.ones(max(wanted[-1], built.max()) + 1, np.bool_)
            is_new[built] = False
            if len(grown := np.concatenate([built, wanted[is_new[wanted]]])) <= len(self._matrix):
                return grown
            self.built = _NONE
        return wanted

    def minimise(
        self, members: Positions, model: Model, curvatures: Array, units: Array, accuracy: float
    ) -> float:
        """Find the goal, but for the share `accuracy` of the residual. Returns the entries read."""
        (starts, rows, _), size = self.store, len(members)
        if len(rows):
            entries = float((starts[members + 1] - starts[members]).sum())
            sweep, gram = entries + _VISIT * size + 2 * self.height, entries * (5 + entries / self.height)
        else:
            entries = float(size * self.height)
            sweep, gram = 0.1 * entries + _VISIT * size + 1000, entries * (0.3 + size / 30)
        price = (gram + size**3 / 30 + 8 * size**2) / sweep  # Of a Hessian, in sweeps.
        is_dearer = size > _LARGEST_HESSIAN or price > self.pace * -math.log10(max(accuracy, 1e-6))
        if is_dearer and not len(self.built):
            most = int(min(max(price, 10), 20 + _LOOK / sweep))
            return entries + self._by_sweeps(members, model, curvatures, sweep, most, accuracy)
        self.pace *= 0.9  # In time, the sweeps get another try.
        self._by_faces(members, model, curvatures, units, accuracy)
        return entries

    def _by_sweeps(
        self, members: Positions, model: Model, curvatures: Array, sweep: float, most: int, accuracy: float
    ) -> float:
        if self._roots is None:
            self._roots = np.sqrt(curvatures)
            self._weighed.norms.fill(-1.0)
        store, roots, weighed, columns = self.store, self._roots, self._weighed, members[self.own :]
        threads.split(
            lambda a, b: column_sweeps.weigh(store, columns[a:b], roots, weighed), len(columns), 4 * sweep
        )
        block, is_sparse = _NO_BLOCK, len(store[1]) > 0
        if is_sparse:
            block = self._block(members, curvatures, sweep)
            most = min(most, _SWEEPS_ON_BLOCK if len(block.places) else _SWEEPS_TO_FIND)
        intercept, limits = (self.own, float(curvatures.sum())), (most, accuracy**2, 0.0)
        _, self.pace, read = column_sweeps.sweep(
            weighed, members, self.height, intercept, model, block, limits
        )
        if is_sparse and self.pace > _SLOW and (total := block.heat.sum()):
            self._heat *= 0.7
            self._heat[members] += block.heat / total
        return read

    def _block(self, members: Positions, curvatures: Array, sweep: float) -> column_sweeps.Block:
        """In sparse data a few columns, which share their rows, often cause all the delay."""
        starts, places = self.store[0], self._heat[members].nonzero()[0]
        if len(places):
            warm, most = members[places], min(int(0.3 * math.sqrt(sweep)), len(places))
            costs = starts[warm + 1] - starts[warm] + float(_VISIT)
            ranks = -self._heat[warm] / costs
            best = ranks.argpartition(most - 1)[:most]
            best = best[ranks[best].argsort()]
            places = np.sort(places[best[costs[best].cumsum() <= _BLOCK_SHARE * sweep]])
        gram = np.empty((len(places), len(places)))
        if len(places):
            stored_grams.build(self.store, members[places], 0, curvatures, gram)
        return column_sweeps.Block(places, gram, faces.new_faces(len(places)), np.zeros(len(members)))

    def _by_faces(
        self, members: Positions, model: Model, curvatures: Array, units: Array, accuracy: float
    ) -> None:
        size, built = len(members), len(self.built)
        if not built:
            most = size + (size // 2 + 64) * self.lasting
            self._matrix, self._faces = np.empty((most, most)), faces.new_faces(most)
        if built < size:
            stored_grams.build(self.store, members, built, curvatures, self._matrix)
            added = self._matrix.ravel()[:: len(self._matrix) + 1][built:size]
            np.maximum(added + model.ridge[built:], LEAST_CURVATURE / units[members[built:]] ** 2, out=added)
        self.built, slope, accuracy = members, model.gradient.copy(), max(accuracy / 10, 1e-9)
        faces.minimise(self._matrix, self._faces, slope, model.goal, model.terms, accuracy, self.late)
