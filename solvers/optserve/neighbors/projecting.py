"""Chooses the coordinates in which to compare the sites, by trying some of them as queries."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.neighbors.cells import CELL, Cells, Watch, box_gaps, partitioned
from optserve.neighbors.frames import Bases, Floats, Frame
from optserve.neighbors.scanning import Members

_OUTLINE = 16
_RANKS = (8, 16, 32, 64, 128)
_SAMPLE, _MOST_SAMPLED = 2048, 2**23  # Sites, and their entries.
_TRIALS, _TRIAL_K, _TRIAL_CELLS = 16, 50, 8


@dataclass(frozen=True)
class Projection:
    """Cells that are still to be filled."""

    frame: Frame
    members: Members
    low: Floats
    high: Floats
    share: float  # A query's estimated time, over that of brute force.

    def cells(self, points: NDArray[Any], watch: Watch) -> Cells:
        return Cells.filled(points, self.frame, self.members, self.low, self.high, watch)


def best_projection(points: NDArray[Any], plain: Frame, rng: Generator, watch: Watch) -> Projection:
    count, width = points.shape
    sample = rng.choice(count, min(count, _SAMPLE, _MOST_SAMPLED // width), replace=False)
    bases = Bases(plain.centered(points[sample]), min(width, _RANKS[-1]), plain.absolute, rng)
    boxed = replace(plain, outline=bases.of(min(width, _OUTLINE)))
    members, low, high = partitioned(points, boxed, np.arange(count), watch)
    frames = [boxed, *(replace(boxed, basis=bases.of(rank)) for rank in _RANKS if rank < width)]
    times, trials = np.zeros(len(frames)), points[sample[:_TRIALS]].astype(np.float64)
    for query, gaps in zip(
        trials, box_gaps(boxed.locate(trials).outline, low, high, plain.absolute), strict=True
    ):
        watch()
        near = members[gaps.argsort()[:_TRIAL_CELLS]]
        radius = np.sort(_lengths(points[near[near >= 0]] - query, plain))[: _TRIAL_K + 1][-1]
        reached = members[gaps <= max(radius * plain.scale, gaps.min())]
        differences = points[rng.choice(reached[reached >= 0], CELL)] - query
        for at, frame in enumerate(frames):
            passing = 0 if frame.whole else (_lengths(differences @ frame.basis, plain) <= radius).mean()
            times[at] += _nanoseconds(frame, len(members), reached.size, passing * reached.size) / len(trials)
    share = times.min() / _nanoseconds(plain, 0, members.size, 0)
    return Projection(frames[times.argmin()], members, low, high, float(share))


def _lengths(differences: Array, frame: Frame) -> Array:
    lengths: Array = np.linalg.norm(differences, 1 if frame.absolute else 2, axis=1)
    return lengths


def _nanoseconds(frame: Frame, boxes: int, scored: float, measured: float) -> float:
    """For a query in a large batch, without the k distances that any search must compute.

    Like `optserve.costs`, these are fixed, and only their ratios matter.
    """
    width = len(frame.center)
    mapping = 0.05 * (frame.basis.size + frame.outline.size) + 3 * width + 1000
    boxing = boxes * (0.15 * frame.outline.shape[1] + 4)
    scoring = scored * (frame.width * (0.05 if frame.absolute else 0.011) + 0.2)
    measuring = max(measured - _TRIAL_K, 0) * (0.6 * width + 80)
    return float(mapping + boxing + scoring + measuring)
