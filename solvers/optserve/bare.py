"""Formulas for inner loops, where counting references to arrays would take longer than the arithmetic."""

from numba.extending import register_jitable

from optserve.jit import REORDER, F, inlined


def bare_formula(function: F) -> F:
    """A `vector_formula` that neither makes nor returns an array."""
    register_jitable(error_model="numpy", fastmath=REORDER, _nrt=False)(function)
    return inlined(function)
