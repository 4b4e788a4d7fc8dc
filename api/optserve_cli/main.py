"""The command line. Commands import what they need when they run, so that --help is quick."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated

import typer

from optserve_cli import commands, terminal
from optserve_cli.commands import Home
from optserve_cli.faults import explained

# httpx loads a command line of its own if it can, which takes a fifth of the time of one of ours.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They show locals, which hold keys and passwords.
    rich_markup_mode=None,  # Loading Rich would double the time of --help.
)
app.add_typer(commands.app)
keys_app = typer.Typer(no_args_is_help=True, help="Create, list and revoke API keys.")
app.add_typer(keys_app, name="keys")

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]


class Pool(StrEnum):
    CPU = "cpu"
    CLUSTER = "cluster"


@contextmanager
def _for_good() -> Iterator[None]:
    """Hide the block's objects from the collector, which takes seconds over a server's modules."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@app.callback()
def main() -> None:
    """An optimization job server: upload a problem, get a proven optimum back."""


@app.command()
def serve(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    home: Home = None,
    demo: Annotated[
        bool, typer.Option("--demo", help="Also solve a generated example, and compare methods on it.")
    ] = False,
) -> None:
    """Run everything on this machine, with no other service installed."""
    with explained():
        with _for_good():
            from optserve_cli import services
        services.serve(host, port, home, demo)


@app.command()
def api(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[int, typer.Option(min=1, max=256, help="How many processes share the port.")] = 1,
) -> None:
    """Run the HTTP API of a deployment."""
    with explained():
        with _for_good():
            from optserve_cli import services
        services.api(host, port, workers)


@app.command()
def worker(pool: Annotated[Pool, typer.Option(help="Whose jobs to take.")] = Pool.CPU) -> None:
    """Run a worker of a deployment."""
    with explained():
        with _for_good():
            from optserve_cli import services
        services.worker(pool.value)


@app.command()
def migrate() -> None:
    """Create or update the schema in OPTSERVE_DATABASE_URL."""
    with explained():
        from optserve_migrations import upgrade
        from optserve_store.database import Database
        from optserve_store.settings import Settings

        upgrade(Database(*Settings.from_environment().require("database_url")))
    typer.echo("The database is up to date.")


@keys_app.command("create")
def create_key(
    name: Annotated[str, typer.Option(help="Who or what it is for.")] = "", home: Home = None
) -> None:
    """Print a new key. It is shown only this once."""
    with explained():
        from optserve_cli.home import open_database
        from optserve_store import keys

        id, secret = keys.create(open_database(home), name)
    typer.echo(f"Created {id}. Keep the key below; it cannot be shown again.", err=True)
    typer.echo(secret)


@keys_app.command("list")
def list_keys(home: Home = None) -> None:
    """List the keys made with `keys create`."""
    with explained():
        from datetime import UTC, datetime

        from optserve_cli.home import open_database
        from optserve_store import keys

        for key in keys.list_all(open_database(home)):
            created = datetime.fromtimestamp(key.created_at, UTC)
            state = "revoked" if key.revoked_at else "active"
            terminal.say(f"{key.id}  {created:%Y-%m-%d %H:%M}  {state:7}  {key.name}")


@keys_app.command("revoke")
def revoke_key(id: Annotated[str, typer.Argument(help="From `keys list`.")], home: Home = None) -> None:
    """Refuse a key from now on."""
    with explained():
        from optserve_cli.home import open_database
        from optserve_store import keys

        keys.revoke(open_database(home), id)
    typer.echo(f"Revoked {id}.")
