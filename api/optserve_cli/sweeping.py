"""The operator's command that sweeps storage. It works on the database itself, and needs no server."""

from typing import Annotated

import typer

from optserve_cli import terminal
from optserve_cli.commands import Home
from optserve_cli.faults import explained

Strays = Annotated[
    bool, typer.Option("--delete-strays", help="Also delete the folders that this database does not know.")
]


def sweep(delete_strays: Strays = False, home: Home = None) -> None:
    """Apply retention and free what was left behind, as a server does by itself. List stray folders."""
    with explained():
        from optserve_cli.home import open_store
        from optserve_store.storage import folders, sweeper

        store = open_store(home)
        for step in sweeper.STEPS:
            step(store)
        strays = folders.walk(store)
        terminal.say(*strays, f"Swept. Folders that this database does not know: {len(strays):,}.")
        if strays and delete_strays:
            typer.confirm(
                "If this is the wrong database, or an old copy, they are in use. Delete?", abort=True
            )
            for folder in strays:
                store.blobs.delete(folder)
