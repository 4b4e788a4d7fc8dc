"""The normal equations, made as accurate as QR."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.factors import Factor, PseudoInverse, cholesky, least_eigenvalue, pivoted, pseudo_inverse
from optserve.methods import needs
from optserve.methods.least_squares.refinement import Refinement
from optserve.methods.least_squares.systems import System, Tall
from optserve.methods.least_squares.triangles import by_triangle, householder

# Above these eigenvalues, with columns of size 1, a round of refinement gains two digits or more.
_LEAST_DOUBLE = 1e-11
_LEAST_SINGLE = 5e-5
_SINGLE_FROM = 300  # Columns; on fewer, single precision saves less than its further rounds cost.


@dataclass(frozen=True)
class NormalEquations(Refinement):
    """Least squares by a Cholesky factor of the Gram matrix, refined to the accuracy of QR.

    One step solves the problem, in one pass for the Gram matrix (of the rows, if the data is wide)
    and one for each round of refinement (Bjorck, 1987). That matrix squares the condition number.
    If it cannot resolve a few directions, they are measured again through the data; if many, the
    factor comes from a Householder QR instead.
    """

    name = "normal-equations"
    largest_side = needs.MOST_VARIABLES
    exhausted = 1 / 16

    def correction(self, system: System, factor: Factor, residual: Array, guess: Array) -> Array:
        return guess

    def factor(self, system: System, last: Factor | None, rng: Generator) -> Factor:
        if last:
            return last
        dense = system.problem.row_length >= system.problem.width
        if system.problem.device != "cpu":
            whole = system.factored_gram()
            if whole and whole.least_pivot and least_eigenvalue(whole, system.units) > _LEAST_DOUBLE:
                return whole
        elif isinstance(system, Tall) and dense and system.size >= _SINGLE_FROM:
            rough = cholesky(system.gram(rough=True))
            if rough.least_pivot and least_eigenvalue(rough, system.units) > _LEAST_SINGLE:
                return rough
            system.check_time()
        return _by_gram(system, rng) or by_triangle(system, householder(system))


def _by_gram(system: System, rng: Generator) -> Factor | None:
    gram = system.gram()
    diagonal = gram.diagonal().copy()
    plain = cholesky(gram)
    if plain.least_pivot and diagonal.min() > 0 and least_eigenvalue(plain, system.units) > _LEAST_DOUBLE:
        return plain
    np.fill_diagonal(gram, diagonal)
    system.check_time()
    strong = pivoted(gram, system.units)
    if system.size - strong.rank > system.triangle_passes / 2:
        return None
    factor = replace(pseudo_inverse(strong, system.product), flat_step=0.0)
    return factor if _flat_is_null(system, factor, rng) else None


def _flat_is_null(system: System, factor: PseudoInverse, rng: Generator) -> bool:
    """Whether the directions that the factor gave up on are true dependences, and not merely weak."""
    if not factor.flat.size:
        return True
    probe = factor.flat @ rng.standard_normal(factor.flat.shape[1]) / factor.units
    probe -= factor.solve(system.product(probe))
    return bool(abs(probe @ system.product(probe)) <= np.linalg.norm(system.blur * probe) ** 2)
