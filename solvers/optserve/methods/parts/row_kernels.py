"""The kernels behind sketches, for `Matrix.compiled`. `chosen` holds positions among the matrix's rows."""

from typing import Any

from optserve.arrays import Array, Indices
from optserve.matrices.passes import Kernel


def add_rows(span: Kernel, entry: Kernel) -> Kernel:
    def kernel(
        storage: Any, rows: Indices, chosen: Indices, places: Indices, scales: Array, out: Array
    ) -> None:
        """out[places[k]] += scales[k] * A[chosen[k]]."""
        for k in range(len(chosen)):
            i, place, scale = rows[chosen[k]], places[k], scales[k]
            for position in range(*span(storage, i)):
                j, value = entry(storage, i, position)
                out[place, j] += scale * value

    return kernel


def projected_norms(span: Kernel, entry: Kernel) -> Kernel:
    def kernel(storage: Any, rows: Indices, start: int, V: Array, constants: Array, out: Array) -> None:
        """out[k] = |V A[start + k] + constants|^2."""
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
