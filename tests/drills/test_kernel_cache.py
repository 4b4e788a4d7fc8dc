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
    # Both are started alike. Numba's key holds a pickle, which can differ with what a process did before.
    runs = [
        subprocess.run([sys.executable, "-m", __name__], capture_output=True, text=True) for _ in range(2)
    ]
    assert runs[1].stdout == "[]\n", runs[1].stderr


if __name__ == "__main__":
    with event.install_recorder("numba:compile") as compiled:
        run_kernels_that_enclose_others()
    print([happening.data["dispatcher"] for _, happening in compiled.buffer])
