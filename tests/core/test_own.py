"""A user's own functions, problem, method and loss, through the public names alone."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import optimize

import optserve
from optserve import catalog

CENTRE, BENDS = np.array([2.0, -0.05, -3.0]), np.array([1.0, 2.0, 5.0])


def bowl(x):
    return 7 + BENDS @ (x - CENTRE) ** 2 / 2, BENDS * (x - CENTRE)


def taking(**traits):
    own = optserve.Traits("function", 3, convex=True, **traits)
    return [name for name, method in catalog.methods().items() if not method().refusal(own)]


class Bowl(optserve.Problem):
    convex = True

    def start(self):
        return np.zeros(3)

    def evaluate(self, x):
        value, gradient = bowl(x)
        return optserve.Point(x, value, value, gradient)


class ProvenBowl(Bowl):
    def certify(self, point, hint, target, budget, rng):
        return optserve.Certificate(point.objective - point.gradient @ point.gradient / 2)


@pytest.mark.parametrize(
    ("method", "more", "answer"),
    [
        *((name, {}, CENTRE) for name in taking()),
        *((name, {"l1": 0.5}, [1.5, 0, -2.9]) for name in taking(l1=0.5)),
        *((name, {"lower": -1, "upper": [1, None, None]}, [1, -0.05, -1]) for name in taking(bounded=True)),
    ],
)
def test_every_method_that_needs_no_rows_takes_plain_functions(method, more, answer):
    saved, options = [], {"gradient": True, "start": np.zeros(3), "convex": True, "method": method, **more}
    result = optserve.solve(
        bowl, observer=lambda p: saved.append(p.checkpoint.to_bytes()), max_iterations=500, **options
    )
    assert result.outcome == "stationary" or method == "subgradient"
    assert result.coefficients == pytest.approx(answer, abs=1e-4 if result.converged else 0.05)
    assert (result.lower_bound, result.warnings) == (None, [])
    resumed = optserve.solve(
        bowl, resume=optserve.Checkpoint.from_bytes(saved[0]), max_iterations=500, **options
    )
    assert_array_equal(resumed.coefficients, result.coefficients)


@pytest.mark.parametrize("method", taking())
def test_a_problem_with_a_certificate_gets_a_proof(method):
    result = optserve.solve(ProvenBowl(), method=method, tolerance=1e-4, max_iterations=2000)
    assert result.outcome == "optimal"
    assert result.lower_bound <= 7 <= result.objective


def test_a_problem_without_one_ends_stationary_and_can_be_solved_twice():
    problem = Bowl()
    first, second = optserve.solve(problem), optserve.solve(problem, start=[5, 5, 5])
    assert first.outcome == second.outcome == "stationary"
    assert first.least_curvature == pytest.approx(1.0)


def test_strong_convexity_gives_a_bound():
    result = optserve.solve(bowl, gradient=True, start=np.zeros(3), strong_convexity=1.0)
    assert result.outcome == "optimal"
    assert result.lower_bound <= 7 <= result.objective


@pytest.mark.parametrize("product", [None, optimize.rosen_hess_prod])
@pytest.mark.parametrize("method", ["auto", "trust-region", "arc"])
def test_rosenbrock(method, product):
    result = optserve.solve(
        optimize.rosen, optimize.rosen_der, start=np.zeros(6), hessian_product=product, method=method
    )
    assert result.outcome == "stationary"
    assert result.coefficients == pytest.approx(np.ones(6), abs=1e-4)
    exact = np.linalg.eigvalsh(optimize.rosen_hess(result.coefficients))[0]
    assert result.least_curvature == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize("method", ["auto", "gd", "trust-region", "arc"])
def test_a_search_steps_back_from_where_the_function_is_undefined(method):
    result = optserve.solve(
        lambda x: np.sum(100 * x - np.log(x)), lambda x: 100 - 1 / x, start=[0.5], method=method
    )
    assert (result.outcome, result.coefficients[0]) == ("stationary", pytest.approx(0.01))


@pytest.mark.parametrize("method", ["auto", "trust-region", "arc"])
def test_a_function_with_no_floor_is_unbounded(method):
    assert optserve.solve(np.sum, np.ones_like, start=[0.0], method=method).outcome == "unbounded"


def test_a_wrong_gradient_is_pointed_out():
    result = optserve.solve(lambda x: bowl(x)[0], lambda x: x, start=np.ones(3))
    assert "gradient may be wrong" in result.warnings[0]


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"start": None}, "start"),
        ({"start": [[1.0]]}, "start"),
        ({"gradient": None}, "gradient"),
        ({"gradient": True}, "gradient"),
        ({"gradient": np.sum}, "gradient"),
        ({"lower": [0]}, "lower"),
        ({"weights": [1, 1]}, "weights"),
        ({"method": "sgd"}, "method"),
        ({"l2": 1.0}, "l2"),
    ],
)
def test_bad_input_names_its_field(options, field):
    with pytest.raises(optserve.InputError) as refusal:
        optserve.solve(optimize.rosen, **{"gradient": optimize.rosen_der, "start": [0, 0], **options})
    assert refusal.value.field == field


@dataclass(frozen=True)
class Descent(optserve.Method):
    """Gradient descent with a fixed step."""

    name = "descent"
    rate: float = optserve.setting(0.1, "number", "The step size.", exclusiveMinimum=0)

    def init(self, problem, x, rng):
        return optserve.State(problem.evaluate(x))

    def step(self, problem, state, rng):
        return optserve.State(problem.evaluate(state.iterate.x - self.rate * state.iterate.gradient))


def test_a_method_of_her_own_runs_on_a_problem_of_her_own():
    assert optserve.solve(Bowl(), method=Descent, rate=0.3).outcome == "stationary"
    assert optserve.solve(Bowl(), method=Descent(rate=30.0)).outcome == "diverged"


def test_a_bound_above_the_objective_proves_nothing():
    result = optserve.solve(bowl, gradient=True, start=np.zeros(3), strong_convexity=1e3, method=Descent)
    assert (result.outcome, result.lower_bound, result.gap) == ("stalled", None, None)
    assert "above the objective" in result.message


class Mean(optserve.FiniteSum):
    """Half the mean squared distance to some points."""

    points = np.random.default_rng(0).standard_normal((200, 3)) + CENTRE
    rows, convex = len(points), True

    def start(self):
        return np.zeros(3)

    def evaluate(self, x):
        value = ((x - self.points) ** 2).sum(axis=1).mean() / 2
        return optserve.Point(x, value, value, x - self.points.mean(axis=0))

    def batch_gradient(self, x, rows):
        return x - self.points[rows].mean(axis=0)


@pytest.mark.parametrize("method", taking(shape=optserve.spec.Shape(200, 3, 600)))
def test_a_finite_sum_of_her_own_gets_the_stochastic_methods_too(method):
    result = optserve.solve(Mean(), method=method, max_iterations=200)
    assert result.objective == pytest.approx(Mean.points.var(axis=0).sum() / 2, rel=0.01)


def test_a_problem_that_returns_no_point_is_told_so():
    with pytest.raises(optserve.InputError, match=r"Bare\.evaluate must return"):
        optserve.solve(type("Bare", (Bowl,), {"evaluate": lambda self, x: bowl(x)})())


@pytest.mark.parametrize("page", ["own-problems.md", "methods/nonconvex.md"])
def test_the_manuals_examples_run(page):
    examples = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs" / page).read_text(), re.DOTALL
    )
    assert examples
    for example in examples:
        exec(example, {})


def test_a_loss_that_cannot_be_compiled_is_refused_in_plain_words():
    class ValueOnly(optserve.Loss):
        name = "value_only"

        @staticmethod
        def derivatives(y, z):
            return (z - y) ** 2

    with pytest.raises(optserve.InputError, match="the loss and its two derivatives") as raised:
        optserve.solve(np.eye(3), np.arange(3.0), loss=ValueOnly())
    assert raised.value.field == "loss"
