"""The command line. Commands import what they need when they run, so that --help is quick."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from optserve_cli import access, commands, sweeping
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
app.command()(sweeping.sweep)
app.add_typer(access.keys_app, name="keys")
app.add_typer(access.projects_app, name="projects")

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]


class Pool(StrEnum):
    CPU = "cpu"
    GPU = "gpu"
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
def main(context: typer.Context) -> None:
    """An optimization job server: upload a problem, get a proven optimum back."""
    if context.invoked_subcommand not in ("serve", "api", "worker"):
        gc.set_threshold(100_000)  # A command is mostly imports, which leave no garbage.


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
    from optserve_worker import launching

    with explained():
        launching.early()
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
def check_worker(pool: Annotated[Pool, typer.Option(help="The worker's.")] = Pool.CPU) -> None:
    """Succeed if a worker on this host has checked in lately."""
    with explained():
        from optserve_cli.checking import require_worker

        require_worker(pool.value)


@app.command()
def migrate(home: Home = None) -> None:
    """Create or update the schema in OPTSERVE_DATABASE_URL, or else in the home's database."""
    with explained():
        from optserve_cli.home import find_database
        from optserve_migrations import upgrade

        upgrade(find_database(home))
    typer.echo("The database is up to date.")


@app.command()
def backup(folder: Annotated[Path, typer.Argument(help="A new or empty one.")], home: Home = None) -> None:
    """Copy the database and the stored files of one moment into a folder, while the server runs."""
    with explained():
        from optserve_cli.home import find_blobs, find_database
        from optserve_migrations import backups

        os.umask(0o077)
        backups.back_up(find_database(home), find_blobs(home), folder)
    typer.echo(f"The backup is in {folder}.")


@app.command()
def restore(folder: Annotated[Path, typer.Argument(help="What `backup` made.")], home: Home = None) -> None:
    """Fill a new home, or an empty database and its storage, from a backup."""
    with explained():
        from optserve_cli.home import find_blobs, find_database, made_ready
        from optserve_migrations import backups

        with made_ready(home):
            backups.restore(folder, find_database(home), find_blobs(home))
    typer.echo("The backup is restored. Its unfinished work runs once a server starts.")
