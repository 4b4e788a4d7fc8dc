"""How long a solver process keeps a job's data on its device."""

import weakref
from functools import partial
from types import SimpleNamespace

import numpy as np

import optserve
from optserve.data import Roles, load


def test_the_copy_goes_with_its_dataset(gpu, tmp_path):
    from optserve_worker.child import placing

    rng = np.random.default_rng(0)
    np.savez(path := tmp_path / "data.npz", X=rng.standard_normal((50, 7)), y=rng.integers(2, size=50))
    dataset, request = load(path), SimpleNamespace(device="gpu", arrays="some", roles=Roles())
    stored = weakref.ref(dataset._matrix)
    fit = partial(optserve.solve, y=np.arange(50) % 2, loss="logistic", l2=1e-3, method="lbfgs", device="gpu")

    fit(dataset.design(request.roles).X.copy())  # Compiling makes cycles of its own.
    design = placing.placed(dataset.design(request.roles), request, dataset)
    fit(design.X)
    del design
    assert ("some", request.roles, None) in optserve.gpu.runtime._kept
    del dataset

    assert stored() is None
