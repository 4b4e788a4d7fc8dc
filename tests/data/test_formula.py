"""Formulas give formulaic's own columns, run no code, and have the same values in SQL."""

from typing import Any

import duckdb
import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from optserve.data import Dataset, Roles
from optserve.errors import InputError
from tests.data.files import dense, stored
from tests.data.test_encoding import again

ODD = 'it\'s "x" \\ {0}'
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": rng.uniform(1, 9, 120).round(1),
        "r.v": rng.normal(size=120),
        "a": rng.choice(["p", "q", "r"], 120),
        ODD: rng.choice(["o'k", "back\\", '"q"', "%s"], 120),
        "k": rng.integers(1, 4, 120),
        "y": rng.random(120),
    }
)
EVERYTHING = (
    f"y ~ a * `{ODD}` + C(k):log(x) + bs(x, df=5) + cr(r.v, df=4):a + bin(x, [2, 5.5])"
    " + poly(x, 2):scale(r.v)"
    " + I((x + 1)^2 / 3) + clip(x, 2, 4) + {r.v > 0} + log1p(x) + log2(x) + log10(x) + offset(log(x))"
)


@pytest.fixture(scope="module")
def table() -> Dataset:
    return stored(FRAME.to_csv(index=False))


@pytest.mark.parametrize(
    "formula",
    [
        "log(x) + np.sqrt(x) + I(x**2 - 1) + scale(x) + center(x)",
        "bs(x, df=6)",
        "bs(x, knots=[3, 5], degree=1)",
        "cr(x, df=4, constraints='center')",
        "poly(x, 3) + poly(x, 2, raw=True)",
        "a * x",
        "a + a:x",
        "a * C(k)",
        "a / C(k)",
        "0 + a + C(k)",
    ],
)
def test_columns_are_formulaics(table: Dataset, formula: str) -> None:
    ours = dense(table.design(Roles("y", formula=formula, intercept=not formula.startswith("0"))))
    theirs = formulaic.model_matrix(formula, FRAME).drop(columns="Intercept", errors="ignore").to_numpy()
    assert ours.shape == theirs.shape
    assert abs(ours[:, :, None] - theirs[:, None]).max(axis=0).min(axis=0).max() < 1e-11


@pytest.mark.parametrize(
    "formula", ["a:C(k)", "x + a:x", "x + a:C(k):x", "0 + a:C(k) + bin(x, 3)", "a:x + C(k):x"]
)
def test_interactions_without_their_margins_are_not_aliased(table: Dataset, formula: str) -> None:
    intercept = not formula.startswith("0")
    X = dense(table.design(Roles("y", formula=formula, intercept=intercept)))
    X = np.column_stack([X, np.ones((len(X), int(intercept)))])
    full = dense(table.design(Roles("y", formula=formula, intercept=intercept, drop_first=False)))
    assert np.linalg.matrix_rank(X) == X.shape[1] == np.linalg.matrix_rank(np.column_stack([X, full]))


def test_names_and_roles(table: Dataset) -> None:
    fit = table.design(Roles(formula=f"y ~ . - `{ODD}` - k + bin(x, [2, 5.5]) + a:log(x) + offset(k)"))
    assert fit.features[:6] == [
        "x",
        "r.v",
        "a=q",
        "a=r",
        "bin(x, [2, 5.5])=(2, 5.5]",
        "bin(x, [2, 5.5])=(5.5, inf)",
    ]
    assert fit.features[6:] == ["a=p:log(x)", "a=q:log(x)", "a=r:log(x)"]
    assert (fit.target_name, fit.offset_name) == ("y", "k")
    assert dense(fit)[:, 4].tolist() == FRAME.x.between(2, 5.5, inclusive="right").tolist()


def test_beyond_the_training_range_bs_is_flat_and_cr_is_straight(table: Dataset) -> None:
    encoder = table.design(Roles("y", formula="bs(x, df=4) + cr(x, df=3)")).encoder
    X = dense(encoder.encode({"x": [FRAME.x.max(), 20, 30, 40]}))
    assert_allclose(X[:, :4], X[[0] * 4, :4], atol=1e-12)
    assert_allclose(X[2, 4:] - X[1, 4:], X[3, 4:] - X[2, 4:])


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("print(x)", "no function 'print'"),
        ("I(x.sum())", "no function 'x.sum'"),
        ("I([x][0])", "only columns, numbers"),
        ("I((lambda: x)())", "only columns, numbers"),
        ("bs(x, df=len(x))", "plain number"),
        ("bs(x, df=100000)", "from 1 to 200"),
        ("bs(x, df=2)", "cannot be made"),
        ("log(bs(x))", "inside nothing else"),
        ("log(a)", "holds text"),
        ("log(r.v)", "in row .* there 'r.v' is -"),
        ("log(z)", "no column 'z'"),
        ("log(y) ~ x", "one column before"),
        ("x ~ k", "give it once"),
        ("x + y:k", "both target"),
        ("k + C(k)", "two senses"),
        ("(x + k + a)**30", "more than 20,000 terms"),
        ("*".join(f"v{j}" for j in range(40)), "more than 20,000 terms"),
        ("bs(x, df=200):bs(k, df=200)", "entries, and the limit"),
        ("x + (", "cannot be read"),
        ("x | k", "cannot be read"),
        ("2:x", "reads no column"),
        ("I(" + "-" * 3000 + "x)", "too deeply nested"),
    ],
    ids=lambda text: text[:30],
)
def test_anything_else_is_refused(table: Dataset, formula: str, cause: str) -> None:
    with pytest.raises(InputError, match=cause):
        table.design(Roles("y", formula=formula))


def new_rows() -> dict[str, list[Any]]:
    """With gaps, unseen levels, the edges of bins, and values beyond the splines."""
    rows = FRAME.head(12).to_dict("list")
    rows["x"][:5], rows["r.v"][:3] = [2.0, 5.5, 0.5, 30.0, FRAME.x.max()], [None, 9.0, -9.0]
    rows["a"][3:6], rows[ODD][6], rows["k"][7:9] = [None, "new", " q"], "?", [None, 8]
    return rows


def gappy_encoder() -> Any:
    gappy = FRAME.mask(np.eye(120, 6, -20, bool) & [False, True, False, True, True, False])
    return again(stored(gappy.to_csv(index=False)).design(Roles(formula=EVERYTHING)).encoder)


def test_sql_gives_the_same_numbers() -> None:
    encoder, database = gappy_encoder(), duckdb.connect()
    new, w = encoder.encode(new_rows()), rng.normal(size=len(encoder.features))
    database.register("t", pd.DataFrame(new_rows()))
    expressions = [encoder.sql(w, 0.5), *map(encoder.sql, np.eye(len(w)))]
    values = np.array(database.execute(f"SELECT {', '.join(expressions)} FROM t").fetchall())
    assert_allclose(values[:, 1:], dense(new) + new.offset[:, None], rtol=1e-12, atol=1e-12)
    assert_allclose(values[:, 0], new.X @ w + 0.5 + new.offset, rtol=1e-12)
