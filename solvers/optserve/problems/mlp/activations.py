"""Activations. Derivatives are written in terms of the output, so a pass keeps nothing else."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from optserve.arrays import Array


@dataclass(frozen=True)
class Activation:
    apply: Callable[[Array], Array]  # It may overwrite its argument.
    slope: Callable[[Array], Array]
    bend: Callable[[Array], Array] | None  # The second derivative over the first.
    gain: float  # Random weights of this size over the root of their number keep signals alive.


def _sigmoid(z: Array) -> Array:
    np.exp(np.negative(z, out=z), out=z)
    z += 1
    return np.reciprocal(z, out=z)


def _softplus(z: Array) -> Array:
    tail = np.log1p(np.exp(-abs(z)))
    tail += np.maximum(z, 0, out=z)
    return tail


def _tanh_slope(a: Array) -> Array:
    square = a * a
    return np.subtract(1, square, out=square)


ACTIVATIONS = {
    "tanh": Activation(lambda z: np.tanh(z, out=z), _tanh_slope, lambda a: -2 * a, 1.0),
    "sigmoid": Activation(_sigmoid, lambda a: a * (1 - a), lambda a: 1 - 2 * a, 2.0),
    "softplus": Activation(_softplus, lambda a: -np.expm1(-a), lambda a: np.exp(-a), 1.4),
    "relu": Activation(lambda z: np.maximum(z, 0, out=z), lambda a: a > 0, None, 1.4),  # type: ignore[arg-type,return-value]
}
