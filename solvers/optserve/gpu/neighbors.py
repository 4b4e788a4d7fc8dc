"""Brute force on the device. It rules out the sites that cannot be nearest, and the host measures the rest.

A score is a distance in a monotone disguise, within a known error. Each query's scores are dealt into
strips, and the k-th least of the strips' minima is a score that k sites are within.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import cupy as cp
import numpy as np
from numba import cuda, float64
from numpy.typing import NDArray

from optserve import devices
from optserve.arrays import EPSILON, Array
from optserve.gpu.launching import Grid
from optserve.gpu.sums import added
from optserve.gpu.transfers import OnDevice, download, upload
from optserve.jit import kernel
from optserve.neighbors.building import Builder
from optserve.neighbors.cells import Watch
from optserve.neighbors.distances import Positions, Search, measure
from optserve.neighbors.frames import Frame, row_squares
from optserve.neighbors.index import Index
from optserve.neighbors.metrics import Metric

_TILE_SITES = 2**19
_ENTRIES = 2**26  # Of a tile, and of its scores for a batch of queries.
_SORTED = 2**22  # Minima, and also the queries' entries, in a batch.
_LEAST_STRIPS = 1024
_TOGETHER = 8  # Queries for which a thread reads a site once.


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GpuIndex(Index):
    device = "gpu"

    center: Array
    tiles: tuple[OnDevice, ...]  # A column for each site: its offset from the centre, and then its square.

    @classmethod
    def of(cls, points: NDArray[Any], metric: Metric, watch: Watch) -> Self:
        center, tiles = Frame.plain(points[:: len(points) // 100 + 1], absolute=False).center, []
        step = min(_ENTRIES // (len(center) + 1), _TILE_SITES)
        for first in range(0, len(points), step):
            watch()
            sites = upload(points[first : first + step])
            tile = cp.empty((len(center) + 1, len(sites)))
            offsets = cp.subtract(sites.T, upload(center[:, None]), out=tile[:-1])
            tile[-1] = added(offsets * offsets)
            tiles.append(tile)
        return cls(points, metric, center=center, tiles=tuple(tiles))

    def save(self, folder: str | Path) -> None:
        """What is saved is the CPU's brute-force index, which any machine can load."""
        Builder(self.points, self.metric, lambda: None).brute_force().save(folder)

    def _scan(self, search: Search) -> None:
        (count, k), (sites, width) = search.nearest.indices.shape, self.points.shape
        strips = min(max(4 * k, _LEAST_STRIPS), sites)
        step = max(min(_ENTRIES // self.tiles[0].shape[1], _SORTED // max(strips, width)), 1)
        with devices.using("gpu"):
            for first in range(0, count, step):
                self._scan_batch(search, slice(first, first + step), strips)
        search.counts[1] += count * self.points.size

    def _scan_batch(self, search: Search, these: slice, strips: int) -> None:
        offsets, k = search.queries[these] - self.center, search.nearest.indices.shape[1]
        if search.absolute:
            queries, sizes = upload(offsets), abs(offsets).sum(axis=1)
        else:
            queries, sizes = (
                upload(np.column_stack([-2 * offsets, np.ones(len(offsets))])),
                row_squares(offsets),
            )
        # Rounding moves a score by at most e (|q|^2 + |a|^2), and |a|^2 <= 2 |q|^2 + 2 |a - q|^2. So a site
        # that is as near as one with the score s has a score below s + 5 e |s| + 12 e |q|^2. The same holds
        # of Manhattan distances, without the squares. The constant covers underflow.
        e = 8 * (len(self.center) + 8) * EPSILON
        slack, minima, first = upload(12 * e * sizes + 1e-300), cp.full((len(offsets), strips), np.inf), 0
        for tile in self.tiles:
            scores = _manhattan_scores(queries, tile) if search.absolute else queries.dot(tile)
            Grid(minima.size, 1).run(_lower_minima, scores, minima)
            cut = cp.sort(minima, axis=1)[:, k - 1]
            rows, sites = np.divmod(_passing(scores, minima, cut + 5 * e * abs(cut) + slack), tile.shape[1])
            _measure_pairs(search, these.start + rows, first + sites)
            first += tile.shape[1]


def _manhattan_scores(queries: OnDevice, tile: OnDevice) -> OnDevice:
    scores = cp.empty((len(queries), tile.shape[1]))
    Grid(scores.size // _TOGETHER + tile.shape[1], 1).run(_manhattan, queries, tile, scores)
    return scores


def _passing(scores: OnDevice, minima: OnDevice, limits: OnDevice) -> Positions:
    """The flat places of the scores that are within their query's limit. Few strips can hold one."""
    chosen = cp.flatnonzero(minima <= limits[:, None])
    places = cp.empty((len(chosen), -(-scores.shape[1] // minima.shape[1])), np.int64)
    Grid(places.size, 1).run(_mark, scores, limits, minima.shape[1], chosen, places)
    return download(places[places >= 0])


@kernel
def _measure_pairs(search: Search, queries: Positions, sites: Positions) -> None:
    for pair in range(len(sites)):
        measure(search, queries[pair], sites[pair])


def _manhattan(queries: Any, tile: Any, scores: Any) -> None:
    (count, size), sums = scores.shape, cuda.local.array(_TOGETHER, float64)
    for place in range(cuda.grid(1), (count + _TOGETHER - 1) // _TOGETHER * size, cuda.gridsize(1)):
        first, site = place // size * _TOGETHER, place % size
        for t in range(_TOGETHER):
            sums[t] = 0.0
        for j in range(queries.shape[1]):
            x = tile[j, site]
            for t in range(_TOGETHER):
                sums[t] += abs(x - queries[min(first + t, count - 1), j])
        for t in range(_TOGETHER):
            if first + t < count:
                scores[first + t, site] = sums[t]


def _lower_minima(scores: Any, minima: Any) -> None:
    count, strips = minima.shape
    for place in range(cuda.grid(1), count * strips, cuda.gridsize(1)):
        q, strip = place // strips, place % strips
        least = minima[q, strip]
        for site in range(strip, scores.shape[1], strips):
            least = min(least, scores[q, site])
        minima[q, strip] = least


def _mark(scores: Any, limits: Any, strips: int, chosen: Any, places: Any) -> None:
    """For each chosen strip, a row of its scores' flat places, with -1 for those beyond the limit."""
    (count, length), size = places.shape, scores.shape[1]
    for place in range(cuda.grid(1), count * length, cuda.gridsize(1)):
        row, at = place // length, place % length
        q, site = chosen[row] // strips, chosen[row] % strips + at * strips
        places[row, at] = q * size + site if site < size and scores[q, site] <= limits[q] else -1
