"""Upload, solve and read back, with NumPy and SciPy as the judges."""

import hashlib

import numpy as np
import pytest
from scipy.special import expit

from optserve_store import trace
from tests.service.examples import FIT_B, census_like, submit_slow
from tests.service.stack import Client, Json, Stack


def logistic_objective(X, y, l2, solution: Json) -> float:
    w = np.array(solution["coefficients"])
    return np.logaddexp(0, -y * (X @ w + solution["intercept"])).mean() + l2 / 2 * w @ w


def logistic_minimum(X, y, l2) -> float:
    """By plain Newton steps, which reach rounding error on this problem."""
    A = np.column_stack([X.toarray(), np.ones(len(y))])
    penalty = np.r_[np.full(X.shape[1], l2), 0]
    w = np.zeros(A.shape[1])
    for _ in range(12):
        p = expit(-y * (A @ w))
        gradient = -A.T @ (y * p) / len(y) + penalty * w
        w -= np.linalg.solve((A.T * (p * (1 - p))) @ A / len(y) + np.diag(penalty), gradient)
    assert np.linalg.norm(gradient) < 1e-12
    return logistic_objective(X, y, l2, {"coefficients": w[:-1], "intercept": w[-1]})


@pytest.fixture(scope="package")
def census():
    X, y, file = census_like()
    return X, y, file, logistic_minimum(X, y, 1 / len(y))


def test_a_libsvm_file_reaches_a_proven_optimum(client: Client, census) -> None:
    X, y, file, minimum = census
    l2 = 1 / len(y)

    dataset = client.upload(file, name="census.gz", wait=False)
    job = client.submit(dataset, {"loss": "logistic", "l2": l2})

    dataset = client.call("GET", f"/v1/datasets/{dataset['id']}")
    assert (dataset["state"], dataset["rows"], dataset["columns"]) == ("ready", *X.shape)
    assert dataset["sha256"] == hashlib.sha256(file).hexdigest()
    assert {"format": "libsvm", "compression": "gzip", "index_base": 1}.items() <= dataset["reading"].items()

    result, solution = job["result"], client.job(job, "/solution")
    assert (job["state"], job["attempt"], result["outcome"]) == ("finished", 1, "optimal")
    assert result["objective"] == pytest.approx(logistic_objective(X, y, l2, solution), rel=1e-12)
    assert result["lower_bound"] <= minimum <= result["objective"] <= result["lower_bound"] / (1 - 1e-6)
    assert solution["features"] == [str(j) for j in range(1, 124)]
    assert solution["classes"] == [-1, 1]
    assert {"queue", "load", "compile", "solve"} <= result["timings"].keys()

    metrics = client.job(job, "/metrics")["items"]
    stored = client.job(job, "/iterates")["items"]
    assert [metric["iteration"] for metric in metrics] == stored == list(range(result["iterations"] + 1))
    for metric in metrics:
        iterate = client.job(job, f"/iterates/{metric['iteration']}")
        objective = logistic_objective(X, y, l2, iterate)
        assert metric["objective"] == pytest.approx(objective, rel=1e-12)
        assert metric["gap"] == pytest.approx((objective - result["lower_bound"]) / objective, abs=1e-12)
        assert metric["passes"] > 0


def test_text_labels_and_column_roles_reach_the_solver(client: Client) -> None:
    rows = zip(range(1, 9), "3 1 4 1 2 6 2 5".split(), "no no yes no yes no yes yes".split(), strict=True)  # noqa: SIM905
    dataset = client.upload("k,v,label\n" + "".join(f"{k},{v},{label}\n" for k, v, label in rows))
    problem = {"loss": "logistic", "target": -1, "exclude": ["v"], "positive_label": "no"}

    job = client.submit(dataset, problem, stop={"tolerance": 1e-10})

    solution = client.job(job, "/solution")
    assert job["result"]["objective"] == pytest.approx(0.5280988, rel=1e-6)
    assert (solution["features"], solution["classes"]) == (["k"], ["yes", "no"])
    assert solution["coefficients"] == pytest.approx([-0.5940844], rel=1e-4)


@pytest.mark.parametrize("step_size", [10, 1e90, 1e300])
@pytest.mark.parametrize("problem", [FIT_B, {"kind": "mlp", "task": "regressor", "target": "y"}])
def test_a_diverging_run_is_still_strict_json(client: Client, table: Json, problem, step_size) -> None:
    job = client.submit(table, problem, solver={"method": "fista", "step_size": step_size})

    result, metrics = job["result"], client.job(job, "/metrics")["items"]
    assert (job["state"], result["outcome"], result["converged"]) == ("finished", "diverged", False)
    assert result["objective"] == min(metric["objective"] for metric in metrics) < 100
    assert "None" not in str(client.job(job, "/solution"))
    assert client.call("GET", "/v1/jobs?limit=1")["items"] == [job]


def test_a_fault_that_only_the_data_shows_fails_the_job_at_once(client: Client) -> None:
    job = client.submit(client.upload("x,sold\n1,1\n2,1\n3,1\n"), {"loss": "logistic", "target": "sold"})

    assert (job["state"], job["attempt"]) == ("failed", 1)
    assert "sold" in job["error"]
    assert client.get(f"/v1/jobs/{job['id']}/solution").status_code == 409


def test_a_long_run_keeps_every_metric_and_thins_its_iterates(client: Client) -> None:
    job = submit_slow(client, wait=True, max_iterations=3000)

    seen, query = [], {"limit": 1000}
    while query.get("after", 0) is not None:
        page = client.job(job, "/metrics", **query)
        seen += [metric["iteration"] for metric in page["items"]]
        query["after"] = page["next"]
    stored = client.job(job, "/iterates")["items"]
    assert seen == list(range(3001))
    assert stored[:500] == list(range(500))
    assert len(stored) < 600
    assert job["result"]["best_iteration"] in stored
    missing = min(set(seen) - set(stored))
    assert "iterates" in client.get(f"/v1/jobs/{job['id']}/iterates/{missing}").json()["detail"]


def test_200_000_metrics_are_thinned_evenly(stack: Stack, table: Json) -> None:
    job = stack.client.submit(table, FIT_B)
    rows = [
        (k, k / 1000, 1 + 1 / k, 1.0, {"passes": k}) for k in range(job["result"]["iterations"] + 1, 200_000)
    ]
    with stack.store().database.write() as db:
        trace.add_metrics(db, job["id"], rows)

    points = [metric["iteration"] for metric in stack.client.job(job, "/metrics", max_points=300)["items"]]

    assert (len(points), points[0], points[-1]) == (300, 0, 199_999)
    assert np.ptp(np.diff(points)) <= 1
    assert stack.client.call("GET", "/v1/jobs", params={"limit": 1})["items"] == [job]


def test_cancelling_keeps_the_best_iterate(client: Client) -> None:
    job = client.progressing(submit_slow(client))
    assert client.job(job, "/metrics", max_points=5)["items"][-1]["gap"] > 0
    assert client.get(f"/v1/jobs/{job['id']}/solution").status_code == 409

    job = client.cancel(job)

    result, w = job["result"], np.array(client.job(job, "/solution")["coefficients"])
    assert (job["state"], result["outcome"]) == ("cancelled", "cancelled")
    assert result["objective"] == pytest.approx(np.mean((1 - np.logspace(0, -12, 60) * w) ** 2) / 2)
    assert client.cancel(job) == job
