"""The scalar formulas, as compiled, against the C library and against their own definitions."""

import math
from dataclasses import astuple

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optserve import catalog, elementary, pointwise
from optserve.arrays import frozen, optional
from optserve.problems.box import Box
from optserve.problems.penalties import Penalty, soft

exp, log, log1p = (
    numba.njit(lambda x: elementary.exp(x)),
    numba.njit(lambda x: elementary.log(x)),
    numba.njit(lambda x: elementary.log1p(x)),
)
LOSSES = catalog.losses()
OTHERS = [LOSSES["huber"](0.3), LOSSES["quantile"](0.9), LOSSES["tweedie"](1.1), LOSSES["tweedie"](1.95)]
SCALAR = [*(kind() for kind in LOSSES.values() if kind.target != "classes"), *OTHERS]
every_loss = pytest.mark.parametrize("loss", SCALAR, ids=repr)
convex_loss = pytest.mark.parametrize("loss", [loss for loss in SCALAR if loss.convex], ids=repr)
targets, moderate = st.sampled_from([0.0, 0.25, 1.0, 7.0]), st.floats(-6, 6)

STATED = {
    "squared": lambda y, z: (y - z) ** 2 / 2,
    "logistic": lambda y, z: math.log1p(math.exp(-y * z)),
    "poisson": lambda y, z: math.exp(z) - y * z,
    "gamma": lambda y, z: y * math.exp(-z) + z,
    "tweedie": lambda y, z, p: math.exp((2 - p) * z) / (2 - p) - y * math.exp((1 - p) * z) / (1 - p),
    "hinge": lambda y, z: max(0, 1 - y * z),
    "squared_hinge": lambda y, z: max(0, 1 - y * z) ** 2,
    "absolute": lambda y, z: abs(y - z),
    "sigmoid_squared": lambda y, z: ((y > 0) - 1 / (1 + math.exp(-z))) ** 2,
    "huber": lambda y, z, d: (y - z) ** 2 / 2 if abs(y - z) <= d else d * (abs(y - z) - d / 2),
    "quantile": lambda y, z, q: max(q * (y - z), (q - 1) * (y - z)),
}


def allowed(loss, y):
    if loss.target == "binary":
        return math.copysign(1, y - 0.5)
    return y or float(loss.name == "gamma")


def at(loss, y, z):
    return loss.derivatives(y, z, *astuple(loss))


def slack(loss, y, z, change):
    y, z, change = (np.array([value]) for value in (y, z, change))
    return pointwise.total_slack(loss.slack_loop(), frozen(y), optional(None), z, change)


@pytest.mark.parametrize(
    ("ours", "reference", "points"),
    [
        (exp, math.exp, np.linspace(-708, 709, 20_001)),
        (log, math.log, np.append(np.geomspace(1e-300, 1e300, 9001), np.linspace(0.5, 2, 9001))),
        (log1p, math.log1p, np.append(np.geomspace(1e-300, 1e9, 9001), np.linspace(-0.999, 1, 9001))),
    ],
)
def test_elementary_functions_are_good_to_a_few_units_in_the_last_place(ours, reference, points):
    np.testing.assert_allclose([ours(x) for x in points], [reference(x) for x in points], rtol=7e-16)


def test_exp_at_its_edges():
    assert [exp(x) for x in (-math.inf, -800.0, 0.0, 800.0, math.inf)] == [0, 0, 1, math.inf, math.inf]
    assert math.isnan(exp(math.nan))


@every_loss
@given(targets, moderate)
def test_the_compiled_loss_is_the_stated_one(loss, y, z):
    y = np.array([allowed(loss, y)])
    value = pointwise.total_loss(loss.loop(), frozen(y), optional(None), optional(None), z)
    least = loss.perfect(y)
    assert value >= 0
    stated = STATED[loss.name](y[0], z, *astuple(loss))
    assert value + (0 if least is None else least[0]) == pytest.approx(stated, rel=1e-12, abs=1e-13)


@every_loss
@given(targets, moderate)
def test_derivatives_lie_between_one_sided_differences(loss, y, z):
    y = allowed(loss, y)
    below, here, above = (at(loss, y, z + step) for step in (-1e-6, 0, 1e-6))
    for order in (1, 2) if loss.smooth else (1,):
        sides = (here[order - 1] - below[order - 1]) / 1e-6, (above[order - 1] - here[order - 1]) / 1e-6
        margin = 1e-5 * (1 + abs(here[order]))
        assert min(sides) - margin <= here[order] <= max(sides) + margin
    assert abs(here[2]) <= loss.most_curvature


@convex_loss
@given(targets, moderate, moderate)
def test_the_slack_is_the_bregman_divergence(loss, y, z, elsewhere):
    """With u the slope elsewhere, that is where u z - loss(z) peaks, which gives the conjugate."""
    y = allowed(loss, y)
    (value, slope, _), (there, u, _) = at(loss, y, z), at(loss, y, elsewhere)
    expected, found = value - there - u * (z - elsewhere), slack(loss, y, z, (u - slope) * (1 - 1e-15))
    assert expected * (1 - 1e-9) - 1e-11 <= found <= expected * (1 + 1e-9 if loss.conjugate else 1.5) + 1e-11


@pytest.mark.parametrize(("name", "y", "change"), [("tweedie", 0, -2), ("poisson", 1, -2), ("huber", 0, 2)])
def test_the_slack_is_infinite_where_no_slope_is_so_steep(name, y, change):
    assert slack(LOSSES[name](), float(y), 0.0, float(change)) == math.inf


def test_the_logistic_loss_at_its_edges():
    loss = LOSSES["logistic"]
    assert loss.derivatives(1.0, 1e300) == (0, 0, 0)
    assert loss.derivatives(1.0, -1e300) == (1e300, -1, 0)
    assert [loss.conjugate(1.0, u) for u in (-1.001, -1.0, 0.0, 1e-300)] == [math.inf, 0, 0, math.inf]


@given(st.sampled_from([0, 0.01, 3]), st.sampled_from([0, 0.5, 4]), st.booleans(), st.integers(0, 10**6))
def test_the_penalty_slack_is_the_fenchel_young_gap(l2, l1, bounded, seed):
    w, v, *ends = 5 * np.random.default_rng(seed).standard_normal((4, 6))
    box = Box(*np.sort(ends, axis=0)) if bounded or not l2 else None
    best = soft(v, l1) / (l2 or 1e-300)
    w, best = (box.clip(w), box.clip(best)) if box else (w, best)
    penalty = Penalty(l2, l1, box)
    value, at_best = (penalty.smooth(x) + penalty.nonsmooth(x) - v @ x for x in (w, best))
    assert penalty.slack(w, v) == pytest.approx(value - at_best, abs=1e-9)
