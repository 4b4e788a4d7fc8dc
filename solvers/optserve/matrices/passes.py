"""The passes over the data, written once on the four operations that each storage provides.

    dots(storage, rows, w, out)        out[k] = A[rows[k]] . w
    accumulate(storage, rows, u, out)  out += sum over k of u[k] A[rows[k]]
    span(storage, i)                   the range of positions of row i's stored entries
    entry(storage, i, position)        the column and the value there

Each threaded kernel works on rows[start:stop], `block` rows at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from optserve.arrays import Array, Indices
from optserve.jit import vector_kernel
from optserve.pointwise import Loop, run

Kernel = Callable[..., Any]


@dataclass(frozen=True)
class Passes:
    sweep: Kernel
    product: Kernel
    transposed_product: Kernel
    normal_product: Kernel
    row_norms: Kernel
    span: Kernel
    entry: Kernel


def compile_passes(dots: Kernel, accumulate: Kernel, span: Kernel, entry: Kernel) -> Passes:
    # fmt: off
    def sweep(
        storage: Any, rows: Indices, start: int, stop: int, block: int, width: int,
        loop: Loop, y: Array, weights: Array, offset: Array, w: Array, constant: float, curvatures: Array,
    ) -> Array:
        out = np.zeros(width + 4)
        z, value, u = np.empty(block), np.empty(block), np.empty(block)
        for first in range(start, stop, block):
            last = min(first + block, stop)
            count, these, h = last - first, rows[first:last], curvatures[first:last]
            s, o = weights[first:last], offset[first:last]
            dots(storage, these, w, z)
            for k in range(count):
                z[k] += constant + (o[k] if len(o) else 0.0)
            run(loop, count, y[first:last], z, value, u, h)
            slope = loss = spread = curvature = 0.0
            for k in range(count):
                weight = s[k] if len(s) else 1.0
                spread += weight * u[k] * u[k]
                u[k] *= weight
                h[k] *= weight
                slope += u[k]
                loss += weight * value[k]
                curvature += h[k]
            accumulate(storage, these, u, out)
            out[width] += slope
            out[width + 1] += loss
            out[width + 2] += spread
            out[width + 3] += curvature
        return out

    def product(
        storage: Any, rows: Indices, start: int, stop: int, block: int, width: int,
        w: Array, constant: float, out: Array,
    ) -> None:
        for first in range(start, stop, block):
            last = min(first + block, stop)
            z = out[first:last]
            dots(storage, rows[first:last], w, z)
            for k in range(last - first):
                z[k] += constant

    def transposed_product(
        storage: Any, rows: Indices, start: int, stop: int, block: int, width: int, u: Array,
    ) -> Array:
        out = np.zeros(width + 1)
        for first in range(start, stop, block):
            last = min(first + block, stop)
            accumulate(storage, rows[first:last], u[first:last], out)
            out[width] += u[first:last].sum()
        return out

    def normal_product(
        storage: Any, rows: Indices, start: int, stop: int, block: int, width: int,
        weights: Array, w: Array, constant: float,
    ) -> Array:
        out, u = np.zeros(width + 1), np.empty(block)
        for first in range(start, stop, block):
            last = min(first + block, stop)
            these, s, total = rows[first:last], weights[first:last], 0.0
            dots(storage, these, w, u)
            for k in range(last - first):
                u[k] = s[k] * (u[k] + constant)
                total += u[k]
            accumulate(storage, these, u, out)
            out[width] += total
        return out

    def row_norms(
        storage: Any, rows: Indices, start: int, stop: int, block: int, width: int, scales: Array, out: Array,
    ) -> None:
        for k in range(start, stop):
            total, i = 0.0, rows[k]
            for position in range(*span(storage, i)):
                j, value = entry(storage, i, position)
                total += scales[j] * value * value
            out[k] = total
    # fmt: on

    kernels: list[Kernel] = [sweep, product, transposed_product, normal_product, row_norms]
    return Passes(*map(vector_kernel, kernels), span=span, entry=entry)  # type: ignore[misc]


@cache
def compile_on_entries(factory: Callable[[Kernel, Kernel], Kernel], span: Kernel, entry: Kernel) -> Kernel:
    return vector_kernel(factory(span, entry))
