"""Rate limits: a token bucket for each project, which holds a minute's worth of requests.

The bucket is one number in the project's row, the time at which it is full again. An API process draws a
second's worth at once, so the writes do not grow with the requests.
"""

from dataclasses import dataclass

from sqlalchemy import case, func, select, update

from optserve_store.database import Database, Now
from optserve_store.tables import projects

MINUTE = 60.0
_ROUNDING_SECONDS = 1e-3

_c = projects.c


@dataclass(frozen=True)
class Grant:
    requests: int
    wait: float = 0.0  # If there are none, the seconds until there are.


def draw(database: Database, project: str, per_minute: int) -> Grant:
    requests = max(1, per_minute // int(MINUTE))
    cost = requests * MINUTE / per_minute
    owed = func.coalesce(_c.paid_off_at - Now(), 0.0)
    wait = owed + (cost - MINUTE - _ROUNDING_SECONDS)
    taking = update(projects).values(paid_off_at=case((owed > 0, _c.paid_off_at), else_=Now()) + cost)
    with database.write() as db:
        if db.execute(taking.where(_c.name == project, wait <= 0)).rowcount:
            return Grant(requests)
        return Grant(0, db.scalar(select(wait).where(_c.name == project)) or 0.0)
