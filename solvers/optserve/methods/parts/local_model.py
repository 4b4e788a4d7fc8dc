"""The quadratic model g.s + s'Hs/2 on a subspace, minimised within a radius or with a cubic term."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from optserve.arrays import EPSILON, Array, Operator
from optserve.methods.base import Stuck


@dataclass(frozen=True)
class Restraint:
    """The minimiser solves (H + shift) s = -g with |s| <= radius + give * shift, equal if shift > 0.

    A trust region has no give. The cubic term sigma |s|^3 / 3 has no radius, and give = 1 / sigma.
    """

    radius: float = 0.0
    give: float = 0.0

    def cost(self, length: float) -> float:
        return length / self.give * length * length / 3 if self.give else 0.0


@dataclass(frozen=True)
class LocalModel:
    basis: Array  # Orthonormal rows.
    values: Array  # Eigenvalues of the Hessian on the subspace, rising.
    turn: Array  # Its eigenvectors.
    slopes: Array  # The gradient along them.

    @staticmethod
    def of(basis: Array, hessian: Array, gradient: Array) -> "LocalModel":
        """From the Hessian and the gradient in the basis."""
        if not (np.isfinite(hessian).all() and np.isfinite(gradient).all()):
            raise Stuck("the curvature is not finite")
        values, turn = np.linalg.eigh(hessian)
        return LocalModel(basis, values, turn, gradient @ turn)

    def step(self, restraint: Restraint) -> tuple[Array, float]:
        """The minimiser, and the decrease that the model predicts."""
        w = minimiser(self.values, self.slopes, restraint)
        decrease = -float(w @ (self.slopes + self.values * w / 2)) - restraint.cost(float(np.linalg.norm(w)))
        return (self.turn @ w) @ self.basis, decrease


def minimiser(values: Array, slopes: Array, restraint: Restraint) -> Array:
    """The global minimiser of the restrained model, for a diagonal Hessian with rising values."""
    least_shift, give = max(0.0, -float(values[0])), restraint.give
    values, radius = values + least_shift, restraint.radius + give * least_shift
    # No further shift below this one keeps even each single entry within the radius.
    root = np.sqrt((radius - give * values) ** 2 + 4 * give * abs(slopes))
    needed = 2 * (abs(slopes) - values * radius) / (radius + give * values + root + 1e-300)
    floor = EPSILON * max(float(values[-1]), least_shift) + 1e-300
    shift = max(float(needed.max()), floor)
    # 1 / |w| - 1 / radius is concave and rising in the shift, so Newton's method never overshoots.
    for _ in range(100):
        w = -slopes / (values + shift)
        length, allowed = np.linalg.norm(w), radius + give * shift
        if not length > allowed * (1 + 1e-10):
            break
        unit = w / length
        shift += (length / allowed - 1) / (
            unit @ (unit / (values + shift)) + give / allowed * length / allowed
        )
    if least_shift and shift == floor:
        # The hard case: the gradient has no part along the negative curvature, which takes up the rest.
        w[0] = math.copysign(math.sqrt(max(allowed * allowed - float(w[1:] @ w[1:]), 0.0)), -slopes[0])
    return w


def spanned(product: Operator, gradient: Array, direction: Array) -> LocalModel:
    """The model on the plane of a direction and the gradient."""
    basis = np.linalg.qr(np.column_stack([direction, gradient]))[0].T
    return LocalModel.of(basis, basis @ np.column_stack([product(row) for row in basis]), basis @ gradient)


def krylov(
    product: Operator,
    gradient: Array,
    restraint: Restraint,
    accuracy: float,
    limit: int,
    late: Callable[[], bool],
) -> LocalModel:
    """Grow a Lanczos basis from the gradient, until the step's residual is within `accuracy` of its norm."""
    if not (norm := float(np.linalg.norm(gradient))) > 0:
        raise Stuck("the gradient is zero")
    limit = min(limit, len(gradient))
    basis, hessian, size, check = np.empty((limit, len(gradient))), np.zeros((limit, limit)), 0, 2
    basis[0] = gradient / norm
    while True:
        image, size = product(basis[size]), size + 1
        whole = np.linalg.norm(image)
        for _ in range(2):
            shares = basis[:size] @ image
            hessian[size - 1, :size] += shares
            image = image - shares @ basis[:size]
        beside = np.linalg.norm(image)
        last = size == limit or not beside > 1e-13 * whole or late()
        if last or size == check:
            model = LocalModel.of(basis[:size], hessian[:size, :size], norm * np.eye(1, size)[0])
            if (
                last
                or beside * abs(model.turn[-1] @ minimiser(model.values, model.slopes, restraint))
                <= accuracy * norm
            ):
                return model
            check += 1 + check // 3
        basis[size] = image / beside
