"""The judge. It trusts only a trigger of its own, an undisturbed solve, and NumPy."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from optserve_store.database import Database
from tests.drills.fault_run.clients import UNFINISHED
from tests.drills.fault_run.workload import Order, Task
from tests.service.stack import Client, Json

# Any write to these columns that ends a job, or touches one that has ended, even with the same values.
_TRIGGER = """
    CREATE TRIGGER count_endings AFTER UPDATE OF state, result, error, ended_at ON jobs FOR EACH ROW
    WHEN (NEW.state NOT IN ('queued', 'running') OR OLD.state NOT IN ('queued', 'running'))
"""
_NOTE = "INSERT INTO endings VALUES (NEW.id);"


def count_endings(database: Database) -> None:
    with database.write() as db:
        db.exec_driver_sql("CREATE TABLE endings (job_id TEXT)")
        if database.is_sqlite:
            db.exec_driver_sql(f"{_TRIGGER} BEGIN {_NOTE} END")
        else:
            body = f"$$ BEGIN {_NOTE} RETURN NULL; END $$"
            db.exec_driver_sql(f"CREATE FUNCTION note_ending() RETURNS trigger LANGUAGE plpgsql AS {body}")
            db.exec_driver_sql(f"{_TRIGGER} EXECUTE FUNCTION note_ending()")


def audit(database: Database, client: Client, orders: list[Order]) -> list[str]:
    """Everything that is wrong, each as `job: sort of fault: detail`."""
    with database.read() as db:
        endings = Counter(db.exec_driver_sql("SELECT job_id FROM endings").scalars())
        stored = set(db.exec_driver_sql("SELECT id FROM jobs").scalars())
    unasked = stored.difference(*(order.ids for order in orders))
    findings = [f"{id}: made twice: no client was given it" for id in sorted(unasked)]
    for order in orders:
        name = order.seen.get("id", order.key)
        findings += [f"{name}: {fault}" for fault in _faults(client, order, endings[name])]
    return findings


def _faults(client: Client, order: Order, endings: int) -> Iterator[str]:
    if len(order.ids) != 1:
        yield f"made twice: {order.ids}" if order.ids else "lost: it was never accepted"
        return
    job = client.get(f"/v1/jobs/{order.seen['id']}").json()
    if not endings or job.get("state") in (None, *UNFINISHED):
        yield f"lost: it is {job.get('state', 'gone')}"
        return
    if endings > 1:
        yield f"ended twice: {endings} endings were written"
    if any(job[part] != order.seen[part] for part in ("state", "attempt", "result", "ended_at")):
        yield f"changed: its client was told {order.seen}"
    if job["state"] != "finished" and not (order.cancels and job["state"] == "cancelled"):
        yield f"failed: it is {job['state']}, with {job['error']}"
    elif job["result"]:
        yield from _wrong_answers(client, job, order.task)
        yield from _broken_trace(client, job, order.task)
    elif job["state"] == "finished" or job["attempt"] == 1:  # A later one may have had to start over.
        yield "lost: it has no result"


def _wrong_answers(client: Client, job: Json, task: Task) -> Iterator[str]:
    result, solution, right = job["result"], client.job(job, "/solution"), task.undisturbed
    if not _alike(result["objective"], recomputed := task.objective(solution)):
        yield f"wrong answer: the objective is given as {result['objective']}, and is {recomputed}"
    if (result["lower_bound"] or -np.inf) > right.objective + 1e-12 * abs(right.objective):
        yield f"wrong answer: the bound {result['lower_bound']} is above {right.objective}"
    if job["state"] == "cancelled":
        best = min(metric.objective for metric in right.metrics[: result["iterations"] + 1])
        if not _alike(result["objective"], best):
            yield f"wrong answer: {result['objective']} is not its best iterate's {best}"
        return
    for part in ("outcome", "method", "iterations"):
        if result[part] != getattr(right, part):
            yield f"wrong answer: {part} is {result[part]}, and undisturbed {getattr(right, part)}"
    for part in {
        "coefficients",
        "intercept",
        "center",
        "row_strategy",
        "column_strategy",
    } & right.solution.keys():
        if not _alike(solution[part], right.solution[part]):
            yield f"wrong answer: it differs from the undisturbed one in {part}"


def _broken_trace(client: Client, job: Json, task: Task) -> Iterator[str]:
    metrics, last = client.job(job, "/metrics", limit=1000)["items"], job["result"]["iterations"]
    if [metric["iteration"] for metric in metrics] != list(range(min(last + 1, 1000))):
        yield f"broken trace: its {len(metrics)} metrics are not those of iterations 0 to {last}"
        return
    right = task.undisturbed.metrics[: len(metrics)]
    if not _alike([metric["objective"] for metric in metrics], [metric.objective for metric in right]):
        yield "broken trace: its objectives are not the undisturbed ones"
    if (np.diff([metric["seconds"] for metric in metrics]) < 0).any():
        yield "broken trace: its clock goes back"
    stored = client.job(job, "/iterates")["items"]
    if stored[:100] != list(range(min(last + 1, 100))) or stored != sorted(set(stored)) or stored[-1] > last:
        yield f"broken trace: its iterates are {stored}"
    # Those on either side of the seam between two attempts.
    seam = job["result"].get("resumed_from") or 0
    for iteration in {seam, seam + 1} & set(stored) if seam else ():
        if not _alike(task.objective(client.job(job, f"/iterates/{iteration}")), right[iteration].objective):
            yield f"broken trace: iterate {iteration} is not the undisturbed one"


def _alike(found: object, right: object) -> bool:
    return np.shape(found) == np.shape(right) and np.allclose(found, right, rtol=1e-9, atol=1e-12)
