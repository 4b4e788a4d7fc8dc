"""The result of a cancelled job whose solver never gave one, worked out from the trace that it left.

The solver may have been killed, or its worker lost, or the job may have been waiting for a new attempt.
"""

from typing import Any

from sqlalchemy import Connection, RowMapping

from optserve_store import trace


def result(db: Connection, job: RowMapping) -> dict[str, Any] | None:
    """None if the job did not get as far as storing an iterate."""
    if (progress := job["progress"]) is None:
        return None
    best, last = trace.best_stored(db, job["id"]), trace.metric(db, job["id"], progress["iteration"])
    if best is None or last is None:
        return None
    bound = progress["lower_bound"]
    if (
        job["spec"]["problem"].get("kind") == "game"
    ):  # Its bound is part of the answer: a strategy attains it.
        bound = (trace.iterate(db, job["id"], best.iteration, lists=True) or {})["bracket"][0]
    return {
        "outcome": "cancelled",
        "converged": False,
        "message": "Cancelled in the middle of an iteration; this is the best iterate before it.",
        "warnings": [],
        "objective": best.objective,
        "lower_bound": bound,
        "gap": trace.gap(best, bound),
        "iterations": last.iteration,
        "best_iteration": best.iteration,
        "method": progress["method"],
        "reason": None,
        "device": "gpu" if job["pool"] == "gpu" else "cpu",
        "nodes": job["spec"]["nodes"],
        "timings": {"queue": max(0.0, job["started_at"] - job["created_at"]), "solve": last.seconds},
        "counters": last.counters,
    }
