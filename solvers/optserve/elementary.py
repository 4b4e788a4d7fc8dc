"""exp and log without branches or calls, so that a loop over a loss compiles to vector instructions.

The C library's versions go one number at a time and would take most of a pass over sparse data.
These are good to two units in the last place.
"""

import math

import numpy as np

from optserve.jit import formula

_LN2 = math.log(2)
_LN2_HIGH = math.floor(_LN2 * 2**32) / 2**32  # Its product with any exponent is exact.
_LN2_LOW = 1.9082149292705877e-10
_EXP_TERMS = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_EXCESS_TERMS = _EXP_TERMS[:-2]
_ATANH_TERMS = tuple(2 / (2 * k + 1) for k in range(10, -1, -1))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@formula
def _polynomial(terms: tuple[float, ...], x: float) -> float:
    total = 0.0
    for k in range(len(terms)):
        total = total * x + terms[k]
    return total


@formula
def exp(x: float) -> float:
    """e^x; 0 below -708 and infinity above 709."""
    bounded = x if x > -708.0 else -708.0
    bounded = bounded if bounded < 709.0 else 709.0
    k = np.rint(bounded / _LN2)
    remainder = bounded - k * _LN2_HIGH - k * _LN2_LOW
    power_of_two = np.int64((np.int64(k) + 1023) << 52).view(np.float64)
    value = float(_polynomial(_EXP_TERMS, remainder) * power_of_two)
    return value if x == bounded else 0.0 if x < 0 else x * math.inf


@formula
def exp_excess(x: float) -> float:
    """e^x - 1 - x, accurate near 0."""
    return x * x * _polynomial(_EXCESS_TERMS, x) if abs(x) < 0.35 else exp(x) - 1 - x


@formula
def _log(x: float, x_minus_one: float) -> float:
    # With x = 2^k m and m within a factor of sqrt(2) of 1, log m = 2 atanh((m - 1) / (m + 1)).
    bits = np.float64(x).view(np.int64)
    k = (bits - _ROOT_HALF_BITS) >> 52
    fraction = x_minus_one if k == 0 else np.int64(bits - (k << 52)).view(np.float64) - 1.0
    ratio = float(fraction / (2.0 + fraction))
    return float(k * _LN2 + ratio * _polynomial(_ATANH_TERMS, ratio * ratio))


@formula
def log(x: float) -> float:
    """log x for finite x > 0. At 0 it gives about -709, so that x log x is 0 there."""
    return _log(x, x - 1.0)


@formula
def log1p(x: float) -> float:
    """log(1 + x) for finite x >= -1, accurate near 0."""
    return _log(1.0 + x, x)
