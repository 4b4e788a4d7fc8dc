import os
import subprocess
import sys
from pathlib import Path


def test_the_kernels_agree_with_the_cpu_in_the_cuda_simulator():
    run = subprocess.run(
        [sys.executable, "-m", "tests.gpu.simulated"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
