"""What a job's path leaves: an overview, and each point's non-zero coefficients."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sqlalchemy import Connection, insert, select

from optserve import PathResult
from optserve_store import packing
from optserve_store.errors import Conflict, NotFound
from optserve_store.jobs import Job, solution
from optserve_store.store import Store
from optserve_store.tables import path_points

MOST_CURVES = 200
_OVERVIEW = -1


def packed(path: PathResult, budget: int) -> dict[int, bytes]:
    """By position. Where the points' bytes would exceed the budget, evenly spaced ones are kept."""
    table, count = path.trace.coefficients, len(path.trace)
    stride = -(-16 * table.nnz // max(budget, 1)) or 1
    stored = sorted(
        {*range(0, count, stride), path.chosen, *((path.cv.best, path.cv.one_se) if path.cv else ())}
    )
    parts = {_OVERVIEW: packing.pack(path.overview(MOST_CURVES) | {"stored": stored})}
    for at in stored:
        own = slice(table.indptr[at], table.indptr[at + 1])
        point = {"places": table.indices[own], "values": table.data[own], "intercept": path.intercepts[at]}
        parts[at] = packing.pack(
            point | {"penalty": path.penalties[at], "l1": path.l1[at], "l2": path.l2[at]}
        )
    return parts


def save(db: Connection, job_id: str, parts: Mapping[int, bytes]) -> None:
    if parts:
        db.execute(
            insert(path_points), [{"job_id": job_id, "position": at, "data": parts[at]} for at in parts]
        )


def overview(store: Store, job: Job) -> dict[str, Any]:
    return _part(store, job, _OVERVIEW)


def point(store: Store, job: Job, position: int) -> dict[str, Any]:
    """Shaped like a solution."""
    part, refit = _part(store, job, position), solution(store, job)
    coefficients = np.zeros(np.shape(refit["coefficients"]))
    coefficients.flat[part.pop("places").astype(np.intp)] = part.pop("values")
    shared = {name: refit[name] for name in ("features", "classes") if name in refit}
    return (
        part
        | shared
        | {"coefficients": coefficients.tolist(), "intercept": np.asarray(part["intercept"]).tolist()}
    )


def _part(store: Store, job: Job, position: int) -> dict[str, Any]:
    if job.spec.get("path") is None:
        raise NotFound('this job has no path; ask for one with "path": {"folds": 5}')
    if not job.ended:
        raise Conflict(f"the job is {job.state}; wait for it with the header `Prefer: wait=60`")
    if "path" not in (job.result or {}):
        raise Conflict(
            f"the job has no path to show: {job.error or 'it was cancelled before it had stored one'}"
        )
    query = select(path_points.c.data).where(
        path_points.c.job_id == job.id, path_points.c.position == position
    )
    with store.database.read() as db:
        if (data := db.scalar(query)) is None:
            raise NotFound(
                f"point {position} is not stored; `stored` in /v1/jobs/{job.id}/path lists those that are"
            )
    return packing.unpack(data)
