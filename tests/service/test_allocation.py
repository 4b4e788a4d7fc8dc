"""How the database hands out nodes and keeps checkpoints, with no process running."""

from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import select

from optserve_store import checkpoints, cluster, jobs, leases, rows, tables, trace
from optserve_store.cluster import Host, Seat
from optserve_store.leases import Lease
from optserve_store.store import Store


def enqueue(store: Store, nodes: int) -> str:
    spec = {"problem": {"kind": "linear"}}
    values = {"dataset_id": "none", "spec": spec, "spec_version": 1, "pool": "cluster", "nodes": nodes}
    return rows.create(store.database, tables.jobs, None, id=rows.new_id("job"), **values)["id"]


def offer(store: Store, seconds: float = 60, network: str = "shared", **nodes: int) -> None:
    with store.database.write() as db:
        for id, count in nodes.items():
            cluster.check_in(db, Host(id, id, network, count), seconds)


def dispatch(store: Store) -> dict[str, str]:
    """One host's turn. Gives the hosts of each running job, in order of rank."""
    placed: dict[str, str] = {}
    with store.database.write() as db:
        if cluster.take_turn(db):
            cluster.rescue(db, "own")
            cluster.allocate(db, 60)
        for rank in db.execute(select(tables.ranks).order_by(tables.ranks.c.rank)):
            placed[rank.job_id] = placed.get(rank.job_id, "") + rank.host_id
    return placed


def lease_of(store: Store, id: str) -> Lease:
    return Lease(tables.jobs, id, jobs.get(store, id).attempt, 60)


def test_racing_hosts_give_a_job_all_its_nodes_or_none(store: Store) -> None:
    offer(store, a=2, b=2, c=1)
    ids = [enqueue(store, 3) for _ in range(4)]

    for id in ids:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(dispatch, [store] * 8))
        assert dispatch(store) == {id: "abc"}
        jobs.remove(store, id)


def test_small_jobs_do_not_overtake_a_large_one_unless_it_can_never_fit(store: Store) -> None:
    offer(store, a=2, b=2)
    too_large, running, large, small = (enqueue(store, nodes) for nodes in (5, 2, 3, 1))

    assert dispatch(store) == {running: "ab"}
    assert "asks for 5 nodes, but the cluster has 4" in jobs.get(store, too_large).waiting
    assert jobs.get(store, large).waiting is None
    jobs.remove(store, running)
    assert dispatch(store) == {large: "aab", small: "b"}


def test_a_job_stays_within_one_network(store: Store) -> None:
    offer(store, a=1, b=1)
    offer(store, network="loopback of c", c=1)
    too_large, pair = enqueue(store, 3), enqueue(store, 2)

    assert dispatch(store) == {pair: "ab"}
    assert "has 2 that can reach one another" in jobs.get(store, too_large).waiting


def test_an_attempt_ends_when_a_host_is_missing_or_every_rank_is_stuck(store: Store) -> None:
    offer(store, a=1, b=1, c=1)
    id = enqueue(store, 2)
    assert dispatch(store) == {id: "ab"}

    offer(store, seconds=-1, b=1)
    assert dispatch(store) == {id: "ac"}

    for rank, attempt in ((0, 2), (1, 3)):
        with store.database.write() as db:
            cluster.report(db, Seat(id, 2, rank), stuck=True)
        dispatch(store)
        assert jobs.get(store, id).attempt == attempt


def test_only_a_whole_set_of_checkpoints_is_resumed(store: Store) -> None:
    offer(store, a=2)
    id = enqueue(store, 2)
    dispatch(store)
    old = lease_of(store, id)
    with store.database.write() as db:
        leases.renew(db, old, progress={"iteration": 9, "lower_bound": None})
        trace.add_metrics(db, id, [(k, k, 1.0, 1.0, {}) for k in range(10)])
        saves = (2, 0), (2, 1), (5, 0), (5, 1), (8, 0)
        replaced = [checkpoints.add(db, old, rank, 2, k, f"{k}-{rank}") for k, rank in saves]
        assert replaced == [[], [], [], ["2-1"], ["2-0"]]
        leases.hand_back(db, old)

    dispatch(store)

    new = lease_of(store, id)
    with store.database.write() as db:
        checkpoints.add(db, old, 1, 2, 8, "late")
        assert [checkpoints.to_resume(db, new, rank) for rank in (0, 1)] == ["5-0", "5-1"]
        assert len(trace.metrics_page(db, id, 100, -1).items) == 6
    assert jobs.get(store, id).progress["iteration"] == 5
