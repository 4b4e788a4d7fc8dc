"""The short form of the fault run, and proof that its audit can fail."""

from collections.abc import Iterator

import pytest
from sqlalchemy import text

from tests.drills.fault_run.audit import audit
from tests.drills.fault_run.campaign import Report, campaign
from tests.drills.fault_run.fleet import Fleet, launched

PLANTS = {
    "DELETE FROM jobs WHERE id = :job": "lost",
    "UPDATE jobs SET state = state WHERE id = :job": "ended twice",
    """UPDATE iterates SET data = (SELECT data FROM iterates WHERE job_id = :job AND iteration = 0)
       WHERE job_id = :job""": "wrong answer",
    "DELETE FROM metrics WHERE job_id = :job AND iteration = 1": "broken trace",
    "UPDATE metrics SET objective = 2 * objective WHERE job_id = :job AND iteration = 1": "broken trace",
}


@pytest.fixture(scope="module", params=[("s3", 80), ("embedded", 30)], ids=lambda param: param[0])
def ran(request: pytest.FixtureRequest, tmp_path_factory) -> Iterator[tuple[Fleet, Report]]:
    form, jobs = request.param
    with launched(tmp_path_factory.mktemp("fault-run"), form, concurrency=1) as fleet:
        yield fleet, campaign(fleet, seed=1, jobs=jobs, rounds=1)


def test_no_job_is_lost_ended_twice_or_wrongly_answered(ran: tuple[Fleet, Report]) -> None:
    fleet, report = ran

    assert not report.findings, f"{report}\n{fleet.log()}"
    assert report.faults.keys() == set(fleet.sorts())
    assert report.retries > 0


def test_the_audit_finds_just_what_is_planted(ran: tuple[Fleet, Report]) -> None:
    fleet, report = ran
    *orders, forgotten = report.orders
    jobs = [order.seen["id"] for order in orders if order.task.undisturbed.iterations > 2][: len(PLANTS)]
    with fleet.database.write() as db:
        for statement, job in zip(PLANTS, jobs, strict=True):
            db.execute(text(statement), {"job": job})

    findings = audit(fleet.database, fleet.stack.client, orders)

    planted = {*zip(jobs, PLANTS.values(), strict=True), (forgotten.seen["id"], "made twice")}
    assert {tuple(finding.split(": ")[:2]) for finding in findings} == planted
