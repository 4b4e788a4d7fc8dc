"""Predictions and exports in the library."""

import io
import json
from datetime import date, datetime
from functools import cache

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv, parquet
from scipy import sparse

import optserve
from optserve import InputError, Predictor
from optserve.data.encoding import direct
from optserve.data.ingestion import load
from optserve.predicting import blocks, files
from optserve.spreadsheets import inert
from tests.models.tables import GRADES, PROBLEMS, SIZE, TOWN, YEARS, alike, claims, in_duckdb, new_rows

OTHERS = {
    "mlp": {"kind": "mlp", "target": "grade", "hidden": [3], "features": [SIZE, TOWN]},
    "ball": {"kind": "enclosing_ball", "features": [SIZE, "age"]},
    "kernel svm": {
        "kind": "l2_svm",
        "target": "sold",
        "l2": 0.1,
        "kernel": "gaussian",
        "features": [SIZE, TOWN],
    },
}


def fitted(source, problem):
    return optserve.fit(source, max_iterations=30, **problem).predictor


@cache
def predictor(name):
    return fitted(claims(), (PROBLEMS | OTHERS)[name])


def test_a_prediction_is_the_model_worked_by_hand():
    model, table = predictor("poisson"), claims()
    w = dict(zip(model.encoder.features, model.solution["coefficients"], strict=True))
    mean = np.nanmean(table[SIZE].to_numpy())
    rows = [
        {YEARS: 2, "age": 20, TOWN: "Zürich", SIZE: 1.5, "unused": "x"},
        {SIZE: None, TOWN: "Atlantis", "age": 20, YEARS: 1},
    ]
    base = model.solution["intercept"] + 20 * w["age"]
    expected = [2 * np.exp(base + 1.5 * w[SIZE] + w[f"{TOWN}=Zürich"]), np.exp(base + mean * w[SIZE])]

    made = model.predict(rows)

    assert made.predictions == pytest.approx(expected, rel=1e-12)
    assert (made.counts.filled, made.counts.unseen) == ({SIZE: 1}, {TOWN: 1})
    with pytest.raises(InputError, match="Atlantis"):
        model.predict(rows, unseen="refuse")


@pytest.mark.parametrize("name", PROBLEMS | OTHERS)
def test_every_form_of_the_rows_and_the_exported_model_predict_alike(name, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 100)
    model, rows = predictor(name), new_rows()
    table = pa.Table.from_pylist(rows)
    csv.write_csv(table.select(table.column_names[::-1]), tmp_path / "new.csv")
    (tmp_path / "model.json").write_text(model.to_json())
    expected = model.predict(rows)

    others = [model.predict(form) for form in (table, table.to_pydict(), tmp_path / "new.csv")]
    others.append(model.predict(load(table)))
    others.append(Predictor.load(tmp_path / "model.json").predict(rows))

    for other in others:
        assert (other.counts, other.classes) == (expected.counts, expected.classes)
        for part, array in expected.arrays.items():
            assert other.arrays[part].tolist() == alike(array.tolist())
    assert model.predict(rows[5]).predictions == pytest.approx(expected.predictions[5:6])


@pytest.mark.parametrize("name", ["poisson", "softmax"])
def test_many_rows_are_encoded_as_few_are(name, monkeypatch):
    encoder, dataset = (
        predictor(name).encoder,
        load(pa.Table.from_pylist([*new_rows(), new_rows()[5] | {"age": 0}])),
    )
    few = encoder.design(dataset)
    monkeypatch.setattr(direct, "FEWEST_ROWS", 1)

    many = encoder.design(dataset)

    assert direct.applies(encoder.terms, dataset.cells(encoder.inputs, many.rows))
    assert ((many.X != few.X).nnz, many.X.nnz, many.warnings) == (0, few.X.nnz, few.warnings)
    assert many.counts == few.counts
    with pytest.raises(InputError, match="'Atlantis' in row 0"):
        encoder.design(dataset, unseen="refuse")


def test_rows_may_be_given_as_pandas_gives_them():
    frame = pd.DataFrame([[1, 1, 2], [2, 0, 3], [3, 1, 5], [4, 1, 9]])
    fit = optserve.fit(frame, target=2, loss="squared", validation=frame[[2, 1, 0]])
    expected = fit.predict(frame).predictions
    assert fit.validation["loss"] == pytest.approx(fit.objective)
    assert fit.predict(frame.to_dict("records")).predictions == pytest.approx(expected)
    assert fit.predict(frame.iloc[2]).predictions == pytest.approx(expected[2:3])
    assert fit.predict({0: [3, 4], 1: 1}).predictions == pytest.approx(expected[2:])


def test_a_column_that_a_formula_takes_as_levels_is_not_in_its_dot():
    fit = optserve.fit(
        {"x": [1, 2, 3, 4], "k": [1, 1, 2, 2], "y": [2, 3, 5, 9]}, formula="y ~ . + C(k)", loss="squared"
    )
    assert fit.features == ["x", "k=2"]


@pytest.mark.parametrize("name", PROBLEMS)
def test_sql_gives_the_same_predictions(name):
    model, rows = predictor(name), new_rows()
    made = model.predict(rows)
    assert in_duckdb(model.to_sql(), rows) == alike(made.predictions.tolist())
    for label, column in (
        zip(made.classes, made.probabilities.T, strict=True) if name in ("logistic", "softmax") else ()
    ):
        assert in_duckdb(model.to_sql("probability", label), rows) == pytest.approx(column, rel=1e-9)
    if made.scores is not None:
        assert in_duckdb(model.to_sql("score"), rows) == pytest.approx(made.scores, rel=1e-9)


@pytest.mark.parametrize(
    "cells",
    [
        ["yes", "no"],
        ["T", "F"],
        [True, False],
        [1.5, 2.0, np.nan],
        ["01", "1", "x"],
        [date(2020, 1, 1), date(2021, 5, 6)],
        [datetime(2020, 1, 1), datetime(2020, 1, 1, 0, 0, 0, 500000), datetime(2021, 5, 6, 1, 2, 30)],
        ["2020-01-01T00:00:00", "2021-05-06T01:02:30"],
    ],
    ids=str,
)
def test_a_level_is_found_whatever_type_its_column_is_read_as(cells, tmp_path):
    table = pa.table({"c": [*cells, None], "y": np.arange(len(cells) + 1.0) ** 2})
    csv.write_csv(table, tmp_path / "t.csv")
    parquet.write_table(table, tmp_path / "t.parquet")
    model = fitted(table, {"loss": "squared", "target": "y", "categorical": ["c"], "l2": 0.1})
    expected = alike(model.predict(table).predictions.tolist())

    assert model.predict(json.loads(json.dumps(table.to_pylist(), default=str))).predictions == expected
    for path in tmp_path.iterdir():
        assert model.predict(path).predictions == expected
        assert np.ravel(duckdb.sql(f"SELECT {model.to_sql()} FROM '{path}'").fetchall()) == expected


def test_new_rows_are_read_as_the_training_rows_were(tmp_path):
    (tmp_path / "train").write_text("c,x,y\n01,1,1\n1,-999,2\nNA,3,4\n")
    (tmp_path / "test").write_text("c,x\n01,-999\n1,2\n")
    model = fitted(
        tmp_path / "train",
        {"loss": "squared", "target": "y", "l2": 0.1, "missing_values": ["-999"], "text_columns": ["c"]},
    )
    expected = alike(model.predict({"c": ["01", "1"], "x": [2, 2]}).predictions.tolist())

    assert model.predict(tmp_path / "test").predictions == expected
    assert model.predict(load(tmp_path / "test", text_columns=["c"])).predictions == expected
    assert model.predict(pa.table({"c": ["01", "1"], "x": [2, 2], "z": [np.inf, 0]})).predictions == expected
    with pytest.raises(InputError, match="like its training file"):
        model.predict(load(tmp_path / "test"))


@pytest.mark.parametrize("name", ["poisson", "logistic"])
def test_a_row_with_no_exposure_or_offset_gets_no_prediction(name):
    rows = [new_rows()[4] | {YEARS: None}, new_rows()[5]]
    assert [value is None for value in in_duckdb(predictor(name).to_sql(), rows)] == [True, False]
    with pytest.raises(InputError, match="missing in row 0"):
        predictor(name).predict(rows)


def test_the_parquet_export_has_the_coefficients_that_are_not_zero():
    model = predictor("lasso")
    named = zip(model.encoder.features, model.solution["coefficients"], strict=True)
    expected = {"(intercept)": model.solution["intercept"], **{name: w for name, w in named if w}}
    table = parquet.read_table(io.BytesIO(model.to_parquet())).to_pydict()
    assert dict(zip(table["feature"], table["coefficient"], strict=True)) == expected
    assert len(expected) <= len(model.encoder.features)
    assert set(parquet.read_table(io.BytesIO(predictor("softmax").to_parquet()))["class"].to_pylist()) == set(
        GRADES
    )


def test_a_test_file_that_lacks_the_first_and_the_last_column_keeps_the_index_base(tmp_path):
    (tmp_path / "train").write_text("3 0:2\n1\n4 0:1 1:3\n2 1:1\n7 2:1\n")
    (tmp_path / "test").write_text("0 1:3\n")
    model = fitted(tmp_path / "train", {"loss": "squared"})
    dense = np.array([[0.0, 3, 0]])
    for form in (tmp_path / "test", [{"1": 3}], dense, dense.tolist(), sparse.csr_array(dense)):
        assert model.predict(form).predictions == pytest.approx([1.151515 + 3 * 0.6666667])


def test_more_sampled_features_give_scores_that_are_nearer_the_whole_model_s():
    model, rows = predictor("svm"), new_rows()[4:]
    assert np.count_nonzero(model.sampled(3).solution["coefficients"]) <= 3
    errors = [
        abs(model.sampled(count).predict(rows).scores - model.predict(rows).scores) for count in (3, 10**6)
    ]
    assert errors[1].max() < 0.05 < errors[0].max()


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda: predictor("lasso").predict([{"age": 3}]), "needs columns that are not given"),
        (lambda: predictor("lasso").predict([new_rows()[4] | {"age": "old"}]), "'age' is 'old' in row 0"),
        (lambda: predictor("lasso").predict([]), "no rows"),
        (lambda: predictor("lasso").predict([[1, 2]]), "hold in order"),
        (lambda: predictor("mlp").to_sql(), "export it as json"),
        (lambda: predictor("svm").to_sql("probability"), "no probabilities"),
        (lambda: predictor("softmax").to_sql("probability"), "set label"),
        (lambda: Predictor.from_json("[]"), "not a model"),
        (lambda: Predictor.from_json(json.dumps({"format": "optserve-model", "version": 9})), "newer"),
    ],
)
def test_what_cannot_be_done_is_explained(act, cause):
    with pytest.raises(InputError, match=cause):
        act()


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_file_has_every_row_in_order_and_no_formula(format, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 100)
    model, rows, path = predictor("softmax"), new_rows(), tmp_path / "out"
    shown = inert if format == "csv" else str
    dataset = load(pa.Table.from_pylist(rows))

    *_, counts = files.write(model, dataset, path, format, [TOWN, "age"], "zero")

    table, made = (csv.read_csv if format == "csv" else parquet.read_table)(path), model.predict(rows)
    assert counts == made.counts
    assert table["age"].to_pylist() == [row["age"] for row in rows]
    assert [town or "" for town in table[TOWN].to_pylist()] == [shown(row[TOWN] or "") for row in rows]
    assert table["prediction"].to_pylist() == list(map(shown, made.predictions))
    assert table["probability_=HIGH()"].to_numpy() == pytest.approx(made.probabilities[:, 2], rel=1e-12)
    assert format == "parquet" or '"=' not in path.read_text()


@given(st.text("=+-@ \t\r1a(.e", max_size=6))
def test_text_is_kept_and_starts_no_formula_unless_it_is_a_number(text):
    safe = inert(text)
    assert safe in (text, f"'{text}")
    if safe.lstrip()[:1] in tuple("=+-@"):
        assert np.isfinite(float(safe)) or "e" in safe
