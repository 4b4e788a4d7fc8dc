"""Hosts for the cluster tests: network namespaces on one bridge, or where those are refused, loopback.

The bridge has a namespace of its own, in which the test and the servers run. None of them has a name or
a link to the machine's own network, and each ends with its last process.
"""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import psutil

from tests.service.stack import Stack

_NEW_NETWORK = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: int) -> None:
    if getattr(_libc, name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name} was refused")


def _ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@contextmanager
def _new_namespace() -> Iterator[str]:
    """Move this thread, and so the processes that it starts, for the block. Gives the path of the old one."""
    with open("/proc/thread-self/ns/net") as old:
        _call("unshare", _NEW_NETWORK)
        try:
            _ip("link set lo up")
            yield f"/proc/{os.getpid()}/fd/{old.fileno()}"
        finally:
            _call("setns", old.fileno(), _NEW_NETWORK)


class Loopback:
    address = "127.0.0.1"

    def __init__(self) -> None:
        self.workers: list[psutil.Popen] = []

    def add(self, stack: Stack) -> psutil.Popen:
        with self._host(len(self.workers)):
            self.workers.append(stack.spawn("worker", "--pool", "cluster"))
        return self.workers[-1]

    def cut_off(self, worker: psutil.Popen) -> None:
        """Lose a host without a word: no connection is closed."""
        worker.suspend()

    def _host(self, number: int):
        return nullcontext()


class Namespaces(Loopback):
    address = "10.0.0.1"

    def __init__(self) -> None:
        super().__init__()
        _ip("link add hub type bridge", f"addr add {self.address}/24 dev hub", "link set hub up")
        _ip("link add trial type veth peer name other", "link delete trial")

    def cut_off(self, worker: psutil.Popen) -> None:
        _ip(f"link set host{self.workers.index(worker)} nomaster")

    @contextmanager
    def _host(self, number: int) -> Iterator[None]:
        with _new_namespace() as hub:
            _ip(f"link add eth0 type veth peer name host{number} netns {hub}")
            _ip(f"addr add 10.0.0.{number + 2}/24 dev eth0", "link set eth0 up")
            command = ["nsenter", f"--net={hub}", "ip", "link", "set", f"host{number}", "master", "hub", "up"]
            subprocess.run(command, check=True)
            yield


@contextmanager
def network() -> Iterator[Loopback]:
    with ExitStack() as stack:
        try:
            stack.enter_context(_new_namespace())
            hosts: Loopback = Namespaces()
        except (OSError, AttributeError, subprocess.CalledProcessError):
            stack.close()
            hosts = Loopback()
        yield hosts
