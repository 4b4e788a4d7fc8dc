"""Factorisations of positive semidefinite matrices. Every test is relative, so units do not matter."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.linalg import blas, lapack

from optserve.arrays import Array, Indices, Operator
from optserve.records import Record

# A computed Gram matrix is off by about 1e-16 of its diagonal, so it says little of a smaller pivot.
TRUSTED_PIVOT = 1e-9
# Along a flatter direction, coefficients large enough to matter would drown the objective in rounding.
_FLAT = 1e-18
_MOST_SHIFTS = 30


@dataclass(frozen=True)
class Cholesky(Record):
    lower: Array
    least_pivot: float  # As a share of its diagonal entry; 0 if the factorisation broke down.

    def solve(self, right: Array) -> Array:
        if len(right) == 0:
            return right
        # Twice as fast as LAPACK's dpotrs, which is made for many right sides.
        halfway = blas.dtrsv(self.lower, right, lower=1)
        return blas.dtrsv(self.lower, halfway, lower=1, trans=1, overwrite_x=1)


def cholesky(matrix: Array, damping: float = 0.0) -> Cholesky:
    """Factor in place, with the diagonal raised by the share `damping`. The lower triangle is left alone."""
    diagonal = _diagonal(matrix)
    np.fill_diagonal(matrix, diagonal * (1 + damping))
    lower, failed = lapack.dpotrf(matrix.T, lower=1, clean=0, overwrite_a=1)
    return Cholesky(lower, 0.0 if failed else float((lower.diagonal() ** 2 / diagonal).min(initial=1.0)))


@dataclass(frozen=True)
class InverseFactor(Record):
    """The inverse of a Cholesky factor, which stays on the device that computed it."""

    inverse: Any
    least_pivot: float

    def solve(self, right: Array) -> Array:
        """For a vector, or for each row of a table. A stack of inverses has one for each row."""
        inverse, there = self.inverse, right
        if not isinstance(inverse, np.ndarray):  # One that was read from a checkpoint is on the host.
            from optserve.gpu.transfers import upload

            there = upload(right)
        if inverse.ndim == 2:
            solution = there.dot(inverse.T).dot(inverse)
        else:
            solution = (inverse @ there[:, :, None]).reshape(len(there), 1, -1) @ inverse
        return np.reshape(solution if isinstance(solution, np.ndarray) else solution.get(), right.shape)


@dataclass(frozen=True)
class PseudoInverse(Record):
    """For dependent or nearly dependent columns. All its parts are in units that make the diagonal 1."""

    units: Array
    strong: Indices  # Variables that are well determined, and their factor.
    factor: Cholesky
    weak: Array  # Columns: the other directions that have curvature, scaled to make it 1.
    flat: Array  # Orthonormal columns: the directions with none.
    least_pivot: float = 0.0
    flat_step: float = 1e6  # What the flat directions take for the inverse of their curvature.

    def solvable(self, right: Array) -> Array:
        """The vector less its part outside the matrix's range."""
        return right - self.units * (self.flat @ (right / self.units @ self.flat))

    def solve(self, right: Array) -> Array:
        right = right / self.units
        outside = self.flat @ (right @ self.flat)
        right -= outside
        solution = self.weak @ (right @ self.weak)
        solution[self.strong] += self.factor.solve(right[self.strong])
        # A gradient's flat part is mere rounding, unless a sample missed some rows or their curvature
        # has underflowed. Then it calls for a long step, which a line search will cut to size.
        return (solution - self.flat @ (solution @ self.flat) + self.flat_step * outside) / self.units


Factor = Cholesky | InverseFactor | PseudoInverse


def singular(factor: Factor) -> TypeGuard[PseudoInverse]:
    return isinstance(factor, PseudoInverse) and factor.flat.size > 0


def factorise(matrix: Array, product: Operator) -> Factor:
    """Factor `matrix`, which is overwritten. `product` applies the same matrix from the data itself.

    Forming a Gram matrix squares the condition number, and a product through the data does not. So
    the few directions that the matrix cannot resolve are measured again, with one product each.
    """
    units = np.sqrt(_diagonal(matrix))
    if (plain := cholesky(matrix)).least_pivot > TRUSTED_PIVOT:
        return plain
    np.fill_diagonal(matrix, units**2)
    return pseudo_inverse(pivoted(matrix, units), product)


class Pivoted(NamedTuple):
    """A Cholesky factor of the first `rank` variables in `order`, which are all that it can resolve."""

    units: Array
    lower: Array
    order: NDArray[np.int32]
    rank: int


def pivoted(matrix: Array, units: Array) -> Pivoted:
    """From the matrix's lower triangle, with each variable in these units."""
    lower, order, rank, _ = lapack.dpstrf(matrix / units / units[:, None], tol=TRUSTED_PIVOT, lower=1)
    return Pivoted(units, lower, order - 1, rank)


def pseudo_inverse(factor: Pivoted, product: Operator) -> PseudoInverse:
    """Complete the factor, with one product for each variable that it left out."""
    units, lower, order, rank = factor
    strong, top = order[:rank], np.asfortranarray(lower[:rank, :rank])
    # Each remaining variable, less what the strong ones can stand in for.
    basis = np.zeros((len(units), len(units) - rank))
    basis[order[rank:], np.arange(basis.shape[1])] = 1.0
    basis[strong] = -linalg.solve_triangular(top, lower[rank:, :rank].T, lower=True, trans="T")
    images = np.empty_like(basis)
    for column, direction in enumerate(basis.T):
        images[:, column] = product(direction / units) / units
    basis[strong] -= linalg.cho_solve((top, True), images[strong])
    curvatures, turns = linalg.eigh(basis.T @ images)
    basis = basis @ turns
    curved = curvatures > np.maximum(_FLAT * (basis**2).sum(axis=0), 1e-13 * curvatures.max(initial=0.0))
    weak, flat = basis[:, curved] / np.sqrt(curvatures[curved]), np.linalg.qr(basis[:, ~curved])[0]
    return PseudoInverse(units, strong.astype(np.uint32), Cholesky(top, TRUSTED_PIVOT), weak, flat)


def shifted_cholesky(matrix: Array, usual: Array) -> Cholesky:
    """Factor a symmetric matrix plus a multiple of the diagonal `usual` that makes it positive definite."""
    shift = 0.0
    for _ in range(_MOST_SHIFTS):
        raised = matrix + np.diag(shift * usual)
        if (
            raised.diagonal().min(initial=1.0) > 0
            and (factor := cholesky(raised)).least_pivot > TRUSTED_PIVOT
        ):
            # The least shift that passes may leave the matrix all but singular.
            return cholesky(matrix + np.diag(2 * shift * usual)) if shift else factor
        shift = 10 * shift or 1e-8 * float(abs(matrix.diagonal() / usual).max()) or 1e-8
    return cholesky(np.diag(usual))


def least_eigenvalue(factor: Cholesky | InverseFactor, units: Array) -> float:
    """An estimate, by inverse iteration, with each variable in these units. Pivots can be far above it."""
    vector, growth = np.sin(np.arange(1.0, len(units) + 1) ** 2), 1.0
    for _ in range(2):
        vector = units * factor.solve(units * vector / np.linalg.norm(vector))
        growth = float(np.linalg.norm(vector))
    return 1 / growth if growth > 0 else 0.0


def _diagonal(matrix: Array) -> Array:
    """With 1 for an empty column, which is independent of the others whatever its size."""
    return np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0)
