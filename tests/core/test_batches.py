"""Batches: each group gets what `solve` would give it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import optserve
from optserve import InputError
from optserve.batching import batches
from optserve.grouping import grouped
from tests.core.test_paths import generated


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    loss=st.sampled_from(["squared", "logistic", "poisson"]),
    density=st.sampled_from([1.0, 0.4]),
    options=st.sets(
        st.sampled_from(
            ["l1", "l2", "weights", "offset", "intercept", "lower", "penalty_factors", "standardize_penalty"]
        )
    ),
    seed=st.integers(0, 99),
)
def test_each_group_gets_what_a_solve_of_its_own_would(loss, density, options, seed):
    rng, (X, y) = np.random.default_rng(seed), generated(loss, 150, 4, seed, density)
    groups = rng.choice(["a", "b", "c"], len(y), p=[0.2, 0.3, 0.5])
    rows = {"weights": rng.integers(4, size=len(y)), "offset": rng.standard_normal(len(y)) / 3}
    fields = {
        "l1": 0.02,
        "l2": 0.05,
        "intercept": False,
        "lower": -0.1,
        "penalty_factors": [0, 1, 2, 1],
        "standardize_penalty": True,
    }
    rows, fields = ({name: each[name] for name in options & each.keys()} for each in (rows, fields))
    found = optserve.batch(X, y, groups, loss=loss, **rows, **fields)

    for at, label in enumerate(found.groups):
        own = groups == label
        problem = {"loss": loss, **fields, **{name: values[own] for name, values in rows.items()}}
        alone = optserve.solve(X[own], y[own], tolerance=1e-9, **problem)
        assert (found.outcomes[at], found.rows[at]) == (alone.outcome, own.sum())
        if alone.outcome == "optimal":
            start = {"coefficients": found.coefficients[at], "intercept": found.intercepts[at]}
            graded = optserve.solve(X[own], y[own], start=start, max_iterations=0, **problem)
            assert found.objectives[at] == pytest.approx(graded.objective, rel=1e-9)
            assert found.lower_bounds[at] <= alone.objective + 1e-13 * abs(alone.objective)
            assert found.gaps[at] <= 1e-6


@pytest.mark.parametrize(
    "problem", [{"loss": "squared"}, {"loss": "logistic", "l1": 0.01}, {"loss": "logistic"}]
)
def test_plain_groups_need_no_solve_of_their_own(problem, monkeypatch):
    monkeypatch.setattr(batches, "solve", None)
    X, y = generated(problem["loss"], 40_000, 6)
    X[:, 4], X[:, 5] = np.arange(len(y)) % 200, X[:, 5] + 1e6
    found = optserve.batch(X, y, X[:, 4], **problem)

    assert found.counts == {"optimal": 200}
    assert not found.coefficients[:, 4].any()
    assert found.iterations.mean() < 8


def test_a_group_that_cannot_be_fitted_fails_alone_with_its_cause():
    X, y = np.tile([1.0, 2, 3, 4], 6)[:, None], np.tile([0.0, 1, 0, 1], 6)
    weights, labels = np.ones(24), ["good", "nan", "negative", "one class", "separable", "unlabelled"]
    X[5], weights[8], y[12:16], y[16:20], y[20] = np.nan, -1, 1, [0, 0, 1, 1], np.nan
    found = optserve.batch(X, y, np.repeat(labels, 4), weights=weights, loss="logistic")

    assert found.outcomes.tolist() == ["optimal", "failed", "failed", "failed", "unbounded", "failed"]
    for message, cause in zip(
        found.messages[1:], ["row 5", "row 8", "one class", "No minimum", "row 20"], strict=True
    ):
        assert cause in message
    assert np.isnan(found.coefficients[:, 0]).tolist() == [False, True, True, True, False, True]


def test_softmax_gives_no_chance_to_a_class_that_a_group_lacks():
    X, y = generated("softmax", 60, 3)
    found = optserve.batch(X, y, np.where((y == 1) | (X[:, 2] > 0), "all", "some"), loss="softmax", l2=0.1)
    table = found.to_arrow()

    assert found.counts == {"optimal": 2}
    assert np.isinf(found.intercepts).tolist() == [[False] * 3, [False, True, False]]
    assert table["class"].to_pylist() == [0, 1, 2] * 2
    assert table["coef_1"].to_pylist() == found.coefficients[:, :, 1].ravel().tolist()


def test_a_bad_exposure_in_a_table_fails_only_its_group():
    table = {
        "rows": ["b", "b", "b", "a", "a"],
        "x": [0, 1, 1, 0, 1],
        "years": [10, 5, 15, 0, 1],
        "y": [2, 4, 8, 1, 2],
    }
    found = optserve.fit_batch(table, group_by="rows", loss="poisson", target="y", exposure="years")
    failed, fitted = found.to_arrow().to_pylist()

    assert (failed["group"], failed["outcome"], failed["coef_x"]) == ("a", "failed", None)
    assert "log(years)" in failed["message"]
    assert (fitted["coef_x"], fitted["intercept"]) == pytest.approx((np.log(3), np.log(0.2)), rel=1e-4)


@pytest.mark.parametrize(
    "problem",
    [
        {},
        {"l1": 0.05, "weights": "w"},
        {"lower": 0.5},
        {"l2": 0.1, "reference": {"kind": "b"}},
        {"l2": 0.1, "intercept": False, "drop_first": True},
        {"formula": "y ~ log(x) + kind", "l1": 0.02},
        {"formula": "y ~ kind * x + C(w)", "l1": 0.02},
        {"formula": "y ~ poly(x, 2)", "l2": 0.1},
    ],
)
def test_a_group_of_a_table_gets_what_a_fit_of_its_rows_would(problem):
    rng, shop = np.random.default_rng(0), np.arange(160) % 4
    kind, x = np.maximum(rng.integers(4, size=160), shop), rng.random(160) + shop
    table = {"kind": np.array(list("abcd"))[kind], "w": rng.integers(3, size=160)}
    table["x"] = np.where((rng.random(160) < 0.2) | (shop == 3), np.nan, x)
    table["y"] = x + kind + rng.standard_normal(160)
    problem = {"loss": "squared", "tolerance": 1e-10, **problem} | (
        {} if "formula" in problem else {"target": "y"}
    )
    found = optserve.fit_batch(table | {"shop": shop}, group_by="shop", **problem)

    assert found.outcomes.tolist() == ["optimal"] * 3 + ["failed"]
    assert "'x' is empty" in found.messages[3]
    for at in range(3):
        own = problem | ({"reference": {"kind": "c"}} if at == 2 and "reference" in problem else {})
        alone = optserve.fit({name: table[name][shop == at] for name in table}, **own)
        named = dict(zip(alone.features, alone.coefficients, strict=True))
        assert found.coefficients[at] == pytest.approx(
            [named.get(name, 0) for name in found.features], abs=1e-4
        )
        assert found.objectives[at] == pytest.approx(alone.objective)


def test_a_limit_leaves_the_groups_that_it_cuts_off_without_a_model():
    X, y = generated("squared")
    for outcome, limit in (("time_limit", {"max_seconds": 1e-9}), ("cancelled", {"cancelled": lambda: True})):
        found = optserve.batch(X, y, np.arange(len(y)) % 3, loss="squared", **limit)
        assert found.counts == {outcome: 3}
        assert np.isnan(found.coefficients).all()


@given(st.lists(st.integers(-3, 9) | st.sampled_from([np.nan, 0.5, 1e18]), min_size=1), st.booleans())
def test_labels_and_codes_give_back_the_groups(values, as_array):
    labels, codes = grouped(np.array(values) if as_array else values, len(values))
    assert [labels[code] for code in codes] == [None if np.isnan(value) else value for value in values]
    assert len(set(labels)) == len(labels) == len(set(codes))


def test_what_is_wrong_with_every_group_is_refused():
    X, y = generated("squared")
    for groups, options, field in (
        ([1], {}, "groups"),
        (y > 5, {"method": "newton", "l1": 1}, "method"),
        (y > 5, {"lower": [0]}, "lower"),
    ):
        with pytest.raises(InputError) as refusal:
            optserve.batch(X, y, groups, loss="squared", **options)
        assert refusal.value.field == field
