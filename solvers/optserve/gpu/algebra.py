"""Dense tables on the device."""

from collections.abc import Callable
from typing import Any

import cupy as cp
from cupyx.scipy.fft import dct
from numpy.random import Generator
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.gpu.transfers import download, upload
from optserve.matrices.algebra import Algebra, Table


class GpuAlgebra(Algebra):
    held = 2**25

    def zeros(self, *shape: int) -> Table:
        return cp.zeros(shape)

    def there(self, array: NDArray[Any]) -> Table:
        return upload(array)

    def here(self, table: Table) -> Array:
        return download(cp.ascontiguousarray(table))

    def split(self, task: Callable[[int, int], Table], size: int, work: float) -> list[Table]:
        return [task(0, size)]

    def add_outer(self, table: Table, left: Array, right: Array) -> Table:
        table += upload(left)[:, None] * upload(right)
        return table

    def stacked(self, triangle: Table, rows: Table) -> Table:
        return cp.linalg.qr(cp.concatenate([triangle, rows]), mode="r")

    def stacked_rows(self, size: int) -> int:
        return max(self.held // size, size)

    def cosines(self, table: Table) -> Table:
        return dct(table, axis=0, norm="ortho")

    def normals(self, rng: Generator) -> Callable[[tuple[int, int]], Table]:
        return cp.random.default_rng(int(rng.integers(2**63))).standard_normal  # type: ignore[no-any-return]

    def compressed(self, table: Table) -> Table:
        return table
