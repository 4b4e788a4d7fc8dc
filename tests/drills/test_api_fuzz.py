"""The short form of the Schemathesis run."""

from tests.drills.api_fuzz.campaign import SETTINGS, campaign, furnish
from tests.service.conftest import started


def test_no_request_gets_a_server_error_or_a_reply_unlike_the_schema(tmp_path, postgres) -> None:
    with started(tmp_path, postgres, **SETTINGS) as stack:
        world = furnish(stack.client)
        # Whatever it submits stays queued, and so compiles no kernels.
        stack.worker.terminate()
        report = campaign(stack, world, seed=1, examples=2, phases="fuzzing")
        assert report.passed, f"{report}\n{stack.log()[-8000:]}"

    # With webhooks switched off, there are none to read or delete.
    assert report.never_succeeded == {"GET /v1/webhooks/{id}", "DELETE /v1/webhooks/{id}"}, report
