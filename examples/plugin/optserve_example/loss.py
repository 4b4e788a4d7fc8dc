import math
from dataclasses import dataclass

from optserve import Loss, setting


@dataclass(frozen=True)
class PseudoHuber(Loss):
    """width^2 (sqrt(1 + (r / width)^2) - 1), for r = y - z."""

    name = "pseudo_huber"
    of_residual = True
    most_curvature = 1.0

    width: float = setting(
        1.0, "number", "Where the loss turns from quadratic to linear.", exclusiveMinimum=0
    )

    @staticmethod
    def derivatives(y: float, z: float, width: float) -> tuple[float, float, float]:
        root = math.sqrt(1 + ((z - y) / width) ** 2)
        return (z - y) ** 2 / (root + 1), (z - y) / root, 1 / root**3
