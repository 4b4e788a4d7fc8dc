"""A copy of the payoffs in 16 bits, which is a quarter as much to read."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve import threads
from optserve.arrays import Array
from optserve.jit import vector_kernel
from optserve.matrices.base import added
from optserve.problems.game import Game

_LEVELS = 32_767
ERROR = 1 / _LEVELS  # The most that rounding changes a bracket's width, over the largest payoff.
_BLOCK = 2**16  # Entries.

Shorts = NDArray[np.int16]
Floats = NDArray[np.float32]


@vector_kernel
def _product(lines: Shorts, x: Floats, start: int, stop: int) -> Floats:
    out = np.empty(stop - start, np.float32)
    for k in range(stop - start):
        line, total = lines[start + k], np.float32(0)
        for j in range(len(line)):
            total += np.float32(line[j]) * x[j]
        out[k] = total
    return out


@vector_kernel
def _combination(lines: Shorts, x: Floats, start: int, stop: int) -> Floats:
    out = np.zeros(lines.shape[1], np.float32)
    for k in range(start, stop):
        line, share = lines[k], x[k]
        for j in range(len(line) if share else 0):
            out[j] += np.float32(line[j]) * share
    return out


class RoundedGame(Game):
    """Stands in for a dense game. Its brackets prove nothing about that game."""

    def __init__(self, game: Game) -> None:
        vars(self).update(vars(game))
        self.stop = replace(game.stop, tolerance=game.stop.tolerance - 1.5 * ERROR)
        source = game.payoffs.source()
        self._by_column = source.flags.f_contiguous
        source = source.T if self._by_column else source
        self._lines = np.empty(source.shape, np.int16)
        threads.split(partial(self._round, source), len(source), 2 * source.size)
        self.work.prepare(self.entries)

    def _round(self, source: Any, start: int, stop: int) -> None:
        step = _BLOCK // source.shape[1] + 1
        for first in range(start, stop, step):
            these = slice(first, min(first + step, stop))
            scaled = source[these] * np.float64(_LEVELS / self.largest)
            self._lines[these] = np.rint(scaled, out=scaled)

    def row_payoffs(self, q: Array) -> Array:
        return self._times(q, combine=self._by_column)

    def column_payoffs(self, p: Array) -> Array:
        return self._times(p, combine=not self._by_column)

    def _times(self, strategy: Array, *, combine: bool) -> Array:
        lines = self._lines
        read = int(np.count_nonzero(strategy)) * lines.shape[1] if combine else lines.size
        self.read(read)
        task = partial(_combination if combine else _product, lines, strategy.astype(np.float32))
        parts: list[Any] = threads.split(task, len(lines), read / 4)
        levels: Array = (added(parts) if combine else np.concatenate(parts)).astype(np.float64)
        return levels * (self.largest / _LEVELS)
