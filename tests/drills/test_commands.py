"""The commands as an operator meets them."""

import os
import re
import signal
import socket
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest

from optserve_store.errors import SetupError
from optserve_store.settings import Settings
from tests.service.backing import PATIENCE_SECONDS, eventually
from tests.service.examples import FIT_B, TABLE_B
from tests.service.stack import Client, Stack, is_alive, run


def refusal(*arguments: object, **settings: object) -> str:
    ended = run(*arguments, **settings)
    assert ended.returncode == 1
    assert "Traceback" not in ended.stderr
    return ended.stderr


def test_serve_needs_no_settings_and_stops_cleanly(tmp_path: Path) -> None:
    with closing(Stack(tmp_path)) as stack:
        stack.settings.clear()
        server = stack.spawn("serve", "--demo", "--port", 0, "--home", stack.home)
        eventually(lambda: "Still serving" in stack.log() or not is_alive(server))

        key_file, log = stack.home / "api-key", stack.log()
        key = key_file.read_text().strip()
        assert re.search(r"outcome +optimal", log)
        assert str(key_file) in log
        assert key not in log
        assert [stat.S_IMODE(path.stat().st_mode) for path in (stack.home, key_file)] == [0o700, 0o600]
        with Client(int(re.search(r"127\.0\.0\.1:(\d+)", log)[1]), key) as client:
            (demo,) = client.call("GET", "/v1/comparisons")["items"]
        assert demo["state"] == "finished"
        assert f"/comparisons/{demo['id']}#ticket=" in log
        assert "optimal" in run("jobs", home=stack.home).stdout
        assert "another `optserve serve`" in refusal("serve", "--port", 0, "--home", stack.home)

        children = server.children()
        server.send_signal(signal.SIGINT)
        assert server.wait(PATIENCE_SECONDS) == 0
        assert children
        assert "no `optserve serve` is running" in refusal("jobs", home=stack.home)
        assert not any(map(is_alive, children))


def test_starting_the_solver_counts_as_compiling_and_not_as_solving(tmp_path: Path) -> None:
    with closing(Stack(tmp_path)) as stack:
        stack.start()
        table = stack.client.upload(TABLE_B)
        child = stack.solver()
        child.kill()
        eventually(lambda: not is_alive(child))

        timings = stack.client.submit(table, FIT_B)["result"]["timings"]

    assert timings["solve"] < timings["compile"]


def test_serve_honours_the_url_settings(tmp_path: Path, postgres) -> None:
    with closing(Stack(tmp_path, postgres)) as stack:
        home = tmp_path / "elsewhere"
        stack.api = stack.spawn("serve", "--port", stack.port, "--home", home)
        stack.wait_until_healthy()

        assert stack.client.submit(stack.client.upload(TABLE_B), FIT_B)["state"] == "finished"
        assert os.listdir(home) == ["lock"]
        assert "cmdstat_lpush" in stack.redis.client.info("commandstats")


def test_a_busy_port_is_explained(tmp_path: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refusal("serve", "--port", taken.getsockname()[1], "--home", tmp_path)


def test_missing_and_wrong_settings_are_named(tmp_path: Path) -> None:
    assert "OPTSERVE_BROKER_URL and OPTSERVE_STORAGE_URL" in refusal("api", database_url="sqlite://")
    assert "OPTSERVE_CONCURRENCY" in refusal("migrate", concurrency="many")
    assert "hunter2" not in refusal("migrate", database_url="mysql://user:hunter2@127.0.0.1/name")


@pytest.mark.parametrize(
    ("name", "form", "password"),
    [
        ("DATABASE", "postgresql://me@work:{}@db/name", "hunter@2"),
        ("BROKER", "redis://:{}@host/0", "hunter/2"),
    ],
)
def test_a_password_that_would_be_misread_is_refused_unquoted(
    monkeypatch: pytest.MonkeyPatch, name: str, form: str, password: str
) -> None:
    monkeypatch.setenv(f"OPTSERVE_{name}_URL", form.format(quote(password, safe="")))
    Settings.from_environment()
    monkeypatch.setenv(f"OPTSERVE_{name}_URL", form.format(password))
    with pytest.raises(SetupError, match=f"OPTSERVE_{name}_URL.*percent-encode") as refused:
        Settings.from_environment()
    assert "hunter" not in str(refused.value)


def test_an_unmigrated_database_is_explained(tmp_path: Path) -> None:
    urls = {"database_url": f"sqlite:///{tmp_path}/db", "broker_url": "memory://", "storage_url": tmp_path}
    assert "optserve migrate" in refusal("worker", log_level="INFO", **urls)


def test_help_imports_nothing_heavy() -> None:
    script = "import sys, optserve_cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "sqlalchemy", "fastapi", "celery", "httpx", "rich"} & set(loaded)


def test_every_setting_is_in_the_operators_manual() -> None:
    page = (Path(__file__).parents[2] / "docs/deploy.md").read_text()
    listed = re.findall(r"OPTSERVE_(\w+)", "".join(re.findall(r"^\| `.*?\|", page, re.MULTILINE)))
    assert sorted(listed) == sorted(
        [*map(str.upper, Settings.model_fields), "HOME", "PUBLISH", "API_WORKERS"]
    )
