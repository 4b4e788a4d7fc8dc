"""A network with one hidden layer: time to the training loss that a set run of scikit-learn's Adam reaches.

Every entrant climbs the same ladder of iteration limits. Each starts from its own random weights.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

import optserve
from benchmarks import datasets
from benchmarks.tasks import LOSSES, Fit

HIDDEN = 100
L2 = 1e-4
BATCH = 200


@dataclass(frozen=True)
class Network:
    """Its solutions are (weights, biases)."""

    X: np.ndarray
    y: np.ndarray
    activation: str
    epochs: int  # Of the run of Adam that sets the goal.

    ladder = np.unique(np.geomspace(1, 3000, 61).round())

    def objective(self, solution: Any) -> float:
        (first, last), biases = solution
        z = self.X @ first + biases[0]
        z = (np.tanh(z) if self.activation == "tanh" else np.maximum(z, 0)) @ last + biases[1]
        return float(LOSSES["softmax"](self.y, z).mean() + L2 / 2 * ((first**2).sum() + (last**2).sum()))

    def ours(self, method: str) -> Fit:
        """The limit is found beforehand, as a peer's is. The time includes the result's least curvature."""
        options = {
            "kind": "mlp",
            "hidden": [HIDDEN],
            "activation": self.activation,
            "l2": L2,
            "method": method,
        }
        solve, seen = partial(optserve.solve, self.X, self.y, **options), []
        goal, limit = self.goal()[1], None

        def fit(_: float) -> Any:
            nonlocal limit
            if limit is None:
                limit = solve(
                    max_iterations=int(self.ladder[-1]),
                    observer=lambda progress: seen.append(progress.metric.objective),
                    cancelled=lambda: min(seen, default=np.inf) <= goal,
                ).iterations
            solution = solve(max_iterations=limit).solution
            return solution["weights"], solution["biases"]

        return fit

    def goal(self) -> tuple[float, float]:
        return 0.0, self._reached

    @cached_property
    def _reached(self) -> float:
        with warnings.catch_warnings(action="ignore"):  # That it has not converged.
            return self.objective(scikit_learn("adam", self)(self.epochs))


def digits(activation: str, folder: Path) -> Network:
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    return Network(X / 16, y, activation, 200)


def fashion(activation: str, folder: Path) -> Network:
    return Network(*datasets.fashion(10_000), activation, 30)


TASKS = {
    f"{name}, {activation}": partial(task, activation)
    for name, task in (("digits", digits), ("fashion", fashion))
    for activation in ("tanh", "relu")
}


def scikit_learn(solver: str, task: Network) -> Fit:
    from sklearn.neural_network import MLPClassifier

    def fit(iterations: float) -> Any:
        model = MLPClassifier(
            (HIDDEN,),
            task.activation,
            solver=solver,
            alpha=L2 * (BATCH if solver == "adam" else len(task.y)),  # It is divided by the rows of a batch.
            batch_size=BATCH,
            max_iter=int(iterations),
            tol=0,
            n_iter_no_change=int(iterations),
            random_state=0,
        )
        model.fit(task.X, task.y)
        return model.coefs_, model.intercepts_

    return fit


PEERS = {
    "scikit-learn lbfgs": partial(scikit_learn, "lbfgs"),
    "scikit-learn adam": partial(scikit_learn, "adam"),
}
