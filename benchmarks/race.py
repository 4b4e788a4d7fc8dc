"""Races optserve's defaults against its peers: warm time to 1e-6 relative suboptimality.

python -m benchmarks.race FOLDER [--suites headline] [--tasks a9a] [--methods lbfgs] [--http]
"""

import argparse
import importlib
import json
import math
import pickle
import pkgutil
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

from benchmarks import entrants, served, serving, standings, suites
from benchmarks.entrants import Timing
from benchmarks.tasks import Task

PATIENCE = 2  # An entrant is dropped once a single fit takes this many times the fastest rival's.
LEAD = 40  # The first peer is dropped at this many times optserve's.
SLACK_SECONDS = 0.1
NEAR = 1.3  # A peer that came within this many times the fastest's time stays on the shortlist.


def race(suite: str, task: Task, peers: list[str], methods: list[str], repeats: int) -> dict[str, Timing]:
    timings: dict[str, Timing] = {}
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "task")).write_bytes(pickle.dumps((task, task.goal())))
        for name in ("auto", *methods, *peers):
            ours = timings["auto"].seconds if timings else math.inf
            rivals = [ours] if name in methods else [t.seconds for n, t in timings.items() if n in peers]
            patience = SLACK_SECONDS + min(PATIENCE * min(rivals, default=math.inf), LEAD * ours)
            timing = entrants.run(min(patience, entrants.START_SECONDS), suite, name, path, repeats)
            if timing.note:
                timings[name] = timing
                shown = name if name in peers else f"optserve {name}"
                print(f"  {shown:32} {timing.seconds * 1000:10.1f} ms  {timing.note}", flush=True)
    return timings


def shortlist(earlier: dict[str, dict]) -> list[str]:
    """The peers that came near the fastest in an earlier race, or all of them if none finished."""
    seconds = {name: timing["seconds"] for name, timing in earlier.items() if timing["finished"]}
    near = [name for name in seconds if seconds[name] <= NEAR * min(seconds.values())]
    return sorted(near, key=seconds.__getitem__) or list(earlier)


def entries(options: argparse.Namespace, port: int | None) -> Iterator[dict]:
    earlier = json.loads(options.shortlist.read_text()) if options.shortlist else []
    shortlists = {entry["task"]: shortlist(entry["peers"]) for entry in earlier}
    for suite in options.suites:
        tasks = importlib.import_module(f"{suites.__name__}.{suite}").TASKS
        for name in (name for name in tasks if any(part in name for part in options.tasks)):
            task = tasks[name](options.folder)
            print(f"{name}, {task.X.shape[0]:,} x {task.X.shape[1]:,}", flush=True)
            peers = shortlists.get(name, list(entrants.peers_of(suite)))
            timings = race(suite, task, peers, options.methods, options.repeats)
            theirs = {peer: asdict(timings[peer]) for peer in peers if peer in timings}
            entry = {"suite": suite, "task": name, "shape": task.X.shape, "ours": timings["auto"].seconds}
            if port and isinstance(task, Task):
                entry["http"] = served.through(port, task, options.repeats).seconds
            yield entry | {"peers": theirs}


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the data that docs/performance.md lists")
    parser.add_argument("--suites", nargs="+", choices=known, default=["headline", "held_out"])
    parser.add_argument("--tasks", nargs="+", default=[""], help="only those whose names have one of these")
    parser.add_argument("--methods", nargs="+", default=[], help="named methods to time beside auto")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--http", action="store_true", help="also time a job, on PostgreSQL and Redis")
    parser.add_argument("--results", type=Path, help="write every time to this JSON file")
    parser.add_argument("--shortlist", type=Path, help="race only the peers that came near in these results")
    options, results = parser.parse_args(), []
    with serving.server() if options.http else nullcontext() as stack:
        try:
            for entry in entries(options, stack and stack.port):
                results.append(entry)
                if options.results:
                    options.results.write_text(json.dumps(results, indent=1))
        except FileNotFoundError as missing:
            parser.error(str(missing))
    print(standings.tables(results))


if __name__ == "__main__":
    main()
