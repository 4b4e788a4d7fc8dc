"""Two devices that solve on the CPU, to test the pool's logic. `installed` puts them in new processes."""

import os
from contextlib import contextmanager
from pathlib import Path

from optserve import devices

SMALL, LARGE = (devices.Device(0, "Small", 2**30 + 2**16), devices.Device(1, "Large", 2**30 + 2**21))
NAMES = "GPU-small", "GPU-large"  # As the server's CUDA_VISIBLE_DEVICES has them.


@contextmanager
def in_new_processes(folder: Path, code: str):
    """Each Python process that starts during the block first runs this code."""
    import pytest

    (folder / "sitecustomize.py").write_text(code)
    with pytest.MonkeyPatch.context() as patch:
        paths = [str(folder), str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        patch.setenv("PYTHONPATH", os.pathsep.join(paths))
        yield patch


@contextmanager
def installed(folder: Path):
    """Each solve adds a line to `uses` in this folder, and one that finds the file `fault` has a fault."""
    with in_new_processes(folder, f"import {__name__} as it\nit.install({str(folder)!r})") as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", ",".join(NAMES))
        yield


def uses(folder: Path) -> list[list[str]]:
    """The process, the devices that it saw and the key of the data, for each solve so far."""
    return [line.split(" ", 2) for line in (folder / "uses").read_text().splitlines()]


def install(folder: str) -> None:
    def to_gpu(X, *, key=None):
        with Path(folder, "uses").open("a") as file:
            print(os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"], key, file=file)
        return X

    @contextmanager
    def using(device):
        if device == "gpu" and (fault := Path(folder, "fault")).exists():
            fault.unlink()
            raise devices.DeviceFault("CUDA failed (an illegal memory access)")
        yield

    devices.available, devices.probe = lambda: True, lambda: [SMALL, LARGE]
    devices.to_gpu, devices.using, devices.placed = to_gpu, using, lambda matrix, _: matrix
    devices.release = lambda _: None
