"""Splines and polynomials: formulaic defines each basis, and it is kept as piecewise polynomials."""

from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from optserve.arrays import Array
from optserve.data.encoding.factors import Curves
from optserve.data.encoding.formulas import Piece
from optserve.errors import InputError


def learn(piece: Piece, x: Array) -> Curves:
    """`x` has the expression's value in every training row, sorted."""
    arguments = dict(piece.arguments)
    if arguments.get("raw"):
        powers = np.eye(arguments.get("degree", 1) + 1)[:, 1:]
        return Curves(piece.name, piece.expression, [], [0.0], [1.0], [powers.tolist()])
    if piece.function == "center":
        return Curves(piece.name, piece.expression, [], [float(x.mean())], [1.0], [[[0.0], [1.0]]])
    degree = arguments.get("degree", 1) if piece.function == "poly" else 1
    if np.count_nonzero(np.diff(x)) < degree:
        raise InputError(f"{piece.name!r} needs more than {degree} distinct values", field="formula")
    if piece.function == "scale":
        mean, deviation = float(x.mean()), float(x.std(ddof=1))
        return Curves(piece.name, piece.expression, [], [mean], [deviation], [[[0.0], [1.0]]])
    try:
        return _polynomial(piece, x, degree) if piece.function == "poly" else _spline(piece, x, arguments)
    except ValueError as error:
        raise InputError(f"the formula's {piece.name!r} cannot be made: {error}", field="formula") from None


def _polynomial(piece: Piece, x: Array, degree: int) -> Curves:
    from formulaic.transforms import poly  # type: ignore[import-untyped]

    basis = partial(poly, degree=degree, _state={})
    basis(x)
    middle, half = float(x[0] + x[-1]) / 2, float(x[-1] - x[0]) / 2
    return Curves(
        piece.name, piece.expression, [], [middle], [half], [_powers(basis, middle, half, degree, degree)]
    )


def _spline(piece: Piece, x: Array, arguments: dict[str, Any]) -> Curves:
    from formulaic.transforms import basis_spline, natural_cubic_spline

    state: dict[str, Any] = {}
    if piece.function == "bs":
        arguments = {"extrapolation": "clip", **arguments}
        degree = arguments.get("degree", 3)
        beyond, basis = 0 if arguments["extrapolation"] == "clip" else degree, basis_spline
    else:
        degree, beyond, basis = 3, 1, natural_cubic_spline
    basis = partial(basis, **arguments, _state=state)
    basis(x)
    low, high, knots = state["lower_bound"], state["upper_bound"], np.unique(state["knots"])
    if not low == knots[0] < knots[-1] == high:
        raise ValueError(f"its knots must lie between its bounds, {low:g} and {high:g}")
    # Each piece is a polynomial about its middle. The outer two lie beyond the bounds.
    ends = np.array([2 * low - knots[1], *knots, 2 * high - knots[-2]])
    middles, halves = (ends[1:] + ends[:-1]) / 2, np.diff(ends) / 2
    degrees = [beyond, *[degree] * (len(knots) - 1), beyond]
    powers = [_powers(basis, *where, degree) for where in zip(middles, halves, degrees, strict=True)]
    # The upper bound itself belongs to the last inner piece.
    breaks = [*knots[:-1].tolist(), float(np.nextafter(high, np.inf))]
    return Curves(piece.name, piece.expression, breaks, middles.tolist(), halves.tolist(), powers)


def _powers(basis: Any, middle: float, half: float, degree: int, most: int) -> list[list[float]]:
    """The coefficients of a basis of this degree on an interval, from its values at Chebyshev's points."""
    x = middle + half * np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))
    values = basis(x)
    table = np.column_stack(list(values.values())) if isinstance(values, dict) else np.asarray(values)
    powers = np.linalg.solve(polynomial.polyvander((x - middle) / half, degree), table)
    padded: list[list[float]] = np.pad(powers, ((0, most - degree), (0, 0))).tolist()
    return padded
