"""A whole worker: solver processes, the Celery consumer that wakes them, and the rescuer."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from celery.concurrency.thread import TaskPool
from celery.worker import WorkController

from optserve_store.broker import EMBEDDED_URL, WAKE_TASK, celery_app, queue_name
from optserve_store.store import Store
from optserve_worker import rescuer
from optserve_worker.heartbeat import beating
from optserve_worker.slots import Slots


@contextmanager
def running(store: Store, pool: str) -> Iterator[None]:
    """Work in background threads during the block, and hand back what is unfinished after it."""
    slots = Slots(store, pool)
    try:
        # Daemons: the consumer holds only wake-up calls, so there is nothing to wait for at exit.
        threading.Thread(target=_consumer(slots).start, name="optserve-celery", daemon=True).start()
        threading.Thread(target=rescuer.patrol, args=(slots,), name="optserve-rescuer", daemon=True).start()
        with beating(store, pool):
            yield
    finally:
        slots.stop()


@contextmanager
def parsing(store: Store) -> Iterator[None]:
    """Rescue work, and parse the datasets that no other worker takes, so that a pool can stand alone."""
    slots = Slots(store, "cpu", only_parse=True)
    try:
        threading.Thread(target=rescuer.patrol, args=(slots,), name="optserve-rescuer", daemon=True).start()
        yield
    finally:
        slots.stop()


class _Threads(TaskPool):
    def on_apply(self, *args: Any, **kwargs: Any) -> Any:
        # A call that comes while the interpreter exits finds no executor. Any rescuer will see to its work.
        with suppress(RuntimeError):
            return super().on_apply(*args, **kwargs)


def _consumer(slots: Slots) -> WorkController:
    store = slots.store
    app = celery_app(
        store.broker_url,
        task_default_queue=queue_name(slots.pool),
        # Acknowledging late, with one message a slot, leaves a busy worker's messages to idle ones.
        # The embedded broker has one consumer, and would pause for its acknowledgements.
        task_acks_late=True,
        worker_prefetch_multiplier=0 if store.broker_url == EMBEDDED_URL else 1,
        # Keeps acknowledgements out of Redis. One that failed there would hold its slot for good.
        broker_transport_options={"ack_emulation": False, "socket_keepalive": True},
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_remote_control=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
    )
    app.set_default()  # The pool's threads look tasks up in the default app, and fail silently.

    @app.task(name=WAKE_TASK, shared=False)
    def wake() -> None:
        slots.drain()

    return WorkController(
        app=app,
        pool=_Threads,
        concurrency=store.settings.concurrency,
        without_heartbeat=True,
        without_mingle=True,
        without_gossip=True,
    )
