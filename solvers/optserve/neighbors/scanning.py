"""The kernels that scan cells. A score is a cheap lower bound on a distance, in a monotone disguise."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.jit import formula, kernel, vector_formula, vector_kernel
from optserve.matrices.prefetch import prefetch
from optserve.neighbors.distances import Positions, Search, measure
from optserve.neighbors.frames import Floats
from optserve.neighbors.tiles import CHUNK, PANEL, ROWS, score_tile, within

Members = NDArray[np.int32]

_HALVINGS = 24
_FETCHED = 4096  # Bytes of a site.
DUE = -1.0  # In place of a cell's gap: it is among the query's nearest cells.


class Coded(NamedTuple):
    """Points as the kernels score them: each is its unit times its entries. A query's unit has -2 in it."""

    entries: NDArray[Any]
    units: Floats
    squares: Floats  # Of its length, less the most that rounding can add to a score.


class Filter(NamedTuple):
    """What turns a distance into the greatest score that a site at that distance can have."""

    scale: float
    stretch: float  # Rounding lengthens a distance by at most this factor, and the query's slack.
    sum_error: float
    whole: bool  # Scores leave no coordinate out, so they also bound distances from above.
    slack: Array
    squares: Floats  # As in the queries' `Coded`.


class Pending(NamedTuple):
    """For each query, the sites that passed the filter. They wait, since nearer ones may rule them out."""

    scores: Floats
    sites: Members
    counts: Positions
    reach: Array  # No site beyond this distance, in the frame, is among the nearest.
    order: Positions  # Of the queries, such that those which will measure the same sites come together.


@formula
def _limit(rule: Filter, absolute: bool, q: int, reach: float) -> np.float32:
    return np.float32(reach if absolute else reach * reach - rule.squares[q])


@formula
def _reach(rule: Filter, absolute: bool, q: int, score: float) -> float:
    """For whole coordinates: the reach that k sites with at most this score prove."""
    if not absolute:
        # The score is off by at most 2 e (|q|^2 + |a|^2), and |a|^2 <= 2 |q|^2 + 2 |a - q|^2.
        error = rule.sum_error
        score = math.sqrt(max(score + (1 + 7 * error) * rule.squares[q], 0.0) / (1 - 4 * error))
    return float((score + rule.slack[q]) * rule.stretch**2 + rule.slack[q])


@vector_kernel
def _cut(scores: Floats, q: int, count: int, k: int) -> float:
    """A score that k of these are within, and few more. Bisection by counting has no branch to mispredict."""
    if count < k:
        return np.inf
    low = high = scores[q, 0]
    for at in range(count):
        low, high = min(low, scores[q, at]), max(high, scores[q, at])
    for _ in range(_HALVINGS if k > 1 else 0):
        middle, under = np.float32((low + high) / 2), np.int32(0)
        for at in range(count):
            under = np.int32(under + (scores[q, at] <= middle))
        low, high = (middle, high) if under < k else (low, middle)
        if k <= under <= k + k // 16:
            break
    return float(high if k > 1 else low)


@formula
def _fetch_next(search: Search, pending: Pending, q: int, at: int, most: float) -> None:
    """Start loading the next site that is to be measured, which may lie anywhere in memory."""
    size = search.points.strides[0]
    for later in range(at + 1, pending.counts[q]):
        if pending.scores[q, later] <= most:
            for byte in range(0, min(size, _FETCHED), 64):
                prefetch(search.points, pending.sites[q, later] * size + byte)
            break


@kernel
def _settle(search: Search, rule: Filter, pending: Pending, q: int, effort: int) -> None:
    """Shorten a query's reach, and drop the sites that are then beyond it.

    With an effort of 0 that takes only scores; with 1 the likeliest k sites are measured; with 2, all.
    """
    scores, sites, absolute = pending.scores, pending.sites, search.absolute
    count, reach = pending.counts[q], pending.reach[q]
    cut = _cut(scores, q, count, search.nearest.distances.shape[1]) if effort < 2 else np.inf
    if rule.whole:
        reach = min(reach, _reach(rule, absolute, q, cut))
    for at in range(count if effort else 0):
        most = min(cut, float(_limit(rule, absolute, q, reach)))
        if scores[q, at] <= most:
            _fetch_next(search, pending, q, at, most)
            measure(search, q, np.int64(sites[q, at]))  # type: ignore[arg-type]
            reach = min(reach, search.nearest.distances[q, 0] * rule.scale * rule.stretch + rule.slack[q])
            scores[q, at] = np.nan
    kept, last = np.uint64(0), _limit(rule, absolute, q, reach)
    for at in range(count):
        score = scores[q, at]
        scores[q, kept], sites[q, kept] = score, sites[q, at]
        kept += np.uint64(score <= last)
    pending.counts[q], pending.reach[q] = kept, reach


@formula
def _collect(
    pending: Pending, q: int, passing: int, scores: Floats, row: int, members: Members, cell: int, first: int
) -> None:
    """Let the sites whose bits are set wait."""
    count = pending.counts[q]
    while passing:
        at = first + trailing_zeros(passing)
        passing &= passing - 1
        pending.scores[q, count], pending.sites[q, count] = scores[row, at], members[cell, at]
        count += members[cell, at] >= 0
    pending.counts[q] = count


@formula
def _euclidean(queries: Coded, rows: Positions, _: int, sites: Coded, cell: int, scores: Floats) -> None:
    size = scores.shape[1]
    for at in range(0, size, PANEL):
        site = cell * size + at
        score_tile(
            queries.entries, queries.units, rows, sites.entries, sites.units, sites.squares, site, scores, at
        )


@vector_formula
def _manhattan(queries: Coded, rows: Positions, count: int, sites: Coded, cell: int, scores: Floats) -> None:
    points, table = queries.entries, sites.entries
    for row in range(count):
        q = rows[row]
        for at in range(scores.shape[1]):
            scores[row, at] = 0
        for j in range(0, points.shape[1], 4):
            a, b, c, d = points[q, j], points[q, j + 1], points[q, j + 2], points[q, j + 3]
            for at in range(scores.shape[1]):
                pair = abs(table[cell, j, at] - a) + abs(table[cell, j + 1, at] - b)
                scores[row, at] += pair + abs(table[cell, j + 2, at] - c) + abs(table[cell, j + 3, at] - d)


@vector_kernel
def box_gaps(outline: Floats, low: Floats, high: Floats, absolute: bool, gaps: Floats) -> None:
    """Add up each query's distance to each cell's box, in zeros."""
    for q in range(len(outline)):
        for j in range(len(low)):
            x = outline[q, j]
            for cell in range(low.shape[1]):
                below, above = low[j, cell] - x, x - high[j, cell]
                gap = below if below > above else above
                gap = gap if gap > 0 else np.float32(0)
                gaps[q, cell] += gap if absolute else gap * gap
        if not absolute:
            for cell in range(low.shape[1]):
                gaps[q, cell] = math.sqrt(gaps[q, cell])


def _scanner(score: Callable[..., None]) -> Callable[..., int]:
    def scan(
        search: Search,
        rule: Filter,
        pending: Pending,
        queries: Coded,
        sites: Coded,
        members: Members,
        gaps: Floats,
        share: float,
        rows: Positions,
        scores: Floats,
    ) -> int:
        """Score each cell for the queries whose gap to it is within this share of their reach.

        With a share of 0 those are the cells that are due. A share of 1 finishes the search.
        Each pair is crossed off, and counted.
        """
        visits, size, room = 0, members.shape[1], pending.scores.shape[1]
        many, least = 2 * search.nearest.distances.shape[1] + 16, 0 if rule.whole else 1
        for cell in range(len(members)):
            q = 0
            while q < len(pending.reach):
                count = np.int64(0)
                while count < ROWS and q < len(pending.reach):
                    if gaps[cell, q] <= (share * pending.reach[q] if share else DUE):
                        gaps[cell, q], rows[count] = np.nan, q
                        count += 1
                    q += 1
                if count:
                    score(queries, rows, count, sites, cell, scores)
                for row in range(count):
                    query = rows[row]
                    before = pending.counts[query]
                    limit = _limit(rule, search.absolute, query, pending.reach[query])
                    for first in range(0, size, CHUNK):
                        passing = within(scores, row * size + first, limit)
                        if passing:
                            _collect(pending, query, passing, scores, row, members, cell, first)
                    # Scores alone tighten the reach cheaply. Sites are measured only to make room.
                    if pending.counts[query] > max(before, many):
                        for effort in range(least, 3):
                            if effort == 0 or pending.counts[query] > room - size:
                                _settle(search, rule, pending, query, effort)
                visits += int(count)
        for q in pending.order:
            for effort in range(least, 3 if share == 1 else least + 1):
                _settle(search, rule, pending, q, effort)
        return visits

    return kernel(scan)


scan_euclidean, scan_manhattan = _scanner(_euclidean), _scanner(_manhattan)
