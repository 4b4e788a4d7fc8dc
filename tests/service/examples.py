"""Small and generated inputs for the service tests."""

import gzip
import io

import numpy as np
from scipy import sparse
from sqlalchemy import func, select

from optserve_store.database import Database
from optserve_store.tables import checkpoints
from tests.core import slow
from tests.service.backing import PATIENCE_SECONDS, eventually
from tests.service.stack import Client, Json

TABLE_B = "x,y\n1,2\n2,3\n3,5\n4,9\n"
FIT_B = {"loss": "squared", "target": "y"}

SLOW_FIT = slow.PROBLEM | {"target": "y"}
# It has a time limit, so that a test that fails does not hold up all those after it.
SLOWLY = {"solver": slow.SOLVER, "stop": {"max_seconds": PATIENCE_SECONDS}}

# The census data's one-hot groups: 123 columns in all.
GROUPS = [5, 8, 5, 16, 5, 7, 14, 6, 5, 2, 2, 2, 5, 41]


def census_like(rows: int = 32_561) -> tuple[sparse.csr_array, np.ndarray, bytes]:
    """Data shaped like a9a, with its rare and collinear columns, and its gzipped LIBSVM text."""
    rng = np.random.default_rng(9)
    starts = np.cumsum([0, *GROUPS[:-1]])
    odds = [1 / np.arange(1, size + 1) ** 2 for size in GROUPS]
    ones = np.column_stack([rng.choice(len(p), rows, p=p / p.sum()) for p in odds]) + starts
    X = sparse.csr_array((np.ones(ones.size), ones.ravel(), np.arange(rows + 1) * len(GROUPS)))
    y = np.sign(X @ rng.normal(0, 0.7, X.shape[1]) + rng.logistic(size=rows))
    lines = (
        f"{label:+.0f} {' '.join(f'{j + 1}:1' for j in row)} \n" for label, row in zip(y, ones, strict=True)
    )
    return X, y, gzip.compress("".join(lines).encode(), 1)


def npz(**arrays: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def slow_table() -> str:
    """Two groups `g`, each with the rows of the slow fit."""
    header = ["g", "y", *(f"x{j}" for j in range(len(slow.X)))]
    lines = [header, *([group, 1, *row] for group in "ab" for row in slow.X)]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def submit_slow(
    client: Client, *, wait: bool = False, pool: str = "cpu", nodes: int = 1, **stop: object
) -> Json:
    dataset, stop = client.upload(npz(X=slow.X, y=slow.y)), SLOWLY["stop"] | stop
    return client.submit(
        dataset, slow.PROBLEM, solver=slow.SOLVER, stop=stop, wait=wait, pool=pool, nodes=nodes
    )


def checkpointed(database: Database, job: Json) -> int:
    """Wait until every rank has stored a checkpoint of the same iteration, and give that."""
    sets = select(checkpoints.c.iteration).filter_by(job_id=job["id"]).group_by(checkpoints.c.iteration)
    with database.read() as db:
        return eventually(lambda: db.execute(sets.having(func.count() == job["nodes"])).first())[0]


def assert_one_trace(client: Client, job: Json) -> None:
    """The metrics are those of the attempt that gave the result, and of no other."""
    metrics = client.job(job, "/metrics", max_points=1000)["items"]
    seconds = [metric["seconds"] for metric in metrics]
    assert (metrics[0]["iteration"], metrics[-1]["iteration"]) == (0, job["result"]["iterations"])
    assert seconds == sorted(seconds)
