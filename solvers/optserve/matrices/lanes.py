"""A multiply-add on a short row, of a length that the compiler's own vector loops are too wide for."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from optserve.arrays import Array
from optserve.jit import formula, inlined

_LANES = 4


def _lanes(_: Any, target: Any, to: Any, source: Any, start: Any, factor: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), _LANES)

        def address(position: int) -> Any:
            data = context.make_array(signature.args[position])(context, builder, values[position]).data
            return builder.bitcast(builder.gep(data, [values[position + 1]]), vector.as_pointer())

        factors = ir.Constant(vector, None)
        for lane in range(_LANES):
            factors = builder.insert_element(factors, values[4], ir.IntType(32)(lane))
        term = builder.fmul(factors, builder.load(address(2), align=8), flags=["contract"])
        builder.store(
            builder.fadd(builder.load(address(0), align=8), term, flags=["contract"]), address(0), align=8
        )
        return context.get_dummy_value()

    if all(kind.layout == "C" and kind.dtype == types.float64 for kind in (target, source)):
        return types.void(target, types.intp, source, types.intp, types.float64), emit
    return None


_add_lanes = inlined(intrinsic(_lanes))


@formula
def add_row(target: Array, i: int, source: Array, j: int, factor: float) -> None:
    """target[i] += factor * source[j]."""
    count = target.shape[1]
    whole, to, start = count // _LANES * _LANES, np.int64(i) * count, np.int64(j) * count
    for k in range(0, whole, _LANES):
        _add_lanes(target, to + k, source, start + k, factor)
    for k in range(_LANES - 1):
        if whole + k < count:
            target[i, np.uint64(whole + k)] += factor * source[j, np.uint64(whole + k)]
