"""Balls, margins and their kernels through HTTP, on one node and on the cluster pool."""

import numpy as np
import pytest

from tests.core.shapes import two_classes
from tests.service.conftest import embedded_only
from tests.service.stack import Client, Json

pytestmark = embedded_only

X, Y = two_classes(np.random.default_rng(0), 60, 2, gap=0.3)
LABELS = np.where(Y > 0, "yes", "no")
BALL = {"kind": "enclosing_ball", "exclude": ["label"]}
PAIR = {"pool": "cluster", "nodes": 2}


@pytest.fixture
def points(client: Client) -> Json:
    rows = (f"{u!r},{v!r},{label}\n" for (u, v), label in zip(X.tolist(), LABELS, strict=True))
    return client.upload("u,v,label\n" + "".join(rows))


@pytest.mark.parametrize("where", [{}, PAIR], ids=["cpu", "cluster"])
@pytest.mark.parametrize(("method", "stream"), [("auto", False), ("auto", True), ("sublinear", False)])
def test_a_ball_and_each_of_its_iterates_hold_every_row(client: Client, points: Json, method, stream, where):
    job = client.submit(points, BALL | {"stream": stream}, solver={"method": method}, **where)

    assert job["result"], job["error"]
    assert (job["result"]["outcome"], job["result"]["nodes"]) == ("optimal", where.get("nodes", 1))
    assert {"entries_read", "preparation_entries", "verification_entries"} <= job["result"]["counters"].keys()
    solution, last = client.job(job, "/solution"), client.job(job, "/iterates")["items"][-1]
    for ball in (solution, client.job(job, "/iterates/0"), client.job(job, f"/iterates/{last}")):
        assert np.linalg.norm(X - ball["center"], axis=1).max() <= ball["radius"]
    core, p = X[solution["core_set"]], np.array(solution["weights"])
    assert np.sqrt(p @ ((core - p @ core) ** 2).sum(axis=1)) == pytest.approx(job["result"]["lower_bound"])


@pytest.mark.parametrize("where", [{}, PAIR], ids=["cpu", "cluster"])
@pytest.mark.parametrize("problem", [{"kind": "max_margin"}, {"kind": "l2_svm", "kernel": "gaussian"}])
def test_a_classifier_predicts_its_labels_and_can_start_another_job(
    client: Client, points: Json, problem, where
):
    problem = problem | {"target": "label"}
    job = client.submit(points, problem, **where)
    rows = [{"v": v, "u": u} for u, v in X.tolist()]

    predicted = client.call("POST", f"/v1/jobs/{job['id']}/predict", json={"rows": rows})
    again = client.submit(points, problem, solver={"start": {"job": job["id"]}, "method": "frank-wolfe"})

    assert predicted["predictions"] == LABELS.tolist()
    assert (again["result"]["outcome"], again["result"]["iterations"]) == ("optimal", 0)


def test_the_simplex_qp_takes_its_linear_term_from_the_target(client: Client) -> None:
    job = client.submit(client.upload("a,b\n1,0\n-1,1\n3,5\n"), {"kind": "simplex_qp", "target": "b"})

    solution = client.job(job, "/solution")
    assert (solution["core_set"], solution["weights"]) == ([0, 1], pytest.approx([5 / 8, 3 / 8]))
    assert job["result"]["objective"] == pytest.approx(7 / 16)


def test_a_ball_tells_which_rows_are_inside(client: Client, points: Json) -> None:
    job = client.submit(points, BALL)
    rows = [{"u": 0, "v": 0}, {"u": 100, "v": 0}]
    assert client.call("POST", f"/v1/jobs/{job['id']}/predict", json={"rows": rows})["predictions"] == [
        True,
        False,
    ]
