"""A cell of the headline's grid, which has each of seven models on each of five shapes of data."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.features import Data
from benchmarks.tasks import Task

Maker = Callable[[Path], Task]
_LOSSES = {"lasso": "squared", "l1-logistic": "logistic", "least squares": "squared"}


def cells(shape: str, *rows: tuple[str, str, bool, str, Callable[[Path], Data]]) -> dict[str, Maker]:
    """By name, from each one's model, "strong" or "weak", intercept, data's name and data."""
    return {
        f"{shape}: {name}, {model}, {strength}" + ("" if intercept else ", no intercept"): partial(
            _task, model, strength == "strong", intercept, data
        )
        for model, strength, intercept, name, data in rows
    }


def _task(model: str, strong: bool, intercept: bool, data: Callable[[Path], Data], folder: Path) -> Task:
    X, y = data(folder)
    loss, rows = _LOSSES.get(model, model.lower().replace(" ", "_")), len(y)
    y = y if loss == "softmax" else y.astype(float)
    if model not in ("lasso", "l1-logistic"):
        return Task(X, y, loss, l2=rows**-0.5 if strong else 1 / rows, intercept=intercept)
    # The least l1 that makes every coefficient zero.
    largest = abs(X.T @ (y - intercept * y.mean())).max() / rows / (2 if loss == "logistic" else 1)
    return Task(X, y, loss, l1=float(largest) / (10 if strong else 100), intercept=intercept)
