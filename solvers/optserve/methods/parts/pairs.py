"""The complementary pairs of an interior-point method.

A kink at offset r has two: r = parts[0] - parts[1], and its slope u has room[0] left to rise and
room[1] to fall. A bound has just one of these. At the optimum every part * room is zero. A move is
given as a share of each value, and `aim` is the share of each product that it is to leave.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from optserve.arrays import Array
from optserve.records import Record

KINK, LOWER, UPPER = np.array([1.0, -1.0]), np.array([1.0]), np.array([-1.0])


@dataclass(frozen=True)
class Move:
    parts: Array
    room: Array

    def reach(self) -> tuple[float, float]:
        """The longest primal and dual steps that leave every value positive."""
        return -1 / float(self.parts.min(initial=-1e-9)), -1 / float(self.room.min(initial=-1e-9))


@dataclass(frozen=True)
class Pairs(Record):
    signs: Array  # KINK, LOWER or UPPER. Parts and room have a row for each sign.
    parts: Array
    room: Array
    weights: Array  # On the central path, the products are in proportion to these.

    @cached_property
    def products(self) -> Array:
        return self.parts * self.room

    def count(self) -> float:
        return len(self.signs) * float(self.weights.sum())

    def slopes(self) -> Array:
        """u, for a kink whose two slopes are opposite, or for a bound."""
        return self.signs @ self.room / -len(self.signs)

    def stiffness(self) -> Array:
        """A Newton step changes u by stiffness * (shift + the change in r)."""
        return np.asarray(1 / (abs(self.signs) @ (self.parts / self.room)))

    def shift(self, offsets: Array, aim: Array | None) -> Array:
        return offsets if aim is None else offsets - self.signs @ (aim * self.parts)

    def move(self, change: Array, aim: Array | None) -> Move:
        """The Newton step in which u changes by this much."""
        room = change / self.room
        room *= -self.signs[:, None]
        return Move((-1.0 if aim is None else aim - 1) - room, room)

    def corrected_aim(self, level: float, move: Move, trust: float) -> Array:
        """Toward the central path at this level, less a share of an earlier move's second-order error."""
        aim = level * self.weights / self.products
        aim -= trust * move.parts * move.room
        return aim

    def total_after(self, move: Move, primal: float, dual: float) -> float:
        moved = self.products * move.parts
        first = self.products.sum() + primal * moved.sum() + dual * np.vdot(self.products, move.room)
        return float(first + primal * dual * np.vdot(moved, move.room))

    def moved(self, move: Move, primal: float, dual: float) -> "Pairs":
        return replace(
            self, parts=self.parts * (1 + primal * move.parts), room=self.room * (1 + dual * move.room)
        )
