"""A generated table with awkward names and levels, and SQL run on it."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

SIZE, TOWN, YEARS = 'size "m2"', "town's; -- name", "years\\"
TOWNS = ["O'Hare", 'the "old" town', "back\\slash", "=1+1", "Zürich", "007"]
GRADES = np.array(["'low'", "-mid", "=HIGH()"])


def claims(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    size, town, years = (
        rng.gamma(4, 0.5, rows),
        rng.integers(len(TOWNS), size=rows),
        rng.uniform(0.2, 2, rows),
    )
    z = 0.4 * size - 0.3 * town
    columns = {
        SIZE: pa.array(size, mask=rng.random(rows) < 0.05),
        TOWN: pa.array(np.array(TOWNS)[town], mask=rng.random(rows) < 0.05),
        "age": rng.integers(18, 30, rows),
        YEARS: years,
        "count": rng.poisson(years * np.exp(z)),
        "sold": np.where(z > rng.logistic(size=rows), "yes", "it's no"),
        "grade": GRADES[np.digitize(z + rng.normal(size=rows), [-0.5, 0.5])],
    }
    return pa.table(columns)


def new_rows():
    """With gaps, a level that `claims` lacks, and a predictor that is far out."""
    rows = claims(40, seed=1).to_pylist()
    rows[0][TOWN], rows[1][TOWN], rows[2][SIZE], rows[3]["age"] = "Atlantis", None, None, 300
    return rows


_PLAIN = {"features": [SIZE, TOWN, "age"]}
PROBLEMS = {
    "poisson": {"loss": "poisson", "target": "count", "exposure": YEARS, **_PLAIN},
    "lasso": {"loss": "squared", "target": "count", "l1": 0.02, **_PLAIN},
    "logistic": {"loss": "logistic", "target": "sold", "l2": 0.01, "offset": YEARS, **_PLAIN},
    "svm": {"loss": "squared_hinge", "target": "sold", "l2": 0.01, **_PLAIN},
    "softmax": {"loss": "softmax", "target": "grade", "l2": 0.01, **_PLAIN},
    "formula": {
        "loss": "squared",
        "target": "count",
        "l2": 0.01,
        "formula": f"log(`{SIZE}`) * `{TOWN}` + bs(age, df=4)",
    },
}


def in_duckdb(expression, rows):
    with duckdb.connect() as db:
        db.register("t", pa.Table.from_pylist(rows))
        return [value for (value,) in db.execute(f"SELECT {expression} FROM t").fetchall()]


def alike(values):
    """Equal to the same labels, or to numbers that differ only by rounding."""
    return values if isinstance(values[0], str | bool) else pytest.approx(np.array(values), rel=1e-9)
