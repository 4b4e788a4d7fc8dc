"""A game as a linear program, solved by an interior-point method."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.random import Generator

from optserve import costs
from optserve.arrays import Array
from optserve.factors import Factor, InverseFactor, cholesky
from optserve.matrices import Matrix
from optserve.methods.base import Method, State, Stuck
from optserve.problems.base import Undecided
from optserve.problems.game import Game, Play
from optserve.spec import Traits

MOST_SIDE = 6000  # Its factorisation cannot be interrupted, and takes a second or two.

_TO_BOUNDARY = 0.995
_SPENT = 1e-17  # Complementarity, relative to the objective, below which a step changes no digit.
_MOST_STEPS = 80
_ZOOM, _MOST_ZOOMS = 1e-4, 2
_BLOCK_NANOSECONDS = 3e8


def step_nanoseconds(rows: int, columns: int, entries: float, device: str) -> float:
    short, long = sorted([rows, columns])
    gram = long * costs.gram_row(short, entries / long, short, device)
    return gram + costs.factor(short, device) + 16 * costs.one_pass(rows, entries / rows, columns, device)


def _one_short_side(traits: Traits) -> str | None:
    side = traits.shape.short_side
    return f"takes at most {MOST_SIDE:,} rows or columns, whichever are fewer" if side > MOST_SIDE else None


@dataclass(frozen=True)
class Interior(State):
    """For the program on B = (M - floor) / unit."""

    iterate: Play
    floor: float
    unit: float
    levels: Array  # x and then y.
    slacks: Array  # Of the constraint that goes with each.
    zooms: int
    proven: float  # The best lower bound that the program has given.
    steps: int = 0

    @property
    def spent(self) -> bool:
        return self.steps >= _MOST_STEPS or bool(self.levels @ self.slacks <= _SPENT * self.levels.sum())


@dataclass(frozen=True)
class LinearProgram(Method[Game, Interior]):
    """Solves a game's linear program by Mehrotra's interior-point method, to nearly every digit.

    With B the payoffs shifted to make the value positive, the programs are min 1'x with B'x >= 1, and
    max 1'y with B y <= 1, both over vectors of at least 0; the strategies are x and y over their sums.
    A step factors a Gram matrix of the shorter side, and 10 to 25 are usual. It makes no use of a start.
    """

    name = "linear-program"
    pools = ("cpu", "gpu")
    kinds = ("game",)
    needs = (_one_short_side,)
    patience = None

    def init(self, problem: Game, x: Array, rng: Generator) -> Interior:
        return _begun(problem, problem.evaluate(x), -problem.largest, 0)

    def step(self, problem: Game, state: Interior, rng: Generator) -> Interior:
        if not state.spent:
            levels, slacks = _Newton(problem, state).moved()
            if np.isfinite(levels @ slacks):
                play = _rounded(problem, levels, slacks)
                proven, steps = max(state.proven, play.lower_bound), state.steps + 1
                return replace(state, iterate=play, levels=levels, slacks=slacks, proven=proven, steps=steps)
        if state.zooms == _MOST_ZOOMS:
            raise Stuck("only rounding is left")
        # The shift drowns payoffs that differ by far less. With the value known, a smaller one will do.
        return _begun(problem, state.iterate, state.proven, state.zooms + 1)


def _begun(problem: Game, iterate: Play, proven: float, zooms: int) -> Interior:
    unit, levels = problem.largest * _ZOOM**zooms, problem.start()
    state = Interior(iterate, proven - unit, unit, levels, levels, zooms, proven)
    return replace(state, slacks=np.full(len(levels), 1 + abs(_Program(problem, state).skew(levels)).max()))


class _Program:
    """Its constraints are slacks = (1 - B y, B'x - 1)."""

    def __init__(self, problem: Game, state: Interior) -> None:
        self.problem, self.state = problem, state

    def by_row(self, y: Array) -> Array:
        return (self.problem.row_payoffs(y) - self.state.floor * float(y.sum())) / self.state.unit

    def by_column(self, x: Array) -> Array:
        return (self.problem.column_payoffs(x) - self.state.floor * float(x.sum())) / self.state.unit

    def skew(self, levels: Array) -> Array:
        x, y = self.problem.halves(levels)
        return np.concatenate([-self.by_row(y), self.by_column(x)])

    def factored(self, weights: Array, diagonal: Array, tall: bool) -> Factor:
        """B' diag(weights) B plus this diagonal, or the same of B's transpose."""
        lines, _ = (self.problem.payoffs if tall else self.problem.transposed).centered(None)
        if lines.device == "cpu":
            gram = self._gram(lines, weights)
            gram[np.diag_indices_from(gram)] += diagonal
            factor = _least_damped(lambda damping: cholesky(gram.copy(), damping))
        else:
            factor = _least_damped(partial(self._on_device, lines, weights, diagonal))
        self.problem.read(2 * self.problem.entries)
        return factor

    def _on_device(self, lines: Matrix, weights: Array, diagonal: Array, damping: float) -> Factor:
        # The column of ones comes last, so the factor of the others is a corner of the whole one.
        weights, columns = weights / self.state.unit**2, np.arange(lines.width, dtype=np.uint32)
        lift, diagonal = lines.shift - self.state.floor, np.append(diagonal, weights.sum())
        whole = lines.factored_gram(weights, columns, lift, diagonal, damping)
        assert whole
        return InverseFactor(whole.inverse[:-1, :-1].copy(), whole.least_pivot)

    def _gram(self, lines: Matrix, weights: Array) -> Array:
        problem, unit, size = self.problem, self.state.unit, lines.width
        block = math.ceil(_BLOCK_NANOSECONDS / costs.gram_row(size, lines.row_length, size))
        gram, columns = np.zeros((size + 1, size + 1)), np.arange(size, dtype=np.uint32)
        for rows in np.split(lines.rows, range(block, len(lines), block)):
            gram += lines.take(rows).gram(weights[rows], columns)
            if problem.late():
                raise Undecided
        shift = (lines.shift - self.state.floor) / unit
        cross = np.outer(gram[-1, :-1] / unit + gram[-1, -1] / 2 * shift, shift)
        shifted: Array = gram[:-1, :-1] / unit**2 + cross + cross.T
        return shifted


class _Newton(_Program):
    """One step's equations, ratios * move + skew(move) = right, with the longer side eliminated."""

    def __init__(self, problem: Game, state: Interior) -> None:
        super().__init__(problem, state)
        self.ratios, self.tall = state.slacks / state.levels, problem.rows >= problem.columns
        signs = np.repeat([1.0, -1.0], [problem.rows, problem.columns])
        self.due = signs + self.skew(state.levels)  # What the slacks would be if the point were feasible.
        long, short = problem.halves(self.ratios)[:: 1 if self.tall else -1]
        self.factor = self.factored(1 / long, short, self.tall)

    def moved(self) -> tuple[Array, Array]:
        """The next levels and slacks, by a predictor and a corrector."""
        levels, slacks = self.state.levels, self.state.slacks
        move, change, room = self._toward(np.zeros(len(levels)))
        now, reached = levels @ slacks, (levels + min(room, 1) * move) @ (slacks + min(room, 1) * change)
        move, change, room = self._toward((reached / now) ** 3 * now / len(levels) - move * change)
        length = min(_TO_BOUNDARY * room, 1)
        return levels + length * move, slacks + length * change

    def _toward(self, products: Array) -> tuple[Array, Array, float]:
        """The step toward levels * slacks = products, and how far it keeps both positive."""
        levels, slacks = self.state.levels, self.state.slacks
        right = products / levels - self.due
        move = self._solved(right)
        # The Gram matrix loses digits near the end, which a product through the data wins back.
        move += self._solved(right - self.ratios * move - self.skew(move))
        change = products / levels - slacks - self.ratios * move
        return move, change, 1 / max((-move / levels).max(), (-change / slacks).max(), 1e-9)

    def _solved(self, right: Array) -> Array:
        (of_x, of_y), (for_x, for_y) = self.problem.halves(self.ratios), self.problem.halves(right)
        if self.tall:
            y = self.factor.solve(for_y - self.by_column(for_x / of_x))
            return np.concatenate([(for_x + self.by_row(y)) / of_x, y])
        x = self.factor.solve(for_x + self.by_row(for_y / of_y))
        return np.concatenate([x, (for_y - self.by_column(x)) / of_y])


def _least_damped(factored: Callable[[float], Factor]) -> Factor:
    """With the least damping that works. Repeated strategies make the matrix singular in the end."""
    for damping in np.logspace(-15, -3, 5):
        if (factor := factored(damping)).least_pivot > 0:
            break
    return factor


def _rounded(problem: Game, levels: Array, slacks: Array) -> Play:
    """The strategies, without the choices that are on their way to 0 if that costs little."""
    play, kept = problem.evaluate(levels), np.where(levels > slacks, levels, 0.0)
    if not all(half.any() for half in problem.halves(kept)):
        return play
    rounded = problem.evaluate(kept)
    return rounded if rounded.width <= 4 * play.width else play
