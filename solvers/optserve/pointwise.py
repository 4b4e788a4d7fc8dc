"""Turns a loss's scalar formulas into compiled loops that kernels call by address.

A kernel makes one call for a block of rows, which costs nothing, and so is compiled once for each
storage instead of once for each pair of storage and loss.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from optserve.arrays import Array
from optserve.jit import callback, formula, inlined, vector_kernel

Derivatives = Callable[..., tuple[float, float, float]]
Conjugate = Callable[..., float]
Loop = tuple[int, float, float, float]  # The address of a compiled loop, and its loss's parameters.

_BLOCK = 512
_NUMBERS = types.CPointer(types.float64)
LOOP = types.void(types.intp, *[_NUMBERS] * 5, *[types.float64] * 3)


def bind(compile_loop: Callable[..., Any], function: Any, parameters: tuple[float, ...], *more: Any) -> Loop:
    """Compile a loop over formulas that take these parameters, unless that has been done."""
    a, b, c = map(float, (*parameters, 0, 0, 0)[: max(3, len(parameters))])
    return compile_loop(function, *more, len(parameters)).address, a, b, c


@cache
def derivatives_loop(derivatives: Derivatives, taken: int) -> Any:
    """Compile (y, z) -> (loss, first derivative, second derivative)."""

    def loop(
        count: int,
        y: Array,
        z: Array,
        value: Array,
        first: Array,
        second: Array,
        a: float,
        b: float,
        c: float,
    ) -> None:
        for i in range(count):
            value[i], first[i], second[i] = derivatives(y[i], z[i], *(a, b, c)[:taken])

    return callback(loop, LOOP)


@cache
def slack_loop(derivatives: Derivatives, conjugate: Conjugate, taken: int) -> Any:
    """Compile (y, z, change) -> (u, loss(z) + conjugate(u) - u z), where u = loss'(z) + change."""

    def loop(
        count: int, y: Array, z: Array, change: Array, dual: Array, slack: Array, a: float, b: float, c: float
    ) -> None:
        parameters = (a, b, c)[:taken]
        for i in range(count):
            value, first, _ = derivatives(y[i], z[i], *parameters)
            u = first + change[i]
            dual[i], slack[i] = u, value + conjugate(y[i], u, *parameters) - u * z[i]

    return callback(loop, LOOP)


@cache
def numeric_slack_loop(derivatives: Derivatives, taken: int) -> Any:
    """Like `slack_loop`, with no conjugate: the slack is the most that loss(t) - u t falls from t = z.

    Newton's method looks for the lowest point, and overshoots a little. Once the slope has changed
    sign, convexity bounds the fall from above. Until it has, the slack is infinite.
    """

    def loop(
        count: int, y: Array, z: Array, change: Array, dual: Array, slack: Array, a: float, b: float, c: float
    ) -> None:
        parameters = (a, b, c)[:taken]
        for i in range(count):
            value, first, second = derivatives(y[i], z[i], *parameters)
            u = first + change[i]
            dual[i], slack[i] = u, math.inf if u != first else 0.0
            near, fall, miss, reach = z[i], 0.0, first - u, 1.0 + abs(z[i])
            for _ in range(100 if u != first else 0):
                length = (
                    max(min(1.02 * abs(miss) / second, reach), 4e-16 * abs(near)) if second > 0 else reach
                )
                far = near - math.copysign(length, miss)
                there, slope, curvature = derivatives(y[i], far, *parameters)
                there = value - there + u * (far - z[i])
                if (slope - u) * miss > 0:
                    near, fall, miss, second, reach = far, there, slope - u, curvature, 1.5 * reach
                    continue
                # The tangent at either end lies below the function.
                most = min(fall + abs(miss) * length, max(there, 0.0) + abs(slope - u) * length)
                slack[i], reach = min(slack[i], most if math.isfinite(slope) else math.inf), length / 2
                if slack[i] <= 1.1 * max(fall, there) + 1e-16 * value:
                    break

    return callback(loop, LOOP)


@cache
def dual_step_loop(derivatives: Derivatives, taken: int) -> Any:
    """Compile (y, z, q, u) -> the dual value that is best for its row alone.

    That is loss'(t) at the root of t - z + q (loss'(t) - u), which is increasing in t. Newton's
    method finds it, with bisection whenever a step would leave the bracket or fail to shrink.
    """

    def loop(
        count: int, y: Array, z: Array, q: Array, dual: Array, best: Array, a: float, b: float, c: float
    ) -> None:
        parameters = (a, b, c)[:taken]
        for i in range(count):
            t = z[i]
            _, first, second = derivatives(y[i], t, *parameters)
            miss = q[i] * (first - dual[i])
            low, high, last = min(t, t - miss), max(t, t - miss), 2 * abs(miss)
            for _ in range(200):
                step = miss / (1.0 + q[i] * second)
                if not low <= t - step <= high or 2 * abs(step) > last:
                    step = t - (low + high) / 2
                t, last = t - step, abs(step)
                _, first, second = derivatives(y[i], t, *parameters)
                miss = t - z[i] + q[i] * (first - dual[i])
                if abs(miss) <= 0.01 * abs(t - z[i]) or last <= 1e-15 * abs(t):
                    break
                low, high = (low, t) if miss > 0 else (t, high)
            best[i] = first

    return callback(loop, LOOP)


def _call_address(_: Any, address: Any, count: Any, arrays: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = [
            context.make_array(kind)(context, builder, builder.extract_value(values[2], position)).data
            for position, kind in enumerate(signature.args[2])
        ]
        arguments = [values[1], *pointers, *values[3:]]
        shape = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(values[0], shape.as_pointer()), arguments)
        return context.get_dummy_value()

    if len(arrays) == 5 and all(kind.layout == "C" and kind.dtype == types.float64 for kind in arrays):
        return types.void(types.uintp, types.intp, arrays, *[types.float64] * 3), emit
    return None


_call = inlined(intrinsic(_call_address))


@formula
def run(loop: Loop, count: int, a: Array, b: Array, c: Array, d: Array, e: Array) -> None:
    """Inside a kernel, run one of this module's loops on the first `count` entries of its vectors."""
    _call(loop[0], count, (a, b, c, d, e), loop[1], loop[2], loop[3])


@formula
def _buffers() -> tuple[Array, Array, Array, Array]:
    """Even unwanted outputs need their own: a loop whose vectors overlap runs one row at a time."""
    return np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK)


@vector_kernel
def total_loss(loop: Loop, y: Array, weights: Array, offset: Array, constant: float) -> float:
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
def total_slack(loop: Loop, y: Array, weights: Array, z: Array, change: Array) -> float:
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
def slopes(loop: Loop, y: Array, z: Array) -> Array:
    """The loss's first derivative in each row, given the derivatives loop."""
    out, (value, second, _, _) = np.empty(len(y)), _buffers()
    for first in range(0, len(y), _BLOCK):
        run(loop, min(_BLOCK, len(y) - first), y[first:], z[first:], value, out[first:], second)
    return out
