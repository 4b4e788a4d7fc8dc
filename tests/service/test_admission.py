"""What a worker offers, and what becomes of work that is too large for all of them."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from sqlalchemy import update

from optserve import InputError, machine
from optserve.data import Description
from optserve_store import batches, cluster, hindrances, jobs, pools, rows, sizing, tables
from optserve_store.batches import BatchSpec
from optserve_store.offers import Gpu, Offer
from optserve_store.settings import GIB, MIB, Settings
from optserve_store.spec import JobSpec
from optserve_store.tables import State
from optserve_worker import resources
from optserve_worker.lines import Lines
from optserve_worker.tasks import TASKS

SMALL, LARGE = (
    pools.Worker(name, name, "cpu", 2, Offer(2, size)) for name, size in (("a", GIB), ("b", 64 * GIB))
)
NEWTON = {"problem": {"loss": "logistic"}, "solver": {"method": "newton"}}


def parsed(store, id, rows=20_000, columns=16_000):
    description = Description(rows, columns, 20 * rows, "sparse", vectors=("y",), classes=2).to_json()
    with store.database.write() as db:
        db.execute(
            update(tables.datasets).filter_by(id=id).values(state=State.FINISHED, description=description)
        )
    return id


def uploaded(store):
    return rows.create(store.database, tables.datasets, None, id=rows.new_id("ds"), name="", options={})["id"]


def check_in(store, worker, seconds=600):
    with store.database.write() as db:
        pools.check_in(db, worker, seconds)


def submit(store, dataset, **fields):
    return jobs.submit(store, JobSpec.model_validate({"dataset": dataset, **NEWTON, **fields}))


def test_what_can_never_fit_is_refused_with_the_figures(store):
    check_in(store, SMALL)
    dataset = parsed(store, uploaded(store))

    with pytest.raises(InputError, match=r"needs about \d\.\d\d GiB of memory, .* has 1\.00 GiB"):
        submit(store, dataset)
    tall = parsed(store, uploaded(store), 10**8, 50)
    with pytest.raises(InputError, match=r"has 1\.00 GiB"):
        batches.submit(store, BatchSpec(dataset=tall, group_by=0, problem={"loss": "logistic"}), None)
    assert submit(store, dataset, solver={"method": "lbfgs"}).memory < 32 * MIB


def test_it_fails_with_the_figures_if_its_dataset_was_still_being_parsed(store, monkeypatch):
    monkeypatch.setattr(hindrances, "SOON_SECONDS", -1)
    check_in(store, SMALL)
    dataset = uploaded(store)
    large, small = submit(store, dataset), submit(store, dataset, solver={"method": "lbfgs"})
    assert jobs.get(store, large.id).waiting == f"the dataset {dataset} is still being parsed"

    parsed(store, dataset)
    (head,) = Lines(store, "cpu", TASKS, GIB).waiting()

    assert (head.id, head.memory > 0) == (small.id, True)
    assert jobs.get(store, large.id).state == State.FAILED
    assert "has 1.00 GiB" in jobs.get(store, large.id).error


def test_a_job_outlasts_the_restart_of_the_only_worker_that_it_fits(store, monkeypatch):
    monkeypatch.setattr(hindrances, "SOON_SECONDS", -1)
    check_in(store, SMALL)
    check_in(store, LARGE, -5)
    job = submit(store, parsed(store, uploaded(store)))

    sizing.catch_up(store, "cpu", oversized=True)
    assert "no cpu worker with" in jobs.get(store, job.id).waiting
    assert Lines(store, "cpu", TASKS, GIB).waiting() == []

    check_in(store, LARGE, -pools.REMEMBERED_SECONDS - 5)
    sizing.catch_up(store, "cpu", oversized=True)
    assert "has 1.00 GiB" in jobs.get(store, job.id).error


def test_a_gpu_job_is_never_a_cpu_workers(store):
    check_in(store, LARGE)
    dataset = parsed(store, uploaded(store), columns=10)

    assert "no gpu worker is up" in submit(store, dataset, pool="gpu").waiting
    assert Lines(store, "cpu", TASKS, 64 * GIB).waiting() == []
    store.settings = store.settings.model_copy(update={"gpu": False})
    for fields in ({"pool": "gpu"}, {"pool": "cluster", "device": "gpu"}):
        with pytest.raises(InputError, match="no gpu pool"):
            submit(store, dataset, **fields)


def test_ranks_go_to_hosts_with_the_memory_and_the_device(store):
    plain = cluster.Host("plain", "", "shared", 4, Offer(4, 64 * GIB))
    with store.database.write() as db:
        cluster.check_in(db, plain, 600)
    dataset = parsed(store, uploaded(store))
    on_cluster = {"pool": "cluster", "solver": {"method": "lbfgs"}}
    too_many, *fitting = (
        submit(store, dataset, nodes=nodes, device=device, **on_cluster)
        for nodes, device in ((3, "gpu"), (2, "gpu"), (3, "cpu"))
    )

    with store.database.write() as db:
        cluster.check_in(db, replace(plain, id="gpu", offer=Offer(4, MIB, (Gpu("any", 3 * GIB),))), 600)
        cluster.allocate(db, 60)
        seated = [[seat.job_id for seat in cluster.seats_of(db, host)] for host in ("gpu", "plain")]

    assert seated == [[job.id] * job.nodes for job in fitting]
    assert (
        "3 nodes with a GPU of 1.00 GiB each, but the cluster has 2" in jobs.get(store, too_many.id).waiting
    )
    with pytest.raises(InputError, match=r"1\.00 GiB of GPU memory on each node, .* 1\.00 GiB for each"):
        submit(store, dataset, nodes=3, device="gpu", **on_cluster)


@pytest.mark.parametrize(("columns", "nodes", "starts"), [(10, 16, True), (2000, 4, True), (2000, 8, False)])
def test_ranks_that_share_a_small_host_start_or_are_refused(store, columns, nodes, starts):
    with store.database.write() as db:
        cluster.check_in(db, cluster.Host("small", "", "own", 16, Offer(2, 256 * MIB)), 600)
    dataset = parsed(store, uploaded(store), columns=columns)

    if not starts:
        with pytest.raises(InputError, match="with nodes = 8 the cluster has 32 MiB for each"):
            submit(store, dataset, pool="cluster", nodes=nodes)
        return
    job = submit(store, dataset, pool="cluster", nodes=nodes)
    with store.database.write() as db:
        cluster.allocate(db, 60)
    assert jobs.get(store, job.id).state == State.RUNNING


@pytest.mark.parametrize(
    ("cores", "given", "slots"),
    [(1, {}, 2), (16, {}, 4), (256, {}, 8), (6, {"threads": 1}, 6), (16, {"concurrency": 1}, 1)],
)
def test_a_worker_has_slots_by_its_cores(monkeypatch, cores, given, slots):
    monkeypatch.setattr(machine, "cores", lambda: cores)
    assert resources.slots(Settings(**given)) == slots


def test_a_job_has_all_the_cores_whenever_it_is_alone():
    cores, first, second = resources.Cores(8), SimpleNamespace(name=1), SimpleNamespace(name=2)
    with cores.shared_with(first):
        assert first.cores == 8
        with cores.shared_with(second):
            assert (first.cores, second.cores) == (4, 4)
        assert first.cores == 8
