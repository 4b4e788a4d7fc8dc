"""A kernel that one process compiled is found in the cache by the next."""

import subprocess
import sys

from numba.core import event

import optserve
from tests.core import oracle


def run_kernels_that_enclose_others():
    case = oracle.generated(0, 300, 3, "hinge", l2=0.1)
    for method in ("sdca", "sgd"):
        case.solve(method, max_iterations=1)
    optserve.solve(case.X, kind="neighbors", method="site-lists").index.query(case.X[:2], k=1)


def test_a_second_process_compiles_nothing():
    run_kernels_that_enclose_others()
    subprocess.run([sys.executable, "-m", __name__], check=True)


if __name__ == "__main__":
    with event.install_recorder("numba:compile") as compiled:
        run_kernels_that_enclose_others()
    assert not compiled.buffer, compiled.buffer[0][1].data["dispatcher"]
