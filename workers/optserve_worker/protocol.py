"""What a worker and its solver process say to each other.

Messages are pickled, which is sound here: both ends are this program, and nothing else can reach them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from optserve.data import Roles
from optserve.methods.base import Solver
from optserve.models.base import Model
from optserve.spec import Stop
from optserve_store.blobs import Blobs

if TYPE_CHECKING:
    from optserve_worker.child.pulse import Pulse
    from optserve_worker.child.shelf import Shelf

# How often a solve reports, and a worker renews its lease and looks for a cancellation.
BEAT_SECONDS = 0.2


@dataclass(frozen=True)
class Setup:
    storage_url: str
    cache: str
    threads: int | None
    max_iterate_bytes: int
    lease_seconds: float
    node_seconds: float
    warms_up: bool
    device: str  # The one to warm up for.


@dataclass(frozen=True)
class Share:
    """What makes a solve one rank's share of a cluster job."""

    rank: int
    size: int
    partition: str
    threads: int


@dataclass(frozen=True)
class Saving:
    """What a solve goes on from, and where it puts its checkpoints."""

    prefix: str
    seconds: float  # The least between two.
    resume: str | None = None  # The blob of an earlier attempt's checkpoint.
    inherited: bytes | None = None  # The state of the job that this one continues.


@dataclass(frozen=True)
class Solve:
    arrays: str
    roles: Roles
    model: Model
    method: Solver
    seed: int
    start: dict[str, Any] | None
    stop: Stop
    warnings: list[str]
    sent_at: float
    relatedness: bool = False
    device: str = "cpu"
    timed: bool = False  # A run of a comparison.
    share: Share | None = None
    saving: Saving | None = None
    index: str = ""  # The prefix for the index, if the kind builds one.


@dataclass(frozen=True)
class Cancel:
    """Stop the present solve at its next iteration."""


@dataclass(frozen=True)
class Pause:
    """Store a checkpoint now, since the process is about to be ended."""


@dataclass(frozen=True)
class Cores:
    """From now on, keep at most so many cores busy."""

    count: int


@dataclass(frozen=True)
class Ports:
    """Where the other ranks can join this one."""

    names: list[str]


@dataclass(frozen=True)
class Join:
    """Every rank's ports, in order of rank."""

    ports: list[list[str]]


@dataclass(frozen=True)
class Ping:
    """Sent to a rank at every beat. One that goes a whole lease without it exits."""


@dataclass(frozen=True)
class Pong:
    stuck: bool  # It has long been waiting for the other ranks.


@dataclass
class Batch:
    """The part of a trace that has built up since the last one."""

    metrics: list[tuple[int, float, float | None, float | None, dict[str, float]]] = field(
        default_factory=list
    )
    bounds: list[float | None] = field(default_factory=list)  # One for each metric.
    iterates: dict[int, bytes] = field(default_factory=dict)
    labels: tuple[bytes, bytes] | None = None  # The features' names, and their encoder.
    progress: dict[str, Any] | None = None
    checkpoint: tuple[int, str] | None = None  # Its iteration and its blob.
    path: dict[int, bytes] = field(default_factory=dict)  # The packed points of a job's path.
    state: bytes | None = None  # The one that the job stopped in.
    is_compiling: bool = False  # Told only once the solve has been cancelled.


@dataclass(frozen=True)
class Done:
    """A dataset's description or a job's result. A job's last batch rides along, to save a commit."""

    value: dict[str, Any]
    batch: Batch = field(default_factory=Batch)


@dataclass(frozen=True)
class Refused:
    """The input is at fault, so trying again would not help."""

    cause: str


@dataclass(frozen=True)
class Crashed:
    cause: str
    is_outage: bool = False  # The fault was that of storage, and the process is sound.


STORAGE_FAILED = Crashed("the server's file storage failed; the worker's log has the details", is_outage=True)


@dataclass(frozen=True)
class Desk:
    """What the solver process has at hand for a request."""

    setup: Setup
    blobs: Blobs
    shelf: "Shelf"
    send: Callable[[Batch], None]
    cancelled: Callable[[], bool]
    pausing: Callable[[], bool]
    pulse: "Pulse"


class Errand(ABC):
    """A request that says itself how it is carried out. `run` is called in the solver process."""

    @abstractmethod
    def run(self, desk: Desk) -> Done: ...


Request = Solve | Errand
Reply = Batch | Ports | Pong | Done | Refused | Crashed
