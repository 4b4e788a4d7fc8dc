"""Kernels that are written once for every storage, for `Matrix.compiled`. `Matrix` says what each does."""

from typing import Any

import numpy as np

from optserve.arrays import Array, Indices
from optserve.matrices.passes import Kernel


def add_rows(span: Kernel, entry: Kernel) -> Kernel:
    def kernel(
        storage: Any, rows: Indices, chosen: Indices, places: Indices, scales: Array, out: Array
    ) -> None:
        for k in range(len(chosen)):
            i, place, scale = rows[chosen[k]], places[k], scales[k]
            for position in range(*span(storage, i)):
                j, value = entry(storage, i, position)
                out[place, j] += scale * value

    return kernel


def projected_norms(span: Kernel, entry: Kernel) -> Kernel:
    def kernel(storage: Any, rows: Indices, start: int, V: Array, constants: Array, out: Array) -> None:
        for k in range(len(out)):
            i, total = rows[start + k], 0.0
            for c in range(len(constants)):
                z = constants[c]
                for position in range(*span(storage, i)):
                    j, value = entry(storage, i, position)
                    z += value * V[c, j]
                total += z * z
            out[k] = total

    return kernel


def tallies(span: Kernel, entry: Kernel) -> Kernel:
    def kernel(storage: Any, rows: Indices, votes: Array, levels: Array) -> Array:
        sums = np.zeros((len(levels), 4))
        for k in range(len(rows)):
            for position in range(*span(storage, rows[k])):
                j, value = entry(storage, rows[k], position)
                value += levels[j]
                if value:
                    sums[j, 0] += 1
                    sums[j, 1] += (np.float64(abs(value)).view(np.int64) >> 52) - 1023
                    sums[j, 2] += abs(value)
                    sums[j, 3] += votes[k] if value > 0 else -votes[k]
        return sums

    return kernel


def ranges(span: Kernel, entry: Kernel) -> Kernel:
    def kernel(storage: Any, rows: Indices, y: Any, width: int, classes: int) -> Array:
        out = np.zeros((width, classes, 3))
        for k in range(len(rows)):
            for position in range(*span(storage, rows[k])):
                j, value = entry(storage, rows[k], position)
                seen = out[j, y[k], 2] > 0
                out[j, y[k], 0] = min(out[j, y[k], 0], value) if seen else value
                out[j, y[k], 1] = max(out[j, y[k], 1], value) if seen else value
                out[j, y[k], 2] += 1
        return out

    return kernel
