"""Runs the kernels in Numba's CUDA simulator, with a thread for each lane. Needs NUMBA_ENABLE_CUDASIM=1."""

import numpy as np
from numba import cuda
from numba.cuda.simulator.kernel import _get_kernel_context

import optserve
from tests.gpu import standin
from tests.gpu.agreement import assert_agree, pair


class WithShuffles:
    """The running kernel's `cuda`. The simulator has no shuffle, so barriers make one."""

    def __init__(self):
        self._offered = {}

    def __getattr__(self, name):
        return getattr(_get_kernel_context(), name)

    def shfl_xor_sync(self, _, value, mask):
        self._offered[self.threadIdx.x] = value
        self.syncthreads()
        taken = self._offered[self.threadIdx.x ^ mask]
        self.syncthreads()
        return taken


def main():
    standin.install()
    optserve.devices._lacking = lambda: None
    compiling, launching = optserve.gpu.compiling, optserve.gpu.launching
    launching._BLOCK = 32
    for module in (optserve.gpu.kernels, optserve.gpu.neighbors):
        module.cuda = WithShuffles()
    compiling.device_function = lambda function: function
    compiling.entry_point = lambda function, _: standin.Launcher(cuda.jit(function).__getitem__)
    rng = np.random.default_rng(0)
    # One block that takes several turns, and then several blocks.
    for multiprocessors, only in ((0, None), (1, ["weighted sweep", "power sums"])):
        launching._multiprocessors = lambda count=multiprocessors: count
        for storage, width in (("float64", 70), ("sparse", 30)):
            assert_agree(*pair(rng, 5, width, storage), 1, only)
    assert_agree(*pair(rng, 2, 600, "float64"), 1, only=["weighted sweep"])  # Two warps share a row.

    X = rng.standard_normal((9, 3))
    index = optserve.solve(X, kind="neighbors", metric="manhattan", device="gpu").index
    nearest = abs(X[:2, None] + 0.3 - X).sum(axis=2).argsort()[:, :2]
    np.testing.assert_array_equal(index.query(X[:2] + 0.3, k=2).indices, nearest)


if __name__ == "__main__":
    main()
