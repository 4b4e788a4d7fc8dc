"""The libraries that are raced on linear models, each in every setting that may be its best.

Each is handed the data in the layout that it wants, for nothing. They stand in the order of their chances,
since a race stops an entrant that is behind.
"""

from functools import partial

from benchmarks.peers import glum, lapack, liblinear, scikit_learn, snap_ml, working_sets

PEERS = {
    "Cholesky of the Gram": lapack.cholesky,
    "scikit-learn Lasso, Gram": partial(scikit_learn.lasso, True),
    "skglm": working_sets.skglm,
    "celer": working_sets.celer,
    "scikit-learn Lasso": partial(scikit_learn.lasso, False),
    "glum": glum.irls,
    "liblinear primal": liblinear.primal,
    "liblinear dual": partial(liblinear.dual, False),
    "liblinear dual, threaded": partial(liblinear.dual, True),
    **{
        f"scikit-learn {solver}": partial(scikit_learn.glm, solver)
        for solver in ("newton-cg", "lbfgs", "newton-cholesky", "liblinear", "saga")
    },
    **{f"scikit-learn Ridge {name}": partial(scikit_learn.ridge, name) for name in ("auto", "lsqr")},
    "scikit-learn LinearSVC dual": partial(scikit_learn.linear_svc, True),
    "scikit-learn LinearSVC primal": partial(scikit_learn.linear_svc, False),
    "scikit-learn QuantileRegressor": scikit_learn.quantile,
    "Snap ML dual": partial(snap_ml.descent, True),
    "Snap ML primal": partial(snap_ml.descent, False),
    **{f"LAPACK {driver}": partial(lapack.orthogonal, driver) for driver in ("gelsd", "gelsy")},
}
