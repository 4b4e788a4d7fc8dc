"""Products with some of a store's columns. Dense ones go four at a time, to read the vector less often."""

from optserve.arrays import Array
from optserve.jit import bare_formula
from optserve.methods.parts.lasso_kernels import Positions, Store, column_add, column_dot


@bare_formula
def add_columns(store: Store, chosen: Positions, factors: Array, vector: Array) -> None:
    """vector += the sum of factors[k] times column chosen[k]."""
    starts, rows, values = store
    fours = 0 if len(rows) else len(chosen) - len(chosen) % 4
    for k in range(0, fours, 4):
        a, b = values[starts[chosen[k]] :], values[starts[chosen[k + 1]] :]
        c, d = values[starts[chosen[k + 2]] :], values[starts[chosen[k + 3]] :]
        p, q, r, s = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
        for i in range(len(vector)):
            vector[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i]
    for k in range(fours, len(chosen)):
        column_add(store, chosen[k], factors[k], vector)


@bare_formula
def pulls(store: Store, chosen: Positions, vector: Array, out: Array) -> None:
    """out[j] = minus the product of column j and the vector, for the chosen j."""
    starts, rows, values = store
    fours = 0 if len(rows) else len(chosen) - len(chosen) % 4
    for k in range(0, fours, 4):
        a, b = values[starts[chosen[k]] :], values[starts[chosen[k + 1]] :]
        c, d = values[starts[chosen[k + 2]] :], values[starts[chosen[k + 3]] :]
        p = q = r = s = 0.0
        for i in range(len(vector)):
            p += a[i] * vector[i]
            q += b[i] * vector[i]
            r += c[i] * vector[i]
            s += d[i] * vector[i]
        out[chosen[k]], out[chosen[k + 1]], out[chosen[k + 2]], out[chosen[k + 3]] = -p, -q, -r, -s
    for j in chosen[fours:]:
        out[j] = -column_dot(store, j, vector)
