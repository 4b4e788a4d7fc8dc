"""GPU jobs through HTTP and a real `optserve serve`. It needs the service's packages, and no other server."""

from contextlib import closing, nullcontext

import numpy as np
import pytest
from scipy import sparse

import optserve
from tests.conftest import has_gpu
from tests.service.pretended_gpus import in_new_processes

pytestmark = pytest.mark.gpu

FIT = {"loss": "logistic", "l2": 1e-3}
STAND_IN = """
from optserve import devices
from tests.gpu import standin
standin.emulate()
devices._lacking = lambda: None
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    from tests.service.stack import Stack

    folder = tmp_path_factory.mktemp("gpu")
    device = nullcontext() if has_gpu() else in_new_processes(folder, STAND_IN)
    with device, closing(Stack(folder, gpu=True, max_nodes=2, warm_up=True)) as stack:
        stack.start()
        yield stack
    assert not any(word in stack.log() for word in ("Traceback", "warmed up")), stack.log()


@pytest.fixture(scope="module", params=["dense", "sparse"])
def data(request, server):
    """The dataset, and its least objective as the CPU finds it."""
    from tests.service.examples import npz

    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 50)) * (request.param == "dense" or rng.random((20_000, 50)) < 0.05)
    y = np.sign(X @ rng.standard_normal(50) + rng.logistic(size=len(X)))
    if request.param == "dense":
        content = npz(X=X, y=y)
    else:
        rows = (zip(row.indices + 1, row.data, strict=True) for row in sparse.csr_matrix(X))
        lines = (" ".join(f"{column}:{value:.17g}" for column, value in row) for row in rows)
        content = "".join(f"{label:.0f} {line}\n" for label, line in zip(y, lines, strict=True))
    return server.client.upload(content), optserve.solve(X, y, **FIT, tolerance=1e-9).objective


def solved(server, dataset, **fields):
    job = server.client.submit(dataset, FIT, **fields)
    for _ in range(4):  # The first job compiles the kernels.
        job = server.client.job(job, wait=True)
    assert job["state"] == "finished", (job["error"], job["waiting"], server.log())
    assert (job["attempt"], job["result"]["outcome"], job["result"]["device"]) == (1, "optimal", "gpu")
    return job["result"]


def test_two_jobs_in_a_row_reach_the_optimum(server, data):
    dataset, least = data
    for method in ("auto", "lbfgs"):
        result = solved(server, dataset, pool="gpu", solver={"method": method})
        assert result["objective"] == pytest.approx(least, rel=1e-6)
        assert result["lower_bound"] <= least

    for worker in server.client.call("GET", "/v1/pools/gpu")["workers"]:
        (device,) = worker["devices"]
        assert device["name"] in server.log()
        assert device["memory"] > 2**30


def test_the_ranks_of_a_cluster_job_use_the_gpu(server, data):
    if not server.client.call("GET", "/v1/pools/cluster")["workers"]:
        pytest.skip("needs the extra `cluster`")
    dataset, least = data
    result = solved(server, dataset, pool="cluster", device="gpu", nodes=2)
    assert result["objective"] == pytest.approx(least, rel=1e-6)
