"""What a process takes itself to have of the machine, and how a solve keeps to its share."""

import threading

import numpy as np
import pytest

import optserve
from optserve import machine, threads

VERSION_2 = {
    "proc/self/cgroup": "0::/pods/ours\n",
    "sys/fs/cgroup/pods/cpu.max": "50000 100000\n",
    "sys/fs/cgroup/pods/memory.max": "3000\n",
    "sys/fs/cgroup/pods/ours/cpu.max": "max 100000\n",
    "sys/fs/cgroup/pods/ours/memory.max": "max\n",
}
# A container sees its own group at the top, under a path that is only the host's.
VERSION_1 = {
    "proc/self/cgroup": "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "100000\n",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "3000\n",
}
UNLIMITED = {
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
}


@pytest.mark.parametrize("files", [VERSION_2, VERSION_1, VERSION_1 | UNLIMITED, {}])
def test_the_limits_of_a_container_hold(tmp_path, monkeypatch, files):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 5, 6}, raising=False)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)

    if files in (VERSION_1, VERSION_2):
        assert (machine.cores(tmp_path), machine.memory(tmp_path)) == (1, 3000)
    else:
        assert machine.cores(tmp_path) == 3
        assert 2**28 < machine.memory(tmp_path) < 2**50


def test_a_smaller_share_changes_the_threads_and_not_the_answer(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((30_000, 50)), rng.integers(2, size=30_000)
    found, used = [], []
    for share in (4, 1):
        monkeypatch.setattr(machine.Share, "cores", share)
        found.append(optserve.solve(X, y, loss="logistic", method="lbfgs", threads=4).coefficients)
        with threads.limit(4):
            used.append(threads.split(lambda *_: threading.get_ident(), 100, 1e9))

    np.testing.assert_array_equal(*found)
    assert len(set(used[0])) > 1
    assert used[1] == [threading.get_ident()] * 4
