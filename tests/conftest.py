"""Settings shared by every test."""

import os

import pytest
from hypothesis import settings

# Seeded, so that a failure repeats; and with no deadline, since a first example may compile kernels.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_sessionfinish(session):
    """CI installs every service that a test can need, so there a skip is a failure."""
    if hasattr(session.config, "workerinput"):  # Only the first process sees every report.
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("OPTSERVE_TEST_NO_SKIPS") and reporter.stats.get("skipped"):
        reporter.write_line("\nOPTSERVE_TEST_NO_SKIPS is set, and tests were skipped.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
