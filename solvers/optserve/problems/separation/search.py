"""Proposes directions that leave the pinned rows alone, the cheapest first. None of them is trusted."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import linalg, sparse

from optserve.arrays import Array
from optserve.factors import cholesky
from optserve.iterative import conjugate_gradients, scaling
from optserve.problems.base import Undecided
from optserve.problems.sampling import draw
from optserve.problems.separation.directions import ZERO, Directions
from optserve.problems.separation.programs import of_all_shards, program

_FEW = 100  # Variables, or dimensions of a null space.
_MOST_FACTORED = 2048
_MOST_PRODUCTS = 2000


def candidates(
    directions: Directions, x: Array, pinned: Any, rng: Generator, *, thorough: bool
) -> Iterator[Array]:
    """Unless `thorough`, a large problem is only tried with directions that cost a few passes."""
    design = directions.design
    if not design.total(pinned.any()):
        yield x
    if not (thorough or len(x) <= _FEW):
        yield directions.lone(np.arange(design.width))
        return
    units = np.sqrt(np.append(design.columns.squares, 1.0)[: len(x)]) * (directions.lower < directions.upper)
    search = _narrow if len(x) <= _MOST_FACTORED else _wide
    yield from search(directions, x, pinned, units, rng)


def _narrow(directions: Directions, x: Array, pinned: Any, units: Array, rng: Generator) -> Iterator[Array]:
    """Search the null space of the pinned rows."""
    design, rows, used = directions.design, np.flatnonzero(pinned).astype(np.uint32), units > 0
    if (count := design.total(len(rows))) > 100 * len(x):
        some = rows[draw(len(rows), 20 * len(x) * len(rows) / count, rng)[0]]
        gram = design.take(some).gram(np.ones(len(some)))
        if (gram.diagonal()[used] > 0).all() and cholesky(gram).least_pivot > 1e-6:
            return
    gram = design.take(rows).gram(np.ones(len(rows)))[np.ix_(used, used)] / np.outer(units[used], units[used])
    values, vectors = linalg.eigh(gram)
    free = vectors[:, values <= 1e-12 * values.max(initial=0.0)]
    basis = np.zeros((len(x), free.shape[1]))
    basis[used] = free / units[used, None]
    moves = [sparse.csr_array(_moves(directions, column.copy(), pinned)[None, :]) for column in basis.T]
    if not design.total(sum(move.nnz for move in moves)):
        return
    involved = abs(basis * units[:, None]).max(axis=1) > ZERO
    yield directions.lone(np.flatnonzero(involved[: design.width]))
    yield basis @ (free.T @ (x * units)[used])
    if free.shape[1] > _FEW:
        yield from _programmed(directions, pinned)
        return
    kept = (np.where(abs(free) > ZERO, free, 0.0), directions.lower[used], directions.upper[used])
    for steps in program(directions.problem, sparse.vstack(moves).T.tocsr(), kept):
        yield basis @ steps


def _moves(directions: Directions, direction: Array, pinned: Any) -> Array:
    """What each row gains. The direction is null only up to rounding, which shows in the pinned rows."""
    moves = directions.design.product(direction)
    noise = directions.design.comm.largest(abs(moves[pinned]).max(initial=0.0))
    moves[abs(moves) <= 100 * noise + 1e-9] = 0.0
    return directions.sides * moves


def _wide(directions: Directions, x: Array, pinned: Any, units: Array, rng: Generator) -> Iterator[Array]:
    """With many columns, one that occurs in a single class is the usual cause."""
    yield directions.lone(np.arange(directions.design.width))
    scales = np.divide(1.0, units, out=np.zeros(len(x)), where=units > 0)
    probe, solved = _null_part(directions, scales * rng.standard_normal(len(x)), pinned, scales)
    if solved and not directions.design.total(_moves(directions, probe, pinned).any()):
        return
    yield _null_part(directions, x * (units > 0), pinned, scales)[0]
    yield from _programmed(directions, pinned)


def _programmed(directions: Directions, pinned: Any) -> Iterator[Array]:
    """A program on the user's own columns, which keeps whatever sparsity they have."""
    design, problem = directions.design, directions.problem
    columns = np.arange(design.width, dtype=np.uint32)
    parts: list[Any] = [design.matrix.export(columns), np.ones((len(pinned), int(design.intercept)))]
    table = sparse.csr_array(sparse.hstack(parts))
    loose = sparse.diags_array(directions.sides[~pinned]) @ table[~pinned]
    kept = (sparse.eye_array(problem.size), directions.lower, directions.upper)
    yield from map(
        directions.from_user, program(problem, loose, kept, (of_all_shards(problem, table[pinned]), 0, 0))
    )


def _null_part(directions: Directions, vector: Array, pinned: Any, scales: Array) -> tuple[Array, bool]:
    """The part of a vector that moves no pinned row, and whether it was found to rounding level."""
    product = partial(directions.design.normal_product, pinned.astype(np.float64))
    right = product(vector)
    enough, solved = 1e-13 * linalg.norm(scales * right), [False]

    def done(residual: Array) -> bool:
        if directions.problem.late():
            raise Undecided
        solved[0] = bool(linalg.norm(scales * residual) <= enough)
        return solved[0]

    return vector - conjugate_gradients(product, right, scaling(scales**2), done, _MOST_PRODUCTS), solved[0]
