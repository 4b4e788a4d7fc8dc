"""The progress bar. Where stderr is no terminal, it is a line now and then."""

import math
import sys
import time
from typing import Self

from optserve_cli import terminal
from optserve_client import Batch, Comparison, Job
from optserve_client.connection import Json

LINE_SECONDS = 5.0
# Seldom, since the server may share its cores with runs that are being timed.
LOOK_SECONDS = 1.0

_LIMITS = {"iteration": "max_iterations", "seconds": "max_seconds"}


class Bar:
    def __init__(self) -> None:
        self._bar = None
        self._due = time.monotonic() + LINE_SECONDS
        if sys.stderr.isatty():
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(bar_width=20),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.description}", markup=False),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )

    def __enter__(self) -> Self:
        if self._bar is not None:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def show(self, text: str, done: float | None = None) -> None:
        """`done` is a share from 0 to 1, where that is known."""
        if self._bar is None:
            if time.monotonic() >= self._due:
                self._due = time.monotonic() + LINE_SECONDS
                terminal.note(text)
            return
        total = None if done is None else 1.0
        for task in self._bar.tasks:
            if task.total == total:
                self._bar.update(task.id, description=terminal.safe(text), completed=min(done or 0, 0.999))
                return
            self._bar.remove_task(task.id)
        self._bar.add_task(terminal.safe(text), total=total)

    def uploading(self, sent: int, size: int) -> None:
        self.show(f"uploading, {sent / 1e6:,.0f} of {size / 1e6:,.0f} MB", sent / size)

    def follow(self, work: Job | Comparison | Batch) -> None:
        """Until it has ended."""
        while isinstance(work, Job) and work.state == "queued":
            self.show(work.json["waiting"] or work.state)
            work.refresh(LOOK_SECONDS / 4)
        if isinstance(work, Job) and work.json.get("path") is None and not work.ended:
            self._follow_gap(work)
        while not work.ended:
            self.show(*_runs(work) if isinstance(work, Comparison) else _fits(work))
            work.refresh(LOOK_SECONDS)

    def _follow_gap(self, job: Job) -> None:
        first_gap = None
        for event in job.events():
            if event.name == "job":
                first_gap = None
                again = f", attempt {job.attempt}" if job.attempt > 1 else ""
                self.show(f"{job.json['waiting'] or job.state}{again}")
            elif event.name == "metric":
                metric = event.data
                first_gap = first_gap or metric["gap"]
                self.show(_status(metric, job.stop), share_done(metric, first_gap, job.stop))


def _runs(comparison: Comparison) -> tuple[str, float]:
    runs = comparison.runs
    ended = sum(run.state not in ("queued", "running") for run in runs)
    now = (f"; {run.label}: gap {terminal.small(run.gap)}" for run in runs if run.state == "running")
    return f"{ended} of {len(runs)} runs{next(now, '')}", ended / len(runs)


def _fits(work: Job | Batch) -> tuple[str, float | None]:
    progress = work.progress or {}
    if not progress.get("total"):
        return work.state, None
    return f"{progress['done']:,} of {progress['total']:,} fits", progress["done"] / progress["total"]


def _status(metric: Json, stop: Json) -> str:
    if metric["gap"] is None:
        return f"objective {terminal.cell(metric['objective'])}, iteration {metric['iteration']:,}"
    return f"gap {metric['gap']:.1e} (to {stop['tolerance']:.0e}), iteration {metric['iteration']:,}"


def share_done(metric: Json, first_gap: float | None, stop: Json) -> float:
    """How near the nearest limit is. The gap counts by its digits, which most methods gain steadily."""
    shares = [metric[name] / stop[limit] for name, limit in _LIMITS.items() if stop[limit]]
    gap, tolerance = metric["gap"], stop["tolerance"]
    if gap is not None and gap <= tolerance:
        return 1.0
    if gap and first_gap and first_gap > tolerance > 0:
        shares.append(math.log(first_gap / gap) / math.log(first_gap / tolerance))
    return min(1.0, max([0.0, *shares]))
