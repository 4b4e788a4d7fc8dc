"""Categoricals, gaps and ids in a fit, and the same columns made again from other rows."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import optserve
from optserve import threads
from optserve.comm import Comm
from optserve.data import Dataset, Design, Encoder, Roles, ingest, load
from optserve.data.encoding import encoder as encoding
from optserve.data.ranges import Ranges
from optserve.data.shards import shard
from optserve.errors import InputError
from tests.core.ranks import on_ranks
from tests.data.files import dense, design, npz, stored
from tests.data.test_shards import chooser

TABLE = """age,town,code,w,y
20,Ely,3,1,1
,Ayr,10,1,2
40,,3,1,3
50,Rye,2,1,
60,Ely,,1,5
"""


def again(encoder: Encoder) -> Encoder:
    return Encoder.from_json(json.loads(json.dumps(encoder.to_json(), allow_nan=False)))


def test_text_is_categorical_and_gaps_are_filled_and_counted() -> None:
    fit = design(TABLE, target="y", categorical=["code"], exclude=["w"])
    assert fit.features == ["age", "town=Ely", "town=(missing)", "code=10", "code=(missing)"]
    assert dense(fit).tolist() == [[20, 1, 0, 0, 0], [40, 0, 0, 1, 0], [40, 0, 1, 0, 0], [60, 1, 0, 0, 1]]
    assert fit.encoder.references == {"town": "Ayr", "code": "3"}
    counts = fit.counts.to_json()
    assert (counts["rows"], counts["rows_without_target"], counts["filled"]) == (4, 1, {"age": 1})
    assert counts["missing_levels"] == {"town": 1, "code": 1}
    assert len(fit.warnings) == 3


def test_missing_can_drop_or_refuse() -> None:
    fit = design(TABLE, target="y", features=["age", "town"], missing="drop", drop_first=False)
    assert (fit.features, list(fit.rows), fit.counts.rows_with_gaps) == (["age", "town=Ely"], [0, 4], 2)
    with pytest.raises(InputError, match=r"'town' has 1 missing .* line 4"):
        design(TABLE, target="w", features=["town"], missing="refuse")


@pytest.mark.parametrize(
    ("roles", "kept"),
    [
        ({}, "a=y a=z b=q"),
        ({"reference": {"a": "z"}}, "a=x a=y b=q"),
        ({"ridge": True}, "a=x a=y a=z b=p b=q"),
        ({"ridge": True, "reference": {"b": "q"}}, "a=x a=y a=z b=p"),
        ({"ridge": True, "unpenalised": ("a",)}, "a=y a=z b=p b=q"),
        ({"ridge": True, "drop_first": True}, "a=y a=z b=q"),
        ({"intercept": False}, "a=x a=y a=z b=q"),
    ],
)
def test_which_levels_have_features(roles: dict[str, Any], kept: str) -> None:
    assert design("a,b,y\nz,q,1\nx,p,2\ny,q,3\nx,q,4\n", target="y", **roles).features == kept.split()


@pytest.mark.parametrize(
    ("roles", "cause"),
    [
        ({"reference": {"town": "Rye"}}, "its levels are 'Ayr', 'Ely'"),
        ({"reference": {"age": 20}}, "add it to categorical"),
        ({"reference": ["town"]}, "a level for each column"),
        ({"categorical": ["twon"]}, "did you mean 'town'"),
        ({"missing": "zero"}, "choose from drop, fill, refuse"),
        ({"weights": np.ones(5)}, "name or position"),
    ],
)
def test_bad_requests_name_the_way_out(roles: dict[str, Any], cause: str) -> None:
    with pytest.raises(InputError, match=cause):
        design(TABLE, target="y", **roles)


def test_other_rows_are_encoded_by_name_however_they_are_written() -> None:
    encoder = again(design(TABLE, target="y", categorical=["code"], exposure="w").encoder)
    columns = {
        "w": [1, 2.0, "3", 1],
        "code": [10, 10.0, "10", "7"],
        "other": [0] * 4,
        "town": [" Ely", None, "NA", "Rye"],
        "age": [None, "7", float("nan"), 1],
    }
    new = encoder.encode(columns)
    assert dense(new).tolist() == [[40, 1, 0, 1, 0], [7, 0, 1, 1, 0], [40, 0, 1, 1, 0], [1, 0, 0, 0, 0]]
    assert_allclose(new.offset, np.log([1, 2, 3, 1]))
    assert (new.counts.unseen, new.counts.filled) == ({"town": 1, "code": 1}, {"age": 2})
    for change, cause in (({"age": [1, 2, "old", 4]}, "'old' in row 2"), ({"w": [1, None, 1, 1]}, "row 1")):
        with pytest.raises(InputError, match=cause):
            encoder.encode(columns | change)
    with pytest.raises(InputError, match="'town' is 'Rye' in row 3"):
        encoder.encode(columns, "refuse")
    with pytest.raises(InputError, match="not given: 'town', 'code'"):
        encoder.encode({"age": [1], "w": [1]})


def test_another_dataset_is_encoded_in_ranges_with_its_own_codes_and_types() -> None:
    encoder = design("k,y\n1,1\n2,2\nx,3\nz,4\nz,4\n", target="y").encoder
    other = stored("y,k\n1,2\n,1\n3,2.0\n4,5\n")
    assert dense(encoder.design(other, slice(2, 4))).tolist() == [[1, 0, 0], [0, 0, 0]]
    held_out = encoder.design(other, target=True)
    assert (held_out.y.tolist(), list(held_out.rows), held_out.counts.unseen) == (
        [1, 3, 4],
        [0, 2, 3],
        {"k": 1},
    )


def test_a_matrix_is_matched_by_its_own_indices() -> None:
    encoder = again(design("1 0:1 2:2\n2 1:3\n3 3:1\n", exclude=["1"]).encoder)
    new = encoder.design(stored("1 1:9 2:5\n1 3:6 7:1\n"))
    assert (dense(new).tolist(), new.counts.unseen.total()) == ([[0, 5, 0], [0, 0, 6]], 1)
    assert dense(encoder.encode({"3": [4, None]})).tolist() == [[0, 0, 4], [0, 0, 0]]
    assert dense(encoder.design(stored(npz(X=np.array([[1.0, 2, 3, 4]]))))).tolist() == [[1, 3, 4]]
    with pytest.raises(InputError, match="this file has 3"):
        encoder.design(stored(npz(X=np.ones((1, 3)))))


def test_a_group_of_rows_has_its_own_levels_and_means() -> None:
    roles = Roles("y", features=["age", "town"], reference={"town": "Ayr"})
    part = stored(TABLE).design(roles, np.array([0, 2, 3]))
    assert (part.features, part.encoder.reading.means) == (["age", "town=(missing)"], {"age": 30})
    assert "its reference is 'Ely'" in part.warnings[0]


def test_rows_with_no_weight_teach_nothing() -> None:
    fit = design("x,k,w,y\n100,a,0,1\n1,b,1,2\n3,c,2,3\n,c,1,4\n", target="y", weights="w")
    assert (fit.features, dense(fit)[3].tolist()) == (["x", "k=c"], [2, 1])


def test_a_hundred_thousand_levels_stay_sparse() -> None:
    fit = design("k,y\n" + "".join(f"level{k // 2},{k % 7}\n" for k in range(200_000)), target="y")
    assert (fit.X.shape, fit.X.nnz) == ((200_000, 99_999), 199_998)


def test_features_have_distinct_names() -> None:
    assert len(set(design("a,a=y,t\nx,1,1\ny,2,2\ny,2.5,2\n", target="t").features)) == 2


ROWS = st.lists(
    st.tuples(st.sampled_from(["", "1", "2.5"]), st.sampled_from(["", "b", "a", "Z"])), max_size=8
)


@settings(max_examples=15, deadline=None)
@given(ROWS, st.randoms())
def test_the_order_of_the_rows_does_not_matter(rows: list[tuple[str, str]], random: Any) -> None:
    lines = [f"{x},{k},{y}\n" for y, (x, k) in enumerate([("4", "c"), *rows])]
    fits = [
        design("x,k,y\n" + "".join(each), target="y") for each in (lines, random.sample(lines, len(lines)))
    ]
    assert fits[0].features == fits[1].features
    assert_array_equal(dense(fits[0])[fits[1].y.astype(int)], dense(fits[1]))


@pytest.mark.parametrize(
    ("name", "cells", "kept", "told"),
    [
        ("IDpol", [7 * k for k in range(40)], False, True),
        ("customer_id", [3, 1, 2], False, True),
        ("Unnamed: 0", list(range(12)), False, True),
        ("ticket", [f"t{k % 35}" for k in range(40)], False, True),
        ("policy", [11 * k % 41 for k in range(40)], True, True),
        ("storeId", [k % 4 for k in range(40)], True, True),
        ("name", list("abcd"), True, True),
        ("humidity", [k + 0.5 for k in range(40)], True, False),
        ("paid", [k % 9 for k in range(40)], True, False),
        ("x", [1, 2, 3, 4], True, False),
        ("town", [f"t{k % 20}" for k in range(40)], True, False),
    ],
)
def test_an_id_is_never_a_feature_in_silence(name: str, cells: list[Any], kept: bool, told: bool) -> None:
    for order in (cells, cells[::-1]):
        table = stored(f"{name},v,y\n" + "".join(f"{cell},{k % 3}.5,1\n" for k, cell in enumerate(order)))
        for fit in (table.design(Roles("y")), table.design(Roles(formula="y ~ ."))):
            assert (name in fit.encoder.inputs, repr(name) in "".join(fit.warnings)) == (kept, told)
    for fit in (table.design(Roles("y", features=[name])), table.design(Roles("y", formula=f"`{name}`"))):
        assert (fit.encoder.inputs, fit.warnings) == ([name], [])


@pytest.mark.parametrize("formula", [None, "bs(x, df=4) + k:bin(x, 3) + C(n) + scale(x)"])
def test_shards_learn_what_the_whole_table_teaches(formula: str | None, tmp_path: Path) -> None:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.random(60), "k": sorted(rng.choice(list("abcde"), 60)), "n": np.arange(60) // 25}
    )
    ingest(frame.assign(y=rng.random(60)).mask(rng.random((60, 4)) < 0.1), tmp_path)
    roles = Roles("y", categorical=["n"], formula=formula)
    whole = Dataset.open(tmp_path).design(roles)

    def own(comm: Comm) -> Design:
        return shard(Ranges.of_folder(tmp_path), roles, chooser("file", comm.rank, 3), comm)[0]

    parts = on_ranks(3, own)
    assert_allclose(sparse.vstack([part.X for part in parts]).toarray(), dense(whole), atol=1e-12)
    for part in parts:
        assert (part.features, part.counts, part.warnings) == (whole.features, whole.counts, whole.warnings)


def test_the_model_does_not_depend_on_how_the_table_was_saved(tmp_path: Path) -> None:
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {"x": rng.random(30), "k": rng.choice(["b", "a", None], 30), "on": rng.random(30) < 0.5}
    )
    frame["y"] = rng.random(30)
    frame.to_csv(tmp_path / "indexed.csv")
    frame[::-1].to_csv(tmp_path / "reversed.csv", sep=";", index=False)
    frame.astype({"k": pd.CategoricalDtype(["z", "b", "a"])}).sample(frac=1, random_state=0).to_parquet(
        tmp_path / "a.parquet"
    )
    first = optserve.fit(frame, target="y", loss="squared")
    for path in tmp_path.iterdir():
        other = optserve.fit(path, target="y", loss="squared")
        assert other.features == first.features == ["x", "k=b", "k=(missing)", "on"]
        assert_allclose(other.coefficients, first.coefficients)


def test_blocks_and_threads_change_nothing(monkeypatch: pytest.MonkeyPatch) -> None:
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"x": rng.random(200), "k": rng.choice(list("abcdefgh"), 200)})
    table, roles = (
        load(frame.mask(rng.random((200, 2)) < 0.1).assign(y=1)),
        Roles(formula="y ~ k * x + log(x)"),
    )
    whole = table.design(roles)
    for module, name in (
        (encoding, "_LEAST_ROWS"),
        (encoding, "_CACHED_CELLS"),
        (threads, "WORK_PER_THREAD"),
    ):
        monkeypatch.setattr(module, name, 7)
    with threads.limit(3):
        parts = table.design(roles)
    assert (dense(parts).tolist(), parts.counts) == (dense(whole).tolist(), whole.counts)
