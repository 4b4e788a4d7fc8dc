"""A Newton direction from Hessian products alone."""

from itertools import islice

from optserve.arrays import Array
from optserve.iterative import conjugate_steps, scaling
from optserve.problems.base import Curvature, FiniteSum

# Rounding makes conjugate gradients take several times the variables on ill-conditioned systems.
_PRODUCTS_PER_VARIABLE = 20
_MOST_PRODUCTS = 5000


def truncated_newton(
    problem: FiniteSum, curvature: Curvature, gradient: Array, scales: Array, share: float
) -> Array:
    """Solve H p = -g until this share of the residual is left, in the diagonal metric `scales`.

    It always gives a descent direction: the scaled gradient, if even that has no positive curvature.
    """
    direction = -scales * gradient
    goal = share**2 * float(-gradient @ direction)
    product = problem.restricted_product(curvature, None)

    def damped(vector: Array) -> Array:
        """Or the solution would run away along a direction that has no curvature but for rounding."""
        return product(vector) + floor * vector

    floor, limit = 1e-14 / scales, min(_PRODUCTS_PER_VARIABLE * problem.size, _MOST_PRODUCTS)
    for reached in islice(conjugate_steps(damped, -gradient, scaling(scales)), limit):
        direction = reached.solution
        if reached.error <= goal or problem.late():
            break
    return direction
