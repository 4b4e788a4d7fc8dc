"""The cores and the memory that this process may use, which in a container are less than the host's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def cores(root: Path = Path("/")) -> int:
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = (*_limits(root, "", "cpu.max"), *_limits(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
    return min([own, *(math.ceil(quota / period) for quota, period in quotas)])


def memory(root: Path = Path("/")) -> int:
    """In bytes, without swap."""
    limits = (*_limits(root, "", "memory.max"), *_limits(root, "memory", "memory.limit_in_bytes"))
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for (limit,) in limits)])


def _limits(root: Path, controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for our cgroup and each above it. Version 2 has the controller ""."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        for group in (own := Path(path.lstrip("/")), *own.parents):
            folder = root / "sys/fs/cgroup" / controller / group
            # A container sees only some of the folders, and no limit is written as "max" or as -1.
            with suppress(OSError, ValueError):
                numbers = [int(word) for file in files for word in (folder / file).read_text().split()]
                if numbers[0] > 0:
                    yield numbers


class Share:
    """How many of the cores are this process's for now. A worker changes it even during a solve."""

    cores = cores()
