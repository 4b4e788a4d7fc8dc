"""The processes under test, and the harm that is done to them."""

import itertools
import random
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Protocol

import psutil

from optserve_store.database import OUTAGES
from optserve_store.leases import MAX_CRASHES
from tests.service import bucket
from tests.service.backing import PATIENCE_SECONDS, Postgres, eventually, free_port
from tests.service.stack import KEY, Stack, is_alive, run

LEASE_SECONDS = 3
SETTINGS = {
    "lease_seconds": LEASE_SECONDS,
    "rescue_seconds": 0.25,
    "checkpoint_seconds": 0.1,
    "cancel_grace_seconds": "",  # The default.
    "threads": 1,
}


class Server(Protocol):
    process: subprocess.Popen

    def start(self) -> None: ...


class Service:
    """An `optserve` command. As under a service manager, a start that fails is tried again."""

    _numbers = itertools.count()

    def __init__(self, stack: Stack, *arguments: object) -> None:
        self._stack, self._arguments = stack, arguments

    def start(self) -> None:
        eventually(self._starts)

    def _starts(self) -> bool:
        name = f"{self._arguments[0]}-{next(self._numbers)}.log"
        self.process = self._stack.spawn(*self._arguments, log_name=name)

        def is_up() -> bool:
            return any(banner in self._stack.log(name) for banner in ("optserve is at", "optserve worker is"))

        eventually(lambda: is_up() or not is_alive(self.process))
        return is_up()


class Fleet:
    """Its `targets` are the servers by sort. A solver process is found when it is wanted."""

    def __init__(self, stack: Stack, targets: dict[str, list[Server]], ports: list[int]) -> None:
        self.stack, self.targets, self.ports = stack, targets, ports
        self.database = stack.store().database
        self.complaints: list[str] = []
        self._workers = targets.get("worker") or targets["serve"]
        self._harmed: set[object] = set()
        self._healing: list[threading.Thread] = []
        self._solver_faults = 0

    def sorts(self) -> list[tuple[str, str]]:
        """Every sort of fault. Only optserve's own commands are also asked to stop."""
        stoppable = [name for name, servers in self.targets.items() if isinstance(servers[0], Service)]
        harms = itertools.product(("kill", "freeze"), ["solver", *self.targets])
        return [*harms, *(("stop", name) for name in stoppable)]

    def strike(self, harm: str, target: str, seconds: float, rng: random.Random) -> bool:
        """Start a fault, which is put right after this long. False if there is no victim for now."""
        if target == "solver":
            return self._strike_solver(harm, seconds)
        if not (servers := [server for server in self.targets[target] if server not in self._harmed]):
            return False
        server = max(rng.sample(servers, len(servers)), key=lambda each: bool(self._solvers([each])))
        if server.process.poll() is not None:
            raise AssertionError(f"a {target} process ended by itself, with status {server.process.poll()}")
        # A solver process must notice by itself that its worker has gone.
        self._inflict(server, harm, seconds, psutil.Process(server.process.pid), family=target == "postgres")
        return True

    def heal(self) -> None:
        """Wait until every fault has been put right."""
        for thread in self._healing:
            thread.join()

    def log(self) -> str:
        return "".join(path.read_text() for path in sorted(self.stack.folder.glob("*.log")))

    def findings(self) -> Iterator[str]:
        yield from self.complaints
        log = self.log()
        for name, servers in self.targets.items():
            for server in servers:
                if server.process.poll() is not None:
                    yield f"a {name} process ended by itself"
                if getattr(server, "password", KEY) in log:
                    yield f"the secret of {name} is in a log"
        if (crashes := sum(self._crashes("crashes > 0"))) > self._solver_faults:
            yield f"work was blamed for {crashes} crashes, and only {self._solver_faults} solvers were struck"

    def _crashes(self, condition: str) -> list[int]:
        query = " UNION ALL ".join(f"SELECT crashes FROM {t} WHERE {condition}" for t in ("jobs", "datasets"))
        with self.database.read() as db:
            return list(db.exec_driver_sql(query).scalars())

    def _solvers(self, workers: list[Server]) -> list[psutil.Process]:
        """Those at work, which are not just starting: they have mapped a dataset."""
        found = []
        for worker in set(workers) & set(self._workers):
            with suppress(psutil.Error):
                busy = [c for c in psutil.Process(worker.process.pid).children() if c.status() == "running"]
                found += [c for c in busy if any(m.path.endswith(".npy") for m in c.memory_maps())]
        return found

    def _strike_solver(self, harm: str, seconds: float) -> bool:
        if not (solvers := self._solvers(self._workers)):
            return False
        # Work whose solver dies under it again and again is meant to fail, so it is spared the last blow.
        try:
            if MAX_CRASHES - 1 in self._crashes("state IN ('queued', 'running')") or not is_alive(solvers[0]):
                return False
        except OUTAGES:
            return False
        self._solver_faults += 1
        self._inflict(None, harm, seconds, solvers[0], family=False)
        return True

    def _inflict(
        self, server: Server | None, harm: str, seconds: float, process: psutil.Process, *, family: bool
    ) -> None:
        processes = [process]
        if family:
            process.suspend()  # So that it starts no more.
            processes += process.children()
        _each(processes, {"kill": "kill", "freeze": "suspend", "stop": "terminate"}[harm])

        def put_right() -> None:
            try:
                time.sleep(seconds)
                if harm == "freeze":
                    _each(processes, "resume")
                elif server:
                    status = server.process.wait(PATIENCE_SECONDS)
                    server.start()
                    assert harm == "kill" or status == 0, f"SIGTERM ended a process with status {status}"
            except Exception as error:
                self.complaints.append(repr(error))
            self._harmed.discard(server)

        self._harmed.add(server)
        self._healing.append(threading.Thread(target=put_right))
        self._healing[-1].start()


def _each(processes: list[psutil.Process], action: str) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            getattr(process, action)()


@contextmanager
def launched(folder: Path, form: str, concurrency: int) -> Iterator[Fleet]:
    """`embedded` is `serve`; `deployed`, two APIs and two workers on a folder; `s3`, those on SeaweedFS."""
    settings = SETTINGS | {"concurrency": concurrency}
    with ExitStack() as held:
        targets: dict[str, list[Server]] = {}
        if form == "s3":
            (folder / "seaweed").mkdir()
            targets["s3"] = [held.enter_context(bucket.serving(folder / "seaweed"))]
            settings["storage_url"] = "s3://lake/optserve"
        postgres = None if form == "embedded" else held.enter_context(closing(Postgres()))
        stack = held.enter_context(closing(Stack(folder, postgres, **settings)))
        if postgres:
            assert run("migrate", **stack.settings).returncode == 0
            ports = [stack.port, free_port()]
            own = {
                "api": [Service(stack, "api", "--port", port) for port in ports],
                "worker": [Service(stack, "worker", "--pool", "cpu") for _ in range(2)],
            }
            targets |= {"redis": [stack.redis], "postgres": [postgres]}
        else:
            ports = [stack.port]
            own = {"serve": [Service(stack, "serve", "--port", stack.port, "--home", stack.home)]}
        with ThreadPoolExecutor() as pool:
            list(pool.map(Service.start, itertools.chain(*own.values())))
        fleet = Fleet(stack, own | targets, ports)
        held.callback(fleet.database.engine.dispose)
        held.callback(fleet.heal)
        yield fleet
