"""Runs the API under uvicorn."""

import socket

import uvicorn

from optserve_api.app import create_app
from optserve_store.errors import SetupError
from optserve_store.store import Store

# For uploads in flight. Requests that are only waiting are answered at once.
SHUTDOWN_SECONDS = 3
# Longer than clients and proxies keep an idle connection, so that none is closed as it is reused.
KEEP_ALIVE_SECONDS = 75


def listen(host: str, port: int) -> socket.socket:
    """Bind now, so that a busy port is reported before anything else starts."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise SetupError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another --port or --host"
        ) from None


class Server(uvicorn.Server):
    def __init__(self, store: Store) -> None:
        app = create_app(store)
        self._waiters = app.state.waiters
        # `Watched` logs requests, without the query strings that uvicorn would.
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            # httptools drops the body of a request that offers HTTP/2, as Java's client does by default.
            http="h11",
            ws="none",
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._waiters.release_all()
        await super().shutdown(sockets)
