"""Cluster jobs on the local ranks of `optserve serve`."""

from collections.abc import Iterator

import numpy as np
import pytest

from tests.service.backing import eventually
from tests.service.conftest import embedded_only, started
from tests.service.examples import FIT_B, TABLE_B, npz, submit_slow
from tests.service.stack import Client, Json, Stack, is_alive, ranks_of

PAIR = {"pool": "cluster", "nodes": 2}


@pytest.fixture(scope="module")
def local(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Stack]:
    with started(tmp_path_factory.mktemp("local"), None, node_seconds=2, max_nodes=3) as stack:
        yield stack


def untidy_table() -> str:
    """With text labels, and with gaps in a feature and in the target."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 2)) + np.linspace(0, 2, 300)[:, None]
    y = np.where(X @ [1, -2] + rng.logistic(size=300) > -1, "yes", "no")
    cells = np.column_stack([X.astype(str), y])
    cells[:90:3, 0] = cells[::17, 2] = ""
    return "a,b,y\n" + "".join(",".join(row) + "\n" for row in cells)


def test_every_partition_gives_the_one_machine_answer_on_the_same_warm_ranks(local: Stack) -> None:
    client, problem = local.client, {"loss": "logistic", "l2": 1e-3, "target": "y"}
    table, stop, used, delta = client.upload(untidy_table()), {"tolerance": 1e-10}, set(), {}
    alone = client.submit(table, problem, stop=stop)

    for partition in ("random", "random", "file", "label"):
        job = client.submit(table, problem, stop=stop, partition=partition, relatedness=True, **PAIR)

        result = job["result"]
        assert result, job["error"]
        assert (result["outcome"], result["nodes"], job["partition"]) == ("optimal", 2, partition)
        assert result["objective"] == pytest.approx(alone["result"]["objective"], rel=1e-9)
        assert result["warnings"] == alone["result"]["warnings"] != []
        assert 0 < result["counters"]["rounds"] < result["counters"]["bytes_sent"]
        assert client.job(job, "/solution")["classes"] == ["no", "yes"]
        used |= set(ranks_of(local.worker))
        delta[partition] = result["relatedness"]
    assert len(used) == 2
    assert delta["random"] < delta["file"]


def test_ranks_listen_only_on_loopback(local: Stack) -> None:
    local.client.submit(local.client.upload(TABLE_B), FIT_B, **PAIR)
    sockets = [each for rank in ranks_of(local.worker) for each in rank.net_connections()]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def test_a_job_waits_for_all_its_nodes_and_a_time_limit_frees_them(local: Stack) -> None:
    client = local.client
    table = client.upload(TABLE_B)
    first = submit_slow(client, max_seconds=0.5, **PAIR)

    second = client.submit(table, FIT_B, **PAIR)

    first = client.job(first)
    assert (first["result"]["outcome"], second["result"]["outcome"]) == ("time_limit", "optimal")
    assert first["ended_at"] <= second["started_at"]


def test_a_fault_in_one_shard_fails_the_job_and_names_the_datasets_row(local: Stack) -> None:
    client, y = local.client, np.ones(40)
    client.submit(client.upload(TABLE_B), FIT_B, **PAIR)
    before, y[33] = ranks_of(local.worker), -1

    job = client.submit(client.upload(npz(X=np.eye(40, 3), y=y)), {"loss": "poisson", "l2": 1}, **PAIR)

    assert (job["state"], job["attempt"]) == ("failed", 1)
    assert "is -1 in row 33" in job["error"]
    eventually(lambda: not any(map(is_alive, before)))


@embedded_only
@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"nodes": 17}, "nodes", "grants at most 16"),
        ({"nodes": 5}, "nodes", "cannot share 4 rows"),
        ({"nodes": 2, "solver": {"method": "saga"}}, "method", "saga"),
        ({"nodes": 0}, "nodes", "from 1"),
        ({"partition": "sorted"}, "partition", "file, label, random"),
    ],
)
def test_what_cannot_run_is_refused(
    client: Client, table: Json, fields: Json, field: str, words: str
) -> None:
    for query in ({}, {"validate_only": True}):
        request = {"dataset": table["id"], "problem": FIT_B, "pool": "cluster", **fields}
        reply = client.post("/v1/jobs", json=request, params=query)
        assert reply.status_code == 422
        assert words in reply.json()["detail"]
        assert field in reply.json()["detail"]
