"""docker-compose.yml, with no Docker: each service's command, environment and health check, as a process.

Only addresses and folders are changed, to free ports on loopback and to temporary folders.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import pytest
from psycopg import sql

from tests.service.backing import PATIENCE_SECONDS, Postgres, eventually, free_port
from tests.service.examples import FIT_B, TABLE_B
from tests.service.stack import OPTSERVE, Client, Json, environment

ROOT = Path(__file__).parents[2]
SECRETS = ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "OPTSERVE_API_KEY")
BACKING = ("postgres", "redis")


def configure(folder: Path, *options: str) -> subprocess.CompletedProcess[str]:
    if not (program := shutil.which("docker-compose")):
        pytest.skip("docker-compose is not installed")
    shutil.copy(ROOT / "docker-compose.yml", folder)
    command = [program, *options, "config", "--format", "json"]
    return subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Has the .env that the manual's command writes, and a setting more."""
    folder = tmp_path_factory.mktemp("compose")
    command = re.search(r"```sh\n(\(umask.*?> \.env\))", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)[1]
    subprocess.run(["sh", "-c", f"{command}; echo OPTSERVE_WARM_UP=false >> .env"], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def services(folder: Path) -> Json:
    return json.loads(configure(folder, "--profile", "*").stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(tmp_path: Path, missing: str) -> None:
    (tmp_path / ".env").write_text("".join(f"{name}=given\n" for name in SECRETS if name != missing))
    refusal = configure(tmp_path)
    assert refusal.returncode != 0
    assert missing in refusal.stderr


def test_the_other_pools_start_only_on_request(folder: Path, services: Json) -> None:
    usual = json.loads(configure(folder).stdout)["services"]
    assert usual.keys() == {"postgres", "redis", "migrate", "api", "worker"}
    assert services.keys() - usual.keys() == {"gpu", "cluster"}
    assert services["gpu"]["build"]["args"] == {"EXTRAS": "gpu"}


def test_only_the_api_is_published_and_nothing_of_ours_runs_as_root(services: Json) -> None:
    published = {
        name: [port["host_ip"] for port in s["ports"]] for name, s in services.items() if "ports" in s
    }
    assert published == {"api": ["127.0.0.1"]}
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]
    assert not any("user" in service for service in services.values())
    assert re.findall(r"^USER (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE) == ["10001"]


def test_a_worker_reaches_all_that_it_needs_but_not_the_operators_key(services: Json) -> None:
    assert [name for name, s in services.items() if s["environment"].get("OPTSERVE_API_KEY")] == ["api"]
    for name in ("worker", "gpu", "cluster"):
        assert all(services[name]["networks"].keys() & services[each]["networks"] for each in BACKING), name
    assert not services["cluster"]["networks"].keys() & services["api"]["networks"]


class Deployment:
    def __init__(self, services: Json, folder: Path, postgres: Postgres, running: ExitStack) -> None:
        self._services, self._folder, self._running = services, folder, running
        self.port, redis_port = free_port(), free_port()
        self._moves = {
            "postgres:5432": f"127.0.0.1:{postgres.port}",
            "redis:6379": f"127.0.0.1:{redis_port}",
            "0.0.0.0": "127.0.0.1",
            "5432": postgres.port,
            "6379": redis_port,
            "8000": self.port,
            **{volume["target"]: folder / volume["source"] for volume in services["api"]["volumes"]},
        }
        # In place of what the image does with a new volume.
        given = services["postgres"]["environment"]
        user = sql.Identifier(given["POSTGRES_USER"])
        with psycopg.connect(postgres.new_database(), autocommit=True) as db:
            db.execute(sql.SQL("CREATE DATABASE {}").format(user))
            db.execute(sql.SQL("ALTER ROLE {} PASSWORD {}").format(user, given["POSTGRES_PASSWORD"]))
            Path(db.execute("SHOW hba_file").fetchone()[0]).write_text("host all all samehost scram-sha-256")
            db.execute("SELECT pg_reload_conf()")

    def start(self, name: str, *more: str) -> subprocess.Popen[bytes]:
        service = self._services[name]
        entry = ["optserve"] if "build" in service else []
        process = self._run(name, [*entry, *service["command"], *more], name)
        self._running.callback(process.wait, PATIENCE_SECONDS)
        self._running.callback(process.terminate)
        return process

    def is_healthy(self, name: str) -> bool:
        kind, *command = self._services[name]["healthcheck"]["test"]
        return self.exec(name, *(["sh", "-c"] if kind == "CMD-SHELL" else []), *command) == 0

    def exec(self, name: str, *command: str) -> int:
        return self._run(name, list(command), "checks").wait(PATIENCE_SECONDS)

    def log(self, name: str) -> str:
        return (self._folder / f"{name}.log").read_text()

    def _run(self, name: str, command: list[str], log_name: str) -> subprocess.Popen[bytes]:
        env = environment() | {"PATH": f"{Path(OPTSERVE).parent}:{os.environ['PATH']}"}
        env |= {key: self._moved(value) for key, value in self._services[name]["environment"].items()}
        with (self._folder / f"{log_name}.log").open("a") as log:
            return subprocess.Popen(
                list(map(self._moved, command)), env=env, cwd=self._folder, stdout=log, stderr=log
            )

    def _moved(self, text: str) -> str:
        places = "|".join(map(re.escape, self._moves))
        return re.sub(rf"(?<!\w)(?:{places})(?!\w)", lambda found: str(self._moves[found[0]]), text)


@pytest.fixture
def deployment(services: Json, tmp_path: Path) -> Iterator[Deployment]:
    if not shutil.which("redis-server"):
        pytest.skip("Redis is not installed (no redis-server)")
    with closing(Postgres()) as postgres, ExitStack() as running:
        yield Deployment(services, tmp_path, postgres, running)


def test_the_services_become_healthy_and_solve_in_two_pools(deployment: Deployment, services: Json) -> None:
    secrets = [services["api"]["environment"][name] for name in SECRETS]
    assert deployment.is_healthy("postgres")
    deployment.start("redis", "--bind", "127.0.0.1")
    eventually(lambda: deployment.is_healthy("redis"))
    assert deployment.start("migrate").wait(PATIENCE_SECONDS) == 0, deployment.log("migrate")
    assert not deployment.is_healthy("worker")

    started = {name: deployment.start(name) for name in ("api", "worker", "cluster")}

    for name, process in started.items():
        eventually(lambda: deployment.log(name) or process.poll() is not None)  # noqa: B023
        assert process.poll() is None, deployment.log(name)
        eventually(lambda: deployment.is_healthy(name))  # noqa: B023
    with Client(deployment.port, secrets[-1]) as client:
        assert client.get("/readyz").json() == {"status": "ok", "down": []}
        table = client.upload(TABLE_B)
        for pool in ("cpu", "cluster"):
            assert client.submit(table, FIT_B, pool=pool)["result"]["outcome"] == "optimal"
    assert deployment.exec("api", "optserve", "jobs") == 0

    # With no device, it says so and ends.
    gpu = deployment.start("gpu")
    eventually(lambda: deployment.log("gpu"))
    eventually(lambda: gpu.poll() is not None or deployment.is_healthy("gpu"))
    assert gpu.poll() is None or (gpu.returncode == 1 and "GPU" in deployment.log("gpu"))

    for name, process in started.items():
        process.terminate()
        assert process.wait(PATIENCE_SECONDS) == 0
        assert all(json.loads(line)["level"] == "info" for line in deployment.log(name).splitlines())
        assert not any(secret in deployment.log(name) for secret in secrets)
    assert not deployment.is_healthy("api")
