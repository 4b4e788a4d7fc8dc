import io
import zipfile
from typing import Any

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from optserve.data import Limits, Roles, layout
from tests.data.files import dense, design, npz, refusal, stored

X = np.array([[1.0, 0, 0, 2], [0, 0, 0, 0], [0, 3, 0, 0]])
Y = np.array([1.0, -1, 1])


def sparse_arrays(kind: str = "csr", matrix: Any = X) -> dict[str, Any]:
    file = io.BytesIO()
    scipy.sparse.save_npz(file, scipy.sparse.csr_array(matrix).asformat(kind))  # type: ignore[call-overload]
    file.seek(0)
    return {**np.load(file), "y": Y}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(layout, "BLOCK_CELLS", 2)


@pytest.mark.parametrize("dtype", ["f8", ">f8", "f2", "i1", "u8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_dense_array_of_any_number_type_and_order(dtype: str, order: Any) -> None:
    fit = design(npz(X=np.array(X, dtype, order=order), y=Y[:, None]))
    assert isinstance(fit.X, np.ndarray)
    assert (fit.X.dtype, fit.X.flags.c_contiguous) == (np.dtype(float), True)
    assert (fit.X.tolist(), fit.y.tolist(), list(fit.features)) == (X.tolist(), Y.tolist(), list("0123"))


@pytest.mark.parametrize("kind", ["csr", "csc", "coo"])
@pytest.mark.parametrize(("matrix", "storage"), [(X, "sparse"), (X - 1, "dense")])
def test_a_sparse_matrix_as_scipy_saves_it(kind: str, matrix: Any, storage: str) -> None:
    dataset = stored(npz(**sparse_arrays(kind, matrix)))
    assert (dataset.description.storage, dataset.description.warnings) == (storage, ())
    assert_array_equal(dense(dataset.design(Roles())), matrix)


def test_repeated_sparse_entries_add_up_as_in_scipy() -> None:
    fit = design(npz(**sparse_arrays() | {"indices": [3, 3, 1]}))
    assert dense(fit)[0].tolist() == [0, 0, 0, 3]


def test_weights_and_offset_apply_by_default_and_other_arrays_are_reported() -> None:
    fit = design(npz(X=X, y=Y, weights=[1, 2, 3], offset=[0.5, 0, 0], sample_weight=Y))
    assert_array_equal(fit.weights, [1, 2, 3])
    assert_array_equal(fit.offset, [0.5, 0, 0])
    assert (fit.weights_name, fit.offset_name) == ("weights", "offset")
    assert "'sample_weight'" in fit.warnings[0]


@pytest.mark.parametrize("labels", [["no", "yes", "no"], [b"no", b"yes", b"no"]])
def test_labels_may_be_strings(labels: list[Any]) -> None:
    assert design(npz(X=X, y=labels)).y.tolist() == ["no", "yes", "no"]


def test_without_y_the_target_is_a_column() -> None:
    assert design(npz(X=X), target=-1).y.tolist() == [2, 0, 0]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"arr_0": X}, "no array X, only 'arr_0'"),
        ({"X": Y}, "two axes"),
        ({"X": X[:0]}, "not be empty"),
        ({"X": X + 0j}, "real numbers"),
        ({"X": X.astype(object)}, "Python objects"),
        ({"X": np.where(X == 3, np.nan, X)}, "X[2, 1] is nan"),
        ({"X": np.asfortranarray(np.where(X == 2, np.inf, X))}, "X[0, 3] is inf"),
        ({"X": X, "y": Y[:2]}, "each of X's 3 rows"),
        ({"X": X, "y": [1, 2, np.inf]}, "y[2] is inf"),
        ({"X": X, "y": np.full(3, 2**31, np.uint32).view("U1")}, "not Unicode"),
        ({"X": X, "weights": list("abc")}, "weights must hold real numbers"),
        (sparse_arrays() | {"indices": [0, 4, 1]}, "indices has 4, outside 0 to 3"),
        (sparse_arrays() | {"indices": [0, -1, 1]}, "indices has -1"),
        (sparse_arrays() | {"indices": [0.0, 1, 1]}, "whole numbers"),
        (sparse_arrays() | {"indptr": [0, 2, 1, 3]}, "must rise"),
        (sparse_arrays() | {"indptr": [0, 2, 2, 2]}, "must rise"),
        (sparse_arrays() | {"indptr": [0, 3]}, "shape (4,)"),
        (sparse_arrays() | {"data": [1, 2, np.nan]}, "X[2, 1] is nan"),
        (sparse_arrays() | {"shape": [3, 10**12]}, "limit `columns`"),
        (sparse_arrays("csc") | {"indptr": [1, 1, 2, 2, 3]}, "indptr has 1"),
        (sparse_arrays("coo") | {"row": [0, 0, 3]}, "row has 3"),
        (sparse_arrays("coo") | {"shape": [10**12, 4]}, "limit `reordered_entries`"),
        (sparse_arrays("dia"), "tocsr"),
    ],
)
def test_bad_arrays_are_refused(arrays: dict[str, Any], cause: str) -> None:
    assert cause in refusal(npz(**arrays))


@pytest.mark.parametrize(
    ("shape", "cause"), [((10**6, 10**6), "limit `decompressed_bytes`"), ((9, 9), "damaged")]
)
def test_a_header_is_not_taken_at_its_word(shape: tuple[int, int], cause: str) -> None:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive, archive.open("X.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": shape})
    assert cause in refusal(file.getvalue())


def test_damage_is_noticed() -> None:
    content = npz(X=X, y=Y)
    assert "truncated or damaged" in refusal(content[:-30])
    assert "truncated or damaged" in refusal(
        content.replace(np.float64(3).tobytes(), np.float64(4).tobytes())
    )


def test_narrow_cells_count_at_their_stored_size() -> None:
    assert "decompressed_bytes" in refusal(
        npz(X=np.ones((100, 20), bool)), limits=Limits(decompressed_bytes=9000)
    )
