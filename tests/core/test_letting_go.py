"""A solve holds its data no longer than it runs, without the help of the garbage collector."""

import gc
import weakref

import numpy as np
import pytest

import optserve


@pytest.mark.parametrize("loss", ["logistic", "squared", "softmax", "hinge"])
def test_the_data_is_freed_when_the_solve_returns(loss):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((50, 7)), rng.integers(2, size=50)
    optserve.solve(X.copy(), y, loss=loss, l2=1e-3)  # Compiling makes cycles of its own.
    data = weakref.ref(X)
    gc.disable()
    try:
        result = optserve.solve(X, y, loss=loss, l2=1e-3)
        del X
        assert (result.outcome, data()) == ("optimal", None)
    finally:
        gc.enable()
