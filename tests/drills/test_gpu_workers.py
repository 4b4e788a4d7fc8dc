"""Deployed workers with GPUs, which their solver processes only pretend to have."""

from contextlib import closing

import pytest

from optserve import devices
from tests.service import pretended_gpus
from tests.service.examples import FIT_B, TABLE_B
from tests.service.stack import Stack, run


@pytest.fixture(scope="module")
def api(tmp_path_factory, postgres):
    """With no worker."""
    with closing(Stack(tmp_path_factory.mktemp("api"), postgres, gpu=True, concurrency=2)) as stack:
        assert run("migrate", **stack.settings).returncode == 0
        stack.start_api()
        yield stack
    assert "Traceback" not in stack.log(), stack.log()


def test_a_worker_with_no_device_says_why_and_exits(api, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    ended = run("worker", "--pool", "gpu", **api.settings)

    assert (ended.returncode, "cannot use a GPU" in ended.stderr) == (1, True), ended.stderr
    assert devices.available() or "install" in ended.stderr


@pytest.mark.parametrize("placement", [{"pool": "gpu"}, {"pool": "cluster", "device": "gpu", "nodes": 2}])
def test_a_job_waits_for_a_worker_that_then_stands_alone(api, tmp_path, placement):
    client = api.client
    job = client.submit(client.upload(TABLE_B, wait=False), FIT_B, wait=False, **placement)
    assert f"optserve worker --pool {placement['pool']}" in job["waiting"]

    with pretended_gpus.installed(tmp_path):
        worker = api.spawn("worker", "--pool", placement["pool"])
    try:
        result = client.job(job, wait=True)["result"]
    finally:
        worker.terminate()
        worker.wait()

    assert (result["outcome"], result["device"]) == ("optimal", "gpu")
    seen = {device for _, device, _ in pretended_gpus.uses(tmp_path)}
    assert len(seen) == job["nodes"]
    assert seen <= set(pretended_gpus.NAMES)
    assert "Large with 1.00 GiB" in api.log()
