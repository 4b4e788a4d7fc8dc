"""The exact distances, which alone decide an answer, and the heaps that keep each query's nearest sites.

Terms are added in the order in which NumPy adds a row. So a distance has the same bits on every
processor, and even ties that rounding makes or breaks are those of a brute force written in NumPy.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from optserve.arrays import Array, frozen
from optserve.jit import formula, inlined, kernel

Positions = NDArray[np.int64]

_LANES, _PIECE = 8, 128


class Heaps(NamedTuple):
    """A row for each query, with the farthest of its nearest sites first."""

    distances: Array
    indices: Positions


class Search(NamedTuple):
    """Some queries, as one thread works on them."""

    points: NDArray[Any]
    queries: Array
    absolute: bool  # Manhattan, not Euclidean.
    nearest: Heaps
    counts: Positions  # Distances computed, and other entries read.
    pieces: Positions
    stack: Array


def new_search(points: NDArray[Any], queries: Array, absolute: bool, k: int) -> Search:
    shape, pieces = (len(queries), k), _pieces(points.shape[1])
    nearest = Heaps(np.full(shape, np.inf), np.full(shape, np.iinfo(np.int64).max))
    return Search(
        frozen(points), frozen(queries), absolute, nearest, np.zeros(2, np.int64), pieces, np.empty(32)
    )


@cache
def _pieces(width: int) -> Positions:
    """Pairwise summation without recursion: each piece's length, and the merges that follow it."""
    if width <= _PIECE:
        return np.array([[width, 0]])
    half = width // 2 // _LANES * _LANES
    pieces = np.vstack([_pieces(half), _pieces(width - half)])
    pieces[-1, 1] += 1
    return pieces


def _lane_sum(_: Any, points: Any, at: Any, queries: Any, start: Any, rounds: Any, absolute: Any) -> Any:
    """The sum of `rounds` times eight terms, from these flat positions. The compiler may not reorder it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        doubles = ir.VectorType(ir.DoubleType(), _LANES)
        total = cgutils.alloca_once_value(builder, ir.Constant(doubles, None))
        fabs = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(doubles, [doubles]), f"llvm.fabs.v{_LANES}f64"
        )

        def load(position: int, turn: Any) -> Any:
            kind = signature.args[position]
            data = context.make_array(kind)(context, builder, values[position]).data
            vector = ir.VectorType(context.get_value_type(kind.dtype), _LANES)
            first = builder.bitcast(builder.gep(data, [values[position + 1]]), vector.as_pointer())
            loaded = builder.load(builder.gep(first, [turn]), align=4)
            return loaded if vector == doubles else builder.fpext(loaded, doubles)

        with cgutils.for_range(builder, values[4]) as loop:
            gap = builder.fsub(load(0, loop.index), load(2, loop.index))
            term = builder.select(values[5], builder.call(fabs, [gap]), builder.fmul(gap, gap))
            builder.store(builder.fadd(builder.load(total), term), total)
        sums = [builder.extract_element(builder.load(total), cgutils.int32_t(lane)) for lane in range(_LANES)]
        while len(sums) > 1:
            sums = list(map(builder.fadd, sums[::2], sums[1::2]))
        return sums[0]

    if points.layout == queries.layout == "C":
        return types.float64(points, types.intp, queries, types.intp, types.intp, types.boolean), emit
    return None


_sum_lanes = inlined(intrinsic(_lane_sum))


@formula
def _sink(heaps: Heaps, q: int, size: int, distance: float, index: int) -> None:
    """Put an entry in place of the first, in a heap of this size."""
    distances, indices = heaps
    at, child = 0, 1
    while child < size:
        other = min(child + 1, size - 1)
        a, b = distances[q, child], distances[q, other]
        child += (b > a) | ((b == a) & (indices[q, other] > indices[q, child]))
        if max(a, b) < distance or (max(a, b) == distance and indices[q, child] < index):
            break
        distances[q, at], indices[q, at] = distances[q, child], indices[q, child]
        at, child = child, 2 * child + 1
    distances[q, at], indices[q, at] = distance, index


@formula
def offer(heaps: Heaps, q: int, distance: float, index: int) -> None:
    """Keep a site if it is among the nearest. A tie goes to the lower index."""
    farthest = heaps.distances[q, 0]
    if distance < farthest or (distance == farthest and index < heaps.indices[q, 0]):
        _sink(heaps, q, heaps.distances.shape[1], distance, index)


@kernel
def sort_heaps(heaps: Heaps) -> None:
    """Put each row in order, nearest first."""
    distances, indices = heaps
    for q in range(len(distances)):
        for last in range(distances.shape[1] - 1, 0, -1):
            distance, index = distances[q, last], indices[q, last]
            distances[q, last], indices[q, last] = distances[q, 0], indices[q, 0]
            _sink(heaps, q, last, distance, index)


@inlined
@kernel
def measure(search: Search, q: int, site: int) -> float:
    """The distance to a site, which is then offered to the query's heap. Call it once for a pair."""
    points, queries, stack = search.points, search.queries, search.stack
    width, start, depth = points.shape[1], 0, 0
    for piece in range(len(search.pieces)):
        length = search.pieces[piece, 0]
        rounds = length // _LANES
        total = _sum_lanes(points, site * width + start, queries, q * width + start, rounds, search.absolute)
        for j in range(start + rounds * _LANES, start + length):
            gap = points[site, j] - queries[q, j]
            total += abs(gap) if search.absolute else gap * gap
        for _ in range(search.pieces[piece, 1]):
            depth -= 1
            total += stack[depth]
        stack[depth] = total
        start, depth = start + length, depth + 1
    distance = float(stack[0]) if search.absolute else math.sqrt(stack[0])
    search.counts[0] += 1
    offer(search.nearest, q, distance, site)
    return distance
