"""l2 sampling (Clarkson, Hazan and Woodruff, 2012): draw coordinate j with probability x_j^2 / |x|^2."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from optserve import spec
from optserve.arrays import Array
from optserve.errors import InputError
from optserve.sampling.inputs import Seed, finite, generator, operand


@dataclass(frozen=True)
class L2Sampler:
    """Stands in for a vector x, in products with it."""

    x: Array
    chances: Array  # All zero if x is.

    def draw(self, rng: Generator, samples: int) -> tuple[NDArray[np.intp], Array]:
        """The distinct columns drawn, and weights such that `A[:, columns] @ weights` estimates A x.

        Each entry is unbiased, with a variance of at most |a|^2 |x|^2 / samples for its row a.
        """
        columns, boosts = _drawn(self.chances, samples, rng)
        return columns, self.x[..., columns] * boosts


def l2_sampler(x: Any, name: str = "x") -> L2Sampler:
    """The rows of a matrix x share their draws, which go by the norms of its columns."""
    x = operand(x, name, (1, 2))
    x = finite(np.array(x if isinstance(x, np.ndarray) else x.toarray(), np.float64), name)
    # Squares of the entries themselves could overflow or vanish.
    squares = np.atleast_2d(np.square(x / (abs(x).max() or 1.0))).sum(axis=0)
    return L2Sampler(x, squares / (squares.sum() or 1.0))


def dot(a: Any, x: Any, samples: int, seed: Seed = None) -> Any:
    """Estimate `a @ x` from at most `samples` entries of a vector a, or columns of a matrix."""
    a, sampler = operand(a, "a", (1, 2)), l2_sampler(operand(x, "x", (1,)))
    _check_inner(a.shape[-1], len(sampler.x), "a", "x")
    columns, weights = sampler.draw(generator(seed), samples)
    return finite((a[columns] if a.ndim == 1 else a[:, columns]) @ weights, "a")


def select_features(coefficients: Any, samples: int, seed: Seed = None) -> Array:
    """Coefficients of the same shape that use at most `samples` features, and give unbiased scores.

    A point a's score has a mean squared error of at most |a|^2 |w|^2 / samples. With a row of
    coefficients for each class, all classes use the same features, and that bounds the errors' sum.
    """
    sampler = l2_sampler(coefficients, "coefficients")
    columns, weights = sampler.draw(generator(seed), samples)
    selected = np.zeros_like(sampler.x)
    selected[..., columns] = weights
    return selected


def matmul(A: Any, B: Any, samples: int, seed: Seed = None) -> Any:
    """Estimate `A @ B` from `samples` pairs of a column and a row (Drineas, Kannan and Mahoney, 2006).

    A pair's chance is |A[:, k]| |B[k]| / Z, which makes the expected squared Frobenius error
    (Z^2 - |A B|^2) / samples, the least possible. Finding the norms reads all of both matrices.
    """
    A, B = operand(A, "A"), operand(B, "B")
    _check_inner(A.shape[1], B.shape[0], "A", "B")
    sizes = _row_norms(A.T, "A") * _row_norms(B, "B")
    pairs, boosts = _drawn(sizes / (sizes.sum() or 1.0), samples, generator(seed))
    return (A[:, pairs] * boosts) @ B[pairs]


def _drawn(chances: Array, samples: int, rng: Generator) -> tuple[NDArray[np.intp], Array]:
    """The positions drawn, and for each its count over its expected count."""
    samples, possible = spec.whole("samples", samples, least=1), np.flatnonzero(chances)
    if not len(possible):
        return possible, np.zeros(0)
    counts = rng.multinomial(samples, chances[possible])
    drawn = possible[counts > 0]
    return drawn, counts[counts > 0] / (samples * chances[drawn])


def _row_norms(matrix: Any, name: str) -> Array:
    """In a unit of their own where squares would vanish or overflow, since only their ratios matter."""
    largest = finite(max(float(matrix.max()), -float(matrix.min())), name)
    if largest and not 1e-50 < largest < 1e50:
        matrix = matrix / largest
    if not isinstance(matrix, np.ndarray):
        squares = matrix.astype(np.float64).power(2).sum(axis=1)
    else:
        squares = np.einsum("ij,ij->i", matrix, matrix, dtype=np.float64)
    norms: Array = np.sqrt(squares)
    return norms


def _check_inner(columns: int, rows: int, left: str, right: str) -> None:
    if columns != rows:
        raise InputError(
            f"{left} has {columns:,} columns, so {right} needs as many rows, not {rows:,}", field=right
        )
