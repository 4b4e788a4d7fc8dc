"""A query's walk along the sites' lists (Clarkson, "Nearest neighbor queries in metric spaces", 1999)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.jit import formula, kernel
from optserve.neighbors.distances import Positions, Search, measure
from optserve.sampling.kernels import accumulate_squares, pick

SAMPLES = 64
_FIRST_LOOK = 16
_WIDER = 1 + 1e-12  # Rounding may break the triangle inequality by this much,
_UNDERFLOW = 1e-150  # and by this much where squares vanish.


class Lists(NamedTuple):
    """Each entry is a site, with its distance to the list's owner."""

    first: int  # The site that comes first in the random order.
    starts: (
        Positions  # Of each walk list: the later sites that have its owner among their nearest earlier ones.
    )
    walk: NDArray[np.int32]
    walk_distances: Array
    near: NDArray[np.int32]  # A row for each site, nearest first.
    near_distances: Array


class Sketch(NamedTuple):
    """l2 samples of u = query - candidate, one for each uniform number. There may be none."""

    uniforms: Array
    columns: Positions
    weights: Array
    u: Array
    cumulative: Array


@formula
def _resample(search: Search, sketch: Sketch, q: int, candidate: int) -> None:
    for j in range(len(sketch.u)):
        sketch.u[j] = search.queries[q, j] - search.points[candidate, j]
    square = accumulate_squares(sketch.u, sketch.cumulative)
    for s in range(len(sketch.uniforms)):
        j = pick(sketch.cumulative, sketch.uniforms[s])
        sketch.columns[s], sketch.weights[s] = j, square / sketch.u[j] if square else 0.0
    search.counts[1] += len(sketch.u)


@formula
def _seems_farther(
    search: Search, sketch: Sketch, candidate: int, site: int, apart: float, gap: float
) -> bool:
    """A site is nearer than the candidate exactly if (site - candidate) . u > apart^2 / 2."""
    total = 0.0
    for s in range(len(sketch.uniforms)):
        j, drawn = sketch.columns[s], s + 1
        total += (search.points[site, j] - search.points[candidate, j]) * sketch.weights[s]
        if (
            drawn in (_FIRST_LOOK, SAMPLES)
            and total / drawn + 2 * apart * gap / drawn**0.5 < apart * apart / 2
        ):
            search.counts[1] += drawn
            return True
    search.counts[1] += len(sketch.uniforms)
    return False


def walker(measure: Callable[[Search, int, int], float]) -> Callable[..., Any]:
    """The search, for distances that `measure` computes and offers to the queries' heaps."""

    def walk(
        search: Search, lists: Lists, sketch: Sketch, seen: Positions, proven: NDArray[np.bool_]
    ) -> None:
        # A site that was measured is no nearer than the candidate, so only the fact needs keeping.
        for q in range(len(proven)):
            candidate, sketched = lists.first, -1
            gap, seen[candidate] = measure(search, q, candidate), q + 1
            at = lists.starts[candidate]
            while at < lists.starts[candidate + 1]:
                site, apart = np.int64(lists.walk[at]), lists.walk_distances[at]
                at += 1
                if apart >= 2 * gap:
                    continue
                # Estimates serve only in this phase, where a wrong one costs nothing but time.
                if len(sketch.uniforms) and sketched != candidate:
                    _resample(search, sketch, q, candidate)
                    sketched = candidate
                if not _seems_farther(search, sketch, candidate, int(site), apart, gap):
                    distance, seen[site] = measure(search, q, int(site)), q + 1
                    if distance < gap:
                        candidate, gap, at = int(site), distance, lists.starts[site]
            # Any site among the nearest k is within gap + the kth distance of the candidate.
            at, length = 0, lists.near.shape[1]
            while at < length:
                reach = (gap + search.nearest.distances[q, 0]) * _WIDER + _UNDERFLOW
                if lists.near_distances[candidate, at] > reach:
                    break
                site = np.int64(lists.near[candidate, at])
                at += 1
                if seen[site] != q + 1:
                    distance, seen[site] = measure(search, q, int(site)), q + 1
                    if distance < gap:
                        candidate, gap, at = int(site), distance, 0
            proven[q] = at < length or length == len(seen)

    return walk


@formula
def _measured(search: Search, q: int, site: int) -> float:
    """The pickle of what `walk` encloses keys the cache, and a kernel's is different in every process."""
    return measure(search, q, site)


walk = kernel(walker(_measured))
