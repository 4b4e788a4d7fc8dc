"""The cluster pool's hosts, and which of their nodes each job holds.

A job gets all its nodes in the transaction that claims it, or none, so two jobs cannot each hold what
the other waits for. A rank counts only while its attempt is running, so no node is ever given back:
whatever ends the attempt frees them all.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, and_, delete, exists, func, insert, select, update

from optserve_store import checkpoints, datasets, leases, turns
from optserve_store.changes import announce
from optserve_store.database import Now
from optserve_store.tables import State, hosts, jobs, ranks

POOL = "cluster"  # Also the notice that wakes the hosts.

_LOCK = 0x6F7074636C75
_CURRENT = and_(ranks.c.job_id == jobs.c.id, ranks.c.attempt == jobs.c.attempt, jobs.c.state == State.RUNNING)
_ALIVE = hosts.c.expires_at > Now()


@dataclass(frozen=True)
class Host:
    """One worker. Its ranks can reach those of the hosts that have the same `network`."""

    id: str
    name: str
    network: str
    nodes: int


@dataclass(frozen=True)
class Seat:
    """One rank of one attempt."""

    job_id: str
    attempt: int
    rank: int

    @property
    def row(self) -> ColumnElement[bool]:
        return and_(*(ranks.c[name] == value for name, value in vars(self).items()))


def check_in(db: Connection, host: Host, seconds: float) -> None:
    """Offer the host's nodes for this much longer."""
    values = vars(host) | {"expires_at": Now() + seconds}
    if not db.execute(update(hosts).where(hosts.c.id == host.id).values(values)).rowcount:
        db.execute(insert(hosts).values(values))
        announce(db, POOL)


def check_out(db: Connection, host_id: str | None) -> None:
    """Withdraw a host, or with None, all of them."""
    db.execute(delete(hosts) if host_id is None else delete(hosts).where(hosts.c.id == host_id))
    announce(db, POOL)


def take_turn(db: Connection) -> bool:
    """Become, until the commit, the only one who may `rescue` and `allocate`; unless another is."""
    if db.dialect.name == "sqlite":
        return True
    if not db.scalar(select(func.pg_try_advisory_xact_lock(_LOCK))):
        return False
    # With an id, this transaction can be ended if we vanish. Nor may it wait for one whose host has.
    db.execute(select(func.txid_current(), func.set_config("lock_timeout", "1s", True)))
    return True


def has_lost_host(db: Connection) -> bool:
    return bool(db.scalar(select(exists().where(~_ALIVE))))


def rescue(db: Connection, own_id: str) -> list[tuple[str, str]]:
    """End the attempts that cannot go on, and return each job's id with the cause."""
    present = exists().where(hosts.c.id == ranks.c.host_id, _ALIVE).correlate(ranks)
    lost = exists().where(_CURRENT, ranks.c.host_id != own_id, ~present)
    # Ranks that wait for a slow one are no fault. If all of them wait, nothing will ever arrive.
    all_stuck = ~exists().where(_CURRENT, ~ranks.c.stuck)
    rescued: list[tuple[str, str]] = []
    for fault, cause in (
        (lost, "a host stopped answering"),
        (all_stuck, "its ranks could not reach one another; check their network, and that hosts are alike"),
    ):
        rescued += [(id, cause) for id in leases.take_back(db, jobs, cause, jobs.c.pool == POOL, fault)]
    db.execute(delete(ranks).where(~exists().where(_CURRENT)))
    in_use = exists().where(ranks.c.host_id == hosts.c.id)
    db.execute(delete(hosts).where(~_ALIVE, ~in_use, hosts.c.id != own_id))
    return rescued


def allocate(db: Connection, lease_seconds: float) -> None:
    """Start the jobs that fit, in order of arrival.

    None overtakes one that only waits for busy nodes, or small jobs could hold a large one up for good.
    One that is larger than the cluster holds up nothing.
    """
    alive = db.execute(select(hosts).where(_ALIVE).order_by(hosts.c.id)).all()
    busy = Counter(db.scalars(select(ranks.c.host_id).where(_CURRENT)))
    first = leases.next_in_line(jobs, POOL, ~datasets.BEING_PARSED, jobs.c.nodes <= _capacity(alive))
    first = first.where(turns.is_due())
    while job := db.execute(
        first.add_columns(jobs.c.nodes, jobs.c.timed).with_for_update(skip_locked=True)
    ).first():
        if turns.must_wait(db, POOL, job.timed) or not (chosen := _place(job.nodes, alive, busy)):
            return
        row = leases.claim(db, jobs, select(jobs.c.id).where(jobs.c.id == job.id), lease_seconds)
        assert row is not None, "we hold its lock"
        seats = [vars(Seat(job.id, row["attempt"], rank)) | {"host_id": id} for rank, id in enumerate(chosen)]
        db.execute(insert(ranks), seats)
        busy.update(chosen)
        if row["attempt"] > 1:
            checkpoints.rewind(db, row)
        announce(db, POOL)


def _networks(alive: Sequence[Row[Any]]) -> list[list[Row[Any]]]:
    networks = defaultdict(list)
    for host in alive:
        networks[host.network].append(host)
    return list(networks.values())


def _capacity(alive: Sequence[Row[Any]]) -> int:
    return max((sum(host.nodes for host in network) for network in _networks(alive)), default=0)


def _place(count: int, alive: Sequence[Row[Any]], busy: Counter[str]) -> list[str]:
    """A host for each rank, the least busy first: the point of many nodes is many hosts' memory and cores."""
    for network in _networks(alive):
        free = sorted((load, host.id) for host in network for load in range(busy[host.id], host.nodes))
        if len(free) >= count:
            return sorted(id for _, id in free[:count])
    return []


def shortage(db: Connection, count: int) -> str | None:
    """Why a job of this many nodes could not start even on an idle cluster."""
    alive = db.execute(select(hosts).where(_ALIVE)).all()
    if count <= (capacity := _capacity(alive)):
        return None
    apart = " that can reach one another (see OPTSERVE_CLUSTER_INTERFACE)" * (len(_networks(alive)) > 1)
    return (
        f"the job asks for {count} nodes, but the cluster has {capacity or 'none'}{apart}; it waits until "
        "more are started with `optserve worker --pool cluster`, or you can cancel it and ask for fewer"
    )


def seats_of(db: Connection, host_id: str) -> list[Seat]:
    query = select(ranks.c.job_id, ranks.c.attempt, ranks.c.rank).where(_CURRENT, ranks.c.host_id == host_id)
    return [Seat(*row) for row in db.execute(query.order_by(ranks.c.job_id, ranks.c.rank))]


def report(db: Connection, seat: Seat, **values: Any) -> None:
    """Set a rank's `ports`, at which the others can join it, or whether it is `stuck`."""
    db.execute(update(ranks).where(seat.row).values(values))


def ports(db: Connection, seat: Seat) -> list[list[str]] | None:
    """Every rank's ports, once all have given theirs."""
    attempt = ranks.c.job_id == seat.job_id, ranks.c.attempt == seat.attempt
    if db.scalar(select(exists().where(*attempt, ranks.c.ports.is_(None)))):
        return None
    return list(db.scalars(select(ranks.c.ports).where(*attempt).order_by(ranks.c.rank))) or None
