"""Settings shared by every test. They need only the solver core's packages, as on a bare GPU machine."""

import gc
import os
from functools import cache
from importlib.util import find_spec

import pytest

if find_spec("hypothesis"):
    from hypothesis import settings

    # Seeded, so that a failure repeats; and with no deadline, since a first example may compile kernels.
    settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
    settings.load_profile("seeded")


NO_GPU = "needs a GPU"

# Solves keep BLAS on one thread anyway. Elsewhere its idle threads would spin against the other tests.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Collecting tests and compiling kernels make millions of objects, which the collector need not walk so often.
gc.set_threshold(50_000, 20, 20)


@cache
def has_gpu() -> bool:
    if not find_spec("cupy"):
        return False
    import cupy

    return cupy.cuda.is_available()


def pytest_addoption(parser):
    parser.addoption("--stand-in", action="store_true", help="run the tests marked gpu on a stand-in for one")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs CuPy and a device, and is skipped without them")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    from tests.both_ends import FromBothEnds

    config.option.loadscopereorder = False
    return FromBothEnds(config, log) if config.option.dist == "loadfile" else None


def pytest_make_parametrize_id(val, argname):
    """An archive's bytes hold the time, and every process must give its tests the same names."""
    return argname if isinstance(val, bytes) else None


def pytest_itemcollected(item):
    """With a device, `-m gpu` also selects the tests that otherwise make do with the stand-in."""
    if "gpu" in item.fixturenames and has_gpu():
        item.add_marker("gpu")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """One skipped case says enough for all of a test's."""
    if not (config.option.stand_in or has_gpu()):
        marked = [item for item in items if item.get_closest_marker("gpu")]
        dropped = set(marked) - set({item.function: item for item in marked}.values())
        items[:] = [item for item in items if item not in dropped]


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        if not item.config.option.stand_in:
            pytest.skip(NO_GPU)
        from optserve import devices
        from tests.gpu import standin

        standin.emulate()
        devices._lacking = lambda: None


def pytest_sessionfinish(session):
    """CI installs every service that a test can need, so there only the want of a GPU excuses a skip."""
    if hasattr(session.config, "workerinput"):  # Only the first process sees every report.
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    skipped = [report for report in reporter.stats.get("skipped", []) if NO_GPU not in report.longrepr[2]]
    if os.environ.get("OPTSERVE_TEST_NO_SKIPS") and skipped:
        reporter.write_line("\nOPTSERVE_TEST_NO_SKIPS is set, and tests were skipped.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
