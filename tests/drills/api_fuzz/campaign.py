"""Gives a server things to work on, and runs Schemathesis over its whole OpenAPI document."""

import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from tests.service.examples import FIT_B, TABLE_B
from tests.service.stack import KEY, Client, Json, Stack, environment

# The server has no webhook hosts and no S3 prefixes, and `hooks` keeps a project from being given any.
SETTINGS = {"max_nodes": 0, "gpu": False, "log_level": "warning"}
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


@dataclass
class Report:
    passed: bool
    output: str
    statuses: Counter[int]
    never_succeeded: set[str]

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} x {status}" for status, count in sorted(self.statuses.items()))
        return (
            f"{self.output}\n{self.statuses.total():,} requests: {counts}\n"
            f"Operations with no 2xx: {sorted(self.never_succeeded)}"
        )


def furnish(client: Client) -> Json:
    """Ids to read, ids to delete, and a good body for each operation that takes one."""

    def create(resource: str, body: Json) -> str:
        made = client.call("POST", f"/v1/{resource}", wait=True, json=body)
        assert made.get("state") != "failed", made
        return made["name" if resource == "projects" else "id"]

    table = client.upload("g,x,y\n" + "".join(f"{row % 2},{row},{row * row % 7}\n" for row in range(12)))[
        "id"
    ]
    fit = {"dataset": table, "problem": FIT_B, "solver": {"method": "auto"}, "stop": {"max_seconds": 1}}
    job = create("jobs", fit)
    path = create("jobs", fit | {"path": {"folds": 2}})
    index = create("jobs", {"dataset": table, "problem": {"kind": "neighbors"}})
    ball = create("jobs", {"dataset": table, "problem": {"kind": "enclosing_ball", "features": ["x", "y"]}})
    stopped = create("jobs", fit | {"solver": {"method": "gd"}, "stop": {"max_iterations": 1}})
    bodies = {
        "jobs": fit,
        "predictions": {"job": job, "dataset": table},
        "grades": {"dataset": table, "problem": FIT_B, "solution": {"coefficients": [0, 2], "intercept": 0}},
        "batches": fit | {"group_by": "g"},
        "comparisons": {key: fit[key] for key in ("dataset", "problem", "stop")}
        | {"solvers": [fit["solver"]]},
        "keys": {"name": "spare"},
    }
    real, spare = ({name: [create(name, body)] for name, body in bodies.items()} for _ in range(2))
    real |= {
        "datasets": [table],
        "jobs": [job, path, index, ball, stopped],
        "projects": ["default"],
        "pools": ["cpu", "gpu", "cluster"],
        "GET /v1/jobs/{id}/path": [path, job],
        "GET /v1/jobs/{id}/path/{position}": [path, job],
        "GET /v1/jobs/{id}/points": [ball, job],
        "POST /v1/jobs/{id}/query": [index, job],
        "POST /v1/jobs/{id}/continue": [stopped, job, index],
    }
    for name in "methods", "losses", "kinds":
        real[name] = [item["name"] for item in client.call("GET", f"/v1/{name}")["items"]]
    spare |= {
        "datasets": [client.upload(TABLE_B)["id"]],
        "projects": [create("projects", {"name": "doomed"})],
        "PATCH /v1/projects/{name}": [create("projects", {"name": "changing"})],
    }
    bodies |= {
        "projects": {"name": "new"},
        "jobs/{id}/predict": {"rows": [{"g": 0, "x": 1}]},
        "jobs/{id}/query": {"points": [[0, 1, 2]]},
        "jobs/{id}/continue": {"stop": {"max_iterations": 2}},
    }
    by_label = {f"POST /v1/{name}": body for name, body in bodies.items()}
    return {
        "real": real,
        "spare": spare,
        "bodies": by_label | {"PATCH /v1/projects/{name}": {"retention_days": 1}},
    }


def campaign(stack: Stack, world: Json, seed: int, examples: int, phases: str, only: str = ".") -> Report:
    folder, address = Path(mkdtemp(dir=stack.folder)), f"http://127.0.0.1:{stack.port}"
    (folder / "world.json").write_text(json.dumps(world | {"seed": seed}))
    (folder / "calls").touch()
    options = {
        "header": f"Authorization: Bearer {KEY}",
        "checks": ",".join(CHECKS),
        "phases": phases,
        "include-name-regex": only,
        "mode": "all",
        "seed": seed,
        "max-examples": examples,
        "max-redirects": 0,
        "request-timeout": 60,
        "generation-database": "none",
        "suppress-health-check": "all",
        "warnings": "off",
    }
    command = [Path(sys.executable).with_name("st"), "run", f"{address}/openapi.json", "--no-shrink"]
    variables = {name: value for name, value in environment().items() if not name.lower().endswith("_proxy")}
    ran = subprocess.run(
        [*command, *(f"--{name}={value}" for name, value in options.items())],
        cwd=folder,
        env=variables | {"SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("hooks.py")), "NO_COLOR": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    calls = [line.rpartition(" ")[::2] for line in (folder / "calls").read_text().splitlines()]
    paths = stack.client.call("GET", "/openapi.json")["paths"]
    operations = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    operations = set(filter(re.compile(only).search, operations))
    succeeded = {label for label, status in calls if status.startswith("2")}
    statuses = Counter(int(status) for _, status in calls)
    return Report(ran.returncode == 0, ran.stdout, statuses, operations - succeeded)
