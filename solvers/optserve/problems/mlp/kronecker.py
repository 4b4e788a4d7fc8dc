"""A cheap inverse of a network's curvature (Martens and Grosse, 2015).

Each layer's block of the Gauss-Newton matrix is taken as the Kronecker product of two small matrices:
the second moments of the layer's inputs, and the curvature in its outputs. Inputs are centred, which
parts the biases from the weights. A side that is too wide to invert keeps only its diagonal.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.linalg import lapack

from optserve.arrays import Array
from optserve.problems.mlp.network import backward, softmax
from optserve.problems.mlp.problem import MlpProblem
from optserve.problems.mlp.rows import Rows, dense
from optserve.records import Record

_DAMPING = 0.03  # Of a side's typical diagonal entry.
_ROWS = 400
_ROWS_PER_INPUT = 3
_WIDEST = 2048
_DRIFT = 4.0  # The data's side is inverted again once its share of l2 is off by this factor.


@dataclass(frozen=True)
class Side(Record):
    """Its matrices may be given by their diagonals."""

    moments: Array
    floor: Array
    shift: float
    inverse: Array  # Of moments + floor + shift.

    @staticmethod
    def of(moments: Array, floor: Array, shift: float) -> "Side":
        if moments.ndim == 2:
            damped = moments + np.diag(floor + shift)
            lower, failed = lapack.dpotrf(damped.T, lower=1, overwrite_a=1)
            if not failed:
                root = lapack.dtrtri(lower, lower=1, overwrite_c=1)[0]
                return Side(moments, floor, shift, root.T @ root)
        return Side(moments, floor, shift, 1 / (_diagonal(moments) + floor + shift))


@dataclass(frozen=True)
class LayerFactors(Record):
    means: Array
    inputs: Side
    outputs: Side


Factors = tuple[LayerFactors, ...]


def solve(problem: MlpProblem, factors: Factors, vector: Array) -> Array:
    kept, vector = problem.data.kept, problem.data.sent(vector)
    solution = np.empty_like(vector)
    for part, out, layer in zip(*map(problem.network.layers, (vector, solution)), factors, strict=True):
        turned, means = _times(kept(layer.outputs.inverse), part.T).T, kept(layer.means)
        out[:-1] = _times(kept(layer.inputs.inverse), turned[:-1] - means[:, None] * turned[-1])
        out[-1] = turned[-1] - means @ out[:-1]
    return problem.data.fetched(solution)


def disturbance(problem: MlpProblem, factors: Factors, move: Array) -> float:
    """About how far a move shifts the input of a hidden unit: the root mean square, in the worst layer."""
    largest, data = 0.0, problem.data
    for part, layer in zip(problem.network.layers(data.sent(move))[:-1], factors, strict=False):
        weights = part[:-1]
        spread = np.vdot(weights, _times(data.kept(layer.inputs.moments), weights))
        level = part[-1] + data.kept(layer.means) @ weights
        largest = max(largest, float(spread + level @ level) / len(level))
    return math.sqrt(largest)


def estimate(problem: MlpProblem, x: Array, earlier: Factors, rng: Generator) -> Factors:
    """From a sample of rows. The data's own moments never change, so `earlier` may supply them."""
    factors = []
    for k, (means, inputs, outputs) in enumerate(_moments(problem, x, rng)):
        if k == 0:
            means, inputs = problem.means, earlier[0].inputs.moments if earlier else _covariance(problem, rng)
        sizes = [float(_diagonal(side).mean()) for side in (inputs, outputs)]
        # Dead or saturated units have no moments at all.
        size_in, size_out = sizes[0] if k == 0 and sizes[0] else sizes[0] + 1e-6, sizes[1] + 1e-12
        floor = _DAMPING * (problem.spreads if k == 0 else np.full(len(inputs), size_in))
        # The ridge is shared between the sides in proportion to their sizes.
        shift, known = math.sqrt(problem.model.l2 * size_in / size_out), earlier and earlier[0].inputs
        kept = k == 0 and known and shift / _DRIFT <= known.shift <= shift * _DRIFT
        side = known if known and kept else Side.of(inputs, floor, shift)
        rest = problem.model.l2 / side.shift if side.shift else 0.0
        factors.append(
            LayerFactors(means, side, Side.of(outputs, np.full(len(outputs), _DAMPING * size_out), rest))
        )
    return tuple(factors)


def _moments(problem: MlpProblem, x: Array, rng: Generator) -> list[tuple[Array, Array, Array]]:
    """For each layer: its inputs' means and covariance (but not the data's), and its outputs' curvature."""
    network, data = problem.network, _sample(problem, _ROWS, rng)
    layers, last = network.layers(data.sent(x)), len(network.widths) - 2
    sums: list[list[Any]] = [[data.sent(np.zeros(1))] * 3 for _ in layers]
    for block in data.blocks(0, len(data), problem.block):
        signals, z = network.forward(layers, block.X)
        # Random signs with the loss's Hessian as their covariance, carried back like a gradient.
        noise, roots = data.sent(2.0 * rng.integers(2, size=z.shape) - 1), np.sqrt(block.shares)
        if network.classifies:
            p = softmax(z)[0]
            noise *= np.sqrt(p)
            noise -= p * noise.sum(axis=1, keepdims=True)
        errors = backward(layers, [network.activation.slope(signal) for signal in signals[1:]], noise * roots)
        for k, total in enumerate(sums):
            exact = k == last and not network.classifies
            total[2] = np.ones_like(z[0]) if exact else total[2] + _gram(problem, errors[k])
            if k:
                total[0] = total[0] + block.shares[:, 0] @ signals[k]
                total[1] = total[1] + _gram(problem, signals[k] * roots)
    found = (map(data.fetched, total) for total in sums)
    return [(m, a - np.outer(m, m) if a.ndim == 2 else a - m * m, g) for m, a, g in found]


def _covariance(problem: MlpProblem, rng: Generator) -> Array:
    if not _affordable(problem, width := len(problem.means)):
        return problem.variances
    data = _sample(problem, max(_ROWS_PER_INPUT * width, _ROWS), rng)
    total = np.zeros((width, width), like=(means := data.sent(problem.means)))
    for block in data.blocks(0, len(data), 1024):
        centred = dense(block.X) - means
        centred *= np.sqrt(block.shares)
        total += centred.T @ centred
    total = data.fetched(total)
    # A sample may miss a rare column.
    np.fill_diagonal(total, np.maximum(total.diagonal(), problem.variances))
    return total


def _sample(problem: MlpProblem, rows: int, rng: Generator) -> Rows:
    chosen, shares = problem.drawn(rows, rng)
    problem.count(len(shares))
    return problem.data if chosen is None else problem.data.take(chosen, shares / shares.sum())


def _affordable(problem: MlpProblem, width: int) -> bool:
    """Whether inverting a side of this width costs no more than a few passes."""
    return width <= 128 or (width <= _WIDEST and width**3 <= 10 * problem.rows * problem.row_cost)


def _gram(problem: MlpProblem, rows: Array) -> Array:
    full = rows.shape[1] <= _ROWS and _affordable(problem, rows.shape[1])
    return rows.T @ rows if full else (rows * rows).sum(axis=0)


def _times(side: Array, right: Array) -> Array:
    return side @ right if side.ndim == 2 else side[:, None] * right


def _diagonal(moments: Array) -> Array:
    return np.maximum(moments.diagonal() if moments.ndim == 2 else moments, 0.0)
