"""Cluster jobs on `optserve serve` outlive the loss of a rank, and of the server."""

from collections.abc import Iterator

import pytest

from tests.service.backing import PATIENCE_SECONDS, eventually
from tests.service.conftest import started
from tests.service.examples import assert_one_trace, checkpointed, submit_slow
from tests.service.stack import Json, Stack, is_alive, ranks_of

PAIR = {"pool": "cluster", "nodes": 2}


@pytest.fixture(scope="module")
def local(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Stack]:
    settings = {"node_seconds": 2, "checkpoint_seconds": 0.05, "cancel_grace_seconds": 45}
    with started(tmp_path_factory.mktemp("local"), None, **settings) as stack:
        yield stack


def resumed(stack: Stack, job: Json, saved: int) -> Json:
    """The job, cancelled once its second attempt has got past the first."""
    stack.client.running(job, attempt=2)
    stack.client.going_on(job)
    job = stack.client.cancel(job)
    assert (job["state"], job["attempt"], job["result"]["message"][:10]) == ("cancelled", 2, "Cancelled;")
    assert saved <= job["result"]["resumed_from"] < job["result"]["iterations"]
    assert_one_trace(stack.client, job)
    return job


@pytest.mark.parametrize(("harm", "cause"), [("kill", "died of signal 9"), ("suspend", "froze")])
def test_a_job_goes_on_from_its_checkpoint_when_a_rank_is_lost(local: Stack, harm: str, cause: str) -> None:
    job = submit_slow(local.client, **PAIR)
    saved, before = checkpointed(local.store().database, job), ranks_of(local.worker)

    getattr(before[-1], harm)()

    resumed(local, job, saved)
    assert not any(map(is_alive, before))
    assert cause in local.log()


def test_a_killed_server_takes_its_ranks_along_and_resumes(local: Stack) -> None:
    job = submit_slow(local.client, **PAIR)
    saved, before = checkpointed(local.store().database, job), ranks_of(local.worker)

    local.worker.kill()

    eventually(lambda: not any(map(is_alive, before)))
    local.start_worker()
    resumed(local, job, saved)


def test_a_stopped_server_checkpoints_its_ranks_and_one_damaged_part_means_starting_over(
    local: Stack,
) -> None:
    job = local.client.progressing(submit_slow(local.client, **PAIR))

    local.worker.terminate()
    local.worker.wait(PATIENCE_SECONDS)

    assert checkpointed(local.store().database, job) >= job["progress"]["iteration"]
    for part in local.blobs.glob(f"checkpoints/{job['id']}/1-1-*/state"):
        part.write_bytes(b"damaged")
    local.start_worker()
    local.client.running(job, attempt=2)
    local.client.going_on(job)
    job = local.client.cancel(job)
    assert (job["attempt"], job["result"]["resumed_from"]) == (2, None)
    assert_one_trace(local.client, job)
