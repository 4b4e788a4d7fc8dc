"""Real workers on separate hosts, with PostgreSQL and Redis, and no set-up but `worker --pool cluster`."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from sqlalchemy import func, select

import optserve
from optserve_store.tables import checkpoints, hosts, ranks
from tests.drills.hosts import network
from tests.service.backing import Postgres, eventually
from tests.service.examples import assert_one_trace, checkpointed, npz
from tests.service.stack import Stack, is_alive, ranks_of, run

QUICK = {"lease_seconds": 4, "node_seconds": 2, "rescue_seconds": 0.2, "checkpoint_seconds": 0.05}


def test_three_hosts_reach_the_optimum_and_survive_the_loss_of_one(tmp_path: Path) -> None:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 10)) * np.logspace(0, -1.5, 10)
    y = np.sign((X / X.std(axis=0)).sum(axis=1) + 3 * rng.logistic(size=len(X)))
    problem, stop = {"loss": "logistic", "l2": 1e-6}, {"tolerance": 1e-9}
    # A slow method, so that there is a middle of the solve.
    solver = {"method": "agd", "standardize": False}
    alone = optserve.solve(X, y, **problem, **stop)

    with (
        network() as cluster,
        closing(Postgres(cluster.address)) as postgres,
        closing(Stack(tmp_path, postgres, **QUICK)) as stack,
    ):
        client, database = stack.client, stack.store().database

        def ask(query):
            with database.read() as db:
                return db.scalars(query).all()

        assert run("migrate", **stack.settings).returncode == 0
        lost = cluster.add(stack)
        stack.start_api()
        (first,) = eventually(lambda: ask(select(hosts.c.id)))
        for _ in range(2):
            cluster.add(stack)
        dataset = client.upload(npz(X=X, y=y))
        request = {"solver": solver, "stop": stop, "pool": "cluster", "nodes": 3}
        straight = client.submit(dataset, problem, **request)
        job = client.submit(dataset, problem, wait=False, **request)
        saved = checkpointed(database, job)
        assert ask(select(ranks.c.host_id).filter_by(job_id=job["id"], rank=0)) == [first]
        (left_behind,) = ranks_of(lost)

        cluster.cut_off(lost)

        waiting = eventually(lambda: client.job(job)["waiting"])
        assert "asks for 3 nodes, but the cluster has 2" in waiting
        cluster.add(stack)
        job = client.job(job, wait=True)
        result = job["result"]
        assert (result["outcome"], result["nodes"], job["waiting"]) == ("optimal", 3, None)
        assert job["attempt"] > 1
        assert saved <= result["resumed_from"] < result["iterations"]
        assert result["lower_bound"] <= alone.objective == pytest.approx(result["objective"], rel=2e-9)
        assert client.job(job, "/solution") == client.job(straight, "/solution")
        assert_one_trace(client, job)
        eventually(lambda: not is_alive(left_behind))
        eventually(lambda: ask(select(func.count()).select_from(checkpoints)) == [0])
        eventually(lambda: not any((stack.blobs / "checkpoints").iterdir()))
        lost.kill()
        database.engine.dispose()
    assert "Traceback" not in stack.log()
