"""Rough times, in nanoseconds on one core, by which methods size their samples and `auto` chooses.

Only their ratios matter. They are fixed, not measured at run time, so that a solve repeats exactly.
`length` is the number of stored entries in a row, which equals `width` for dense storage.
A GPU's times are those of a data-centre card, with the host's share of the work.
"""

import math

LEAST_ON_DEVICE = 200  # The host factors a smaller matrix in less time than it takes to ask a GPU.


def one_pass(rows: float, length: float, width: int, device: str = "cpu") -> float:
    if device == "gpu":
        return rows * ((width / 300 if length >= width else length / 70) + 0.3) + 10 * width + 400_000
    per_row = 0.3 * width + 3 if length >= width else 0.8 * length + 8
    return rows * per_row + 10 * width + 40_000  # The constant is the interpreter's share.


def gram_row(variables: int, length: float, width: int, device: str = "cpu") -> float:
    if device == "gpu":  # The constant is for drawing the row.
        return (variables * (0.01 + variables / 22_000) if length >= width else length**2 / 100) + 5
    if length >= width:
        return variables * (0.8 + variables / 200) + 10
    # Row lengths vary, and long rows cost the most, so the mean length understates the work.
    kept = min(length, variables)
    return 2 * length + (0.5 if variables < 400 else 1.5) * kept**2 + 10


def factor(variables: int, device: str = "cpu") -> float:
    if device == "gpu" and variables >= LEAST_ON_DEVICE:
        return variables**3 / 15_000 + 1200 * variables + 500_000
    return variables**3 / 150 + 5 * variables**2


def exchange(numbers: float, nodes: int) -> float:
    """An all-reduce, over links of 25 microseconds and 10 gigabits a second."""
    return 25_000 * math.ceil(math.log2(nodes)) + 13 * numbers * (1 - 1 / nodes)


def shared_pass(rows: float, length: float, width: int, nodes: int, device: str = "cpu") -> float:
    return one_pass(rows / nodes, length, width, device) + exchange(width, nodes)


def shared_factor(variables: int, nodes: int, device: str = "cpu") -> float:
    """Of a matrix that is first summed over the ranks, which happens on the host."""
    return factor(variables, device if nodes == 1 else "cpu") + exchange(variables**2, nodes)


def triangle_row(variables: int) -> float:
    """A row's share of a Householder QR, which is dense whatever the storage."""
    return variables * (2 + variables / 35) + 10
