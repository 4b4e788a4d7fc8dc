"""The sublinear method's loop."""

from typing import NamedTuple

import numpy as np

from optserve.arrays import Array
from optserve.elementary import exp
from optserve.jit import formula, vector_kernel
from optserve.problems.lines import Lines

BLOCK = 256  # A draw finds its block by the blocks' sums, so a sparse line updates few numbers.


class Player(NamedTuple):
    """Draws each choice in proportion to exp(rate * its total)."""

    totals: Array
    counts: Array
    rate: float
    weights: Array
    sums: Array


@vector_kernel
def _weigh(player: Player, shift: float) -> None:
    rate = player.rate
    for block in range(len(player.sums)):
        totals = player.totals[block * BLOCK : (block + 1) * BLOCK]
        weights = player.weights[block * BLOCK : (block + 1) * BLOCK]
        total = 0.0
        for i in range(len(totals)):
            weights[i] = exp(rate * totals[i] - shift)
            total += weights[i]
        player.sums[block] = total


@formula
def _passing(weights: Array, point: float) -> tuple[int, float]:
    """Where the running sum passes this point, and what is left of it there."""
    i = 0
    while i < len(weights) - 1 and point >= weights[i]:
        point -= weights[i]
        i += 1
    return i, point


@vector_kernel
def _draw(player: Player, shift: float, uniform: float) -> tuple[int, float]:
    """A choice, and the shift that keeps the weights' sum in range."""
    if not 1e-3 < player.sums.sum() < 1e3 * len(player.totals):
        shift = -np.inf
        for total in player.totals:
            shift = max(shift, player.rate * total)
        _weigh(player, shift)
    block, point = _passing(player.sums, uniform * player.sums.sum())
    choice = block * BLOCK + _passing(player.weights[block * BLOCK : (block + 1) * BLOCK], point)[0]
    player.counts[choice] += 1
    return choice, shift


@vector_kernel
def _add(player: Player, shift: float, lines: Lines, k: int) -> int:
    """Add line k to the totals, and return how many entries it has."""
    totals = player.totals
    if len(lines.starts):
        for at in range(lines.starts[k], lines.starts[k + 1]):
            i = lines.positions[at]
            totals[i] += lines.values[at]
            weight = exp(player.rate * totals[i] - shift)
            player.sums[i // BLOCK] += weight - player.weights[i]
            player.weights[i] = weight
        return int(np.int64(lines.starts[k + 1] - lines.starts[k]))
    line, stride = lines.values[k * lines.apart :], np.uint64(lines.stride)
    for j in range(len(totals)):
        totals[j] += line[np.uint64(j) * stride]
    _weigh(player, shift)
    return len(totals)


@vector_kernel
def play(row: Player, column: Player, rows: Lines, columns: Lines, uniforms: Array) -> int:
    """A round for each pair of uniform numbers, from sums of 0. Returns the entries read."""
    read, row_shift, column_shift = 0, 0.0, 0.0
    for t in range(len(uniforms)):
        i, row_shift = _draw(row, row_shift, uniforms[t, 0])
        j, column_shift = _draw(column, column_shift, uniforms[t, 1])
        read += _add(row, row_shift, columns, j) + _add(column, column_shift, rows, i)
    return read
