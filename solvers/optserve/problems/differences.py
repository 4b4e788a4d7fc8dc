"""Derivatives by central differences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from optserve.arrays import EPSILON, Array
from optserve.problems.box import Box

_STEP = EPSILON ** (1 / 3)  # Balances rounding against the third derivative.


def along(function: Callable[[Array], Any], x: Array, direction: Array, box: Box | None = None) -> Array:
    """The derivative of a function in this direction. It is never called outside the box."""
    if not (length := float(np.linalg.norm(direction))):
        return np.zeros(np.shape(function(x)))
    ahead = behind = _STEP * (1 + float(abs(x) @ abs(direction)) / length) / length
    if box:
        moving = direction != 0
        rooms = np.array([box.upper - x, box.lower - x])[:, moving] / direction[moving]
        ahead, behind = min(ahead, rooms.max(axis=0).min()), min(behind, -rooms.min(axis=0).max())
    ends = [x + ahead * direction, x - behind * direction]
    high, low = (function(box.clip(end) if box else end) for end in ends)
    return np.asarray((high - low) / (ahead + behind or 1.0))
