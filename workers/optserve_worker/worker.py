"""A whole worker: solver processes, the Celery consumer that wakes them, and the rescuer."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from celery import Celery, Task
from celery.worker import WorkController

from optserve_store import pools
from optserve_store.broker import EMBEDDED_URL, WAKE_TASK, celery_app, queue_name
from optserve_store.offers import Gpu, in_words
from optserve_store.store import Store
from optserve_worker import rescuer
from optserve_worker.heartbeat import beating
from optserve_worker.slots import Slots

log = logging.getLogger(__name__)


@contextmanager
def running(store: Store, pool: str, devices: Sequence[Gpu] = ()) -> Iterator[None]:
    """Work in background threads during the block, and hand back what is unfinished after it.

    In the gpu pool, each of the `devices` is a worker with one slot.
    """
    if pool == pools.GPU:
        groups = [Slots.on_gpu(store, devices, position) for position in range(len(devices))]
    else:
        groups = [Slots.on_cpu(store)]
    with _patrolled(groups), ExitStack() as stack:
        # A daemon: the consumer holds only wake-up calls, so there is nothing to wait for at exit.
        threading.Thread(target=_consumer(groups).start, name="optserve-celery", daemon=True).start()
        for slots in groups:
            stack.enter_context(beating(slots))
            offer = slots.offer
            means = offer.devices[0] if devices else f"{offer.cores} cores with {in_words(offer.memory)}"
            log.info("optserve worker is taking %s jobs, %d at a time, on %s", slots.pool, slots.count, means)
        yield


@contextmanager
def assisting(store: Store) -> Iterator[None]:
    """Rescue work, and do the brief work that no cpu worker takes, so that another pool can stand alone."""
    with _patrolled([Slots.for_brief_work(store)]):
        yield


@contextmanager
def _patrolled(groups: Sequence[Slots]) -> Iterator[None]:
    try:
        for slots in groups:
            threading.Thread(
                target=rescuer.patrol, args=(slots,), name="optserve-rescuer", daemon=True
            ).start()
        yield
    finally:
        for slots in groups:  # All begin to hand back at once.
            slots.stopping.set()
        for slots in groups:
            slots.stop()


def _consumer(groups: Sequence[Slots]) -> WorkController:
    store = groups[0].store
    app = celery_app(
        store.broker_url,
        task_default_queue=queue_name(groups[0].pool),
        # Acknowledging late, with one message a slot, leaves a busy worker's messages to idle ones.
        # The embedded broker has one consumer, and would pause for its acknowledgements.
        worker_prefetch_multiplier=0 if store.broker_url == EMBEDDED_URL else 1,
        # Keeps acknowledgements out of Redis. One that failed there would hold its slot for good.
        broker_transport_options={"ack_emulation": False, "socket_keepalive": True},
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_remote_control=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
    )

    count = sum(slots.count for slots in groups)
    threads = ThreadPoolExecutor(count, "optserve-slot")

    def strategy(task: "Task[[], None]", _: Celery, consumer: Any) -> Callable[..., None]:
        """Celery's own tracks a task's state and arguments, which takes longer than claiming a job."""

        def receive(_message: object, _body: object, acknowledge: Callable[..., None], *_: object) -> None:
            # A call that comes while the interpreter exits finds no threads. A rescuer will see to its work.
            with suppress(RuntimeError):
                called = threads.submit(task.run)
                called.add_done_callback(lambda _: acknowledge(log, consumer.connection_errors))

        return receive

    @app.task(name=WAKE_TASK, shared=False, Strategy=staticmethod(strategy))
    def wake() -> None:
        # A device that is too small for the job leaves it to the next.
        for slots in [slots for slots in groups if slots.has_room()] or groups[:1]:
            slots.drain()

    return WorkController(
        app=app,
        pool="threads",
        concurrency=count,
        without_heartbeat=True,
        without_mingle=True,
        without_gossip=True,
    )
