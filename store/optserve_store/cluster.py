"""The cluster pool's hosts, and which of their nodes each job holds.

A job gets all its nodes in the transaction that claims it, or none, so two jobs cannot each hold what
the other waits for. A rank counts only while its attempt is running, so no node is ever given back:
whatever ends the attempt frees them all.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Dialect,
    and_,
    bindparam,
    delete,
    exists,
    func,
    insert,
    or_,
    select,
    update,
)

from optserve_store import checkpoints, datasets, leases, turns
from optserve_store.changes import announce
from optserve_store.database import Now
from optserve_store.offers import Offer, in_words
from optserve_store.pools import CLUSTER
from optserve_store.queues import Line, Queue
from optserve_store.tables import State, hosts, jobs, ranks

POOL = CLUSTER  # Also the notice that wakes the hosts.

_LOCK = 0x6F7074636C75
_CURRENT = and_(ranks.c.job_id == jobs.c.id, ranks.c.attempt == jobs.c.attempt, jobs.c.state == State.RUNNING)
_ALIVE = hosts.c.expires_at > Now()
_BY_ID = select(jobs.c.id).where(jobs.c.id == bindparam("wanted"))
_NEED = func.coalesce(jobs.c.spec["device"].as_string(), "cpu"), jobs.c.nodes, func.coalesce(jobs.c.memory, 0)


@dataclass(frozen=True)
class Host:
    """One worker. Its ranks can reach those of the hosts that have the same `network`."""

    id: str
    name: str
    network: str
    nodes: int
    offer: Offer = Offer()


class Need(NamedTuple):
    device: str
    nodes: int
    memory: int  # Of each node, on that device.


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
    values = vars(host) | {"offer": host.offer.to_json(), "expires_at": Now() + seconds}
    if not db.execute(update(hosts).where(hosts.c.id == host.id).values(values)).rowcount:
        db.execute(insert(hosts).values(values))
        announce(db, POOL)


def check_out(db: Connection, host_id: str) -> None:
    db.execute(delete(hosts).where(hosts.c.id == host_id))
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


def allocate(db: Connection, lease_seconds: float, quota: int | None = None) -> None:
    """Start the jobs that fit, in the queue's order. `quota` is the server's.

    None overtakes one that only waits for busy nodes, or small jobs could hold a large one up for good.
    One that is larger than the cluster holds up nothing.
    """
    alive, too_large = _alive(db), tuple[Need, ...]()
    held = defaultdict[str, list[Need]](list)
    for host_id, *own in db.execute(select(ranks.c.host_id, *_NEED).where(_CURRENT)):
        held[host_id].append(Need(*own))
    most = sum(host.nodes for host in alive)
    while heads := (queue := _queue(db.dialect, most, too_large, quota)).heads(db):
        head = heads[0]
        if (found := db.execute(select(*_NEED).where(jobs.c.id == head.id)).first()) is None:
            continue
        if not _place(need := Need(*found), alive, {}):
            too_large += (need,)
            continue
        if turns.must_wait(db, POOL, head.line.is_timed) or not (chosen := _place(need, alive, held)):
            return
        if (row := queue.claim(db, head, _BY_ID, lease_seconds, wanted=head.id)) is None:
            return
        seats = [
            vars(Seat(head.id, row["attempt"], rank)) | {"host_id": id} for rank, id in enumerate(chosen)
        ]
        db.execute(insert(ranks), seats)
        for id in chosen:
            held[id].append(need)
        if row["attempt"] > 1:
            checkpoints.rewind(db, row)
        announce(db, POOL)


@lru_cache
def _queue(dialect: Dialect, most: int, too_large: tuple[Need, ...], quota: int | None) -> Queue:
    """Of the jobs that ask for at most so many nodes, and for less than each need that is too large."""
    device, nodes, memory = _NEED
    smaller = (or_(device != need.device, nodes < need.nodes, memory < need.memory) for need in too_large)
    ready = leases.next_in_line(jobs, POOL, ~datasets.BEING_PARSED, turns.is_due(), nodes <= most, *smaller)
    lines = [Line(jobs, ready.where(jobs.c.timed == timed), timed) for timed in (False, True)]
    return Queue(dialect, POOL, lines, quota)


def _alive(db: Connection) -> list[Host]:
    found = db.execute(select(hosts).where(_ALIVE).order_by(hosts.c.id))
    return [Host(row.id, row.name, row.network, row.nodes, Offer.from_json(row.offer)) for row in found]


def _free(need: Need, alive: Sequence[Host], held: Mapping[str, list[Need]]) -> list[list[str]]:
    """In each network, a host's id for each further rank that it could take, the least busy first."""
    networks = defaultdict[str, list[tuple[int, str]]](list)
    for host in (host for host in alive if host.offer.most(need.device) >= max(need.memory, 1)):
        own = held.get(host.id, [])
        room = host.offer.total(need.device) - sum(each.memory for each in own if each.device == need.device)
        most = min(host.nodes, len(own) + room // max(need.memory, 1))
        networks[host.network] += [(load, host.id) for load in range(len(own), most)]
    return [[id for _, id in sorted(free)] for free in networks.values()]


def _place(need: Need, alive: Sequence[Host], held: Mapping[str, list[Need]]) -> list[str]:
    """A host for each rank, spread out: the point of many nodes is many hosts' memory and cores."""
    enough = (free for free in _free(need, alive, held) if len(free) >= need.nodes)
    return sorted(next(enough, [])[: need.nodes])


def shortage(db: Connection, nodes: int, device: str = "cpu", memory: int = 0) -> str | None:
    """Why such a job could not start even on an idle cluster."""
    alive, need = _alive(db), Need(device, nodes, memory)
    networks = _free(need, alive, {})
    if need.nodes <= (capacity := max(map(len, networks), default=0)):
        return None
    kind = " with a GPU" * (need.device == "gpu")
    if _place(need._replace(memory=0), alive, {}):
        kind += f" of {in_words(need.memory)} each"
    apart = " that can reach one another (see OPTSERVE_CLUSTER_INTERFACE)" * (len(networks) > 1)
    return (
        f"the job asks for {nodes} nodes{kind}, but the cluster has {capacity or 'none'}{apart}; it waits "
        "until more are started with `optserve worker --pool cluster`, or you can cancel it and ask for fewer"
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
