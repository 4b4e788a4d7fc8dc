"""Short coordinates in single precision, whose distances are never much above the true ones."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from optserve.arrays import EPSILON, Array

Floats = NDArray[np.float32]

SINGLE = 2.0**-23
LEVELS = 32_000  # The length of a point in 16-bit integers, which leaves room for rounding up.
_FARTHEST = 1e15  # Of a query, in the frame. Beyond it single precision could overflow.
_LLOYD_STEPS = 6


class Located(NamedTuple):
    """Points in a frame."""

    coordinates: Floats
    outline: Floats
    slack: Array  # How far rounding can lengthen a distance from the point, besides a share of it.


@dataclass(frozen=True)
class Frame:
    """Two linear maps that lengthen no distance: one to compare points by, and one to draw boxes in.

    For Euclidean distances they are orthonormal, and the length of what they leave out is one more
    coordinate. For Manhattan distances they add up groups of columns, with signs.
    """

    absolute: bool
    scale: float  # Brings the sites' entries within 1 of the centre.
    center: Array
    basis: Array  # With no columns, points keep all their own coordinates.
    outline: Array  # With no columns, there are no boxes.

    @classmethod
    def plain(cls, points: NDArray[Any], absolute: bool) -> Self:
        # The median, since the filter is sharpest near the centre and a few far sites would drag a mean.
        center = np.median(points[:: len(points) // 128 + 1].astype(np.float64), axis=0)
        extent = max((points.max(axis=0) - center).max(), (center - points.min(axis=0)).max(), 1e-50)
        none = np.empty((len(center), 0))
        return cls(absolute, float(1 / extent), center, none, none)

    @property
    def whole(self) -> bool:
        return not self.basis.size

    @property
    def width(self) -> int:
        """Of the coordinates."""
        return len(self.center) if self.whole else self.basis.shape[1] + (not self.absolute)

    @property
    def blur(self) -> float:
        """The most that rounding moves a point, over its distance from the centre."""
        if self.absolute:
            return SINGLE + len(self.center) * EPSILON
        # What a basis leaves out is the root of a difference of squares, which keeps half the digits.
        return SINGLE + 8 * math.sqrt(len(self.center) * EPSILON) + 0.51 * math.sqrt(self.width) / LEVELS

    @property
    def sum_error(self) -> float:
        """Of a sum in single precision, relative to the sum of its terms' sizes."""
        return (max(self.width * self.absolute, self.outline.shape[1]) + 8) * SINGLE

    @property
    def stretch(self) -> float:
        """Rounding changes a distance by at most this factor, and the query's slack."""
        return 1 / (1 - self.blur - self.sum_error)

    def centered(self, points: NDArray[Any]) -> Array:
        centered: Array = points - self.center
        centered *= self.scale
        return centered

    def locate(self, points: NDArray[Any]) -> Located:
        centered = self.centered(points)
        norms = abs(centered).sum(axis=1) if self.absolute else np.sqrt(row_squares(centered))
        # The constants cover underflow: here, and in the squares of the exact distances.
        slack = 2 * self.blur * self.stretch * norms + 1e-13 + 1e-150 * self.scale
        far = norms > _FARTHEST
        centered[far], norms[far], slack[far] = 0.0, 0.0, np.inf
        coordinates = centered.astype(np.float32) if self.whole else self._mapped(centered, norms, self.basis)
        return Located(coordinates, self._mapped(centered, norms, self.outline), slack)

    def _mapped(self, centered: Array, norms: Array, basis: Array) -> Floats:
        mapped = centered @ basis
        if basis.size and not self.absolute:
            mapped = np.column_stack([mapped, np.sqrt(np.maximum(norms**2 - row_squares(mapped), 0))])
        return mapped.astype(np.float32)


def row_squares(rows: NDArray[Any]) -> Array:
    squares: Array = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
    return squares


class Bases:
    """The maps that keep the most of a sample's distances, for each number of coordinates up to `most`."""

    def __init__(self, sample: Array, most: int, absolute: bool, rng: Generator) -> None:
        self._absolute, self._rng = absolute, rng
        sample = sample - sample.mean(axis=0)
        axes = rng.standard_normal((sample.shape[1], most))
        for _ in range(2):  # Subspace iteration.
            axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
        projected = sample @ axes
        variances, turns = np.linalg.eigh(projected.T @ projected)
        self._axes: Array = axes @ turns[:, ::-1]
        self._loadings: Array = self._axes * np.sqrt(abs(variances[::-1]))

    def of(self, rank: int) -> Array:
        return self._groups(rank) if self._absolute else self._axes[:, :rank].copy()

    def _groups(self, count: int) -> Array:
        """Columns that rise and fall together, or in opposition, found by k-means on their loadings."""
        loadings, columns = self._loadings, np.arange(len(self._loadings))
        means = loadings[self._rng.choice(columns, count, replace=False)]
        for _ in range(_LLOYD_STEPS):
            likeness = loadings @ means.T / (np.linalg.norm(means, axis=1) + 1e-300)
            chosen, groups = abs(likeness).argmax(axis=1), np.zeros((len(columns), count))
            groups[columns, chosen] = np.sign(likeness[columns, chosen])
            means = groups.T @ loadings
        return groups
