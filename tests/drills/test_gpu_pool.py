"""The gpu pool's logic, with solver processes that only pretend to have a device."""

import numpy as np
import pytest

from tests.service import pretended_gpus
from tests.service.conftest import HEALTHY, started
from tests.service.examples import FIT_B, TABLE_B, npz
from tests.service.pretended_gpus import LARGE, NAMES, SMALL, uses

SQUARED = {"loss": "squared"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpus")
    with pretended_gpus.installed(folder), started(folder, None, gpu=True, **HEALTHY) as stack:
        yield stack


@pytest.fixture(scope="module")
def only_for_the_large(server):
    rng = np.random.default_rng(0)
    return server.client.upload(npz(X=rng.standard_normal((2000, 10)), y=rng.standard_normal(2000)))


def refusal(client, route, **body):
    reply = client.post(route, json=body)
    assert reply.status_code == 422, reply.text
    return reply.json()["detail"]


def test_each_device_is_a_worker_with_its_name_and_memory(server):
    workers = server.client.call("GET", "/v1/pools/gpu")["workers"]

    listed = sorted((worker["slots"], *worker["devices"][0].values()) for worker in workers)
    assert listed == [(1, "Large", LARGE.memory), (1, "Small", SMALL.memory)]
    assert "Large with 1.00 GiB" in server.log()


def test_jobs_go_to_a_device_that_they_fit_and_find_their_data_there(server, only_for_the_large):
    for l2 in (0.1, 0.2):
        job = server.client.submit(only_for_the_large, SQUARED | {"l2": l2}, pool="gpu")
        assert (job["result"]["outcome"], job["result"]["device"]) == ("optimal", "gpu")
        assert SMALL.memory < job["memory"] <= LARGE.memory

    first, second = uses(server.folder)[-2:]
    assert (first, first[1]) == (second, NAMES[1])


def test_a_fault_restarts_the_solver_process_and_not_the_worker(server, only_for_the_large):
    (server.folder / "fault").touch()

    job = server.client.submit(only_for_the_large, SQUARED, pool="gpu")

    assert (job["attempt"], job["result"]["outcome"]) == (2, "optimal")
    (broken, device, _), (fresh, same, _) = uses(server.folder)[-2:]
    assert (broken != fresh, device) == (True, same)
    assert "illegal memory access" in server.log()


def test_a_job_that_fits_no_device_is_refused_with_the_sizes(server):
    dataset = server.client.upload(npz(X=np.ones((50_000, 10)), y=np.ones(50_000)))

    said = refusal(server.client, "/v1/jobs", dataset=dataset["id"], problem=SQUARED, pool="gpu")

    assert "needs about 1.01 GiB of GPU memory, but the largest device of the gpu pool has 1.00 GiB" in said


def test_the_runs_of_a_comparison_can_be_on_either_device(server):
    solvers = [{"method": "newton"}, {"method": "newton", "pool": "cpu"}]
    body = {"dataset": server.client.upload(TABLE_B)["id"], "problem": FIT_B, "solvers": solvers}
    comparison = server.client.call(
        "POST", "/v1/comparisons", wait=True, json=body | {"pool": "gpu", "priority": 3}
    )

    made = [server.client.job({"id": run["job"]}) for run in comparison["runs"]]
    assert [(job["result"]["device"], job["priority"]) for job in made] == [("gpu", 3), ("cpu", 3)]


@pytest.mark.parametrize(
    ("route", "fields", "words"),
    [
        ("/v1/jobs", {"solver": {"method": "sdca"}}, "does not run on a GPU"),
        ("/v1/jobs", {"nodes": 2}, "one node"),
        ("/v1/jobs", {"device": "cpu"}, "set pool to 'cpu'"),
        ("/v1/jobs", {"pool": "cpu", "device": "gpu"}, "set pool to 'gpu'"),
        ("/v1/jobs", {"path": {}}, "run in the cpu pool"),
        ("/v1/batches", {"group_by": "x"}, "runs in the cpu pool"),
    ],
)
def test_what_cannot_run_on_a_gpu_is_refused(server, only_for_the_large, route, fields, words):
    body = {"dataset": only_for_the_large["id"], "problem": SQUARED | {"l2": 1}, "pool": "gpu"}
    assert words in refusal(server.client, route, **body | fields)
