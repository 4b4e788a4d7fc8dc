"""Hands out jobs and faults in step, so that every fault lands on work in progress."""

import random
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from tests.drills.fault_run import workload
from tests.drills.fault_run.audit import audit, count_endings
from tests.drills.fault_run.clients import Clients, is_mid_solve
from tests.drills.fault_run.fleet import LEASE_SECONDS, Fleet
from tests.drills.fault_run.workload import Order, Task
from tests.service.backing import eventually

BATCHES_AT_ONCE = 3


@dataclass
class Report:
    orders: list[Order]
    faults: Counter[tuple[str, str]]
    retries: int
    findings: list[str]

    @property
    def resumed(self) -> int:
        return sum(bool((order.seen.get("result") or {}).get("resumed_from")) for order in self.orders)

    def __str__(self) -> str:
        states = Counter(order.seen.get("state") for order in self.orders)
        again = sum(order.seen.get("attempt", 1) > 1 for order in self.orders)
        lines = [
            f"{len(self.orders)} jobs: " + ", ".join(f"{count} {state}" for state, count in states.items()),
            f"{self.faults.total()} faults: "
            + ", ".join(f"{count} {' '.join(sort)}" for sort, count in sorted(self.faults.items())),
            f"{again} jobs took several attempts, and {self.resumed} ended one that began at a checkpoint",
            f"{self.retries} requests were sent again",
            f"{len(self.findings)} findings",
        ]
        return "\n".join(lines + self.findings)


def campaign(fleet: Fleet, seed: int, jobs: int, rounds: int) -> Report:
    """Each round has every sort of fault once. The seed fixes the jobs, and the faults' order and lengths."""
    plan = _plan(fleet.sorts(), rounds, random.Random(seed))
    batches, rng = workload.batches(seed, jobs, len(plan)), random.Random(seed)
    orders = [order for batch in batches for order in batch]
    # Solving first also leaves the kernels in the cache, for the solver processes.
    outcomes = Counter(order.task.undisturbed.outcome for order in orders)
    print("Undisturbed, the jobs end so:", dict(outcomes))
    count_endings(fleet.database)
    faults, began = Counter(), time.monotonic()

    def strike_mid_solve(spare: Task, harm: str, target: str, seconds: float) -> bool:
        if not (long := [order for order in clients.open_orders() if order.task.is_long]):
            orders.append(Order(f"job-{len(orders)}", spare))
            clients.place(orders[-1])
        return any(map(is_mid_solve, long)) and fleet.strike(harm, target, seconds, rng)

    with closing(Clients(fleet.ports)) as clients:
        for data in dict.fromkeys(order.task.data for order in orders if order.task.data.y is not None):
            clients.share(data)
        with suppress(TimeoutError):  # The audit says which jobs are stuck.
            for (harm, target, seconds), batch in zip(plan, batches, strict=True):
                eventually(lambda: len(clients.open_orders()) <= (BATCHES_AT_ONCE - 1) * len(batches[0]))
                for order in batch:
                    clients.place(order)
                time.sleep(rng.uniform(0.1, 0.8))
                eventually(partial(strike_mid_solve, batch[0].task, harm, target, seconds))
                faults[harm, target] += 1
                print(f"{time.monotonic() - began:6.1f} s  {harm} {target}, for {seconds:.1f} s")
            fleet.heal()
            eventually(lambda: not clients.open_orders())
        fleet.heal()
        findings = [*clients.errors(), *audit(fleet.database, fleet.stack.client, orders), *fleet.findings()]
    if faults.total() < len(plan):
        findings.append(f"the jobs stood still after {faults.total()} of {len(plan)} faults")
    report = Report(orders, faults, clients.retries, findings)
    if not report.resumed:
        findings.append("no job went on from a checkpoint")
    return report


def _plan(sorts: list[tuple[str, str]], rounds: int, rng: random.Random) -> list[tuple[str, str, float]]:
    """In every other round, freezes, and the absence of the database or the storage, outlast a lease."""
    plan = []
    for number in range(rounds):
        for harm, target in rng.sample(sorts, len(sorts)):
            is_long = number % 2 == 0 and (harm == "freeze" or target in ("postgres", "s3"))
            plan.append((harm, target, is_long * LEASE_SECONDS + rng.uniform(0.2, 1)))
    return plan
