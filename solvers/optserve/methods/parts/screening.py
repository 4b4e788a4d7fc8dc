"""The rows of an interior-point method, of which only those near their kinks are in play.

The others have their dual values fixed at a slope, so they add a constant to the gradient and
nothing to the Newton system. Every row is watched, and comes back when it nears its kink.
"""

from dataclasses import dataclass, replace

import numpy as np

from optserve.arrays import Array, Indices
from optserve.methods.parts.pairs import KINK, Move, Pairs
from optserve.problems.kinked import KinkedProblem
from optserve.records import Record

# A row stays while its dual value has this share of the room that those still on the move have.
_UNSETTLED = 0.7
_LEAST_DROPPED = 0.1  # Of the rows in play.


@dataclass(frozen=True)
class Screen(Record):
    rows: Indices  # In play, rising.
    pairs: Pairs  # Of those rows.
    sides: Array  # For every row: 0 in play, and otherwise the sign that its residual should have.
    dual: Array  # For every row. Set aside, it is one of the row's slopes.
    gradient: Array  # From the rows set aside.
    caution: float = 1.0  # It grows whenever they cut a step short.

    def moved(self, problem: KinkedProblem, move: Move, primal: float, dual: float) -> "Screen":
        # The room would give the same values, but only to the last digit of the slopes.
        values = self.dual.copy()
        values[self.rows] -= dual * move.room[0] * self.pairs.room[0] / problem.shares.take(self.rows)
        return replace(self, pairs=self.pairs.moved(move, primal, dual), dual=values)

    def overshoot(self, problem: KinkedProblem, residuals: Array) -> float:
        """What the rows set aside add to the duality gap by having crossed their kinks."""
        crossed = np.flatnonzero(self.sides * residuals < 0)
        widths = problem.high[crossed] - problem.low[crossed]
        return float(problem.shares[crossed] @ (widths * abs(residuals[crossed])))

    def updated(self, problem: KinkedProblem, residuals: Array, change: Array) -> "Screen":
        """In play are the rows that a step like the last could carry to their kinks, and the unsettled."""
        rows, (rise, fall) = self.rows, self.pairs.room
        reach = abs(change)
        reach += reach.take(rows).mean() / 2
        reach *= 2 * self.caution
        sides = self.sides.copy()
        sides[rows] = np.sign(fall - rise)
        near = sides * residuals < reach
        room = np.minimum(rise, fall)
        shares = room / (rise + fall)
        near[rows] |= shares > _UNSETTLED / self.caution * (shares @ room) / room.sum()
        stays = near.take(rows)
        if not (1 - _LEAST_DROPPED) * len(rows) >= stays.sum() >= 2 * problem.size:
            near[rows], stays[:] = True, True
        wanted = np.flatnonzero(near).astype(np.uint32)
        new = self.sides.take(wanted) != 0
        if stays.all() and not new.any():
            return self

        dropped, added, dual = rows[~stays], wanted[new], self.dual.copy()
        dual[dropped] = np.where(sides[dropped] > 0, problem.high[dropped], problem.low[dropped])
        changed = np.sort(np.concatenate([dropped, added]))
        pull = problem.shares[changed] * np.where(self.sides[changed], -dual[changed], dual[changed])
        gradient = self.gradient + problem.design.take(changed).transposed_product(pull)

        joining = self._joining(problem, added, residuals[added])
        dual[added] -= sides[added] * joining.room.min(axis=0) / problem.shares[added]
        sides[wanted] = 0.0
        places = np.empty(len(wanted), np.intp)
        places[~new], places[new] = np.flatnonzero(stays), len(rows) + np.arange(len(added))
        parts, room, weights = (
            np.concatenate([getattr(self.pairs, name), getattr(joining, name)], axis=-1).take(places, axis=-1)
            for name in ("parts", "room", "weights")
        )
        return Screen(
            wanted,
            replace(self.pairs, parts=parts, room=room, weights=weights),
            sides,
            dual,
            gradient,
            self.caution,
        )

    def _joining(self, problem: KinkedProblem, rows: Indices, residuals: Array) -> Pairs:
        """As near the central path as they can be, with dual values that stay close to their slopes."""
        shares = problem.shares[rows]
        weights = centering(problem, shares)
        level = self.pairs.products.sum() / self.pairs.count() * weights / shares
        widths, above = problem.high[rows] - problem.low[rows], self.sides[rows] > 0
        parts = np.maximum([residuals, -residuals], 0.0) + level / widths
        near = np.minimum(level / np.where(above, parts[0], parts[1]), widths / 10)
        room = np.where([above, ~above], near, widths - near)
        return Pairs(KINK, parts, room * shares, weights)


def centering(problem: KinkedProblem, shares: Array) -> Array:
    """The rows' weights on the central path. A light row kept close to its kink would cut steps short."""
    return np.maximum(shares, 1 / problem.rows)
