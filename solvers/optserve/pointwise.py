"""Turns a loss's scalar formulas into compiled loops that kernels call by address.

A kernel makes one call for a block of rows, which costs nothing, and so is compiled once for each
storage instead of once for each pair of storage and loss.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from optserve.arrays import Array
from optserve.jit import callback, formula, inlined, vector_kernel

Derivatives = Callable[[float, float], tuple[float, float, float]]
Conjugate = Callable[[float, float], float]

_BLOCK = 512
_NUMBERS = types.CPointer(types.float64)
_LOOP = types.void(types.intp, *[_NUMBERS] * 5)


@cache
def derivatives_loop(derivatives: Derivatives) -> Any:
    """Compile (y, z) -> (loss, first derivative, second derivative)."""

    def loop(count: int, y: Array, z: Array, value: Array, first: Array, second: Array) -> None:
        for i in range(count):
            value[i], first[i], second[i] = derivatives(y[i], z[i])

    return callback(loop, _LOOP)


@cache
def slack_loop(derivatives: Derivatives, conjugate: Conjugate) -> Any:
    """Compile (y, z, change) -> (u, loss(z) + conjugate(u) - u z), where u = loss'(z) + change."""

    def loop(count: int, y: Array, z: Array, change: Array, dual: Array, slack: Array) -> None:
        for i in range(count):
            value, first, _ = derivatives(y[i], z[i])
            u = first + change[i]
            dual[i], slack[i] = u, value + conjugate(y[i], u) - u * z[i]

    return callback(loop, _LOOP)


@cache
def dual_step_loop(derivatives: Derivatives) -> Any:
    """Compile (y, z, q, u) -> the dual value that is best for its row alone.

    That is loss'(t) at the root of t - z + q (loss'(t) - u), which is increasing in t. Newton's
    method finds it, with bisection whenever a step would leave the bracket or fail to shrink.
    """

    def loop(count: int, y: Array, z: Array, q: Array, dual: Array, best: Array) -> None:
        for i in range(count):
            t = z[i]
            _, first, second = derivatives(y[i], t)
            miss = q[i] * (first - dual[i])
            low, high, last = min(t, t - miss), max(t, t - miss), 2 * abs(miss)
            for _ in range(200):
                step = miss / (1.0 + q[i] * second)
                if not low <= t - step <= high or 2 * abs(step) > last:
                    step = t - (low + high) / 2
                t, last = t - step, abs(step)
                _, first, second = derivatives(y[i], t)
                miss = t - z[i] + q[i] * (first - dual[i])
                if abs(miss) <= 0.01 * abs(t - z[i]) or last <= 1e-15 * abs(t):
                    break
                low, high = (low, t) if miss > 0 else (t, high)
            best[i] = first

    return callback(loop, _LOOP)


def _call_address(_: Any, address: Any, count: Any, arrays: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = [
            context.make_array(kind)(context, builder, builder.extract_value(values[2], position)).data
            for position, kind in enumerate(signature.args[2])
        ]
        shape = ir.FunctionType(ir.VoidType(), [values[1].type, *(pointer.type for pointer in pointers)])
        builder.call(builder.inttoptr(values[0], shape.as_pointer()), [values[1], *pointers])
        return context.get_dummy_value()

    if len(arrays) == 5 and all(kind.layout == "C" and kind.dtype == types.float64 for kind in arrays):
        return types.void(types.uintp, types.intp, arrays), emit
    return None


_call = inlined(intrinsic(_call_address))


@formula
def run(address: int, count: int, a: Array, b: Array, c: Array, d: Array, e: Array) -> None:
    """Inside a kernel, run one of this module's loops on the first `count` entries of its vectors."""
    _call(address, count, (a, b, c, d, e))


@formula
def _buffers() -> tuple[Array, Array, Array, Array]:
    """Even unwanted outputs need their own: a loop whose vectors overlap runs one row at a time."""
    return np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK)


@vector_kernel
def total_loss(loop: int, y: Array, weights: Array, offset: Array, constant: float) -> float:
    """The weighted sum of the losses at z = constant + offset, given the derivatives loop."""
    (z, value, first_slope, second_slope), total = _buffers(), 0.0
    for first in range(0, len(y), _BLOCK):
        count, s, o = min(_BLOCK, len(y) - first), weights[first:], offset[first:]
        for k in range(count):
            z[k] = constant + (o[k] if len(o) else 0.0)
        run(loop, count, y[first:], z, value, first_slope, second_slope)
        for k in range(count):
            total += value[k] * (s[k] if len(s) else 1.0)
    return total


@vector_kernel
def total_slack(loop: int, y: Array, weights: Array, z: Array, change: Array) -> float:
    """The weighted sum of the slacks, given that loop, when each weight * loss'(z) moves by `change`."""
    (own, dual, slack, _), total = _buffers(), 0.0
    for first in range(0, len(y), _BLOCK):
        count, s, weighted = min(_BLOCK, len(y) - first), weights[first:], change[first:]
        for k in range(count):
            own[k] = weighted[k] / (s[k] if len(s) else 1.0)
        run(loop, count, y[first:], z[first:], own, dual, slack)
        for k in range(count):
            total += slack[k] * (s[k] if len(s) else 1.0)
    return total


@vector_kernel
def slopes(loop: int, y: Array, z: Array) -> Array:
    """The loss's first derivative in each row, given the derivatives loop."""
    out, (value, second, _, _) = np.empty(len(y)), _buffers()
    for first in range(0, len(y), _BLOCK):
        run(loop, min(_BLOCK, len(y) - first), y[first:], z[first:], value, out[first:], second)
    return out
