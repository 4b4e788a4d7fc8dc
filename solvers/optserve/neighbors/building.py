"""Builds each structure of index, and measures the sites' intrinsic dimension."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from optserve.arrays import Array, frozen
from optserve.neighbors import metrics, walking
from optserve.neighbors.cells import Cells, Watch
from optserve.neighbors.distances import Positions
from optserve.neighbors.frames import Frame
from optserve.neighbors.index import Index
from optserve.neighbors.projecting import Projection, best_projection
from optserve.neighbors.walking import Lists

_NEAR, _WALK = 64, 8  # The lengths of a near list, and the number of walk lists that a site joins.
_PROBES, _PROBED, _PROBE_K = 32, 1024, 20
_BETWEEN_LOOKS = 2e10  # Entries that brute force compares in about a fifth of a second.


class Builder:
    def __init__(
        self, points: NDArray[Any], metric: metrics.Metric, watch: Watch, device: str = "cpu"
    ) -> None:
        self.points, self.metric, self.watch, self.device = points, metric, watch, device
        self.everything = np.arange(len(points))
        self.entries_read = 0

    @cached_property
    def _plain(self) -> Frame:
        return Frame.plain(self.points, self.metric == "manhattan")

    def brute_force(self) -> Index:
        if callable(self.metric):
            return Index(self.points, self.metric)
        if self.device == "cpu":
            return self._of(self._plain, self.everything)
        from optserve.gpu.neighbors import GpuIndex

        self.entries_read += self.points.size
        return GpuIndex.of(self.points, self.metric, self.watch)

    def projection(self, rng: Generator) -> Projection:
        self.entries_read += self.points.size
        return best_projection(self.points, self._plain, rng, self.watch)

    def projected_cells(self, projection: Projection) -> Index:
        self.entries_read += self.points.size
        return Index(self.points, self.metric, projection.cells(self.points, self.watch))

    def site_lists(self, rng: Generator, *, estimates: bool) -> Index:
        """The lists are found by exact searches of cells, which spares most of the n^2 distances."""
        count, width = self.points.shape
        index = self.brute_force() if callable(self.metric) else self.projected_cells(self.projection(rng))
        table = self._table() if callable(self.metric) else None

        def nearest(sites: Positions, rows: Positions, k: int) -> tuple[Positions, Array]:
            if table is not None:
                return _least(np.stack([table[row, sites] for row in rows]), sites, k)
            assert index.cells
            return self._nearest(
                index if len(sites) == count else self._of(index.cells.frame, sites), rows, k
            )

        order = rng.permutation(count)
        rank, entries, known = (
            order.argsort(),
            [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))],
            1,
        )
        while known < count:
            # Two thirds of these come before any new site, so its 24 nearest all but surely hold 8 that do.
            later = min(math.ceil(1.5 * known), count)
            new, known = order[known:later], later
            owners, distances = nearest(order[:later], new, min(3 * _WALK, later))
            earlier = rank[owners] < rank[new, None]
            kept = earlier & (earlier.cumsum(axis=1) <= _WALK)
            entries.append((owners[kept], new[kept.nonzero()[0]], distances[kept]))
        owners, sites, distances = map(np.concatenate, zip(*entries, strict=True))
        by_owner = owners.argsort(kind="stable")
        starts = np.append(0, np.bincount(owners, minlength=count).cumsum())
        near, near_distances = nearest(self.everything, self.everything, min(_NEAR + 1, count))
        arrays = (
            starts,
            sites[by_owner].astype(np.int32),
            distances[by_owner],
            near.astype(np.int32),
            near_distances,
        )
        # With few columns, a sample of them would be no shorter than the distance itself.
        estimates &= self.metric in ("euclidean", "angular") and width > 2 * walking.SAMPLES
        return replace(index, lists=Lists(int(order[0]), *map(frozen, arrays)), estimates=estimates)

    def intrinsic_dimension(self, rng: Generator) -> float | None:
        """Levina and Bickel's estimate (2004), from how distances grow with a neighbour's rank.

        It is taken within a sample, and so at a scale that slight noise does not reach.
        None if there are too few distinct sites.
        """
        sites = rng.choice(len(self.points), min(len(self.points), _PROBED), replace=False)
        probes, k = sites[:_PROBES], min(_PROBE_K + 1, len(sites))
        if callable(self.metric):
            distances = _least(np.stack([self._called(probe, sites) for probe in probes]), sites, k)[1]
        else:
            frame = Frame.plain(self.points[sites], self.metric == "manhattan")
            distances = self._nearest(self._of(frame, sites), probes, k)[1]
        rows, inner = distances[:, :-1].nonzero()
        growth = np.log(distances[rows, -1] / distances[rows, inner]).sum()
        return round(float(len(rows) / growth), 1) if growth > 0 else None

    def _of(self, frame: Frame, sites: Positions) -> Index:
        self.entries_read += len(sites) * self.points.shape[1]
        return Index(self.points, self.metric, Cells.of(self.points, frame, sites, self.watch))

    def _nearest(self, index: Index, rows: Positions, k: int) -> tuple[Positions, Array]:
        assert index.cells
        parts, step = [], min(math.ceil(_BETWEEN_LOOKS / index.cells.entries.size), 4096)
        for first in range(0, len(rows), step):
            self.watch()
            parts.append(index.nearest(self.points[rows[first : first + step]], k))
        self.entries_read += sum(part.counters["entries_read"] for part in parts)
        return np.concatenate([part.indices for part in parts]), np.concatenate(
            [part.distances for part in parts]
        )

    def _called(self, row: int, sites: Positions) -> Array:
        assert callable(self.metric)
        self.watch()
        self.entries_read += len(sites) * self.points.shape[1]
        return metrics.called(self.metric, self.points[row], frozen(self.points[sites]))

    def _table(self) -> Array:
        """Every distance by a user's function, with one call for each pair."""
        table = np.zeros((len(self.points), len(self.points)))
        for row in range(1, len(table)):
            table[row, :row] = table[:row, row] = self._called(row, self.everything[:row])
        return table


def _least(distances: Array, sites: Positions, k: int) -> tuple[Positions, Array]:
    """For each row of distances to these sites, the nearest k and how far they are."""
    nearest = np.stack([row.argsort()[:k].copy() for row in distances])
    return sites[nearest], np.take_along_axis(distances, nearest, axis=1)
