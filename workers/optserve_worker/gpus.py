"""Finds this host's GPUs. A child does the looking, since a process that has touched CUDA holds on to it."""

import json
import logging
import os
import subprocess
import sys

from optserve import devices
from optserve_store.errors import SetupError
from optserve_store.offers import Gpu
from optserve_store.settings import Settings

log = logging.getLogger(__name__)

PROBE_SECONDS = 120.0
_VISIBLE = "CUDA_VISIBLE_DEVICES"


def find() -> list[Gpu]:
    """In the order of CUDA's numbers. With none that works, it raises a SetupError that says why."""
    command = [sys.executable, "-P", "-m", "optserve_worker.child.probe"]
    try:
        probe = subprocess.run(command, stdout=subprocess.PIPE, timeout=PROBE_SECONDS, check=True)
    except subprocess.SubprocessError as error:
        raise SetupError(
            f"the check of the GPUs broke off; see whether `nvidia-smi` works ({error})"
        ) from None
    answer = json.loads(probe.stdout.splitlines()[-1])
    if isinstance(answer, str):
        raise SetupError(answer)
    return [Gpu(*each) for each in answer]


def if_any(settings: Settings) -> list[Gpu]:
    """For a pool that can do without. A GPU that is there but does not work is only reported."""
    try:
        return find() if settings.gpu and devices.available() else []
    except SetupError as error:
        log.warning("Going on without a GPU: %s", error)
        return []


def only(position: int) -> dict[str, str]:
    """The variables that leave a process just this one of the devices that we see."""
    listed = os.environ.get(_VISIBLE)
    return {_VISIBLE: listed.split(",")[position].strip() if listed else str(position)}
