"""A job that really takes 200,000 iterations."""

import numpy as np

from tests.service.conftest import embedded_only
from tests.service.examples import submit_slow
from tests.service.stack import Stack

MIB = 2**20


@embedded_only
def test_a_long_history_is_thinned_and_fills_neither_memory_nor_listings(stack: Stack) -> None:
    client = stack.client

    def run(iterations: int) -> tuple[list[int], int, np.ndarray]:
        job = submit_slow(client, wait=True, max_iterations=iterations)
        metrics = client.job(job, "/metrics", max_points=300)["items"]
        listing = client.get("/v1/jobs", params={"limit": 1})
        memory = np.array([process.memory_info().rss for process in (stack.api, stack.solver())])
        return [metric["iteration"] for metric in metrics], len(listing.content), memory

    _, listed_before, memory_before = run(5000)
    points, listed, memory = run(200_000)

    assert (len(points), points[0], points[-1]) == (300, 0, 200_000)
    assert np.ptp(np.diff(points)) <= 1
    assert listed < listed_before + 100
    # The metrics themselves would take about 100 MiB.
    assert (memory - memory_before < 30 * MIB).all()
