"""Sites in cells, each of which is compared with many queries at once."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import frozen
from optserve.neighbors import scanning
from optserve.neighbors.distances import Positions, Search
from optserve.neighbors.frames import LEVELS, Floats, Frame, row_squares
from optserve.neighbors.scanning import DUE, Coded, Filter, Members, Pending
from optserve.neighbors.tiles import CHUNK, PANEL, ROWS

Watch = Callable[[], None]  # Called often during a build, which it may break off by raising.

CELL = 256  # Sites.
_BLOCK = 2**17  # Entries that are in double precision at once.
_MOST_WAITING = 2**22  # Numbers of each kind that a batch of queries keeps.
_NEAR = 0.4  # Of the reach.
_SEEDS = 12  # Times k: the sites in the cells that a query meets first.


@dataclass(frozen=True)
class Cells:
    frame: Frame
    members: Members  # Each cell's sites; -1 for an empty place.
    low: Floats  # A column for each cell's box.
    high: Floats
    entries: NDArray[Any]  # These three are the members' `Coded`.
    units: Floats
    squares: Floats

    @classmethod
    def of(cls, points: NDArray[Any], frame: Frame, sites: Positions, watch: Watch) -> Self:
        """Of these rows of the points."""
        return cls.filled(points, frame, *partitioned(points, frame, sites, watch), watch)

    @classmethod
    def filled(
        cls, points: NDArray[Any], frame: Frame, members: Members, low: Floats, high: Floats, watch: Watch
    ) -> Self:
        shape = len(members), _padded(frame), members.shape[1]
        entries = np.empty(shape, np.float32 if frame.absolute else np.int16)
        units, squares = np.empty((2, *members.shape), np.float32)
        for cell, rows in enumerate(members):
            watch()
            coded, units[cell], squares[cell] = _coded(frame.locate(points[rows]).coordinates, frame)
            entries[cell] = coded.T if frame.absolute else _in_panels(coded)
        return cls(frame, members, low, high, entries, units, squares)

    def batch(self, k: int) -> int:
        """How many queries to search together."""
        return min(_MOST_WAITING // max(_room(k), len(self.members), len(self.frame.center)) + 1, 2048)

    def search(self, search: Search) -> None:
        frame, (count, k), (cells, size) = self.frame, search.nearest.distances.shape, self.members.shape
        coordinates, outline, slack = frame.locate(search.queries)
        entries, units, squares = _coded(coordinates, frame)
        queries = Coded(entries, -2 * units, squares)
        sites = Coded(*map(frozen, (self.entries, self.units, self.squares)))
        rule = Filter(frame.scale, frame.stretch, frame.sum_error, frame.whole, slack, squares)
        waiting = np.empty((count, _room(k)), np.float32), np.empty((count, _room(k)), np.int32)
        gaps, shares = box_gaps(outline, self.low, self.high, frame.absolute), [1.0]
        homes = gaps.argmin(axis=1)
        pending = Pending(*waiting, np.zeros(count, np.int64), np.full(count, np.inf), homes.argsort())
        if self.low.size and (nearest := min(_SEEDS * k // size + 1, cells - 1)):
            # Near cells first, since what they find puts the others out of reach.
            first = homes[:, None] if nearest == 1 else gaps.argpartition(nearest)[:, :nearest]
            np.put_along_axis(gaps, first, DUE, axis=1)
            shares = [0.0, _NEAR, 1.0]
        scan = scanning.scan_manhattan if frame.absolute else scanning.scan_euclidean
        gaps, scratch = gaps.T.copy(), (np.zeros(ROWS, np.int64), np.empty((ROWS, size), np.float32))
        for share in shares:
            visits = scan(search, rule, pending, queries, sites, frozen(self.members), gaps, share, *scratch)
            search.counts[1] += visits * size * frame.width
        search.counts[1] += 2 * count * self.low.size


def _in_panels(coded: NDArray[np.int16]) -> NDArray[np.int16]:
    """A cell's sites in the order in which `tiles.score_tile` reads them."""
    pairs = coded.view(np.int32).reshape(-1, PANEL, coded.shape[1] // 2)
    return np.ascontiguousarray(pairs.mT).view(np.int16).reshape(coded.T.shape)


def _room(k: int) -> int:
    return (_SEEDS + 4) * k + 3 * CELL


def _padded(frame: Frame) -> int:
    """The kernels take coordinates four or two at a time."""
    return frame.width + -frame.width % (4 if frame.absolute else 2)


def _coded(coordinates: Floats, frame: Frame) -> Coded:
    entries = np.zeros((len(coordinates), _padded(frame)), np.float32)
    if frame.absolute:
        entries[:, : frame.width] = coordinates
        return Coded(entries, *np.ones((2, len(entries)), np.float32))
    units = (np.maximum(np.sqrt(row_squares(coordinates)), 1e-12) / LEVELS).astype(np.float32)
    np.rint(coordinates / units[:, None], out=entries[:, : frame.width])
    squares = (1 - frame.sum_error) * row_squares(entries) * units * units
    return Coded(entries.astype(np.int16), units, squares.astype(np.float32))


def box_gaps(outline: Floats, low: Floats, high: Floats, absolute: bool) -> Floats:
    """From each point to each box."""
    gaps = np.zeros((len(outline), low.shape[1]), np.float32)
    scanning.box_gaps(outline, frozen(low), frozen(high), absolute, gaps)
    return gaps


def partitioned(
    points: NDArray[Any], frame: Frame, sites: Positions, watch: Watch
) -> tuple[Members, Floats, Floats]:
    """The cells' members, and their boxes' lower and upper corners."""
    cells = math.ceil(len(sites) / CELL)
    size = CHUNK * math.ceil(len(sites) / cells / CHUNK)
    members = np.full((math.ceil(len(sites) / size), size), -1, np.int32)
    if not frame.outline.size:
        members.flat[: len(sites)] = sites
        no_boxes = np.empty((0, len(members)), np.float32)
        return members, no_boxes, no_boxes
    parts, step = [], _BLOCK // points.shape[1] + 1
    for first in range(0, len(sites), step):
        watch()
        parts.append(frame.locate(points[sites[first : first + step]]).outline)
    outline = np.concatenate(parts)
    low, high = np.empty((2, outline.shape[1], len(members)), np.float32)
    for cell, rows in enumerate(_halved(outline, np.arange(len(sites)), size)):
        watch()
        members[cell, : len(rows)] = sites[rows]
        low[:, cell], high[:, cell] = outline[rows].min(axis=0), outline[rows].max(axis=0)
    return members, low, high


def _halved(outline: Floats, rows: Positions, size: int) -> Iterator[Positions]:
    """The leaves of a k-d tree. All but the last are full."""
    if len(rows) <= size:
        yield rows
        return
    axis = outline[rows[:: len(rows) // 128 + 1]].var(axis=0).argmax()
    middle = math.ceil(len(rows) / size) // 2 * size
    rows = rows[outline[rows, axis].argpartition(middle)]
    yield from _halved(outline, rows[:middle], size)
    yield from _halved(outline, rows[middle:], size)
