"""Draws rows with unequal probabilities, with the weights that keep sums unbiased."""

import numpy as np
from numpy.random import Generator

from optserve import threads
from optserve.arrays import Array, Indices, optional
from optserve.comm import Comm
from optserve.jit import formula, kernel, vector_kernel

# Every row's score gets this share of the mean score added. That caps the weight of a drawn row,
# so that one which turns out to matter more than its score said cannot swamp the rest.
FLOOR = 0.1


def draw(count: int, wanted: float, rng: Generator, *factors: Array | None) -> tuple[Indices, Array]:
    """Keep each of `count` rows independently, about `wanted` in all; return them and 1 / probability.

    Up to two factors may be given. The probability is proportional to (first + a floor) * second.
    """
    first, second = (optional(factor) for factor in (*factors, None, None)[:2])
    sums = sum(threads.split(lambda *ends: _sums(first, second, *ends), count, count), np.zeros(3))
    floor = FLOOR * sums[0] / max(count, 1) or 1.0
    rate = wanted / (sums[2] + floor * sums[1] or 1.0)
    return keep(count, rng, first, second, floor, rate)


def keep(
    count: int, rng: Generator, first: Array, second: Array, floor: float, rate: float
) -> tuple[Indices, Array]:
    """Like `draw`, with a probability of rate * (first + floor) * second. An empty factor is all ones."""
    seed = rng.integers(2**63, dtype=np.uint64)
    parts = threads.split(lambda *ends: _keep(first, second, floor, rate, seed, *ends), count, 4 * count)
    return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])


def own_stream(comm: Comm, rng: Generator) -> Generator:
    """Numbers for this shard's rows. However many it draws, the ranks' common stream stays in step."""
    return np.random.default_rng([int(rng.integers(2**63)), comm.rank])


@vector_kernel
def _sums(first: Array, second: Array, start: int, stop: int) -> Array:
    first, second = first[start:stop], second[start:stop]
    of_first = of_second = of_both = 0.0
    for i in range(stop - start):
        a, b = first[i] if len(first) else 1.0, second[i] if len(second) else 1.0
        of_first, of_second, of_both = of_first + a, of_second + b, of_both + a * b
    return np.array([of_first, of_second, of_both])


@formula
def uniform(seed: np.uint64, i: int) -> float:
    """The i-th number of a SplitMix64 stream, so that a draw does not depend on the thread count."""
    bits = seed + np.uint64(i) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@formula
def _probability(first: Array, second: Array, floor: float, rate: float, i: int) -> float:
    row = np.uint64(i)
    return float(rate * ((first[row] if len(first) else 1.0) + floor) * (second[row] if len(second) else 1.0))


@kernel
def _keep(
    first: Array, second: Array, floor: float, rate: float, seed: np.uint64, start: int, stop: int
) -> tuple[Indices, Array]:
    kept, count = np.empty(stop - start, np.bool_), 0
    for k in range(stop - start):
        kept[k] = uniform(seed, start + k) < _probability(first, second, floor, rate, start + k)
        count += kept[k]
    rows, weights, place = np.empty(count + 1, np.uint32), np.empty(count), np.uint64(0)
    for k in range(stop - start):
        rows[place] = start + k
        place += np.uint64(kept[k])
    for k in range(count):
        weights[k] = 1 / min(_probability(first, second, floor, rate, rows[k]), 1.0)
    return rows[:count], weights
