"""Times one entrant of a race, in a process of its own that can be stopped."""

import importlib
import math
import multiprocessing
import pickle
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks import peers
from optserve import InputError

START_SECONDS = 300
# Fits are repeated for at least the first, which outlasts the spinning of a new process's BLAS threads.
LEAST_SECONDS, MOST_SECONDS = 0.4, 3

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["benchmarks.entrants", "benchmarks.peers.compiled"])


@dataclass(frozen=True)
class Timing:
    seconds: float
    note: str = ""
    finished: bool = False  # If not, `seconds` is only the least that it could take.


def peers_of(suite: str) -> dict[str, Callable]:
    return getattr(importlib.import_module(f"benchmarks.suites.{suite}"), "PEERS", peers.PEERS)


def run(patience: float, suite: str, name: str, path: Path, repeats: int) -> Timing:
    """The entrant's time on the pickled task, unless a fit takes over `patience` seconds."""
    receiver, sender = _context.Pipe(duplex=False)
    process = _context.Process(target=_enter, args=(suite, name, path, repeats, sender))
    process.start()
    sender.close()
    try:
        wait = START_SECONDS
        while receiver.poll(wait):
            if isinstance(message := receiver.recv(), Timing):
                return message
            wait = patience + message
        return Timing(patience, "was stopped there")
    finally:
        process.kill()
        process.join()


def _enter(suite: str, name: str, path: Path, repeats: int, pipe: Connection) -> None:
    """Find the quickest rung that suffices, then time it. A number sent is how long more to be waited for."""
    warnings.simplefilter("ignore")
    task, (floor, goal) = pickle.loads(path.read_bytes())
    peer = peers_of(suite).get(name)
    fit, ladder = (peer(task), task.ladder) if peer else (task.ours(name), task.ladder[:1])
    if fit is None:
        return pipe.send(Timing(math.inf))

    def timed(rung: float) -> tuple[float, bool]:
        pipe.send(0)
        began = time.perf_counter()
        solution = fit(rung)
        seconds = time.perf_counter() - began
        pipe.send(START_SECONDS)
        with threadpool_limits(1, "blas"):  # Or its threads would still be spinning during the next fit.
            objective = math.inf if solution is None else task.objective(solution)
        if objective < floor:
            raise RuntimeError(f"{name} reached {objective}, below the proven bound {floor}")
        return seconds, objective <= goal

    pipe.send(1 if peer else START_SECONDS)  # For the first fit, which is not timed.
    try:
        fit(ladder[0])
    except InputError as refusal:
        return pipe.send(Timing(math.inf, str(refusal)))
    tried = {}

    def suffices(index: int) -> bool:
        tried[index] = timed(ladder[index])
        return tried[index][1]

    if (coarse := next(filter(suffices, range(0, len(ladder), 4)), None)) is None:
        return pipe.send(Timing(math.inf, "never reached the accuracy"))
    index = next(filter(suffices, range(max(coarse - 3, 0), coarse)), coarse)
    seconds = [tried[index][0]]
    while sum(seconds) < (MOST_SECONDS if len(seconds) < repeats else LEAST_SECONDS):
        seconds.append(timed(ladder[index])[0])
    note = f"at {ladder[index]:.2g}" if peer else "defaults"
    return pipe.send(Timing(statistics.median(seconds), note, True))
