"""Every operation of a matrix on the device, against the same on the CPU."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import sparse

from optserve import to_gpu
from optserve.losses.classification import Logistic
from optserve.matrices import DenseMatrix, SparseMatrix, Targets, blocks
from optserve.problems.softmax import loops


def pair(rng, rows, width, storage):
    """The same generated data on the CPU and on the device."""
    X = (rng.standard_normal((rows, width)) + 1) * (rng.random((rows, width)) < 0.6)
    if storage in ("sparse", "ones"):
        host = SparseMatrix(sparse.csr_array(X if storage == "sparse" else (X > 1) * 1.0))
    else:
        host = DenseMatrix(np.asfortranarray(X) if storage == "by column" else abs(3 * X).astype(storage))
    return host, to_gpu(host)


def results(matrix, seed, only=None):
    rng, rows, width = np.random.default_rng(seed), len(matrix), matrix.width
    w, u, weights = rng.standard_normal(width) / (1 + width), rng.standard_normal(rows), rng.random(rows)
    V, U = rng.standard_normal((width, 3)) / (1 + width), rng.standard_normal((rows, 3))
    columns = np.flatnonzero(rng.random(width) < min(0.7, 20 / max(width, 1))).astype(np.uint32)
    twice, classes = columns.repeat(2), rng.integers(3, size=rows).astype(float)

    def sweep(*targets):
        curvatures = matrix.row_buffer()
        sums = matrix.sweep(Logistic().loop(), Targets(np.sign(u), *targets), w, 0.3, curvatures)
        return np.append(sums, curvatures)

    def block_pass():
        table, targets = matrix.row_buffer(3), Targets(classes, weights)
        first = matrix.block_pass(
            blocks.bind(loops.derivatives, 3, True), V, V[0], targets, table, fills=True
        )
        second = matrix.block_pass(blocks.bind(loops.hessian, 3), V, V[0], targets, table)
        return np.concatenate([part.ravel() for part in (*first, *second, table)])

    def added_rows():
        out, chosen = matrix.algebra.zeros(3, width + 1), np.arange(0, rows, 2, dtype=np.uint32)
        matrix.add_rows(chosen, chosen % 3, u[chosen], out)
        return matrix.algebra.here(out)

    operations = {
        "sweep": sweep,
        "weighted sweep": lambda: sweep(weights, u / 2),
        "slack": lambda: np.array(
            matrix.total_slack(
                Logistic().slack_loop(),
                Targets(np.sign(u), weights),
                *map(matrix.algebra.there, (u, 0.01 * weights * np.sign(u) / (1 + np.exp(abs(u))))),
            )
        ),
        "product": lambda: matrix.product(w, 0.5),
        "transposed product": lambda: matrix.transposed_product(u),
        "normal product": lambda: matrix.normal_product(weights, w, -0.2),
        "row norms": lambda: matrix.row_norms(abs(w)),
        "power sums": lambda: matrix.power_sums(weights),
        "gram": lambda: matrix.gram(weights, columns),
        "scaled gram": lambda: matrix.scaled_gram(twice, U, np.arange(len(twice), dtype=np.uint32) % 3),
        "row gram": lambda: matrix.take(np.arange(min(rows, 9), dtype=np.uint32)).row_gram(abs(w)),
        "block product": lambda: matrix.block_product(V, V[0]),
        "block transposed product": lambda: matrix.block_transposed_product(U),
        "block pass": block_pass,
        "projected norms": lambda: matrix.projected_norms(V.T.copy(), V[0]),
        "added rows": added_rows,
        "tallies": lambda: matrix.tallies(np.sign(u), matrix.shift),
        "ranges": lambda: matrix.ranges(classes.astype(np.intp), 3),
        "dense columns": lambda: matrix.algebra.here(matrix.dense_columns(columns)),
    }
    return {name: operation() for name, operation in operations.items() if only is None or name in only}


def assert_agree(host, there, seed, only=None):
    expected = results(host, seed, only)
    for name, found in results(there, seed, only).items():
        size = abs(expected[name]).max(initial=1.0)
        assert_allclose(found, expected[name], rtol=0, atol=1e-12 * size, err_msg=name)
