"""Decimal text to float64 inside kernels, rounded exactly as Python's float() rounds it.

Short numbers take one exact multiplication or division (Clinger, 1990). Longer ones take a 128-bit
product (Lemire, "Number parsing at a gigabyte per second", 2021). The few that remain, subnormal or
more than 19 digits long and close to a tie, go to the C library.

Text is addressed by raw pointers, which spares Numba its reference counts and index checks. The
caller must see to it that a byte which is no part of a number, such as a line feed, ends the text.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from optserve.jit import formula, kernel

PLUS, MINUS, POINT, ZERO, LOWER_E = b"+-.0e"
U: Any = np.uint64

_LEAST_POWER, _GREATEST_POWER = -342, 308
_EXACT_TENS = np.array([float(10**power) for power in range(23)])
_strtod = types.ExternalFunction("strtod", types.float64(types.uintp, types.uintp))


def _power_of_five(power: int) -> tuple[int, int]:
    """The leading 128 bits of 5^power, as two words, rounded as Lemire's proof requires."""
    value: int = 5 ** abs(power)
    if power < 0:
        bits = value.bit_length()
        value = (1 << (bits + 127 if power >= -27 else 2 * bits + 128)) // value + 1
    return divmod((value << 128) >> value.bit_length(), 1 << 64)


_FIVES = np.array([_power_of_five(power) for power in range(_LEAST_POWER, _GREATEST_POWER + 1)], np.uint64)


def _byte_at(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], ir.IntType(8).as_pointer())
        return builder.zext(builder.load(pointer), ir.IntType(64))

    return types.int64(types.int64), generate


def _high_product(_: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, wide) for argument in arguments))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), generate


def _leading_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), generate


byte_at, high_product, leading_zeros = map(intrinsic, (_byte_at, _high_product, _leading_zeros))


@formula
def is_digit(byte: int) -> bool:
    return ZERO <= byte <= ZERO + 9


@formula
def read_digits(at: int, value: int) -> tuple[int, int]:
    """Append the digits at `at` to `value`, which wraps around past 64 bits. Also gives their end."""
    while is_digit(byte_at(at)):
        value = value * 10 + (byte_at(at) - ZERO)
        at += 1
    return value, at


@formula
def read_number(start: int) -> tuple[float, int]:
    """The number at `start` and the address after it; NaN if there is none, infinity if it overflows."""
    sign = byte_at(start)
    first = start + 1 if sign in (PLUS, MINUS) else start
    mantissa, at = read_digits(first, 0)
    digits, power = at - first, 0
    if byte_at(at) == POINT:
        mantissa, end = read_digits(at + 1, mantissa)
        power = at + 1 - end
        digits, at = digits - power, end
    if digits == 0:
        return np.nan, start
    last = at
    if byte_at(at) | 32 == LOWER_E:
        exponent, at = _read_exponent(at)
        power += exponent
    if digits <= 15 and power == 0:
        value = float(mantissa)
    elif digits <= 15 and -22 <= power < 0:
        value = mantissa / _EXACT_TENS[-power]
    else:
        value = _nearest(U(mantissa), power) if digits <= 19 else np.nan
        if np.isnan(value):
            value = _read_long(first, last, power)
    return (-value if sign == MINUS else value), at


@formula
def _read_exponent(mark: int) -> tuple[int, int]:
    sign = byte_at(mark + 1)
    at = mark + 2 if sign in (PLUS, MINUS) else mark + 1
    if not is_digit(byte_at(at)):
        return 0, mark
    exponent = 0
    while is_digit(byte_at(at)):
        # Capped far past anything that a line's worth of digits could bring back into range.
        exponent = min(exponent * 10 + (byte_at(at) - ZERO), 10**15)
        at += 1
    return (-exponent if sign == MINUS else exponent), at


@formula
def _nearest(mantissa: Any, power: int) -> float:
    """The float nearest to mantissa * 10^power, or NaN if that is not a normal number."""
    if mantissa == 0:
        return 0.0
    if not _LEAST_POWER <= power <= _GREATEST_POWER:
        return np.nan
    zeros = leading_zeros(mantissa)
    mantissa <<= U(zeros)
    five = _FIVES[power - _LEAST_POWER, 0]
    high, low = high_product(mantissa, five), mantissa * five
    if high & U(0x1FF) == U(0x1FF):
        carried = high_product(mantissa, _FIVES[power - _LEAST_POWER, 1])
        low += carried
        high += U(carried > low)
    top = np.int64(high >> U(63))
    kept = np.int64(high >> U(top + 9))
    # 217706 / 2^16 is log2(10); 1086 is the exponent's bias, plus 63.
    exponent = ((217706 * power) >> 16) + top - zeros + 1086
    if not 0 < exponent < 2046:
        return np.nan
    if low <= U(1) and -4 <= power <= 23 and kept & 3 == 1 and U(kept) << U(top + 9) == high:
        kept -= 1  # An exact tie rounds to even.
    # The leading bit adds one to the exponent, as does a carry out of the rounding.
    return float(np.int64(((exponent - 1) << 52) + ((kept + 1) >> 1)).view(np.float64))


@kernel
def _read_long(first: int, last: int, power: int) -> float:
    """The digits from `first` to `last`, less any point, times 10^power."""
    mantissa, significant = U(0), 0
    for at in range(first, last):
        if byte_at(at) != POINT and (significant or byte_at(at) != ZERO):
            significant += 1
            if significant <= 19:
                mantissa = mantissa * U(10) + U(byte_at(at) - ZERO)
    dropped = max(0, significant - 19)
    value = _nearest(mantissa, power + dropped)
    if value == _nearest(mantissa + U(dropped > 0), power + dropped):
        return value
    return _read_with_libc(first, last, power)


@kernel
def _read_with_libc(first: int, last: int, power: int) -> float:
    # The point is left out, because strtod takes its spelling from the process's locale.
    text = np.zeros(last - first + 20, np.uint8)
    size = 0
    for at in range(first, last):
        text[size] = byte_at(at)
        size += byte_at(at) != POINT
    text[size] = LOWER_E
    text[size + 1] = MINUS if power < 0 else PLUS
    power = abs(power)
    for place in range(size + 18, size + 1, -1):
        text[place] = ZERO + power % 10
        power //= 10
    value: float = _strtod(text.ctypes.data, 0)
    # Using the text after the call keeps Numba from freeing it before.
    return value if text[size] == LOWER_E else np.nan
