import io

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file  # type: ignore[import-untyped]

from optserve.data import Limits, Roles, source
from tests.data.files import SEEDED, dense, design, least_squares, refusal, stored

ONE_BASED = "3 1:2\n1\n4 1:1 2:3\n2 2:1\n"
ZERO_BASED = "3 0:2\n1\n4 0:1 1:3\n2 1:1\n"
FIT = [0.9090909, 0.6666667, 1.151515]


@pytest.mark.parametrize(("text", "base"), [(ONE_BASED, 1), (ZERO_BASED, 0)])
def test_the_index_base_is_found_and_reported(text: str, base: int) -> None:
    dataset = stored(text)
    fit = dataset.design(Roles())
    assert (dataset.description.rows, dataset.description.columns) == (4, 2)
    assert dataset.description.reading["index_base"] == base
    assert list(fit.features) == [str(base), str(base + 1)]
    assert_allclose(least_squares(fit), FIT, rtol=1e-6)


def test_a_file_without_the_first_or_last_column_can_be_read_like_another() -> None:
    reading = stored("1 0:1 2:5\n").description.reading
    dataset = stored("1 1:7\n", index_base=reading["index_base"], columns=reading["columns"])
    assert dense(dataset.design(Roles())).tolist() == [[0, 7, 0]]


@pytest.mark.parametrize(
    "content",
    [
        ONE_BASED.replace("\n", "\r\n"),
        ONE_BASED.replace("\n", "\r"),
        ONE_BASED.replace(" ", "  "),
        ONE_BASED.replace(" ", "\t"),
        ONE_BASED.replace("\n", " # note 5:5\n"),
        ONE_BASED.replace("\n", "#\n\n  "),
        ONE_BASED.replace("1:1 2:3", "2:3 1:1"),
        ONE_BASED.replace("1:2", "qid:7 1:2e0 2:0"),
        ONE_BASED.rstrip(),
        "# made by, for; and with care\n" + ONE_BASED,
        "\ufeff" + ONE_BASED,
        ONE_BASED.encode("utf-16"),
        b"# caf\xe9\n" + ONE_BASED.encode(),
    ],
)
def test_harmless_variations_give_the_same_fit(content: str | bytes) -> None:
    assert_allclose(least_squares(design(content)), FIT, rtol=1e-6)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 2:1 2:5", "index 2 appears twice"),
        ("1 3:0 1:1 3:5", "index 3 appears twice"),
        ("1 99999999999999999999:1", "too large"),
        ("1 18446744073709551617:1", "too large"),
        ("1 2000000000:1", "limit `columns`"),
        ("1 -2:1", "not a whole number"),
        ("1 1.5:1", "not a whole number"),
        ("1 1:1 7", "expected index:value"),
        ("1 1:nan", "'nan' at index 1 is not a finite number"),
        ("1 1:-inf", "not a finite number"),
        ("nan 1:1", "label 'nan'"),
        ("cat 1:1", "label 'cat'"),
        ("1,2 1:1", "multilabel"),
        (" 1:1 2:1", "label is missing"),
    ],
)
def test_a_broken_line_is_refused_with_its_number_and_cause(line: str, cause: str) -> None:
    message = refusal(f"# comment\n1 1:1\n\n{line}\n1 1:1\n")
    assert message.startswith("line 4: ")
    assert cause in message


def test_indices_must_agree_with_the_options() -> None:
    assert "line 1: found the index 0" in refusal(ZERO_BASED, index_base=1)
    assert "line 3: the index 2 is past columns=1" in refusal(ONE_BASED, columns=1)
    assert "more than columns=1" in refusal(ZERO_BASED, columns=1)


def test_a_huge_index_costs_nothing_or_is_refused() -> None:
    dataset = stored("1 1:1 16000000:2\n")
    assert dataset.design(Roles()).features[-1] == "16000000"
    assert len(str(dataset.description.to_json())) < 500
    assert "limit `empty_columns`" in refusal("1 1:1 99000000:2\n")


def test_files_with_no_features_are_refused() -> None:
    assert "empty" in refusal("# nothing\n\n", format="libsvm")
    assert "no features" in refusal("1\n2\n", name="labels.svm")


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize(
    ("density", "storage"), [(0.1, "sparse"), (0.3, "sparse"), (0.4, "dense"), (1, "dense")]
)
def test_storage_follows_density_and_keeps_the_values(density: float, storage: str, zero_based: bool) -> None:
    rng = np.random.default_rng(0)
    X, y = rng.integers(1, 99, (300, 20)) / 8 * (rng.random((300, 20)) < density), rng.integers(5, size=300)
    file = io.BytesIO()
    dump_svmlight_file(X, y, file, zero_based=zero_based)
    dataset = stored(file.getvalue())
    fit = dataset.design(Roles())
    assert dataset.description.storage == storage
    assert_array_equal(dense(fit), X)
    assert_array_equal(fit.y, y)


def test_a_file_of_many_blocks_keeps_its_order_and_line_numbers() -> None:
    rows = 250_000
    text = "".join(f"{row} {row % 9 + 1}:{row + 1} 10:1\n" for row in range(rows))
    assert len(text) > 2 * source.BLOCK_BYTES
    fit = design(text + "-1 0:1\n")
    assert_array_equal(fit.y[:-1], np.arange(rows))
    assert_array_equal(dense(fit)[np.arange(rows), np.arange(rows) % 9 + 1], np.arange(rows) + 1)
    assert refusal(text + "oops\n" + text + "later\n").startswith(f"line {rows + 1}: ")


def test_a_line_may_be_longer_than_a_block_but_not_than_the_limit() -> None:
    line = "1 " + " ".join(f"{index}:{index}" for index in range(400_000, 0, -1)) + "\n"
    assert_array_equal(dense(design(line * 2))[1], np.arange(1, 400_001))
    assert "limit `line_bytes`" in refusal(line, limits=Limits(line_bytes=2**20))


@SEEDED
@given(
    st.lists(st.dictionaries(st.integers(1, 40), st.integers(-2, 2), max_size=30), max_size=8),
    st.integers(1, 50),
)
def test_any_rows_come_back_sorted_wherever_blocks_end(rows: list[dict[int, int]], block: int) -> None:
    rows = [*rows, {200: 1}]
    text = "\n".join(" ".join(["1", *(f"{index}:{value}" for index, value in row.items())]) for row in rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "BLOCK_BYTES", block)
        X = stored(text, format="libsvm").design(Roles()).X
    expected = scipy.sparse.csr_array(np.array([[row.get(at, 0) for at in range(1, 201)] for row in rows]))
    assert not isinstance(X, np.ndarray)
    for part in ("data", "indices", "indptr"):
        assert_array_equal(getattr(X, part), getattr(expected, part))
