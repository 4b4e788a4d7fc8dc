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
    steps = conjugate_steps(problem.restricted_product(curvature, None), -gradient, scaling(scales))
    for reached in islice(steps, min(_PRODUCTS_PER_VARIABLE * problem.size, _MOST_PRODUCTS)):
        # Along a direction that has no curvature but for rounding, the solution runs away.
        if reached.curvature < 1e-15 * float(reached.direction @ (reached.direction / scales)):
            break
        direction = reached.solution
        if reached.error <= goal or problem.late():
            break
    return direction
