"""The short form of the run of 10,000 jobs."""

from tests.drills.soak import SETTINGS, growing, soak, table
from tests.service.conftest import started


def test_jobs_in_a_row_leave_memory_threads_and_files_flat(tmp_path) -> None:
    with started(tmp_path, None, **SETTINGS) as stack:
        readings = soak(stack, 300)
    assert len(readings) == 2
    assert not growing(readings), table(readings)
