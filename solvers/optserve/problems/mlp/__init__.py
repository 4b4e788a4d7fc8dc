"""The multilayer perceptron."""

from optserve.problems.mlp.inputs import mlp_problem
from optserve.problems.mlp.prediction import outputs
from optserve.problems.mlp.problem import MlpProblem

__all__ = ["MlpProblem", "mlp_problem", "outputs"]
