"""Careful clients: each request has a key, and goes to one API process after another until it is answered."""

import random
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import httpx

from tests.drills.fault_run.workload import Data, Order
from tests.service.stack import Client, Json

AT_ONCE = 64
TIMEOUT_SECONDS = 3  # Less than a long freeze, so that a request is repeated while its first copy lives.
PAUSE_SECONDS = 0.25
UNFINISHED = ("queued", "running")


class Clients:
    def __init__(self, ports: list[int]) -> None:
        self.retries = 0
        self._apis = [Client(port) for port in ports]
        self._datasets: dict[Data, str] = {}
        self._pool = ThreadPoolExecutor(AT_ONCE)
        self._placed: list[tuple[Order, Future[None]]] = []
        self._closing = threading.Event()

    def close(self) -> None:
        self._closing.set()
        self._pool.shutdown(cancel_futures=True)
        for api in self._apis:
            api.close()

    def share(self, data: Data) -> None:
        """Upload what many jobs will use."""
        self._datasets[data] = self._upload(data, f"shared-{len(self._datasets)}")

    def place(self, order: Order) -> None:
        self._placed.append((order, self._pool.submit(self._see_through, order)))

    def open_orders(self) -> list[Order]:
        return [order for order, future in self._placed if not future.done()]

    def errors(self) -> list[str]:
        done = [(order, future) for order, future in self._placed if future.done()]
        return [f"{order.key}: {future.exception()!r}" for order, future in done if future.exception()]

    def _see_through(self, order: Order) -> None:
        task = order.task
        shared = not order.uploads and self._datasets.get(task.data)
        dataset = shared or self._upload(task.data, f"data-{order.key}")
        request = {"dataset": dataset, "problem": task.problem, "solver": task.solver, "stop": task.stop}
        for _ in range(1 + order.repeats):
            order.seen = self._call("POST", "/v1/jobs", {"Idempotency-Key": order.key}, json=request)
            order.ids.add(order.seen["id"])
        path = f"/v1/jobs/{order.seen['id']}"
        while order.seen["state"] in UNFINISHED:
            if order.cancels and is_mid_solve(order):
                self._call("POST", f"{path}/cancel", {})
            if task.is_long:
                self._closing.wait(PAUSE_SECONDS)
            order.seen = self._call("GET", path, {} if task.is_long else {"Prefer": "wait=2"})

    def _upload(self, data: Data, key: str) -> str:
        return self._call("POST", "/v1/datasets", {"Idempotency-Key": key}, content=data.file)["id"]

    def _call(self, method: str, path: str, headers: Json, **body: Any) -> Json:
        while not self._closing.is_set():
            try:
                api = random.choice(self._apis)
                reply = api.request(method, path, headers=headers, timeout=TIMEOUT_SECONDS, **body)
            except httpx.TransportError:
                pass
            else:
                if reply.is_success:
                    return reply.json()
                if reply.status_code != 503 or "Retry-After" not in reply.headers:
                    raise AssertionError(f"{method} {path} gave {reply.status_code}: {reply.text}")
            self.retries += 1
            self._closing.wait(PAUSE_SECONDS)
        raise TimeoutError("the run is over")


def is_mid_solve(order: Order) -> bool:
    progress = order.seen.get("progress") or {}
    return order.task.is_long and order.seen.get("state") == "running" and progress.get("iteration", 0) > 0
