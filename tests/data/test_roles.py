import json
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from optserve.data import Dataset, Description, Roles, check_roles
from optserve.errors import InputError
from tests.data.files import dense, design, stored

TABLE = """age,town,income,w,gaps,void,bought
20,Ayr,1,1,1,,yes
30,Ely,,2,,,no
40,Ayr,9,3,1,,NA
50,,5,4,1,, no
"""
SPARSE = "1 1:1 3:2\n2 2:3\n3 1:4 4:5\n"


@pytest.fixture(scope="module")
def table() -> Dataset:
    return stored(TABLE)


def test_each_role_takes_its_column(table: Dataset) -> None:
    roles = Roles(target=-1, exclude=("town", "gaps", "void"), weights="w", offset=0)
    fit, selection = table.design(roles), check_roles(table.description, roles)
    assert (fit.target_name, fit.weights_name, fit.offset_name) == ("bought", "w", "age")
    assert (fit.y.tolist(), list(fit.features)) == (["yes", "no", "no"], ["income"])
    assert_array_equal(fit.weights, [1, 2, 4])
    assert_array_equal(fit.offset, [20, 30, 50])
    assert (selection.rows, selection.columns, selection.entries, selection.storage) == (3, 1, 3, "dense")


def test_rows_with_no_target_are_left_out_before_means_are_taken(table: Dataset) -> None:
    fit = table.design(Roles(target="bought", features=("income", "age")))
    assert dense(fit).tolist() == [[1, 20], [3, 30], [5, 50]]
    assert dense(fit).flags.c_contiguous
    assert "left out 1 of 4 rows" in fit.warnings[0]
    assert "1 in 'income'" in fit.warnings[1]


@pytest.mark.parametrize(
    ("roles", "field", "cause"),
    [
        ({}, "target", "set target"),
        ({"target": "Bought"}, "target", "did you mean 'bought'"),
        ({"target": "zzz"}, "target", "the columns are 'age', 'town'"),
        ({"target": 7}, "target", "from 0 to 6"),
        ({"target": "void"}, "target", "empty in every row"),
        ({"target": "age", "weights": 0}, "weights", "both target and weights"),
        ({"target": "age", "features": ("w", "age")}, "features", "both target and features"),
        ({"target": "age", "features": ("w", 3)}, "features", "twice"),
        ({"target": "age", "features": ()}, "features", "no column is left"),
        ({"supervised": False, "exclude": ["void"]}, "features", "'town' holds text"),
        ({"target": "age", "features": ("void",)}, "features", "add to exclude: 'void'"),
        ({"target": "age", "weights": "town"}, "weights", "text such as 'Ayr'"),
        ({"target": "age", "weights": "gaps"}, "weights", "1 missing"),
        ({"target": "age", "offset": "gaps"}, "offset", "1 missing"),
    ],
)
def test_bad_roles_are_refused_from_the_description_alone(
    table: Dataset, roles: dict[str, Any], field: str, cause: str
) -> None:
    description = Description.from_json(json.loads(json.dumps(table.description.to_json())))
    assert description == table.description
    with pytest.raises(InputError, match=cause) as raised:
        check_roles(description, Roles(**roles))
    assert raised.value.field == field


def test_a_feature_seen_only_in_rows_without_a_target_is_refused() -> None:
    with pytest.raises(InputError, match="'x' is empty in every row that has a target"):
        design("x,y\n1,\n,2\n,3\n", target="y")


def test_sparse_columns_are_named_by_index_and_counted_by_position() -> None:
    fit = design(SPARSE.replace("2:3", "2:3 9:1"), features=("4", 0), weights="2")
    assert not isinstance(fit.X, np.ndarray)
    assert (fit.X.toarray().tolist(), list(fit.features)) == ([[0, 1], [0, 0], [5, 4]], ["4", "1"])
    assert (fit.X.indices.tolist(), fit.X.indices.dtype, fit.X.indptr.dtype) == (
        [1, 0, 1],
        np.dtype("i4"),
        np.dtype("i4"),
    )
    assert_array_equal(fit.weights, [0, 3, 0])
    assert list(design(SPARSE, exclude=("2", -1)).features) == ["1", "3"]


@pytest.mark.parametrize(
    ("roles", "cause"), [({"target": 0}, "its own target"), ({"exclude": ("0",)}, "'1' to '4'")]
)
def test_a_libsvm_file_has_its_own_target_and_names(roles: dict[str, Any], cause: str) -> None:
    with pytest.raises(InputError, match=cause):
        design(SPARSE, **roles)


def test_an_exposure_joins_the_offset_in_the_rows_that_are_kept(table: Dataset) -> None:
    fit = table.design(Roles(target="bought", features=("income",), offset="age", exposure="w"))
    assert fit.offset == pytest.approx([20, 30 + np.log(2), 50 + np.log(4)])


def test_a_fit_with_no_target_keeps_every_row(table: Dataset) -> None:
    fit = table.design(Roles(features=("age", "w"), supervised=False))
    assert (fit.y, fit.X.shape) == (None, (4, 2))
    assert stored(SPARSE).design(Roles(supervised=False)).y is None


def test_classes_are_counted_for_text_and_for_a_files_own_target(table: Dataset) -> None:
    counts = [check_roles(table.description, Roles(target, ("age",))).classes for target in ("bought", "w")]
    assert counts == [2, None]
    assert check_roles(stored(SPARSE).description, Roles()).classes == 3


def test_features_are_located_by_name() -> None:
    features = stored(SPARSE).design(Roles(features=("4", "1"))).features
    assert features.locate(["1", "2", "4", "x", "9" * 30]).tolist() == [1, -1, 0, -1, -1]
    assert features.locate(range(6)).tolist() == [-1, 1, -1, -1, 0, -1]
