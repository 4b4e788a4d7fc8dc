"""A rank's rows are those of the whole design, and reading them takes little more memory than they do."""

import io
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from obstore.store import MemoryStore, S3Store
from scipy import sparse

from optserve import partitions
from optserve.comm import Alone
from optserve.data import Dataset, Roles, ingest, layout
from optserve.data.ranges import Ranges
from optserve.data.shards import shard
from optserve_store.blobs import Blobs
from tests.data.files import dense, npz

rng = np.random.default_rng(0)
X = rng.integers(1, 9, (61, 7)) * (rng.random((61, 7)) < 0.25)
Y = rng.integers(3, size=61)
LIBSVM = "".join(
    f"{y} {' '.join(f'{j + 1}:{row[j]}' for j in np.flatnonzero(row))}\n" for y, row in zip(Y, X, strict=True)
)
TABLE = "note,a,w,e,y\n" + "".join(
    f"n{k % 4},{row[0]},{row[1]},{row[2] + 1},{['dog', '', 'cat'][y]}\n"
    for k, (y, row) in enumerate(zip(Y, X, strict=True))
)
CASES = {
    "sparse": (LIBSVM.encode(), Roles()),
    "some sparse columns": (LIBSVM.encode(), Roles(features=(5, 0, 3), weights=1)),
    "dense": (npz(X=X, y=Y.astype(str), offset=Y), Roles()),
    "table": (TABLE.encode(), Roles("y", exclude=("note",), weights="w", exposure="e")),
}


def stored(folder: Path, content: bytes) -> Path:
    (folder / "upload").write_bytes(content)
    (folder / "arrays").mkdir()
    ingest(folder / "upload", folder / "arrays")
    return folder / "arrays"


def chooser(partition: str, rank: int, size: int):
    def choose(count, targets):
        return partitions.rows(partition, count, rank, size, 0, targets() if partition == "label" else None)

    return choose


@pytest.mark.parametrize("partition", partitions.NAMES)
@pytest.mark.parametrize("case", CASES)
def test_shards_divide_the_design(case, partition, tmp_path, monkeypatch):
    content, roles = CASES[case]
    folder = stored(tmp_path, content)
    whole, seen = Dataset.open(folder).design(roles), []
    monkeypatch.setattr(layout, "BLOCK_CELLS", 24)

    for rank in range(3):
        choose = chooser(partition, rank, 3)
        part, rows = shard(Ranges.of_folder(folder), roles, choose, Alone())

        own = choose(len(whole.y), partial(np.asarray, whole.y))
        assert np.array_equal(dense(part), dense(whole)[own])
        for name in ("y", "weights", "offset"):
            expected = getattr(whole, name)
            assert np.array_equal(getattr(part, name), expected if expected is None else expected[own])
        assert part.features == whole.features
        assert part.counts.rows_without_target == whole.counts.rows_without_target
        seen += rows.tolist()
    assert sorted(seen) == [row for row in range(61) if case != "table" or Y[row] != 1]


def test_a_rank_fetches_only_its_own_stretch_from_a_bucket(tmp_path, monkeypatch):
    bucket, fetched, values = MemoryStore(), [], rng.random((4000, 10))
    monkeypatch.setattr(S3Store, "from_url", lambda url: bucket)
    for file in stored(tmp_path, npz(X=values, y=values[:, 0])).iterdir():
        bucket.put(f"arrays/{file.name}", file)
    blobs = Blobs("s3://bucket", tmp_path / "cache")
    read = blobs.read
    monkeypatch.setattr(blobs, "read", lambda *where: fetched.append(read(*where)) or fetched[-1])

    part, _ = shard(blobs.ranges("arrays"), Roles(), chooser("file", 1, 4), Alone())

    assert np.array_equal(part.X, values[1000:2000])
    assert sum(map(len, fetched)) < values.nbytes / 3


@pytest.mark.parametrize("density", [1.0, 0.3])
def test_neither_parsing_nor_a_rank_holds_the_whole_dataset(density, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "BLOCK_CELLS", 2**13)
    values, file = sparse.random_array((40_000, 100), density=density, rng=rng).tocsr(), io.BytesIO()
    if density < 1:
        sparse.save_npz(file, values, compressed=False)
    else:
        np.savez(file, X=values.toarray())
    content, size = file.getvalue(), values.nnz * (12 if density < 1 else 8)
    ingest_once = stored(tmp_path, npz(X=X))  # So that the reader's imports are not counted.

    tracemalloc.start()
    try:
        folder = stored(ingest_once, content)
        parsing = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        shard(Ranges.of_folder(folder), Roles(supervised=False), chooser("random", 0, 4), Alone())
        reading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert parsing < size / 4
    assert size / 4.1 < reading < 1.2 * size / 4
