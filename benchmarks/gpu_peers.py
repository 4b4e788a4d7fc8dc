"""L-BFGS in cuML, PyTorch and JAX, on data that is on the GPU already.

A peer takes a task and a precision, and returns `run(watch)`. It tells `watch` each iterate, as (weights,
intercepts) with a column for each output, and `watch` ends it by raising. So a peer is timed to its first
iterate that is accurate enough, and needs no stopping rule. cuML shows no iterates, so it returns
`fit(iterations)`, and is timed with about the fewest that suffice.
"""

import os
import time

import numpy as np
from scipy import sparse

MEMORY = 10
STEPS_AT_ONCE = 10  # JAX compiles so many into one program, and its watch sees the last.


def _one_hot(task):
    return np.eye(task.y.max() + 1)[task.y] if task.loss == "softmax" else task.y[:, None]


def pytorch(task, precision, device="cuda"):
    """With a hand-written gradient, and a transposed copy of sparse data, which both help it."""
    import torch

    torch.cuda.empty_cache()
    kind, rows = getattr(torch, precision), len(task.y)

    def tensor(array):
        return torch.from_numpy(np.ascontiguousarray(array)).to(device).to(kind)

    def compressed(A):
        parts = (torch.from_numpy(part).to(device) for part in (A.indptr, A.indices))
        return torch.sparse_csr_tensor(*parts, tensor(A.data), A.shape)

    X = compressed(task.X) if sparse.issparse(task.X) else tensor(task.X)
    transposed, Y = X.t().to_sparse_csr() if sparse.issparse(task.X) else X.T, tensor(_one_hot(task))

    def times(A, B):
        return torch.mv(A, B[:, 0].contiguous())[:, None] if B.shape[1] == 1 else A @ B

    def run(watch):
        x = torch.zeros(X.shape[1] + 1, Y.shape[1], dtype=torch.float64, device=device)

        def closure():
            Z = times(X, x[:-1].to(kind)) + x[-1].to(kind)
            if task.loss == "softmax":
                logs = torch.log_softmax(Z, 1)
                losses, U = -logs * Y, logs.exp() - Y
            else:
                losses, U = torch.nn.functional.softplus(-Y * Z), -Y * torch.sigmoid(-Y * Z)
            sums = torch.cat([times(transposed, U), U.sum(0, keepdim=True)])
            x.grad = sums.double() / rows
            x.grad[:-1] += task.l2 * x[:-1]
            value = float(losses.sum(dtype=torch.float64) / rows + task.l2 / 2 * x[:-1].square().sum())
            watch(value, lambda: x.cpu().numpy())
            return torch.tensor(value, dtype=torch.float64)

        limits = {"max_iter": 10**7, "max_eval": 10**8, "tolerance_grad": 0, "tolerance_change": 0}
        torch.optim.LBFGS([x], history_size=MEMORY, line_search_fn="strong_wolfe", **limits).step(closure)

    return run


def jax_optax(task, precision):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # It otherwise takes most of the memory.
    import jax
    import optax
    from jax import numpy as jnp
    from jax.experimental import sparse as jax_sparse

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_bcoo_cusparse_lowering", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    if sparse.issparse(task.X):
        parts = (jnp.asarray(task.X.data, precision), jnp.asarray(task.X.indices), jnp.asarray(task.X.indptr))
        X = jax_sparse.BCSR(parts, shape=task.X.shape, indices_sorted=True, unique_indices=True)
    else:
        X = jnp.asarray(task.X).astype(precision)
    Y, solver = jnp.asarray(_one_hot(task), precision), optax.lbfgs(memory_size=MEMORY)

    @jax.jit
    def steps(x, state, X, Y):
        def objective(x):
            W = x[:-1].astype(precision)
            Z = (X @ W if W.shape[1] > 1 else (X @ W[:, 0])[:, None]) + x[-1].astype(precision)
            losses = -jax.nn.log_softmax(Z) * Y if task.loss == "softmax" else jax.nn.softplus(-Y * Z)
            return losses.sum(dtype="float64") / len(Y) + task.l2 / 2 * jnp.sum(x[:-1] ** 2)

        def step(_, now):
            x, state = now
            value, gradient = optax.value_and_grad_from_state(objective)(x, state=state)
            move, state = solver.update(gradient, state, x, value=value, grad=gradient, value_fn=objective)
            return x + move, state

        x, state = jax.lax.fori_loop(0, STEPS_AT_ONCE, step, (x, state))
        return x, state, optax.tree_utils.tree_get(state, "value")

    start = jnp.zeros((X.shape[1] + 1, Y.shape[1]))
    first = start, jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), solver.init(start))

    def run(watch):
        x, state = first
        while True:
            x, state, value = steps(x, state, X, Y)
            watch(float(value), lambda x=x: np.asarray(x))

    return run


def cuml_qn(task, precision):
    import cupy as cp
    from cuml import LogisticRegression
    from cupyx.scipy import sparse as device_sparse

    X = (device_sparse.csr_matrix if sparse.issparse(task.X) else cp.asarray)(task.X).astype(precision)
    y = cp.asarray(task.y)
    settings = {"C": 1 / (task.l2 * len(y)), "tol": 1e-15, "lbfgs_memory": MEMORY, "output_type": "numpy"}

    def fit(iterations):
        model = LogisticRegression(max_iter=iterations, **settings).fit(X, y)
        return np.vstack([model.coef_.T, model.intercept_]).astype(float), model.n_iter_[0]

    return fit


class Over(Exception):
    pass


def timed(run, objective, goal, patience):
    """Seconds to reach the goal, and whether it did. Checks by the float64 `objective` are off the clock."""

    def warm_up(*_, calls=iter(range(3))):  # noqa: B008
        if next(calls, None) is None:
            raise Over

    def watch(value, iterate):
        nonlocal began, seconds, reached
        seconds = time.perf_counter() - began
        # In single precision the peer's own value may be a little off, either way.
        reached = value <= goal * (1 + 1e-7) and objective(iterate()) <= goal
        if reached or seconds > patience:
            raise Over
        began = time.perf_counter() - seconds

    for watcher in (warm_up, watch):
        began, seconds, reached = time.perf_counter(), 0.0, False
        try:
            run(watcher)
        except Over:
            continue
        seconds = np.inf  # It gave up.
    return seconds, reached


def timed_by_limit(fit, objective, goal, patience):
    """As `timed`, by whole fits: the limit on iterations is doubled until it suffices, and then bisected."""
    fit(3)
    too_few, enough, best, limit = 0, np.inf, np.inf, 8
    while enough > max(1.02 * too_few, too_few + 1):
        began = time.perf_counter()
        x, iterations = fit(limit)
        seconds = time.perf_counter() - began
        if objective(x) <= goal:
            enough, best = limit, min(best, seconds)
        elif enough == np.inf and (iterations < limit or seconds > patience):
            return (np.inf if iterations < limit else seconds), False
        else:
            too_few = limit
        limit = 2 * limit if enough == np.inf else (too_few + enough) // 2
    return best, True


PEERS = {
    "cuML": (cuml_qn, timed_by_limit),
    "PyTorch L-BFGS": (pytorch, timed),
    "JAX L-BFGS": (jax_optax, timed),
}
