"""`serve --demo`: a generated problem, sent through the API as any client would send it."""

from typing import Any

import numpy as np

from optserve_api.dashboard.links import sign_in_link
from optserve_cli import summaries, terminal
from optserve_client import Client, OptserveError
from optserve_store.store import Store

ROWS, COLUMNS = 20_000, 50
PROBLEM = {"loss": "logistic", "l2": 1e-4}
METHODS = ["auto", "newton", "lbfgs", "agd", "gd"]


def run_demo(store: Store, url: str) -> None:
    terminal.say(
        f"Demo: logistic regression on {ROWS:,} x {COLUMNS} generated data. "
        "The very first run also compiles the solvers, which are then cached."
    )
    try:
        with Client(url, *store.settings.require("api_key")) as client:
            dataset = client.upload(*_example(), name="demo.npz")
            job = client.solve(dataset, problem=PROBLEM)
            terminal.say(
                *summaries.of_result(job), "", f"Comparing {', '.join(METHODS)} on the same problem."
            )
            comparison = client.compare(dataset, problem=PROBLEM, solvers=METHODS, name="Demo", max_seconds=5)
    except OptserveError as error:
        terminal.note(f"The demo was cut short: {error}")
        return
    link = sign_in_link(store, url, f"/comparisons/{comparison.id}")
    terminal.say(*summaries.of_comparison(comparison), "", f"See their curves: {link}", "Still serving.")


def _example() -> tuple[Any, Any]:
    """Neighbouring columns are correlated, as real ones are, which is what sets the methods apart."""
    rng, places = np.random.default_rng(0), np.arange(COLUMNS)
    correlation = 0.8 ** np.abs(places[:, None] - places)
    X = rng.multivariate_normal(np.zeros(COLUMNS), correlation, ROWS, method="cholesky")
    return X, np.sign(X @ rng.standard_normal(COLUMNS) / 4 + rng.logistic(size=ROWS))
