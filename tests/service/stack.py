"""Real `optserve` processes, embedded or deployed, and a client for them."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import httpx
import psutil

from optserve_store.settings import Settings
from optserve_store.store import Store
from tests.service.backing import PATIENCE_SECONDS, Postgres, Redis, eventually, free_port

KEY = "the-key-of-the-tests"
WAIT = {"Prefer": f"wait={PATIENCE_SECONDS}"}
OPTSERVE = str(Path(sys.executable).with_name("optserve"))

Json = dict[str, Any]


def environment(**settings: object) -> dict[str, str]:
    """This process's environment with just these settings, whatever the developer has set."""
    # The tests start dozens of processes, and without stored bytecode each would compile every module.
    dropped = ("OPTSERVE_", "CELERY_", "PYTHONDONTWRITEBYTECODE")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return kept | {f"OPTSERVE_{name.upper()}": str(value) for name, value in settings.items()}


def run(*arguments: object, **settings: object) -> subprocess.CompletedProcess[str]:
    command = [OPTSERVE, *map(str, arguments)]
    return subprocess.run(
        command, env=environment(**settings), capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )


def _refuse(constant: str) -> None:
    raise AssertionError(f"{constant} is not JSON")


def _check_reply(reply: httpx.Response) -> None:
    if "json" in reply.headers.get("content-type", ""):
        json.loads(reply.read(), parse_constant=_refuse)
    if reply.is_error:
        assert reply.headers["content-type"] == "application/problem+json"
        assert reply.json()["status"] == reply.status_code


class Client(httpx.Client):
    """Checks that every reply is strict JSON, and every error a problem document."""

    def __init__(self, port: int, key: str | None = KEY) -> None:
        super().__init__(
            base_url=f"http://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=PATIENCE_SECONDS + 10,
            trust_env=False,
            event_hooks={"response": [_check_reply]},
        )

    def call(self, method: str, path: str, *, wait: bool = False, **options: Any) -> Json:
        reply = self.request(method, path, headers=WAIT if wait else None, **options)
        assert reply.is_success, reply.text
        return reply.json()

    def upload(self, content: bytes | str, *, wait: bool = True, **query: Any) -> Json:
        return self.call("POST", "/v1/datasets", wait=wait, content=content, params=query)

    def submit(self, dataset: Json, problem: Json, *, wait: bool = True, **more: Any) -> Json:
        return self.call(
            "POST", "/v1/jobs", wait=wait, json={"dataset": dataset["id"], "problem": problem, **more}
        )

    def job(self, job: Json, part: str = "", *, wait: bool = False, **query: Any) -> Json:
        return self.call("GET", f"/v1/jobs/{job['id']}{part}", wait=wait, params=query)

    def cancel(self, job: Json) -> Json:
        return self.call("POST", f"/v1/jobs/{job['id']}/cancel", wait=True)

    def running(self, job: Json, attempt: int = 1) -> Json:
        """The job, once a worker has claimed this attempt."""
        return eventually(
            lambda: (now := self.job(job))["state"] == "running" and now["attempt"] == attempt and now
        )

    def progressing(self, job: Json, past: int = 0) -> Json:
        return eventually(
            lambda: ((now := self.job(job))["progress"] or {}).get("iteration", 0) > past and now
        )

    def going_on(self, job: Json) -> Json:
        """The job once it has got further than it is now. Just after a rescue it shows no progress."""
        return self.progressing(job, past=self.progressing(job)["progress"]["iteration"])


class Stack:
    """`optserve serve`, or with PostgreSQL, `migrate`, `api` and `worker` with a Redis of their own."""

    def __init__(self, folder: Path, postgres: Postgres | None = None, **settings: object) -> None:
        self.folder, self.postgres, self.port = folder, postgres, free_port()
        self.home, self.blobs = folder / "home", folder / "home" / "blobs"
        # On a busy machine, the default grace would have a solver killed now and then for a slow cancel.
        steady = {"concurrency": 1, "warm_up": False, "gpu": False, "cancel_grace_seconds": 5}
        self.settings = {"api_key": KEY, **steady, **settings}
        self.client = Client(self.port)
        self.redis = Redis(postgres.host) if postgres else None
        self._started: list[psutil.Popen] = []
        self._urls = {
            "database_url": postgres.new_database() if postgres else f"sqlite:///{self.home}/optserve.db",
            "broker_url": self.redis.url if self.redis else "memory://",
            "storage_url": str(self.blobs),
        }
        if postgres:
            self.settings = self._urls | self.settings

    def start(self) -> None:
        if self.postgres:
            assert run("migrate", **self.settings).returncode == 0
            self.start_api()
        self.start_worker()

    def start_api(self) -> None:
        self.api = self.spawn("api", "--port", self.port)
        self.wait_until_healthy()

    def start_worker(self) -> None:
        """Embedded, the worker is the whole server."""
        if self.postgres:
            self.worker = self.spawn("worker", "--pool", "cpu")
        else:
            self.api = self.worker = self.spawn("serve", "--port", self.port, "--home", self.home)
        self.wait_until_healthy()

    def wait_until_healthy(self) -> None:
        eventually(self._healthy, httpx.TransportError)

    def spawn(self, *arguments: object, log_name: str = "log") -> psutil.Popen:
        with (self.folder / log_name).open("a") as log:
            command = [OPTSERVE, *map(str, arguments)]
            env = environment(**self.settings)
            self._started.append(psutil.Popen(command, env=env, cwd=self.folder, stdout=log, stderr=log))
        return self._started[-1]

    def solver(self) -> psutil.Process:
        """The worker's child process."""
        return eventually(lambda: [child for child in self.worker.children() if is_alive(child)])[0]

    def store(self) -> Store:
        return Store(Settings(**self._urls))

    def log(self, name: str = "log") -> str:
        return (self.folder / name).read_text()

    def close(self) -> None:
        self.client.close()
        for process in filter(is_alive, self._started):
            process.resume()
            process.terminate()
        _, stuck = psutil.wait_procs(self._started, PATIENCE_SECONDS)
        for process in stuck:
            process.kill()
        if self.redis:
            self.redis.stop()
        assert not stuck, self.log()

    def _healthy(self) -> bool:
        assert is_alive(self.api), self.log()
        return self.client.get("/healthz").is_success


def ranks_of(worker: psutil.Process) -> list[psutil.Process]:
    return [each for each in worker.children() if is_alive(each) and "FI_TCP_IFACE" in each.environ()]


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
