"""Arithmetic on columns, as a tree of plain JSON: a column's name, a number, or (operation, operands)."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from optserve.arrays import Array
from optserve.data.encoding import sql

Expression: TypeAlias = str | float | Sequence[Any]


def _test(compare: Any, symbol: str) -> tuple[Callable[..., Any], str]:
    return lambda a, b: compare(a, b) * 1.0, sql.double(f"CASE WHEN {{0}} {symbol} {{1}} THEN 1 ELSE 0 END")


# Each in NumPy and in SQL. Nothing else can be computed.
OPERATIONS: dict[str, tuple[Callable[..., Any], str]] = {
    "+": (np.add, "({0} + {1})"),
    "-": (np.subtract, "({0} - {1})"),
    "*": (np.multiply, "({0} * {1})"),
    "/": (np.divide, "({0} / {1})"),
    "**": (np.power, "POWER({0}, {1})"),
    "<": _test(np.less, "<"),
    "<=": _test(np.less_equal, "<="),
    ">": _test(np.greater, ">"),
    ">=": _test(np.greater_equal, ">="),
    "==": _test(np.equal, "="),
    "!=": _test(np.not_equal, "<>"),
    "abs": (np.abs, "ABS({0})"),
    "sqrt": (np.sqrt, "SQRT({0})"),
    "exp": (np.exp, "EXP({0})"),
    "log": (np.log, "LN({0})"),
    "log2": (np.log2, "(LN({0}) / 0.6931471805599453e0)"),
    "log10": (np.log10, "LOG10({0})"),
    "log1p": (np.log1p, "LN(1e0 + {0})"),
    "sin": (np.sin, "SIN({0})"),
    "cos": (np.cos, "COS({0})"),
    "floor": (np.floor, "FLOOR({0})"),
    "ceil": (np.ceil, "CEIL({0})"),
    "minimum": (np.minimum, "LEAST({0}, {1})"),
    "maximum": (np.maximum, "GREATEST({0}, {1})"),
    "clip": (np.clip, "LEAST(GREATEST({0}, {1}), {2})"),
}


def columns(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, Sequence):
        for operand in expression[1:]:
            yield from columns(operand)


def evaluate(expression: Expression, column: Callable[[str], Array]) -> Any:
    if isinstance(expression, str):
        return column(expression)
    if not isinstance(expression, Sequence):
        return expression
    with np.errstate(all="ignore"):
        return OPERATIONS[expression[0]][0](*(evaluate(operand, column) for operand in expression[1:]))


def to_sql(expression: Expression, column: Callable[[str], str]) -> str:
    if isinstance(expression, str):
        return column(expression)
    if not isinstance(expression, Sequence):
        return sql.number(expression)
    return OPERATIONS[expression[0]][1].format(*(to_sql(operand, column) for operand in expression[1:]))
