"""The normal equations, made as accurate as QR."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.factors import Factor, PseudoInverse, cholesky, least_eigenvalue, pivoted, pseudo_inverse
from optserve.methods import needs
from optserve.methods.least_squares import brief
from optserve.methods.least_squares.refinement import RefinedState, Refinement
from optserve.methods.least_squares.systems import System, Tall, system_of
from optserve.methods.least_squares.triangles import by_triangle, householder
from optserve.problems.linear import LinearProblem
from optserve.settings import setting

# Above these eigenvalues, with columns of size 1, a round of refinement gains two digits or more.
_LEAST_DOUBLE = 1e-11
_LEAST_SINGLE = 2e-5
_SINGLE_WORK = 5e7  # Multiply-adds; a smaller Gram matrix is not worth the risk of building it twice.
# On a shorter side, single precision saves less than its further rounds cost. For tall data, and for wide.
_SINGLE_FROM, _BRIEF_SINGLE_FROM = (120, 300), (64, 150)


@dataclass(frozen=True)
class _Unresolved(RefinedState):
    """The first Gram matrix was too ill-conditioned for a Cholesky factor."""

    gram: Array | None = None  # Unless it was a rough one.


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

    every_digit: bool = setting(
        True,
        "boolean",
        "If false, large and well-conditioned problems with l2 are refined only to the tolerance.",
    )

    def init(self, problem: LinearProblem, x: Array, rng: Generator) -> RefinedState:
        """On tall, dense data, the pass that evaluates the start gives the factor too."""
        system = system_of(problem)
        rough, is_cold = self._tries_single(system), np.array_equal(x, problem.start())
        if not (is_cold and isinstance(system, Tall) and system.is_fused(rough=rough)):
            return super().init(problem, x, rng)
        point, gram = system.at_start(rough=rough)
        if factor := _trusted(system, gram, _LEAST_SINGLE if rough else _LEAST_DOUBLE):
            return RefinedState(point, factor)
        return _Unresolved(point, gram=None if rough else gram)

    def correction(self, system: System, factor: Factor, residual: Array, guess: Array) -> Array:
        return guess

    def factor(self, system: System, state: RefinedState, rng: Generator) -> Factor:
        if state.factor:
            return state.factor
        if isinstance(state, _Unresolved) and state.gram is not None:
            return _weak(system, state.gram, rng)
        if system.problem.device != "cpu":
            whole = system.factored_gram()
            if whole and whole.least_pivot and least_eigenvalue(whole, system.units) > _LEAST_DOUBLE:
                return whole
        elif self._tries_single(system) and not isinstance(state, _Unresolved):
            if rough := _trusted(system, system.gram(rough=True), _LEAST_SINGLE):
                return rough
            system.check_time()
        return _trusted(system, gram := system.gram(), _LEAST_DOUBLE) or _weak(system, gram, rng)

    def solved(self, system: System, factor: Factor, state: RefinedState) -> RefinedState:
        # If a brief step proved nothing, the next goes all the way.
        if self.every_digit or state.model or state.fit:
            return super().solved(system, factor, state)
        reached = brief.refined(system, factor, system.first(state.iterate), rough=self._tries_single(system))
        return reached if isinstance(reached, RefinedState) else self.finished(system, factor, reached)

    def _tries_single(self, system: System) -> bool:
        problem, sides = system.problem, _SINGLE_FROM if self.every_digit else _BRIEF_SINGLE_FROM
        least = sides[not isinstance(system, Tall)]
        work = problem.rows * problem.width * system.size
        return problem.row_length >= problem.width and system.size >= least and work >= _SINGLE_WORK


def _trusted(system: System, gram: Array, least: float) -> Factor | None:
    """The Cholesky factor, if the least eigenvalue is above this. Otherwise the lower triangle is kept."""
    diagonal = gram.diagonal().copy()
    plain = cholesky(gram)
    if plain.least_pivot and diagonal.min() > 0 and least_eigenvalue(plain, system.units) > least:
        return plain
    np.fill_diagonal(gram, diagonal)
    return None


def _weak(system: System, gram: Array, rng: Generator) -> Factor:
    """For a Gram matrix that cannot resolve every direction."""
    system.check_time()
    strong = pivoted(gram, system.units)
    if system.size - strong.rank <= system.triangle_passes / 2:
        factor = replace(pseudo_inverse(strong, system.product), flat_step=0.0)
        if _flat_is_null(system, factor, rng):
            return factor
    return by_triangle(system, householder(system))


def _flat_is_null(system: System, factor: PseudoInverse, rng: Generator) -> bool:
    """Whether the directions that the factor gave up on are true dependences, and not merely weak."""
    if not factor.flat.size:
        return True
    probe = factor.flat @ rng.standard_normal(factor.flat.shape[1]) / factor.units
    probe -= factor.solve(system.product(probe))
    return bool(abs(probe @ system.product(probe)) <= np.linalg.norm(system.blur * probe) ** 2)
