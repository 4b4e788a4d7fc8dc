"""`serve --demo`: a generated problem, sent through the API as any client would send it."""

import io
from typing import Any

import httpx
import numpy as np
import typer

ROWS, COLUMNS = 20_000, 50


def run_demo(url: str, key: str) -> None:
    typer.echo(
        f"Demo: logistic regression on {ROWS:,} x {COLUMNS} generated data. "
        "The very first run also compiles the solvers, which are then cached."
    )
    headers = {"Authorization": f"Bearer {key}", "Prefer": "wait=3600"}
    try:
        with httpx.Client(base_url=url, headers=headers, timeout=None, trust_env=False) as client:
            upload = client.post("/v1/datasets", params={"name": "demo.npz"}, content=_example())
            spec = {
                "dataset": upload.raise_for_status().json()["id"],
                "problem": {"loss": "logistic", "l2": 1e-4},
            }
            job = client.post("/v1/jobs", json=spec).raise_for_status().json()
    except httpx.HTTPError as error:
        typer.echo(f"The demo was cut short: {error}", err=True)
    else:
        typer.echo(_report(url, job))


def _example() -> bytes:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, COLUMNS))
    y = np.sign(X @ rng.standard_normal(COLUMNS) / 4 + rng.logistic(size=ROWS))
    file = io.BytesIO()
    np.savez(file, X=X, y=y)
    return file.getvalue()


def _report(url: str, job: dict[str, Any]) -> str:
    if (result := job["result"]) is None:
        return f"The demo job is {job['state']}. {job['error'] or ''}"
    return (
        f"  outcome      {result['outcome']}\n"
        f"  objective    {result['objective']:.10f}\n"
        f"  lower bound  {result['lower_bound']:.10f} (proven gap {result['gap']:.1e})\n"
        f"  method       {result['method']}, {result['iterations']} iterations "
        f"in {result['timings']['solve'] * 1000:.0f} ms\n"
        f"  job          {url}/v1/jobs/{job['id']} (also /solution, /metrics, /iterates)\n"
        "Still serving."
    )
