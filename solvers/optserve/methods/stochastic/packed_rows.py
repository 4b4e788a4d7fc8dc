"""A copy of the rows in single precision, laid out to be read many times in a random order."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from optserve import threads
from optserve.arrays import Array, Indices
from optserve.jit import formula
from optserve.matrices.moments import row_moments
from optserve.matrices.passes import Kernel
from optserve.matrices.singles import Singles
from optserve.methods.stochastic import chunks
from optserve.methods.stochastic.chunks import DENSE, LANES, LONG, SHORT
from optserve.problems.design import Design


class Packed(NamedTuple):
    """Row k is `unit` times the chunks in words[starts[k] : starts[k + 1]].

    Zeros fill each last chunk. In a sparse row they have the first column beyond the data's.
    """

    words: Singles
    starts: NDArray[np.int64]
    size: int  # Of a chunk.
    unit: float  # It brings the entries into single precision's range.
    norms: Array  # Squared, of the rows as they are packed.
    is_gram: bool  # A row holds, in place of its entries, its products with all the rows.


@formula
def dot(rows: Packed, k: int, v: Singles) -> float:
    if rows.is_gram:
        return v[k]  # type: ignore[no-any-return]
    return chunks.dot(rows.words, rows.size, rows.starts[k], rows.starts[k + 1], v)  # type: ignore[no-any-return]


@formula
def add(rows: Packed, k: int, factor: float, v: Singles) -> None:
    chunks.add(rows.words, rows.size, rows.starts[k], rows.starts[k + 1], v, factor)


@formula
def column(rows: Packed, k: int, entry: int) -> int:
    """That of one of the row's entries."""
    if rows.size == DENSE:
        return entry
    first, lane = rows.starts[k] + entry // LANES * rows.size + LANES, entry % LANES
    if rows.size == LONG:
        return np.int64(np.float32(rows.words[first + lane]).view(np.uint32))  # type: ignore[return-value]
    return np.int64(rows.words.view(np.uint16)[2 * first + lane])  # type: ignore[return-value]


def centre(design: Design) -> Array:
    """What is added to each stored row. Centred rows converge sooner, but sparse ones would fill in."""
    return np.zeros(design.width) if design.matrix.is_sparse else design.columns.lift


def padded(count: int) -> int:
    """The length of a vector that rows with so many columns multiply."""
    return (count // LANES + 1) * LANES


def packed(design: Design, unit: float) -> Packed:
    matrix, count = design.matrix, len(design)
    size = DENSE if not matrix.is_sparse else SHORT if design.width < 2**16 else LONG
    starts, norms, lift = np.zeros(count + 1, np.int64), np.empty(count), centre(design)
    fill = matrix.compiled(_filling)
    fill(0, count, size, unit, lift, starts, np.empty(0, np.float32), norms)
    words = np.empty(starts[-1] + 1, np.float32)
    threads.split(lambda *ends: fill(*ends, size, unit, lift, starts, words, norms), count, 3 * len(words))
    design.count_pass()
    return Packed(words, starts, size, unit, norms, False)


def packed_gram(design: Design, unit: float) -> Packed:
    """For dense rows that are far longer than they are many."""
    count = len(design)
    sums = row_moments(design.matrix, np.full(design.width, 1 / unit), centre(design), rough=True)
    design.count_pass()
    gram, along = np.zeros((count, padded(count)), np.float32), sums[-1, :-1] + sums[-1, -1] / 2
    sums[:-1, :-1] += along
    np.add(sums[:-1, :-1], along[:, None], out=gram[:, :count])
    starts, norms = np.arange(count + 1) * padded(count), np.maximum(gram.diagonal(), 0.0, dtype=float)
    return Packed(gram.ravel(), starts, DENSE, unit, norms, True)


def _filling(span: Kernel, entry: Kernel) -> Kernel:
    def fill(
        storage: Any,
        rows: Indices,
        start: int,
        stop: int,
        size: int,
        unit: float,
        lift: Array,
        starts: NDArray[np.int64],
        words: Singles,
        norms: Array,
    ) -> None:
        """With no `words` to fill, it only finds where the rows start."""
        short, long, scale = words.view(np.uint16), words.view(np.uint32), 1 / unit
        for k in range(start, stop):
            i, total = rows[k], 0.0
            first, last = span(storage, i)
            count: Any = np.int64(last - first)
            to = starts[k]
            if not len(words):
                starts[k + 1] = to + (count + LANES - 1) // LANES * size
                continue
            if size == DENSE:
                for j in range(count):
                    value = (entry(storage, i, np.uint64(j))[1] + lift[j]) * scale
                    words[np.uint64(to + j)], total = value, total + value * value
                for j in range(to + count, starts[k + 1]):
                    words[j] = 0.0
            for done in range(0, count if size != DENSE else 0, LANES):
                for lane in range(LANES):
                    # Without a branch, since each row ends at a lane that cannot be foreseen.
                    inside = done + lane < count
                    stored, value = entry(
                        storage, i, np.uint64(np.int64(first) + min(done + lane, count - 1))
                    )
                    value, place = value * scale if inside else 0.0, np.int64(stored) if inside else len(lift)
                    words[np.uint64(to + lane)], total = value, total + value * value
                    if size == SHORT:
                        short[np.uint64(2 * (to + LANES) + lane)] = place
                    else:
                        long[np.uint64(to + LANES + lane)] = place
                to += size
            norms[k] = total

    return fill
