"""`optserve.compare`, and the analysis that the service shares."""

import csv
import io
import json
import re
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import optserve
from optserve import InputError, Method, Metric, State, clock, setting
from optserve.comparing import runs
from optserve.comparing.comparison import Case, Comparison
from optserve.comparing.optimum import Optimum
from optserve.comparing.runs import AXES, Entrant, Run, Yardstick
from optserve.comparing.traces import MemoryTrace

A = np.array([range(1, 9), [3, 1, 4, 1, 2, 6, 2, 5]], float).T
FIT_A = {"X": A, "y": np.array([0, 0, 1, 0, 1, 0, 1, 1]), "loss": "logistic"}
OPTIMUM_A = 0.5225092


@dataclass(frozen=True)
class Descent(Method):
    name = "descent"

    step_size: float = setting(0.3, "number", "The size of every step.")

    def init(self, problem, x, rng):
        return State(problem.evaluate(x))

    def step(self, problem, state, rng):
        return State(problem.evaluate(state.iterate.x - self.step_size * state.iterate.gradient))


class Broken(Descent):
    name = "broken"

    def step(self, problem, state, rng):
        raise ZeroDivisionError("a slip")


def test_unfinished_runs_are_not_taken_for_the_optimum():
    found = optserve.compare(**FIT_A, solvers=["gd", "agd"], max_iterations=1)

    assert OPTIMUM_A - 1e-7 < found.lower_bound <= OPTIMUM_A + 5e-8
    for run, curve in zip(found.runs, found.curves, strict=True):
        assert (run.outcome, run.seconds_to_tolerance) == ("iteration_limit", None)
        assert min(curve.suboptimality) == pytest.approx(run.objective - OPTIMUM_A, abs=1e-6)


def test_without_the_reference_solve_curves_are_flatter_and_never_lower():
    tight, loose = (
        optserve.compare(**FIT_A, solvers=["gd"], max_iterations=1, reference_solve=each)
        for each in (True, False)
    )
    assert loose.lower_bound < tight.lower_bound
    assert np.all(np.array(loose.curves[0].suboptimality) > tight.curves[0].suboptimality)


def test_an_exact_fit_does_not_plunge_to_zero():
    found = optserve.compare(A, np.full(8, 5.0), loss="squared", solvers=["auto", "gd"])

    assert all(min(curve.suboptimality + curve.gap) > 0 for curve in found.curves)
    assert all(run.seconds_to_tolerance is not None for run in found.runs)
    assert "<svg" in found.to_svg(log_x=True, by="iterations")


def test_curves_at_the_ends_of_the_floats_can_be_plotted():
    X = np.eye(3)
    nothing = optserve.compare(X, np.zeros(3), loss="squared", solvers=["gd"])
    blown = optserve.compare(X, [1, 2, 4], loss="squared", solvers=["gd"])
    blown.curves[0].objective[0] = blown.curves[0].suboptimality[0] = blown.curves[0].gap[0] = 1.7e308
    for comparison in (nothing, blown):
        assert all("<svg" in comparison.to_svg(y=y) for y in ("suboptimality", "objective"))


def test_a_table_is_compared_and_graded_as_it_is_fitted(tmp_path):
    (file := tmp_path / "t.csv").write_text("x,g,y\n1,a,2\n,b,3\n3,a,5\n4,b,9\n")
    problem = {"loss": "squared", "target": "y", "l2": 0.1}
    fitted = optserve.fit(file, **problem)

    assert optserve.compare(file, solvers=["gd"], **problem).lower_bound == pytest.approx(fitted.objective)
    assert optserve.grade(file, solution=fitted, **problem).objective == pytest.approx(fitted.objective)


def test_costs_are_those_of_the_first_iterate_to_reach_each_accuracy():
    found = optserve.compare(**FIT_A, solvers=[Descent(0.01)], tolerance=1e-4)
    metrics = optserve.solve(**FIT_A, method=Descent(0.01), tolerance=1e-4).metrics

    (run,), (curve,) = found.runs, found.curves
    assert (run.label, len(run.reached)) == ("descent step_size=0.01", 4)
    assert len(curve.iterations) < 160 < 500 < len(metrics) == curve.iterations[-1] + 1
    for cost in run.reached:
        first = next(m for m in metrics if m.objective - found.lower_bound <= cost["accuracy"] * m.scale)
        assert (cost["iterations"], cost["passes"]) == (first.iteration, first["passes"])
        assert first.iteration in curve.iterations


def trace_of(objectives, bounds):
    trace = MemoryTrace()
    for k, (objective, bound) in enumerate(zip(objectives, bounds, strict=True)):
        trace.observe(SimpleNamespace(metric=Metric(k, k / 10, objective, bound, 1.0, {})))
    return trace


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=300), st.data())
def test_each_kind_is_judged_by_its_own_end_of_the_bracket(digits, data):
    kind = data.draw(st.sampled_from(["linear", "max_margin", "game"]))
    above, below = 2 * 10.0 ** -np.array(digits).T
    below = np.minimum.accumulate(below)
    result = {"outcome": "stalled", "method": "m", "best_iteration": int(above.argmin())}
    result |= {"objective": above.min(), "lower_bound": -below[-1]}
    by = Yardstick(Optimum(0.0, 0.0, kind), 1e-6, runs.ladder(1e-6))

    run, curve = runs.measure(Entrant("m", "m", 0, "d"), result, trace_of(above, -below), by)

    best = np.minimum.accumulate(above)
    judged = {"linear": best, "max_margin": below, "game": np.maximum(best, below)}[kind]
    wanted = {each: (judged <= each).argmax() for each in by.accuracies if judged[-1] <= each}
    assert {cost["accuracy"]: cost["iterations"] for cost in run.reached} == wanted
    assert run.gap == pytest.approx(judged[-1])
    assert np.all(curve.suboptimality >= judged[curve.iterations])


@pytest.mark.parametrize("kind", ["enclosing_ball", "max_margin", "game"])
def test_other_kinds_are_ranked_at_the_loosest_default_tolerance(kind):
    X = np.random.default_rng(0).standard_normal((30, 4)) + [4, 0, 0, 0] * np.array(kind == "max_margin")
    found = optserve.compare(X, kind=kind, solvers=["auto", "primal-dual"])

    assert found.tolerance == 0.05
    assert "entries_read" in found.axes
    assert found.runs[0].gap <= 1e-6
    assert all(run.seconds_to_tolerance is not None for run in found.runs)
    if kind == "max_margin":
        margin = optserve.solve(X, kind=kind, method="primal-dual").solution["margin"]
        assert found.curves[1].suboptimality[-1] == pytest.approx(found.datasets[0].objective - margin)


def test_with_no_bound_nothing_is_called_suboptimal():
    found = optserve.compare(
        **FIT_A | {"loss": "sigmoid_squared"}, l2=0.1, solvers=["lbfgs", Descent(1e-6)], max_iterations=40
    )

    assert found.lower_bound is None
    assert set(found.curves[0].suboptimality) == {None}
    assert [run.seconds_to_tolerance is not None for run in found.runs] == [True, False]
    assert "not convex" in found.warnings[0]
    assert ">Objective<" in found.to_svg()
    with pytest.raises(InputError, match="no lower bound"):
        found.to_svg(y="gap")


def test_a_problem_and_a_method_of_your_own_and_a_run_that_fails():
    found = optserve.compare(
        lambda x: (x @ x + 1, 2 * x),
        gradient=True,
        start=[1.0, 2.0],
        strong_convexity=2,
        solvers=[Broken, {"method": Descent, "step_size": 0.1, "label": "mine"}, "saga"],
    )
    assert found.lower_bound == pytest.approx(1)
    assert [run.state for run in found.runs] == ["failed", "finished", "failed"]
    assert found.runs[0].error == "ZeroDivisionError: a slip"
    assert [(each.rank, each.label) for each in found.ranking().items] == [
        (1, "mine"),
        (2, "broken"),
        (2, "saga"),
    ]
    with pytest.raises(ZeroDivisionError):
        optserve.compare(**FIT_A, solvers=[Broken])


def test_seconds_leave_out_monitoring_and_what_only_a_first_run_pays(monkeypatch):
    now = SimpleNamespace(seconds=0.0, first_touch=1000.0)
    monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=lambda: now.seconds))

    def objective(x):
        now.seconds += 100
        return x @ x, 2 * x

    class Halving(Descent):
        def init(self, problem, x, rng):
            now.seconds, now.first_touch = now.seconds + now.first_touch, 0.0
            return State(x)

        def step(self, problem, state, rng):
            now.seconds += 1
            return State(state.iterate / 2)

    found = optserve.compare(objective, gradient=True, start=[1.0], solvers=[Halving], max_iterations=3)
    assert found.curves[0].seconds == pytest.approx([0, 1, 2, 3])


def comparison_of(**seconds):
    """From a table for each solver: datasets by seeds, with None where a run did not get there."""
    made = [
        Run(
            label,
            label,
            seed,
            f"d{k}",
            outcome="optimal" if cost else "stalled",
            gap=1e-7 if cost else 0.1,
            reached=reached,
        )
        for label, table in seconds.items()
        for k, row in enumerate(table)
        for seed, cost in enumerate(row)
        for reached in [[{"accuracy": 1e-6, **dict.fromkeys(AXES, cost)}] if cost else []]
    ]
    cases = [Case(name, 0.0, 0.0) for name in sorted({run.dataset for run in made})]
    return Comparison(1e-6, [1e-6], cases, made, [])


def test_a_seed_that_did_not_get_there_counts_against_its_solver():
    ranking = comparison_of(lucky=[[1, None, None]], steady=[[5, 4, 6]], mostly=[[2, 3, None]]).ranking()

    assert [(each.label, each.reached, *vars(each.cost).values()) for each in ranking.items] == [
        ("mostly", 2, 3, 2, None),
        ("steady", 3, 5, 4, 6),
        ("lucky", 1, None, 1, None),
    ]
    assert ranking.items[2].outcomes == {"optimal": 1, "stalled": 2}


def test_a_profile_has_each_solvers_ratios_to_the_best():
    found = comparison_of(a=[[1], [6], [None], [None]], b=[[2], [2], [7], [None]])

    assert [(line.ratios, line.shares) for line in found.profile().items] == [
        ([1, 3], [0.25, 0.5]),
        ([1, 2], [0.5, 0.75]),
    ]
    assert "Datasets solved (of 4)" in found.to_svg("profile")


def test_each_dataset_has_its_own_bound():
    datasets = {"plain": (A, FIT_A["y"]), "ridge": {"X": A, "y": FIT_A["y"], "l2": 1.0}}
    found = optserve.compare(datasets=datasets, loss="logistic", solvers=["newton", "gd"], seeds=[3, 4])

    assert found.lower_bound is None
    assert found.datasets[0].lower_bound == pytest.approx(OPTIMUM_A) != found.datasets[1].lower_bound
    assert [run.seed for run in found.runs] == [3, 4] * 4
    assert found.profile("iterations").items[0].shares[0] == 1


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    page, names = (Path(__file__).parents[2] / "docs/comparisons.md").read_text(), {}
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)

    assert all(run.outcome == "optimal" for run in names["comparison"].runs)
    assert 0 < names["grade"].gap < 1e-3


def test_users_text_stays_text_in_every_export(tmp_path):
    labels = ["=HYPERLINK(1)", "$x^2$ and $\\oops$", "_<script>&数"]
    found = optserve.compare(**FIT_A, solvers=[{"method": "gd", "label": label} for label in labels])

    found.save(tmp_path / "plot.svg", title="$1 or $2\x01", by="passes")
    texts = {node.text for node in ElementTree.parse(tmp_path / "plot.svg").findall(".//{*}text")}
    assert {*labels, "$1 or $2 "} <= texts
    for table in ("runs", "curves", "ranking", "profile"):
        rows = csv.DictReader(io.StringIO(found.to_csv(table)))
        assert {row["label"] for row in rows} == {"'=HYPERLINK(1)", *labels[1:]}
    assert [run["label"] for run in json.loads(found.to_json())["runs"]] == labels


@pytest.mark.parametrize(
    ("keywords", "field"),
    [
        ({"solvers": []}, "solvers"),
        ({"solvers": "gd"}, "solvers"),
        ({"solvers": ["gd", "lbgfs"]}, "solvers.1.method"),
        ({"solvers": [{"method": "gd", "memory": 3}]}, "solvers.0.memory"),
        ({"solvers": [{"method": name, "label": "a"} for name in ("gd", "agd")]}, "solvers.1.label"),
        ({"solvers": [{"label": "two\nlines"}]}, "solvers.0.label"),
        ({"solvers": [{"seed": 1, "seeds": 2}]}, "solvers.0.seeds"),
        ({"solvers": ["gd", "agd"], "seeds": 300}, "solvers"),
        ({"solvers": ["gd"], "accuracies": [0]}, "accuracies"),
        ({"solvers": ["gd"], "seed": 1}, "seed"),
        ({"solvers": ["gd"], "l2": -1}, "l2"),
    ],
)
def test_a_bad_request_is_refused_by_field(keywords, field):
    with pytest.raises(InputError) as error:
        optserve.compare(**FIT_A, **keywords)
    assert error.value.field == field
