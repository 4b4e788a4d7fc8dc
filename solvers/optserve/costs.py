"""Rough times, in nanoseconds on one core, by which methods size their samples and `auto` chooses.

Only their ratios matter. They are fixed, not measured at run time, so that a solve repeats exactly.
`length` is the number of stored entries in a row, which equals `width` for dense storage.
"""

import math


def one_pass(rows: float, length: float, width: int) -> float:
    per_row = 0.3 * width + 3 if length >= width else 0.8 * length + 8
    return rows * per_row + 10 * width + 40_000  # The constant is the interpreter's share.


def gram_row(variables: int, length: float, width: int) -> float:
    if length >= width:
        return variables * (0.8 + variables / 200) + 10
    # Row lengths vary, and long rows cost the most, so the mean length understates the work.
    kept = min(length, variables)
    return 2 * length + (0.5 if variables < 400 else 1.5) * kept**2 + 10


def factor(variables: int) -> float:
    return variables**3 / 150 + 5 * variables**2


def exchange(numbers: float, nodes: int) -> float:
    """An all-reduce, over links of 25 microseconds and 10 gigabits a second."""
    return 25_000 * math.ceil(math.log2(nodes)) + 13 * numbers * (1 - 1 / nodes)


def shared_pass(rows: float, length: float, width: int, nodes: int) -> float:
    return one_pass(rows / nodes, length, width) + exchange(width, nodes)


def shared_factor(variables: int, nodes: int) -> float:
    """Of a matrix that is first summed over the ranks."""
    return factor(variables) + exchange(variables**2, nodes)


def triangle_row(variables: int) -> float:
    """A row's share of a Householder QR, which is dense whatever the storage."""
    return variables * (2 + variables / 35) + 10
