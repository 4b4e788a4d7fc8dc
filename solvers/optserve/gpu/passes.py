"""The fused pass on the device, and the products with one vector, which are cases of it."""

from typing import Any

import cupy as cp

from optserve.arrays import Array
from optserve.gpu import kernels
from optserve.gpu.launching import Grid, lanes_for
from optserve.gpu.sums import added, spread
from optserve.gpu.transfers import OnDevice, download, upload
from optserve.gpu.views import GpuView
from optserve.jit import callbacks
from optserve.matrices import Targets
from optserve.matrices.passes import Kernel
from optserve.pointwise import Loop


class GpuPasses(GpuView):
    def sweep(self, loop: Loop, targets: Targets, w: Array, constant: float, curvatures: Array) -> Array:
        vectors = self._kept(targets.y, 0), self._kept(targets.weights, 1), self._kept(targets.offset, 0)
        kept = cp.empty(max(len(self), 1))
        sums = self._pass(vectors, (constant, *loop[1:]), upload(w), kept, LOOP=callbacks[loop[0]])
        if len(self):
            kept.get(out=curvatures, blocking=False)
        return download(sums)

    def product(self, w: Array, constant: float = 0.0) -> Array:
        return download(self.product_there(upload(w), constant))

    def total_slack(self, loop: Loop, targets: Targets, z: OnDevice, change: OnDevice) -> float:
        if not len(self):
            return 0.0
        grid, vectors = Grid(len(self), 1), (self._kept(targets.y, 0), self._kept(targets.weights, 1))
        out = cp.empty(grid.groups)
        grid.run(kernels.total_slack, *vectors, z, change, loop[1:], out, LOOP=callbacks[loop[0]])
        return float(out.sum())

    def transposed_product(self, u: Array | OnDevice) -> Array:
        return download(self.transposed_product_there(upload(u)))

    def normal_product(self, weights: Array, w: Array, constant: float) -> Array:
        return download(self.normal_product_there(self.twins.of(weights), upload(w), constant))

    def row_norms(self, scales: Array) -> Array:
        access = self._access | {"ENTRY": kernels.squared_entry, "PLAIN_ENTRY": self._access["ENTRY"]}
        out, vectors = cp.empty(max(len(self), 1)), (self._zero, self._one, self._zero)
        self._any_pass(
            vectors, (0.0,) * 4, upload(scales), out, LOOP=kernels.affine, **access, BACKWARD=False
        )
        return download(out[: len(self)])

    def product_there(self, w: OnDevice, constant: float = 0.0) -> OnDevice:
        out, vectors = cp.empty(max(len(self), 1)), (self._zero, self._one, self._zero)
        self._pass(vectors, (constant, 0.0, 0.0, 0.0), w, out, LOOP=kernels.affine, BACKWARD=False)
        return out[: len(self)]

    def transposed_product_there(self, u: OnDevice) -> OnDevice:
        vectors, w = (self._zero, u, self._zero), cp.zeros(self.width)
        sums = self._pass(vectors, (0.0, 0.0, 1.0, 0.0), w, cp.empty(1), LOOP=kernels.affine, FORWARD=False)
        return sums[:-3]

    def normal_product_there(self, weights: OnDevice, w: OnDevice, constant: float) -> OnDevice:
        vectors = self._zero, weights, self._zero
        return self._pass(vectors, (constant, 1.0, 0.0, 0.0), w, cp.empty(1), LOOP=kernels.affine)[:-3]

    def _pass(self, vectors: Any, numbers: Any, w: OnDevice, kept: OnDevice, **constants: Any) -> OnDevice:
        """A'(s u), if BACKWARD, followed by the four sums."""
        return self._any_pass(vectors, numbers, w, kept, **constants, **self._access)

    def _any_pass(
        self, vectors: Any, numbers: Any, w: OnDevice, kept: OnDevice, **constants: Any
    ) -> OnDevice:
        constants = {"FORWARD": True, "BACKWARD": True} | constants
        grid = Grid(len(self), lanes_for(self.row_length / 4), 1024)
        out = spread(grid, self.width) if constants["BACKWARD"] else cp.empty((1, 1))
        return self._launch_pass(kernels.any_pass, grid, vectors, numbers, w, kept, out, constants)

    def _launch_pass(
        self,
        kernel: Kernel,
        grid: Grid,
        vectors: Any,
        numbers: Any,
        w: OnDevice,
        kept: OnDevice,
        out: OnDevice,
        constants: dict[str, Any],
    ) -> OnDevice:
        if not len(self):
            return cp.zeros(self.width + kernels.SUMS)
        totals, numbers = cp.empty((grid.groups, kernels.SUMS)), tuple(map(float, numbers))
        w = w if self.width else self._zero
        grid.run(kernel, *self._on, len(self), vectors, numbers, w, kept, out, totals, **constants)
        return cp.concatenate([added(out)[: self.width], added(totals)]) if constants["BACKWARD"] else None
