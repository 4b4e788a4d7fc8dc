"""Refuses work that this server's workers could never run."""

from dataclasses import replace

from optserve import InputError
from optserve_store import pools
from optserve_store.offers import in_words
from optserve_store.planning import Planned
from optserve_store.settings import MIB, Settings
from optserve_store.spec import JobSpec
from optserve_store.store import Store

_FITS_ANYWHERE = 32 * MIB
# An estimate for the host may be this many times too high, so within that the job gets a worker to itself.
_DOUBT = 2


class TooLarge(InputError):
    """No worker has the memory."""


def check_pool(settings: Settings, spec: JobSpec) -> None:
    """Refuse a pool, a device or a number of nodes that this server will never have."""
    if spec.runs_on == "gpu" and not settings.gpu:
        other = "set pool to 'cpu'" if spec.pool == pools.GPU else "leave device out"
        raise InputError(
            f"this server has no gpu pool; {other}, or run it on a machine with an NVIDIA GPU, "
            "with the extra `gpu` installed and OPTSERVE_GPU not set to false",
            field="pool" if spec.pool == pools.GPU else "device",
        )
    if spec.pool != pools.CLUSTER or spec.nodes <= settings.max_nodes:
        return
    if settings.max_nodes == 0:
        advice = "install optserve with the extra `cluster`, or set pool to 'cpu'"
        raise InputError(f"this server has no cluster pool; {advice}", field="pool")
    raise InputError(
        f"the job asks for {spec.nodes:,} nodes, but this server grants at most {settings.max_nodes:,}; "
        "ask for fewer, or have OPTSERVE_MAX_NODES raised",
        field="nodes",
    )


def granted(store: Store, spec: JobSpec, planned: Planned) -> Planned:
    """With the memory to set aside for the work. With no worker to judge by, that is the estimate."""
    if planned.memory * spec.nodes <= _FITS_ANYWHERE:
        return planned
    with store.database.read() as db:
        most = pools.capacity(pools.staff(db, spec.pool, remembered=True), spec.runs_on, spec.nodes)
    if most == 0:
        return planned
    if planned.least_memory <= most * (_DOUBT if spec.runs_on == "cpu" else 1):
        return replace(planned, memory=min(planned.memory, most))
    raise TooLarge(_refusal(spec, in_words(planned.least_memory), in_words(most)), field="pool")


def _refusal(spec: JobSpec, needed: str, most: str) -> str:
    memory, holder = ("memory", "worker") if spec.runs_on == "cpu" else ("GPU memory", "device")
    if spec.pool == pools.CLUSTER:
        return (
            f"this needs about {needed} of {memory} on each node, but with nodes = {spec.nodes:,} the "
            f"cluster has {most} for each; use less data or a leaner method, change nodes, or add {holder}s"
        )
    elsewhere = {
        pools.CPU: "divide the rows with pool 'cluster'",
        pools.GPU: "set pool to 'cpu', divide the rows among GPUs with pool 'cluster' and device 'gpu'",
    }[spec.pool]
    return (
        f"this needs about {needed} of {memory}, but the largest {holder} of the {spec.pool} pool has "
        f"{most}; use less data or a leaner method, {elsewhere}, or start a larger {holder}"
    )
