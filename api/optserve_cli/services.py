"""The long-running commands: `serve`, `api` and `worker`."""

import logging
import shlex
import signal
import socket
import sys
import threading
import time
from contextlib import ExitStack, nullcontext
from pathlib import Path

import typer

from optserve_api.dashboard.links import sign_in_link
from optserve_api.server import Server, listen
from optserve_cli import replicas
from optserve_cli.demo import run_demo
from optserve_cli.home import Home
from optserve_migrations import require_current, upgrade
from optserve_store import cluster, logs, pools, tallies
from optserve_store.settings import Settings
from optserve_store.store import Store
from optserve_worker import gpus, rescuer
from optserve_worker.cluster import network
from optserve_worker.cluster.host import hosting
from optserve_worker.worker import assisting, running

log = logging.getLogger("optserve_cli")

LOCAL_NODES = 16
_SIGNAL_SECONDS = 0.1


def serve(host: str, port: int, path: Path | None, demo: bool) -> None:
    given, home = _prepare_process(log_format="text", log_level="warning"), Home(path)
    with home.occupied(), listen(host, port) as listener:
        settings, has_ranks = home.complete(given), network.is_installed()
        devices = gpus.if_any(settings)
        if given.database_url is None:  # No other host can add to the local ranks and devices.
            own = {"max_nodes": _local_nodes(given) if has_ranks else 0, "gpu": bool(devices)}
            settings = settings.model_copy(update=own)
        store = Store(settings)
        upgrade(store.database)
        if given.database_url is None:
            # We hold the home's lock, so whoever was running these is gone.
            rescuer.rescue(store.database, overdue_only=False)
            with store.database.write() as db:
                pools.forget_all(db)
        ranks = hosting(store, _local_nodes(given), devices, local=True) if has_ranks else nullcontext()
        on_gpus = running(store, "gpu", devices) if devices else nullcontext()
        with tallies.sharing(store.database), running(store, "cpu"), on_gpus, ranks:
            server, url = Server(store), _address(listener)
            home.publish(url)
            for device in devices:
                typer.echo(f'Jobs with "pool": "gpu" run on {device}.')
            _greet(store, url, home, key_is_given=given.api_key is not None)
            if demo:
                threading.Thread(target=run_demo, args=(store, url), daemon=True).start()
            server.run([listener])


def _local_nodes(given: Settings) -> int:
    return given.max_nodes if "max_nodes" in given.model_fields_set else LOCAL_NODES


def api(host: str, port: int, processes: int) -> None:
    store = _deployed_store()
    with listen(host, port) as listener:
        log.info("optserve is at %s", _address(listener))
        if processes == 1:
            _answer(listener, store)
        else:
            store.database.engine.dispose()
            replicas.run(processes, _answer, listener)


def _answer(listener: socket.socket, store: Store | None = None) -> None:
    store = store or _deployed_store()
    with tallies.sharing(store.database):
        Server(store).run([listener])


def worker(pool: str) -> None:
    store = _deployed_store()
    count = store.settings.concurrency
    with ExitStack() as stack:
        stack.enter_context(tallies.sharing(store.database))
        if pool == cluster.POOL:
            used = stack.enter_context(hosting(store, count, gpus.if_any(store.settings)))
            alone = ", which no other host can reach; see OPTSERVE_CLUSTER_INTERFACE" * used.is_loopback
            log.info("optserve worker is offering %d cluster nodes on %s%s", count, used.interface, alone)
        else:
            stack.enter_context(running(store, pool, gpus.find() if pool == "gpu" else ()))
        if pool != "cpu":
            stack.enter_context(assisting(store))
        while True:  # A signal may come to any thread, and its handler runs only once this one wakes.
            time.sleep(_SIGNAL_SECONDS)


def _deployed_store() -> Store:
    store = Store(_prepare_process(log_format="json", log_level="info"))
    require_current(store.database)
    return store


def _prepare_process(log_format: str, log_level: str) -> Settings:
    """The arguments are the defaults of those settings."""
    given = Settings.from_environment()
    logs.configure(given.log_format or log_format, given.log_level or log_level)
    # Leaving by an exception runs the blocks that hand work back and end the solver processes.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    return given


def _address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _greet(store: Store, url: str, home: Home, *, key_is_given: bool) -> None:
    # The key itself is never printed, since this output often ends up in a log.
    key = "$OPTSERVE_API_KEY" if key_is_given else f"$(cat {shlex.quote(str(home.key_file))})"
    elsewhere = "" if home.path == Home(None).path else f" --home {shlex.quote(str(home.path))}"
    typer.echo(
        f"optserve is at {url} (API reference: {url}/docs). Ctrl-C stops it.\n"
        f"Open the dashboard (the link signs you in, once): {sign_in_link(store, url)}\n"
        f"The API key is in {'OPTSERVE_API_KEY' if key_is_given else home.key_file}. Try:\n\n"
        f"  optserve submit FILE --loss logistic --l2 1e-4{elsewhere}\n"
        f'  curl -H "Authorization: Bearer {key}" {url}/v1/jobs\n'
    )
