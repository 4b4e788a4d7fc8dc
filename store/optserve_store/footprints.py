"""The memory that a solve takes at its peak, from its shape and its plan. The factors are measured ones.

A dataset that is used as it is stored counts for nothing: it is mapped, and the system shares and evicts it.
"""

import math
from dataclasses import dataclass

from optserve.data import Description, Selection
from optserve.matrices import DENSE_FROM
from optserve.methods.base import Solver
from optserve.models.base import Model
from optserve.models.mlp import MlpModel
from optserve.spec import Shape, Traits

_SCRATCH = 2**21  # Numbers, in the blocks that any solve goes through.


@dataclass(frozen=True)
class Appetite:
    """How many float64 numbers a method keeps."""

    per_row: float = 6
    squares: float = 0  # Matrices with a side of the number of variables,
    longest_side: float = math.inf  # or of this much;
    by_rows: bool = False  # or of the number of rows, if that is less.
    dense_only: bool = False  # Sparse data needs none of them.
    copies: float = 0  # Of the data,
    wide_copies: float = 0  # and more of them if it has more columns than rows.
    per_unit: float = 0  # For each row, and each unit of a network.


_NEWTON = Appetite(squares=3)
_SKETCHED = Appetite(12, squares=5, by_rows=True)
_APPETITES = {
    **dict.fromkeys(("newton", "bfgs", "barrier-newton"), _NEWTON),
    **dict.fromkeys(("blendenpik", "lsrn", "newton-sketch"), _SKETCHED),
    "sdca": Appetite(24, copies=0.35),
    "cocoa": Appetite(24),
    **dict.fromkeys(("saga", "svrg", "frank-wolfe", "primal-dual", "sublinear"), Appetite(16)),
    **dict.fromkeys(("brute-force", "site-lists", "projected-cells"), Appetite(16, copies=1.6)),
    "subsampled-newton": Appetite(squares=3, longest_side=8192),
    "sparse-newton": Appetite(8, squares=3, longest_side=2000, copies=0.4),
    "normal-equations": Appetite(squares=2.2, by_rows=True),
    "prox-newton": Appetite(10, squares=2, longest_side=1000, by_rows=True, copies=0.15, wide_copies=0.7),
    "coordinate-descent": Appetite(14, copies=1.1),
    "interior-point": Appetite(42, squares=3, longest_side=4096, by_rows=True),
    "linear-program": Appetite(18, squares=3, by_rows=True),
    "core-set": Appetite(8, squares=1, longest_side=1000, by_rows=True),
    "kronecker-lbfgs": Appetite(per_unit=3),
    **dict.fromkeys(("block-newton", "block-lbfgs"), Appetite(squares=1, longest_side=2000)),
    "kernel-lbfgs": Appetite(squares=3, longest_side=4096, by_rows=True, dense_only=True),
    "sampled-equations": Appetite(squares=3),
}


def of_solve(method: Solver, model: Model, traits: Traits) -> int:
    """In bytes, on each node, and without the data."""
    appetite, shape = _APPETITES.get(method.name, Appetite()), traits.shape
    per_row = appetite.per_row
    if isinstance(model, MlpModel):
        per_row += appetite.per_unit * sum(model.widths(shape)[1:])
    elif model.target == "classes":
        per_row += 2 * shape.classes
    side = min(
        traits.variables, appetite.longest_side, traits.short_side + 1 if appetite.by_rows else math.inf
    )
    squares = 0 if appetite.dense_only and shape.density < DENSE_FROM else appetite.squares
    secants = getattr(method, "memory", None) or 0  # The pairs of vectors of a quasi-Newton method.
    # The variables of a game or a ball are its rows, which have been counted.
    state = (20 + 2 * secants) * traits.variables if traits.kind in ("linear", "mlp") else 16 * shape.columns
    copies = appetite.copies + appetite.wide_copies * (shape.columns > shape.rows)
    own = (per_row * shape.rows + copies * _stored(shape, traits.kind == "neighbors")) / shape.nodes
    return round(8 * (own + state + squares * side**2 + _SCRATCH))


def of_data(description: Description, chosen: Selection, shape: Shape, *, is_divided: bool) -> int:
    """The bytes of the copies that make the design, on each node. Ranks, folds and groups divide the rows."""
    numbers = _stored(shape) * is_divided
    if chosen.terms is not None:  # The columns are taken out of the table, and then encoded.
        is_sparse, filled = chosen.storage == "sparse", chosen.rows * len(chosen.listed or ())
        encoded = 1.5 * shape.entries if is_sparse else _stored(shape)
        # What is stored sparse stays so, or is filled in before it is encoded.
        taken = 0 if is_sparse and chosen.is_plain else filled + encoded * (description.storage == "sparse")
        numbers += max(taken, encoded + _stored(shape) * (is_sparse and shape.density >= DENSE_FROM))
    elif chosen.columns < description.columns or (chosen.storage == "sparse" and shape.density >= DENSE_FROM):
        numbers += _stored(shape)
    return round(8 * numbers / shape.nodes)


def _stored(shape: Shape, dense: bool = False) -> float:
    return shape.rows * shape.columns if dense or shape.density >= DENSE_FROM else 1.5 * shape.entries
