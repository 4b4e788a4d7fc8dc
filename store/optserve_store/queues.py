"""Which waiting work is next.

Projects take turns: first the one with the least running in the pool, then the one whose last turn is longest
ago. Only within a project does anything else count: brief work first, then priority, then age.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Dialect,
    Executable,
    RowMapping,
    Select,
    Table,
    Text,
    bindparam,
    cast,
    func,
    literal,
    select,
    union_all,
)
from sqlalchemy.dialects import postgresql, sqlite

from optserve_store import leases, quotas, tables
from optserve_store.database import Now
from optserve_store.quotas import LASTING, in_state
from optserve_store.tables import State, projects, turns

_WORK = (tables.datasets, tables.grades, tables.predictions, *LASTING)


@dataclass(frozen=True, eq=False)
class Line:
    """The work of one kind that is waiting. `ready` selects the id of the oldest that could start."""

    table: Table
    ready: Select[str]
    is_timed: bool = False

    @property
    def lasts(self) -> bool:
        return self.table in LASTING

    def first_of(self, project: Any) -> Select[str]:
        own, column = self.ready.where(self.table.c.project == project), self.table.c
        return own.order_by(None).order_by(column.niceness, column.id) if self.lasts else own

    @cached_property
    def first_that_fits(self) -> Select[str]:
        first = self.first_of(bindparam("whose")).where(in_state(self.table, State.QUEUED))
        # The sum keeps planners off the index on memory, which is in the wrong order.
        return first.where(self.table.c.memory + 0 <= bindparam("room")) if self.lasts else first


@dataclass(frozen=True)
class Head:
    """The first of one project's work in one line."""

    line: Line
    id: str
    project: str
    niceness: int
    memory: int | None
    quota: int | None
    contested: bool  # Another project is waiting too.

    @property
    def is_capped(self) -> bool:
        return self.line.lasts and self.quota is not None

    @property
    def is_plain(self) -> bool:
        """Whether its claim is a single statement."""
        return not (self.is_capped or self.contested)

    @property
    def place(self) -> tuple[object, ...]:
        """Within its project. Ids sort by age after their prefix."""
        return (self.line.lasts, self.niceness, self.id.partition("_")[2]) if self.line.lasts else (False,)


class Queue:
    def __init__(self, dialect: Dialect, pool: str, lines: Sequence[Line], quota: int | None) -> None:
        """`quota` is for the projects that have none of their own."""
        self._pool, self._lines, self._quota = pool, lines, quota
        # As text, since filling in its many parameters would take longer than running it.
        look = select(projects.c.name, projects.c.max_running_jobs, *map(_head_of, lines))
        self._look = str(look.compile(dialect=dialect, compile_kwargs={"literal_binds": True}))

    def heads(self, db: Connection) -> list[Head]:
        """In the order to serve them. It takes no lock, and as a rule one statement,
        which steps once into an index for each project and line, however long that is.
        """
        looked = db.exec_driver_sql(self._look, execution_options={"no_parameters": True})
        found = [row for row in looked if any(row[2:])]
        contested, heads = len(found) > 1, []
        for project, own, *firsts in found:
            quota = self._quota if own is None else own
            for line, first in zip(self._lines, firsts, strict=True):
                if first:
                    id, niceness, memory = first.split(" ")
                    size = int(memory) if memory else None
                    heads.append(Head(line, id, project, int(niceness), size, quota, contested))
        if not contested and all(head.quota is None for head in heads):
            return sorted(heads, key=lambda head: head.place)
        here, in_all = Counter[str](), Counter[str]()
        for project, pool, lasts in db.execute(_running()):
            here[project] += pool == self._pool
            in_all[project] += lasts
        last = dict(db.execute(select(turns.c.project, turns.c.taken_at).filter_by(pool=self._pool)).all())
        return sorted(
            (h for h in heads if not h.line.lasts or h.quota is None or in_all[h.project] < h.quota),
            key=lambda head: (here[head.project], last.get(head.project, 0), head.project, head.place),
        )

    def claim(
        self, db: Connection, head: Head, candidate: Select[str], seconds: float, **parameters: object
    ) -> RowMapping | None:
        """Take the head's turn, for the row that `candidate` selects from its project."""
        if head.is_capped and not quotas.reserve(db, head.project, head.quota or 0):
            return None
        row = leases.claim(db, head.line.table, candidate, seconds, **parameters)
        if row is not None and head.contested:
            db.execute(_taking_a_turn(db.dialect.name), {"project": head.project, "pool": self._pool})
        return row


def _head_of(line: Line) -> ColumnElement[str]:
    """Its id, niceness and memory in one text. A join to fetch them would tempt a planner to scan."""
    column = line.table.c
    told = column.id + " 0 0"
    if line.lasts:
        told = (
            column.id + " " + cast(column.niceness, Text) + " " + func.coalesce(cast(column.memory, Text), "")
        )
    return line.first_of(projects.c.name).with_only_columns(told).correlate(projects).scalar_subquery()


@cache
def _running() -> Executable:
    return union_all(
        *(
            select(table.c.project, table.c.pool, literal(table in LASTING)).where(
                in_state(table, State.RUNNING)
            )
            for table in _WORK
        )
    )


@cache
def _taking_a_turn(dialect: str) -> Executable:
    new = sqlite.insert(turns) if dialect == "sqlite" else postgresql.insert(turns)
    return new.values(taken_at=Now()).on_conflict_do_update(
        index_elements=["project", "pool"], set_={"taken_at": Now()}
    )
