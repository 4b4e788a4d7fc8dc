"""Faults that users of other job servers have met: numbers that are not finite, wherever they can arise."""

from collections.abc import Iterator

import numpy as np
import pytest

from tests.core.oracle import METHODS, Case
from tests.service.conftest import embedded_only
from tests.service.stack import Client, Json
from tests.service.test_progress import all_events

pytestmark = embedded_only

B = Case([1, 2, 3, 4], [2, 3, 5, 9], "squared", l2=0.1)
STEPPED = [name for name, method in METHODS.items() if "step_size" in method.keywords() and B.accepts(name)]
ROUTES = {
    "jobs": "",
    "comparisons": ', "solvers": [{"method": "gd"}]',
    "batches": ', "group_by": "x"',
    "grades": ', "solution": {"coefficients": [1], "intercept": 0}',
}


def numbers(document: object) -> Iterator[float]:
    if isinstance(document, dict | list):
        for part in document.values() if isinstance(document, dict) else document:
            yield from numbers(part)
    elif isinstance(document, int | float):
        yield document


@pytest.mark.parametrize("l2", ["NaN", '"inf"', "1e999"])
@pytest.mark.parametrize("route", ROUTES)
def test_every_sort_of_work_refuses_a_penalty_that_is_not_finite(client: Client, table: Json, route, l2):
    problem = f'{{"loss": "squared", "target": "y", "l2": {l2}}}'

    reply = client.post(
        f"/v1/{route}", content=f'{{"dataset": "{table["id"]}", "problem": {problem}{ROUTES[route]}}}'
    )

    assert (reply.status_code, reply.json()["field"]) == (422, "problem.l2")


@pytest.mark.parametrize("method", STEPPED)
def test_a_step_that_overflows_leaves_only_true_numbers(client: Client, table: Json, method: str):
    problem, step = {"loss": "squared", "target": "y", "l2": B.l2}, 1e100
    job = client.submit(table, problem, solver={"method": method, "step_size": step})

    result, metrics, events = job["result"], client.job(job, "/metrics")["items"], all_events(client, job)
    assert (result["outcome"], result["converged"]) == ("diverged", False)
    assert events[-1].data == job
    for metric in metrics:
        iterate = client.job(job, f"/iterates/{metric['iteration']}")
        assert metric["objective"] == pytest.approx(
            B.objective(iterate["coefficients"], iterate["intercept"])
        )
    shown = set(numbers([job, metrics, [event.data for event in events], client.job(job, "/solution")]))
    assert np.abs(list(shown - {step})).max() < 1e12
