"""Factored Hessians, and the limits of the methods that build them."""

from optserve.arrays import Array
from optserve.linalg import cholesky, conjugate_gradients
from optserve.problems.base import Curvature, FiniteSum, NewtonModel
from optserve.spec import LinearModel, Shape

MOST_COLUMNS = 16_384  # A Hessian of 2 GiB.

# Single precision leaves errors of about 1e-7 times the largest eigenvalue.
_LEAST_ROUGH_PIVOT = 1e-4


def needs_smooth(model: LinearModel) -> str | None:
    return "needs a smooth penalty, so l1 must be 0" if model.l1 else None


def needs_narrow(shape: Shape) -> str | None:
    if shape.columns <= MOST_COLUMNS:
        return None
    return f"stores a dense Hessian and takes at most {MOST_COLUMNS:,} columns, not {shape.columns:,}"


def factored(problem: FiniteSum, curvature: Curvature, *, rough: bool = False) -> NewtonModel:
    """Build and factor a Hessian: in single precision if `rough`, unless it proves too ill-conditioned."""
    model = NewtonModel(curvature, cholesky(problem.hessian(curvature, rough=rough)))
    return factored(problem, curvature) if rough and not tolerates_rough(model) else model


def tolerates_rough(model: NewtonModel) -> bool:
    return not model.factor.damping and model.factor.least_pivot > _LEAST_ROUGH_PIVOT


def solve(problem: FiniteSum, model: NewtonModel, right: Array) -> Array:
    """Solve the model's system. Conjugate gradients recover what damping the factor lost."""
    if not model.factor.damping:
        return model.factor.solve(right)
    enough = 1e-6 * float(right @ model.factor.solve(right))

    def done(residual: Array) -> bool:
        return float(residual @ model.factor.solve(residual)) <= enough

    return conjugate_gradients(lambda v: problem.hessian_product(model.curvature, v), right, model.factor.solve, done, 20)
