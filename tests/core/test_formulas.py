"""The scalar formulas, as compiled, against the C library and against their own definitions."""

import math

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optserve import elementary
from optserve.problems.losses import LOSSES
from optserve.problems.penalties import Penalty, soft

exp, log, log1p = (
    numba.njit(lambda x: elementary.exp(x)),
    numba.njit(lambda x: elementary.log(x)),
    numba.njit(lambda x: elementary.log1p(x)),
)
losses = st.sampled_from(list(LOSSES.values()))
signs, moderate = st.sampled_from([-1.0, 1.0]), st.floats(-20, 20)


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


@given(losses, signs, moderate)
def test_derivatives_match_finite_differences(loss, y, z):
    below, (_, first, second), above = (loss.derivatives(y, z + step) for step in (-1e-5, 0, 1e-5))
    assert first == pytest.approx((above[0] - below[0]) / 2e-5, abs=1e-7)
    assert second == pytest.approx((above[1] - below[1]) / 2e-5, abs=1e-7)


@given(losses, signs, moderate, moderate)
def test_the_conjugate_supports_the_loss_and_touches_it_at_its_slope(loss, y, z, elsewhere):
    value, slope, _ = loss.derivatives(y, z)
    assert value + loss.conjugate(y, slope) == pytest.approx(slope * z, abs=1e-12)
    assert loss.derivatives(y, elsewhere)[0] + loss.conjugate(y, slope) >= slope * elsewhere - 1e-12


def test_the_logistic_loss_at_its_edges():
    loss = LOSSES["logistic"]
    assert loss.derivatives(1.0, 1e300) == (0, 0, 0)
    assert loss.derivatives(1.0, -1e300) == (1e300, -1, 0)
    assert [loss.conjugate(1.0, u) for u in (-1.001, -1.0, 0.0, 1e-300)] == [math.inf, 0, 0, math.inf]


@given(st.floats(0.01, 10), st.floats(0, 10), st.integers(0, 10**6))
def test_the_penalty_slack_is_the_fenchel_young_gap(l2, l1, seed):
    w, v = 5 * np.random.default_rng(seed).standard_normal((2, 6))
    penalty, conjugate = Penalty(l2, l1), (soft(v, l1) ** 2).sum() / (2 * l2)
    expected = penalty.smooth(w) + penalty.nonsmooth(w) + conjugate - v @ w
    assert penalty.slack(w, v, np.zeros(6)) == pytest.approx(expected)
