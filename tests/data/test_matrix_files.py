"""npy, MatrixMarket and sparse Parquet."""

import io
from typing import Any

import numpy as np
import pytest
from scipy import sparse
from scipy.io import mmwrite

from optserve.data import Dataset, Limits, Roles
from tests.data.files import dense, parquet, refusal, stored

SYMMETRIC = np.array([[2.0, 0, 0], [0, 0, -1.5], [0, -1.5, 0]])
COORDINATES = "%%MatrixMarket matrix coordinate real general\n% a note, in words\n"


def matrix(dataset: Dataset) -> list[list[float]]:
    return dense(dataset.design(Roles(supervised=False))).tolist()


def npy(array: Any) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_npy_is_a_matrix_or_a_column() -> None:
    X = np.arange(6, dtype=">i2").reshape(2, 3)

    assert matrix(stored(npy(X))) == matrix(stored(npy(np.asfortranarray(X)))) == X.tolist()
    assert matrix(stored(npy([1, 2]))) == [[1], [2]]
    assert "damaged" in refusal(npy(X)[:-1])
    assert "Python objects" in refusal(npy(np.array([{}])))
    assert "X[0, 1] is nan" in refusal(npy([[1, np.nan]]))


@pytest.mark.parametrize("storage", [np.array, sparse.coo_array])
@pytest.mark.parametrize("X", [SYMMETRIC, np.triu(SYMMETRIC, 1) - np.tril(SYMMETRIC, -1), SYMMETRIC[:2]])
def test_matrix_market_comes_back_in_every_form_and_symmetry(X: Any, storage: Any) -> None:
    mmwrite(file := io.BytesIO(), storage(X))
    assert matrix(stored(file.getvalue())) == X.tolist()


def test_a_pattern_is_ones() -> None:
    assert matrix(stored(COORDINATES.replace("real", "pattern") + "2 2 1\r\n2 1")) == [[0, 0], [1, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (COORDINATES + "2 2 1\n0 1 1\n", "Line 4: Row index out of bounds"),
        (COORDINATES + "2 2 2\n1 1 1\n", "promises 2 entries"),
        (COORDINATES + "2 2 1\n1 1 1,5\n", "line 4: expected finite numbers"),
        (COORDINATES + "2 2 1\n1 1 1e999\n", "finite"),
        (COORDINATES + "2 2 1\n1 1 1 2 2 1\n", "line"),
        (COORDINATES + "2000000000 2 1\n1 1 1\n", "limit `reordered_entries`"),
        (COORDINATES.replace("real", "complex") + "1 1 1\n1 1 1 1\n", "complex"),
        (COORDINATES.replace("general", "symmetric") + "3 2 1\n3 1 1\n", "3 by 2"),
    ],
)
def test_faulty_matrix_market_is_refused(text: str, cause: str) -> None:
    assert cause in refusal(text)


def test_lists_of_indices_and_values_are_a_sparse_matrix() -> None:
    content = parquet(
        count=[[7, 5], None, [1]], word_ids=[[3, 1], None, [2]], label=["a", "b", "a"], n=[1, None, 2]
    )

    dataset = stored(content)

    assert matrix(dataset) == [[0, 5, 0, 7], [0, 0, 0, 0], [0, 0, 1, 0]]
    assert (
        dataset.design(Roles()).y.tolist()
        == dataset.design(Roles(target="label")).y.tolist()
        == ["a", "b", "a"]
    )
    assert "'n'" in dataset.description.warnings[0]
    assert matrix(stored(content, index_base=1, columns=4))[0] == [5, 0, 7, 0]
    assert matrix(stored(content, index_column="count"))[2][:2] == [0, 2]
    assert stored(parquet(i=[[1]], v=[[1.0]]), like=dataset).description.columns == 4


def test_spark_vectors_may_be_sparse_or_dense() -> None:
    vectors = [
        {"type": 0, "size": 3, "indices": [1], "values": [5.0]},
        {"type": 1, "size": None, "indices": None, "values": [1.0, 0, 2]},
    ]
    dataset = stored(parquet(features=vectors, label=[0, 1]))
    assert (matrix(dataset), dataset.description.vectors) == ([[0, 5, 0], [1, 0, 2]], ("y",))


@pytest.mark.parametrize(
    ("indices", "values", "cause"),
    [
        ([1, 2], [1.0], "2 indices but 1 values"),
        ([2, 1, 2], [1.0, 1, 1], "the index 2 appears twice"),
        ([-1], [1.0], "the index -1 is not"),
        ([2**62], [1.0], "limit `columns`"),
        ([1], [None], "not a finite number"),
    ],
)
def test_faulty_lists_are_refused_with_their_row(indices: list[int], values: list[float], cause: str) -> None:
    message = refusal(parquet(indices=[[1], indices], values=[[1.0], values]), limits=Limits(columns=100))
    assert message.startswith("row 2: ")
    assert cause in message


def test_a_libsvm_test_file_takes_the_base_and_at_least_the_width() -> None:
    training = stored("1 0:1 3:1\n")

    assert matrix(stored("1 1:2\n", like=training)) == [[0, 2, 0, 0]]
    assert matrix(stored("1\n", like=training)) == [[0, 0, 0, 0]]
    assert stored("1 5:2\n", like=training).description.columns == 6


def test_a_matrix_takes_its_target_from_another_file() -> None:
    X = npy(np.eye(2))

    assert stored(X, y=stored("pet\ncat\ndog\n")).design(Roles()).y.tolist() == ["cat", "dog"]
    assert "2 rows by 1 column, not 3 by 1" in refusal(X, y=stored(npy([1, 2, 3])))
    assert "no value in 1 rows" in refusal(X, y=stored("y\n1\nNA\n"))
    assert "no target of its own" in refusal("1 1:1\n", y=stored(npy([1])))
