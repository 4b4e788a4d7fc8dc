"""A network's mean loss plus l2/2 times its squared weights. The biases are not penalised."""

import copy
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.random import Generator

from optserve import threads
from optserve.arrays import Array, Indices
from optserve.comm import Alone
from optserve.errors import InputError
from optserve.matrices.base import added
from optserve.problems import starts
from optserve.problems.base import Curvature, CurvatureAt, FiniteSum, Point, Sampling
from optserve.problems.design import Design
from optserve.problems.mlp.network import Block, Layers, Network, Trace
from optserve.problems.mlp.rows import Rows
from optserve.problems.sampling import own_stream

if TYPE_CHECKING:
    from optserve.models.mlp import MlpModel


class MlpProblem(FiniteSum):
    _kept: tuple[Curvature, dict[int, list[Trace]]] | None = None

    def __init__(
        self, network: Network, data: Rows, design: Design, model: "MlpModel", classes: list[Any] | None
    ) -> None:
        self.network, self.data, self.model, self._labels = network, data, model, classes
        self.work, self.comm, self.size = design.work, design.comm, network.size
        self.rows = round(design.total(len(data)))
        self.classes = len(classes) if classes else 2
        self.means, self.variances = design.columns.means, design.columns.squares
        self.row_length, self._pass_rows = design.matrix.row_length, design.pass_rows
        # Multiply-adds in one row's forward pass.
        self.row_cost = self.size - (network.widths[0] - self.row_length) * network.widths[1]
        self.block = data.block_length(network.widths)
        self.ridge = np.zeros(self.size)
        for layer in network.layers(self.ridge):
            layer[:-1] = model.l2
        if not network.classifies:
            self._target_moments = self._moments()

    @property
    def own_share(self) -> float:
        return float(self.data.shares.sum())

    def local(self) -> Self:
        local = copy.copy(self)
        local.comm, local.work, local.rows, local._kept = Alone(), self.work.local(), len(self.data), None
        local.data = replace(self.data, shares=self.data.shares / self.own_share)
        return local

    def start(self) -> Array:
        return self.random_start(np.random.default_rng(0))

    def random_start(self, rng: Generator) -> Array:
        """Gaussian weights, sized so that each first unit sees a centred signal of about unit variance."""
        x = rng.standard_normal(self.size)
        first, *_, last = layers = self.network.layers(x)
        for layer in layers:
            layer *= self.network.activation.gain / math.sqrt(max(len(layer) - 1, 1))
            layer[-1] = 0.0
        first[:-1] /= np.sqrt(self.spreads + self.model.l2)[:, None]
        first[-1] = -self.means @ first[:-1]
        if not self.network.classifies:
            last[-1], variance = self._target_moments
            last[:-1] *= math.sqrt(variance) / 3
        return x

    @cached_property
    def spreads(self) -> Array:
        """The columns' variances, but at least the typical one, lest a rare column get huge weights."""
        used = self.variances[self.variances > 0]
        return np.maximum(self.variances, np.median(used) if len(used) else 1.0)

    def _moments(self) -> tuple[Array, float]:
        """Unless it is labels: each output's mean, and their mean variance."""
        data = self.data
        if data.y is None:
            return self.means, float(self.variances.mean())
        y = data.y if data.chosen is None else data.y[data.chosen]
        mean = self.comm.all_reduce(data.shares @ y)
        return mean, self.comm.total((data.shares @ (y - mean) ** 2).mean())[0]

    def variables(self, solution: Mapping[str, Any]) -> Array:
        layers = self.network.layers(x := np.empty(self.size))
        for name, part in (("weights", slice(-1)), ("biases", -1)):
            given = solution.get(name)
            if not isinstance(given, list | tuple) or len(given) != len(layers):
                raise InputError(f"start must have {name}: a list with {len(layers)} layers", field="start")
            for k, layer in enumerate(layers):
                layer[part] = starts.checked(given[k], f"{name}[{k}]", layer[part].shape)
        if self._labels and list(solution.get("classes") or self._labels) != self._labels:
            raise InputError("start was fitted to other classes than the target has", field="start")
        return x

    def solution(self, x: Array) -> dict[str, Any]:
        layers = self.network.layers(x.copy())
        return {
            "task": self.model.task,
            "activation": self.model.activation,
            "weights": [layer[:-1] for layer in layers],
            "biases": [layer[-1] for layer in layers],
            **({"classes": self._labels} if self._labels else {}),
        }

    def warnings(self, x: Array) -> list[str]:
        if self.network.activation.bend:
            return []
        return [
            "relu has a kink, which the gradient and curvature tests cannot see and at which the gradient "
            "need not vanish; for a solve that ends at a true stationary point, use softplus or tanh."
        ]

    def is_flat(self, point: Point) -> bool:
        """A target in tiny units gives a tiny gradient anywhere, so the test is then stricter."""
        unit = min(math.sqrt(self._null_objective), 1.0)
        return self.gradient_norm(point) <= unit * self.stop.gradient_tolerance

    def scale(self, objective: float) -> float:
        return max(objective, 1e-9 * self._null_objective, sys.float_info.min)

    @cached_property
    def _null_objective(self) -> float:
        network = self.network
        return 1.0 if network.classifies else self._target_moments[1] * network.widths[-1] or 1.0

    def evaluate(self, x: Array) -> Point:
        loss, gradient = self._gradient(x, self.data)
        pull = self.ridge * x
        objective = loss + float(pull @ x) / 2
        objective = math.inf if math.isnan(objective) else objective
        return Point(x, objective, objective, gradient + pull)

    def batch_gradient(self, x: Array, rows: Indices) -> Array:
        batch = self.data.take(rows, self.data.shares.take(rows) * (self.rows / len(rows)))
        return self._gradient(x, batch)[1] + self.ridge * x

    def _gradient(self, x: Array, data: Rows) -> tuple[float, Array]:
        layers = self.network.layers(data.sent(x))

        def add(_: int, blocks: Iterator[Block], sums: Layers) -> float:
            total = 0.0
            for block in blocks:
                loss, trace = self.network.trace(layers, block)
                self.network.add_gradient(trace, sums)
                total += loss
            return total

        return self._sum(data, add)

    def _sum(self, data: Rows, add: Callable[[int, Iterator[Block], Layers], float]) -> tuple[float, Array]:
        """One pass, in which each thread calls `add(its first row, its blocks, its sums)`."""
        self.count(len(data))

        def part(start: int, stop: int) -> tuple[float, Array]:
            total = np.zeros(self.size, like=data.kept(data.shares))
            with np.errstate(all="ignore"):  # Each thread has its own setting.
                loss = add(start, data.blocks(start, stop, self.block), self.network.layers(total))
            return float(loss), data.fetched(total)

        work = (len(data) * self.row_cost - 50 * self.size) * data.thread_share
        parts = threads.split(part, len(data), work)
        loss, sums = sum(loss for loss, _ in parts), added([total for _, total in parts])
        if self.comm.size == 1:
            return loss, sums
        both = self.comm.all_reduce(np.append(sums, loss))
        return float(both[-1]), both[:-1]

    def count(self, rows: int) -> None:
        self.work.read(rows / self._pass_rows, rows * self.row_length)

    def diagonal(self, point: Point) -> Array:
        """Only the inputs' sizes are known without a pass."""
        diagonal = np.ones(self.size)
        self.network.layers(diagonal)[0][:-1] = (self.spreads + self.means**2)[:, None]
        return diagonal + self.ridge

    def drawn(self, rows: float, rng: Generator) -> tuple[Indices | None, Array]:
        """A uniform sample (None for all the rows), with the weights that keep means unbiased."""
        if rows >= self.rows:
            return None, self.data.shares
        count = len(self.data)
        source = rng if self.comm.size == 1 else own_stream(self.comm, rng)
        chosen = np.sort(source.choice(count, math.ceil(rows * (count / self.rows)), replace=False))
        return chosen.astype(np.uint32), self.data.shares.take(chosen) * (count / max(len(chosen), 1))

    def curvature(self, point: Point, rows: float, sampling: Sampling, rng: Generator) -> Curvature:
        chosen, shares = self.drawn(rows, rng)
        return CurvatureAt(chosen, shares, self.rows / math.ceil(min(rows, self.rows)), point.x)

    def hessian_product(self, curvature: Curvature, direction: Array) -> Array:
        assert isinstance(curvature, CurvatureAt)
        self.work.count("hessian_products")
        network, rows = self.network, curvature.rows
        data = self.data if rows is None else self.data.take(rows, curvature.weights)
        layers, moves = network.layers(data.kept(curvature.x)), network.layers(data.sent(direction))
        if self._kept is None or self._kept[0] is not curvature:
            self._kept = curvature, {}
        copied = 0 if data.in_place else self.row_length
        kept, fits = self._kept[1], len(data) * (3 * sum(network.widths[1:]) + copied) <= data.room

        def add(start: int, blocks: Iterator[Block], sums: Layers) -> float:
            traces = (network.trace(layers, block)[1] for block in blocks)
            if fits and start not in kept:
                kept[start] = list(traces)
            for trace in kept.get(start, traces):
                network.add_product(layers, trace, moves, sums)
            return 0.0

        return self._sum(data, add)[1] + self.ridge * direction

    def sample(self, rows: float, rng: Generator) -> Self:
        chosen, shares = self.drawn(rows, rng)
        other = copy.copy(self)
        if chosen is not None:
            other.data, other._kept = self.data.take(chosen, shares), None
            other.rows = round(self.comm.total(len(chosen))[0])
        return other
