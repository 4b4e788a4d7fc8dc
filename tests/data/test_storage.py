"""The stored folder, which every later release must still open."""

import json
import mmap
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from optserve.data import FORMAT_VERSION, Dataset, Roles, ingest, read
from optserve.errors import InputError
from tests.data.files import dense, design, npz

TABLE = {
    "table": [{"name": "x", "type": "number", "missing": 1}, {"name": "pet", "type": "text", "levels": 2}],
    "storage": "dense",
}


def write_version_1(folder: Path, description: dict[str, Any], version: int = 1, **arrays: Any) -> Dataset:
    """Written as docs/data.md says, with none of the package's code. Never edit this to fit a new layout."""
    shape = {"rows": 2, "columns": 2, "entries": 4, "added_by_a_later_release": True}
    document = {"format_version": version, "description": shape | description}
    (folder / "dataset.json").write_text(json.dumps(document))
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return Dataset.open(folder)


def test_a_version_1_table_opens(tmp_path: Path) -> None:
    levels = {"level_text": np.frombuffer("chatgén".encode(), np.uint8), "level_starts": [0, 4, 8]}
    dataset = write_version_1(tmp_path, TABLE, 1, X=[[5.0, 1], [np.nan, 0]], **levels)
    fit = dataset.design(Roles(target="pet"))
    assert (dense(fit).tolist(), fit.y.tolist()) == ([[5], [5]], ["gén", "chat"])


def test_a_version_1_sparse_matrix_opens(tmp_path: Path) -> None:
    description = {"storage": "sparse", "entries": 1, "first_index": 1, "vectors": ["y"]}
    parts = {"data": [7.0], "indices": np.array([1], np.int32), "indptr": np.array([0, 0, 1], np.int32)}
    fit = write_version_1(tmp_path, description, 1, y=[1.0, 2], **parts).design(Roles())
    assert (dense(fit).tolist(), list(fit.features)) == ([[0, 0], [0, 7]], ["1", "2"])


def test_a_later_version_is_refused(tmp_path: Path) -> None:
    with pytest.raises(InputError, match="upgrade"):
        write_version_1(tmp_path, TABLE, FORMAT_VERSION + 1)


@pytest.mark.parametrize(
    ("text", "arrays"),
    [
        ("1 1:1\n2 3:1\n", ["data", "indices", "indptr", "y"]),
        ("1 1:1\n", ["X", "y"]),
        ("x,y\n1,a\n", ["X", "level_starts", "level_text"]),
    ],
)
def test_the_folder_holds_flat_arrays_and_one_document(tmp_path: Path, text: str, arrays: list[str]) -> None:
    (tmp_path / "upload").write_text(text)
    (folder := tmp_path / "dataset").mkdir()
    description = ingest(tmp_path / "upload", folder)
    assert {path.name for path in folder.iterdir()} == {"dataset.json", *(f"{name}.npy" for name in arrays)}
    assert Dataset.open(folder).description == description


def test_a_failure_leaves_the_folder_empty(tmp_path: Path) -> None:
    (tmp_path / "upload").write_text("x,y\n1,2\n3\n")
    (folder := tmp_path / "dataset").mkdir()
    with pytest.raises(InputError):
        ingest(tmp_path / "upload", folder)
    assert not list(folder.iterdir())


def is_mapped(array: Any) -> bool:
    return isinstance(array, mmap.mmap) or (array is not None and is_mapped(array.base))


def test_a_whole_matrix_is_mapped_and_not_copied() -> None:
    X = design("1 1:1\n2 3:1\n").X
    assert all(is_mapped(getattr(X, part)) for part in ("data", "indices", "indptr"))
    assert is_mapped(design(npz(X=np.eye(2), y=[1, 2])).X)


def test_read_takes_roles_and_options_together(tmp_path: Path) -> None:
    (tmp_path / "table").write_text("1:2:3\n4:5:6\n")
    fit = read(str(tmp_path / "table"), separator=":", header=False, target=0, exclude=[1])
    assert (dense(fit).tolist(), fit.y.tolist()) == ([[3], [6]], [1, 4])


def test_importing_the_package_loads_no_parser() -> None:
    code = (
        "import sys, optserve.data; print(*{'duckdb', 'pyarrow', 'optserve.data.libsvm'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
