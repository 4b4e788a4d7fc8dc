"""The multilayer perceptron, as it is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from optserve.comm import Alone, Comm
from optserve.errors import InputError
from optserve.matrices import Matrix
from optserve.models.base import Model
from optserve.predicting.outputs import labels
from optserve.problems.base import Problem
from optserve.problems.mlp import mlp_problem
from optserve.problems.mlp.activations import ACTIVATIONS
from optserve.problems.mlp.prediction import outputs
from optserve.settings import setting
from optserve.spec import Names, Shape, Traits

MOST_VARIABLES = 2**24  # A method keeps some thirty vectors of this length, which makes 4 GiB.
_TARGETS = {"classifier": "classes", "regressor": "numbers", "autoencoder": None}


@dataclass(frozen=True)
class MlpModel(Model):
    """A multilayer perceptron's weighted mean loss, plus l2/2 times its squared weights. Not convex."""

    name = "mlp"

    task: str = setting(
        "classifier",
        "string",
        "Softmax cross-entropy on labels; or half the squared error on a number, or on the row itself.",
        enum=list(_TARGETS),
    )
    hidden: tuple[int, ...] = setting(
        (32,),
        "array",
        "The width of each hidden layer.",
        items={"type": "integer", "minimum": 1, "maximum": 65_536},
        minItems=1,
        maxItems=32,
    )
    activation: str = setting("tanh", "string", "Of every hidden unit.", enum=list(ACTIVATIONS))
    l2: float = setting(0.0, "number", "The weight of |w|^2 / 2, which leaves out the biases.", maximum=1e100)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hidden:
            raise InputError(
                "hidden must list at least one layer; for none, use the kind linear", field="hidden"
            )

    @classmethod
    def examples(cls) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        return [({"task": task}, {"task": task}) for task in _TARGETS]

    @property
    def target(self) -> str | None:
        return _TARGETS[self.task]

    def widths(self, shape: Shape) -> tuple[int, ...]:
        """From the input to the output. Raises InputError if the network is too large."""
        last = {"classifier": shape.classes, "regressor": 1, "autoencoder": shape.columns}[self.task]
        widths = (shape.columns, *self.hidden, last)
        if not shape.columns:
            raise InputError("X has no columns, so a network has nothing to learn from", field="X")
        if _variables(widths) > MOST_VARIABLES:
            raise InputError(
                f"layers of widths {list(widths)} have {_variables(widths):,} variables, and the limit is "
                f"{MOST_VARIABLES:,}; make hidden smaller, or use fewer columns",
                field="hidden",
            )
        return widths

    def traits(self, shape: Shape) -> Traits:
        return Traits(self.name, _variables(self.widths(shape)), shape, l2=self.l2, intercept=True)

    def problem(
        self,
        matrix: Matrix,
        y: Any,
        *,
        weights: Any = None,
        offset: Any = None,
        names: Names | None = None,
        comm: Comm | None = None,
    ) -> Problem:
        if offset is not None:
            raise InputError("an mlp takes no offset; give it as a feature instead", field="offset")
        return mlp_problem(matrix, y, self, weights, names or Names(), comm or Alone())

    def predict(self, solution: Mapping[str, Any], X: Any, offset: Any = None) -> dict[str, Any]:
        found = outputs(solution, X)
        if self.task == "classifier":
            return {"predictions": labels(solution["classes"], found.argmax(axis=1)), "probabilities": found}
        return {"predictions": found[:, 0] if self.task == "regressor" else found}


def _variables(widths: tuple[int, ...]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
