import numpy as np
import pytest

from tests.gpu.agreement import assert_agree, pair

pytestmark = pytest.mark.usefixtures("gpu")

# Only a device has groups of several lanes, and is quick enough for many shapes.
SHAPES = [(1, 1), (50_000, 3), (3001, 17), (999, 100), (20_000, 500), (700, 513), (300, 4096), (40, 9000)]
CASES = [
    *((300, 7, storage) for storage in ("float64", "sparse", "ones")),
    (40, 21, "float64"),
    *(
        pytest.param(*shape, kind, marks=pytest.mark.gpu)
        for shape in SHAPES
        for kind in ("float64", "sparse")
    ),
    *(pytest.param(2000, 500, kind, marks=pytest.mark.gpu) for kind in ("float32", "uint8", "by column")),
]


@pytest.mark.parametrize(("rows", "width", "storage"), CASES)
def test_every_operation_agrees_with_the_cpu(rows, width, storage):
    rng = np.random.default_rng(rows)
    host, there = pair(rng, rows, width, storage)
    assert_agree(host, there, 1)
    some = rng.integers(rows, size=rows // 2 + 1).astype(np.uint32)
    (host, expected), (there, found) = (matrix.take(some).centered(None) for matrix in (host, there))
    assert found == pytest.approx(expected, rel=1e-10, abs=1e-9)
    assert_agree(host, there, 2)
