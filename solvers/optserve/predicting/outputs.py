"""From a model's raw outputs to predictions on the scale of its target."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from optserve.arrays import Array
from optserve.losses.base import Loss

MEANS: Mapping[str, Any] = {"identity": np.asarray, "log": np.exp, "logit": special.expit}


def linear(loss: Loss, solution: Mapping[str, Any], X: Any, offset: Array | None) -> dict[str, Any]:
    z = X @ np.asarray(solution["coefficients"], np.float64).T + solution["intercept"]
    if offset is not None:
        z = (z.T + offset).T
    if (classes := solution.get("classes")) is None:
        with np.errstate(over="ignore"):
            return {"predictions": MEANS[loss.link_name](z)}
    if z.ndim == 2:
        return {"predictions": labels(classes, z.argmax(axis=1)), "probabilities": special.softmax(z, axis=1)}
    predictions = labels(classes, (z > 0).view(np.uint8))
    if loss.link_name == "logit":
        return {"predictions": predictions, "probabilities": special.expit(np.column_stack([-z, z]))}
    return {"predictions": predictions, "scores": z}


def labels(classes: Sequence[Any], chosen: NDArray[np.integer]) -> NDArray[Any]:
    """Text stays in objects, since fixed-width strings would be as wide as the longest in every row."""
    return np.array(classes, object if isinstance(classes[0], str) else None).take(chosen)
