"""What lists of jobs are filtered by: a row for each fact about a job, such as `loss=huber`.

One index then serves every filter, the users' own labels among them.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field
from sqlalchemy import Column, Connection, ForeignKey, Index, Select, Table, Text, literal, select

from optserve import InputError
from optserve_store import bulk
from optserve_store.tables import jobs, metadata

MOST_LABELS = 32
LONGEST_VALUE = 255
# How many matches of each filter are counted off, to learn which is the rarest.
PROBE = 500

_NAME = r"[\w./-]{1,63}"

tags = Table(
    "tags",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("tag", Text, primary_key=True),
    Index(None, "tag", "job_id"),
)

# A column of `jobs` or `tags` that is indexed together with the job's id, and the value that it must have.
Filter = tuple[Column[Any], str]


def _checked(labels: dict[str, str]) -> dict[str, str]:
    if len(labels) > MOST_LABELS:
        raise InputError(f"there are {len(labels):,} labels; give at most {MOST_LABELS}")
    for name, value in labels.items():
        if not re.fullmatch(_NAME, name):
            raise InputError(f"{name!r:.80} is no name for a label; use up to 63 letters, digits and _ . / -")
        if len(value) > LONGEST_VALUE or "\0" in value:
            raise InputError(f"the value of {name!r} must be at most {LONGEST_VALUE} characters, with no NUL")
    return labels


Labels = Annotated[
    dict[str, str],
    AfterValidator(_checked),
    Field(description="Names and values of your own, to filter the list of jobs by."),
]


def of_spec(spec: Mapping[str, Any]) -> Iterator[str]:
    """The tags that a job has from the start."""
    problem = spec["problem"]
    yield from (f"{name}={problem[name]}" for name in ("kind", "loss") if problem.get(name))
    yield f"method={spec['solver']['method']}"
    yield f"pool={spec['pool']}"
    for name, value in spec.get("labels", {}).items():
        yield f"label={name}"
        yield f"label={name}={value}"


def add(db: Connection, job_id: str, added: Iterable[str]) -> None:
    bulk.add(db, *rows(job_id, added))


def rows(job_id: str, added: Iterable[str]) -> tuple[Table, bulk.Rows]:
    return tags, [{"job_id": job_id, "tag": tag} for tag in set(added)]


def add_result(db: Connection, job: Mapping[Any, Any], result: Mapping[str, Any]) -> None:
    """Tag a job with its outcome, and with the method that ran."""
    learnt = {f"outcome={result['outcome']}", f"method={result['method']}"}
    add(db, job["id"], learnt - {f"method={job['spec']['solver']['method']}"})


def filter_by(name: str, value: str) -> Filter:
    if name == "label":
        value = re.sub(rf"^({_NAME}):", r"\1=", value)
    return tags.c.tag, f"{name}={value}"


def newest(db: Connection, filters: Sequence[Filter], after: str | None) -> Select[Any]:
    """A query for the ids of the jobs that pass every filter, newest first.

    It walks the index of the rarest filter. The database cannot be left to choose: it knows little of
    how often each tag occurs.
    """
    walks = [_walk(each, after) for each in filters]
    rarest = 0
    if len(walks) > 1:
        reached = db.execute(select(*(walk.offset(PROBE).limit(1).scalar_subquery() for walk in walks))).one()
        rarest = min(range(len(walks)), key=lambda i: reached[i] or "")
    id = walks[rarest].selected_columns[0]
    return walks[rarest].where(*(_passes(each, id) for i, each in enumerate(filters) if i != rarest))


def _aliased(column: Column[Any]) -> tuple[Any, Any]:
    """The job's id and this column, in a new alias of its table."""
    table = column.table.alias()
    return table.c["id" if column.table is jobs else "job_id"], table.c[column.name]


def _walk(by: Filter, after: str | None) -> Select[Any]:
    id, column = _aliased(by[0])
    return select(id).where(column == by[1], *([id < after] if after else [])).order_by(id.desc())


def _passes(by: Filter, job_id: Any) -> Any:
    id, column = _aliased(by[0])
    # Not EXISTS, which a planner may turn into a join and start from.
    return select(literal(1)).where(id == job_id, column == by[1]).scalar_subquery().is_not(None)
