"""A network's passes over one block of rows: forward, backward, and the derivative of both.

The arrays are NumPy's or CuPy's, so this uses only those of NumPy's functions that hand over to CuPy's.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from optserve.arrays import Array
from optserve.problems.mlp.activations import Activation

Layers = list[Array]  # For each layer, its weights (inputs by outputs) above a row of biases.


@dataclass(frozen=True)
class Block:
    """Some rows, dense or sparse, with class numbers or a table of values as targets."""

    X: Any
    y: Any
    shares: Array  # A column with each row's weight in the mean.


@dataclass(frozen=True)
class Trace:
    """What a gradient leaves behind for Hessian products. `signals[k]` feeds layer k."""

    block: Block
    signals: list[Any]
    slopes: list[Array]  # Of the activation, for each hidden layer.
    errors: list[Array]  # The gradient in each layer's outputs before the activation.
    probabilities: Array | None


@dataclass(frozen=True)
class Network:
    widths: tuple[int, ...]  # From the input to the output, which is linear.
    activation: Activation
    classifies: bool  # The loss is softmax cross-entropy, and otherwise half the squared error.

    @cached_property
    def _ends(self) -> list[int]:
        return np.cumsum([0, *((a + 1) * b for a, b in pairwise(self.widths))]).tolist()  # type: ignore[no-any-return]

    @property
    def size(self) -> int:
        return self._ends[-1]

    def layers(self, x: Array) -> Layers:
        """Views of x."""
        return [
            x[a:b].reshape(-1, w) for (a, b), w in zip(pairwise(self._ends), self.widths[1:], strict=True)
        ]

    def forward(self, layers: Layers, X: Any) -> tuple[list[Any], Array]:
        """Each layer's input, and the last one's output."""
        signals = [X]
        for layer in layers[:-1]:
            signals.append(self.activation.apply(_affine(signals[-1], layer)))
        return signals, _affine(signals[-1], layers[-1])

    def trace(self, layers: Layers, block: Block) -> tuple[Any, Trace]:
        """The block's share of the mean loss, with its errors propagated back."""
        signals, z = self.forward(layers, block.X)
        if self.classifies:
            own = np.arange(len(z), like=z), block.y
            chosen = z[own]
            probabilities, normaliser = softmax(z)
            loss, error = (normaliser - chosen) @ block.shares[:, 0], probabilities * block.shares
            error[own] -= block.shares[:, 0]
        else:
            z -= block.y
            probabilities, error = None, z * block.shares
            loss = np.vdot(error, z) / 2
        slopes = [self.activation.slope(signal) for signal in signals[1:]]
        return loss, Trace(block, signals, slopes, backward(layers, slopes, error), probabilities)

    def add_gradient(self, trace: Trace, sums: Layers) -> None:
        for signal, error, total in zip(trace.signals, trace.errors, sums, strict=True):
            _add_outer(signal, error, total)

    def add_product(self, layers: Layers, trace: Trace, moves: Layers, sums: Layers) -> None:
        """The exact Hessian times `moves`, as the derivative of the gradient's pass (Pearlmutter, 1994)."""
        changes, moved = [_affine(trace.signals[0], moves[0])], []
        for k, slope in enumerate(trace.slopes, 1):
            moved.append(changes[-1] * slope)
            changes.append(_affine(trace.signals[k], moves[k]))
            changes[-1] += moved[-1] @ layers[k][:-1]
        change = changes.pop()
        if (p := trace.probabilities) is not None:
            change -= ((p * change) @ np.ones_like(p[0]))[:, None]
            change *= p
        change *= trace.block.shares
        for k in range(len(layers) - 1, 0, -1):
            _add_outer(trace.signals[k], change, sums[k])
            sums[k][:-1] += moved[k - 1].T @ trace.errors[k]
            change = change @ layers[k][:-1].T
            change += trace.errors[k] @ moves[k][:-1].T
            change *= trace.slopes[k - 1]
            if bend := self.activation.bend:
                changes[k - 1] *= trace.errors[k - 1]
                changes[k - 1] *= bend(trace.signals[k])
                change += changes[k - 1]
        _add_outer(trace.signals[0], change, sums[0])


def backward(layers: Layers, slopes: list[Array], last: Array) -> list[Array]:
    """Carry a gradient in the network's outputs back to every layer's."""
    errors = [last]
    for layer, slope in zip(layers[:0:-1], slopes[::-1], strict=True):
        errors.append(errors[-1] @ layer[:-1].T)
        errors[-1] *= slope
    return errors[::-1]


def softmax(z: Array) -> tuple[Array, Array]:
    """Each row's probabilities, and its log-sum-exp."""
    # NumPy reduces along short rows slowly, so the classes go down the columns.
    terms = z.T.copy()
    top = terms.max(axis=0)
    terms -= top
    total = np.exp(terms, out=terms).sum(axis=0)
    terms /= total
    return terms.T.copy(), top + np.log(total)


def _affine(signal: Any, layer: Array) -> Array:
    z: Array = signal @ layer[:-1]
    z += layer[-1]
    return z


def _add_outer(signal: Any, error: Array, total: Array) -> None:
    total[:-1] += signal.T @ error
    total[-1] += np.ones_like(error[:, 0]) @ error
