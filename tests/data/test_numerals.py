"""Every number is read to the very bits that Python's float() gives."""

import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.files import SEEDED, dense, design, refusal

FINITE = st.floats(allow_nan=False, allow_infinity=False)
SPELLINGS = r"[-+]?([0-9]{1,25}\.?[0-9]{0,25}|\.[0-9]{1,25})([eE][-+]?[0-9]{1,3})?"


def assert_read_exactly(numerals: list[str]) -> None:
    numerals = ["1", *(numeral for numeral in numerals if math.isfinite(float(numeral)))]
    expected = np.array([float(numeral) for numeral in numerals])
    fit = design("".join(f"{numeral} 1:{numeral} 2:1\n" for numeral in numerals))
    wrong = (fit.y.view(np.int64) != expected.view(np.int64)) | (dense(fit)[:, 0] != expected)
    assert [numerals[at] for at in np.flatnonzero(wrong)] == []


@SEEDED
@given(st.lists(st.from_regex(SPELLINGS, fullmatch=True), max_size=10))
def test_any_spelling(numerals: list[str]) -> None:
    assert_read_exactly(numerals)


@SEEDED
@given(st.lists(FINITE, max_size=20))
def test_ties_and_their_neighbours(values: list[float]) -> None:
    with localcontext(prec=1200):
        ties = [(Decimal(value) + Decimal(math.nextafter(value, 0))) / 2 for value in values]
        near = [str(number) for tie in ties for number in (tie, tie.next_plus(), tie.next_minus())]
    assert_read_exactly(near + [f"{tie:.{digits}e}" for tie in ties for digits in (16, 17, 18, 19, 25)])


@pytest.mark.parametrize("style", [".15g", ".17g", ".18e", ".24e"])
def test_random_bit_patterns(style: str) -> None:
    values = np.random.default_rng(0).integers(2**64, size=20_000, dtype=np.uint64).view(np.float64)
    assert_read_exactly([format(value, style) for value in values.tolist()])


def test_the_ends_of_the_range_and_short_ties() -> None:
    ends = "4.9e-324 2.4703282292062327e-324 2.4703282292062328e-324 2.2250738585072011e-308 1e-400 -0"
    more = "1.7976931348623158e308 0e999999999999999999999 1e-99999999999999999999 1e23 8.41e21"
    ties = [f"{2**53 + odd}{tail}" for odd in range(1, 40, 2) for tail in ("", ".0", ".00", "000e-3")]
    assert_read_exactly([*ends.split(), *more.split(), *ties, "0." + "0" * 400 + "1e401", "0" * 30 + "7"])


def test_tables_read_numbers_the_same_way() -> None:
    values = np.random.default_rng(1).standard_normal(2000) * 10.0 ** np.arange(-100, 100).repeat(10)
    fit = design(
        "x;y\n" + "".join(f"{value!r};1\n" for value in values.tolist()).replace(".", ","), target="y"
    )
    assert dense(fit)[:, 0].tolist() == values.tolist()


@pytest.mark.parametrize(
    "word", ["", ".", "-", "e5", "1e", "1e+", "1.2.3", "--1", "0x10", "1_0", "1,5", "2e308"]
)
def test_what_is_not_a_finite_number_is_refused(word: str) -> None:
    assert f"line 2: the value {word!r}" in refusal(f"1 1:1\n1 1:{word} 2:1\n")
