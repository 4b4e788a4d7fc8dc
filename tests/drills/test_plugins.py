"""The example package, installed as an operator would install it, beside some that are broken."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize

from optserve_store import rows, tables
from tests.service.backing import PATIENCE_SECONDS
from tests.service.examples import FIT_B, TABLE_B
from tests.service.stack import Json, Stack

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"

BROKEN = """
from optserve import Method, setting
from optserve_example.method import BarzilaiBorwein

class Newton(BarzilaiBorwein): name = "newton"
class Auto(BarzilaiBorwein): name = "auto"
class Abstract(Method): name = "abstract"
class Undecorated(BarzilaiBorwein): name = "undecorated"; size: int = setting(1, "integer", "")
class Fussy(BarzilaiBorwein): name = "fussy"; needs = (lambda traits: 1 / 0,)
"""
LEFT_OUT = {
    "newton = broken:Newton": "its name is taken",
    "auto = broken:Auto": "its name is taken",
    "abstract = broken:Abstract": "abstract class",
    "undecorated = broken:Undecorated": "frozen dataclass",
    "fussy = broken:Fussy": "ZeroDivisionError",
    "misnamed = broken:Fussy": "entry point's name",
    "function = broken:setting": "subclass of optserve.Method",
    "missing = no_such_module:Missing": "ModuleNotFoundError",
    "exits = exits:Exits": "SystemExit",
}


@pytest.fixture(scope="module")
def extended(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Stack]:
    pytest.importorskip("hatchling")
    folder = tmp_path_factory.mktemp("plugins")
    site = folder / "site"
    offline = ["--isolated", "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--no-cache-dir", "--target", site, EXAMPLE]
    subprocess.run(install, check=True, timeout=PATIENCE_SECONDS)
    (site / "broken.py").write_text(BROKEN)
    (site / "exits.py").write_text("raise SystemExit(1)")
    (record := site / "broken-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: broken\nVersion: 1\n")
    points = ["[optserve.methods]", *LEFT_OUT, "[optserve.losses]", "squared = broken:Newton"]
    (record / "entry_points.txt").write_text("\n".join(points))
    with closing(Stack(folder)) as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
            stack.start()
        yield stack


def test_an_installed_method_and_loss_reach_a_proven_optimum(extended: Stack) -> None:
    def objective(x: np.ndarray) -> float:
        residuals = np.array([2, 3, 5, 9]) - x[0] * np.arange(1, 5) - x[1]
        return np.mean(4 * (np.sqrt(1 + residuals**2 / 4) - 1)) + 0.05 * x[0] ** 2

    client, problem = extended.client, FIT_B | {"loss": "pseudo_huber", "width": 2, "l2": 0.1}
    table, minimum = client.upload(TABLE_B), minimize(objective, np.zeros(2), tol=1e-12).fun

    for solver in ({"method": "barzilai-borwein", "first_step": 0.1}, {"method": "auto"}):
        result = client.submit(table, problem, solver=solver)["result"]

        assert result["outcome"] == "optimal"
        assert solver["method"] in (result["method"], "auto")
        assert result["lower_bound"] - 1e-12 <= minimum == pytest.approx(result["objective"], rel=1e-6)


def test_they_are_listed_and_checked_like_any_other(extended: Stack) -> None:
    client = extended.client

    def faulty_field(problem: Json, **solver: object) -> str:
        spec = {"dataset": client.upload(TABLE_B)["id"], "problem": FIT_B | problem, "solver": solver}
        return client.post("/v1/jobs", json=spec).json()["field"]

    assert "width" in client.call("GET", "/v1/losses/pseudo_huber")["settings"]["properties"]
    assert "first_step" in client.get("/openapi.json").text
    assert "pseudo_huber" in [
        each.get("loss") for each in client.call("GET", "/v1/methods/lbfgs")["problems"]
    ]
    assert faulty_field({"loss": "pseudo_huber", "width": 0}) == "problem.width"
    assert faulty_field({}, method="barzilai-borwein", first_step=-1) == "solver.first_step"
    assert faulty_field({"l1": 1}, method="barzilai-borwein") == "solver.method"
    # A request can name only what the operator installed.
    assert faulty_field({}, method="broken:Newton") == "solver.method"
    assert faulty_field({"loss": "optserve_example.loss:PseudoHuber"}) == "problem.loss"


def test_broken_plug_ins_are_left_out_and_the_log_says_why(extended: Stack) -> None:
    methods = extended.client.call("GET", "/v1/methods")["items"]

    assert [each["name"] for each in methods if "Barzilai" in each["summary"]] == ["barzilai-borwein"]
    for point, cause in (LEFT_OUT | {"squared": "its name is taken"}).items():
        opening = f"Left out the plug-in {point.split()[0]!r}"
        assert any(opening in line and cause in line for line in extended.log().splitlines())


def test_a_worker_that_lacks_a_plug_in_fails_the_job_with_the_cause(extended: Stack) -> None:
    client = extended.client
    job = client.submit(client.upload(TABLE_B), FIT_B)
    spec = {key: job[key] for key in ("dataset", "problem", "stop", "pool", "nodes")}
    spec["solver"] = {"method": "elsewhere"}
    values = {"id": rows.new_id("job"), "dataset_id": job["dataset"], "spec": spec, "spec_version": 1}

    job = client.job(rows.create(extended.store().database, tables.jobs, None, **values), wait=True)

    assert (job["state"], job["attempt"]) == ("failed", 1)
    assert "plug-ins" in job["error"]
    assert "'elsewhere'" in job["error"]
