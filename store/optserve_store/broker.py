"""Wakes workers. A message says only "this pool has work"; the database says what the work is."""

import logging
from typing import Any

from celery import Celery
from kombu.exceptions import OperationalError
from kombu.transport import memory

from optserve_store.errors import SetupError

log = logging.getLogger(__name__)

WAKE_TASK = "optserve.wake"
EMBEDDED_URL = "memory://"

# With the defaults, a frozen Redis holds a request for over 20 seconds.
_IMPATIENT = {"socket_timeout": 0.3, "socket_connect_timeout": 0.3, "max_retries": 0}


def queue_name(pool: str) -> str:
    return f"optserve.{pool}"


def celery_app(url: str, **config: Any) -> Celery:
    if url == EMBEDDED_URL:
        config["broker_transport"] = f"{__name__}:{BlockingTransport.__name__}"
        url += "localhost"  # Kombu warns when it has no host, though this transport uses none.
    elif not url.startswith(("redis://", "rediss://")):
        raise SetupError("OPTSERVE_BROKER_URL must look like redis://:password@host:6379/0")
    app = Celery("optserve", broker=url, set_as_current=False)
    app.conf.update(task_ignore_result=True, accept_content=["json"], **config)
    return app


class Broker:
    def __init__(self, url: str) -> None:
        self._app = celery_app(url, task_publish_retry=False, broker_transport_options=_IMPATIENT)

    def wake(self, pool: str) -> None:
        """Never fails: the work is already in the database, where the rescuer will find it."""
        try:
            self._app.send_task(WAKE_TASK, queue=queue_name(pool), ignore_result=True)
        except OperationalError as error:
            log.warning("The broker is not answering (%s); work will start a little later", error)


class BlockingChannel(memory.Channel):
    def _get(self, queue: str, timeout: float | None = None) -> Any:
        return self._queue_for(queue).get(timeout=1)


class BlockingTransport(memory.Transport):
    """Celery's `memory://`, waiting on its queue. Polling it costs either latency or idle CPU."""

    Channel = BlockingChannel
    polling_interval = None
