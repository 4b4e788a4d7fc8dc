"""Keeps projects apart. A route is given a store that is confined to its caller's project.

The project is an option of that store's connections, so no function has to pass it on: new rows take it,
and `rows` finds and lists no others. Workers and the operator's commands use the store that is not confined.
"""

from copy import copy
from functools import lru_cache
from typing import TYPE_CHECKING

from optserve_store.database import Database

if TYPE_CHECKING:
    from optserve_store.store import Store


@lru_cache(maxsize=1024)  # Caches that are keyed by the store need the same one each time.
def within(store: "Store", project: str) -> "Store":
    """A view of `store`, with the same pool of connections."""
    view = copy(store)
    view.database = confined(store.database, project)
    return view


def confined(database: Database, project: str) -> Database:
    view = copy(database)
    view.engine = database.engine.execution_options(project=project)
    return view
