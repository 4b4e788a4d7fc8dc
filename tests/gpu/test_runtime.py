"""Memory, waits and faults, which only the stand-in lets a test see and cause."""

import gc

import numpy as np
import pytest

import optserve
from optserve import devices
from optserve.devices import DeviceError, DeviceFault
from tests.conftest import has_gpu
from tests.core.oracle import generated
from tests.gpu.standin import state

CASE = generated(0, 2000, 7, "logistic", l2=1e-3)


@pytest.fixture
def standin(gpu, monkeypatch):
    if has_gpu():
        pytest.skip("needs the stand-in for a GPU")
    monkeypatch.setattr(devices, "SCRATCH_BYTES", 0)
    optserve.gpu.runtime._kept.clear()
    gc.collect()
    return lambda **changes: [monkeypatch.setattr(state, *change) for change in changes.items()]


def solve(X, **options):
    return optserve.solve(X, CASE.y, **CASE.fields, device="gpu", **options)


def bytes_sent(call):
    before = state.sent
    call()
    return state.sent - before


def test_resident_data_serves_many_solves_and_the_cpu_too(gpu):
    resident, y, expected = optserve.to_gpu(CASE.X), CASE.target, CASE.solve()
    for device, sign in (("gpu", 1), (None, -1), ("cpu", -1)):
        y[:] = sign * CASE.target  # The same array, changed between solves.
        result = optserve.solve(resident, y, **CASE.fields, device=device)
        assert (result.outcome, result.device) == ("optimal", device or "gpu")
        assert result.coefficients == pytest.approx(sign * expected.coefficients, abs=1e-3)


def test_a_pass_sends_only_the_coefficients_and_waits_once(standin):
    resident, seen = optserve.to_gpu(CASE.X), []

    def observe(progress):
        seen.append((progress.metric.counters["passes"], state.waits, state.sent))

    solve(resident, method="lbfgs", max_iterations=3, tolerance=0, observer=observe)
    passes, waits, sent = np.subtract(seen[-1], seen[0])
    assert (waits, sent) == (passes, passes * CASE.X[0].nbytes)


def test_the_dataset_used_longest_ago_makes_way(standin):
    X = np.ones((1000, 100))
    standin(used=0, memory=4 * X.nbytes)
    copied = [bytes_sent(lambda key=key: optserve.to_gpu(X, key=key)) >= X.nbytes for key in "abacab"]
    assert copied == [True, True, False, True, False, True]


def test_data_that_does_not_fit_is_refused_with_the_sizes_before_it_is_sent(standin):
    standin(memory=2**30)
    X = np.broadcast_to(1.0, (2**18, 2**10))
    with pytest.raises(optserve.InputError, match=r"needs 2\.0 GiB, and 1\.0 GiB of the GPU's 1\.0 GiB"):
        optserve.to_gpu(X)


def test_running_out_in_the_middle_is_an_input_error_and_the_next_solve_works(standin):
    resident = optserve.to_gpu(CASE.X)
    with pytest.raises(optserve.InputError, match="does not fit in the GPU"):
        solve(resident, observer=lambda _: standin(memory=state.used))
    standin(memory=2**34)
    assert solve(resident).outcome == "optimal"


def test_a_fault_is_told_from_an_error_that_leaves_the_device_usable(standin):
    with pytest.raises(ZeroDivisionError):
        solve(CASE.X, observer=lambda _: 1 / 0)
    with pytest.raises(DeviceFault, match="cudaErrorIllegalAddress"):
        solve(CASE.X, observer=lambda _: standin(broken=True))


def test_without_the_extra_it_is_refused_and_never_runs_on_the_cpu(monkeypatch):
    monkeypatch.setattr(devices, "find_spec", lambda _: None)
    with pytest.raises(DeviceError, match="gpu extra"):
        solve(CASE.X)
