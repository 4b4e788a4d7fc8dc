"""Reads a formula. formulaic expands it into terms, and each factor must then fit a closed grammar.

formulaic would run a factor as Python, so it is never asked to: `expressions` computes them.
"""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from keyword import iskeyword
from typing import Any

from optserve.data.encoding import expressions
from optserve.data.encoding.expressions import OPERATIONS, Expression
from optserve.errors import InputError
from optserve.spec import suggestion

MOST_CHARACTERS = 10_000
MOST_TERMS = 20_000  # Before repeats are merged.
MOST_DEPTH = 50  # Of a factor's arithmetic.
MOST_KNOTS = 200
MOST_DEGREE = 10

# The functions that learn from the rows or make several columns, with their arguments after the first.
OUTER = {
    "C": ("reference",),
    "bin": ("bins",),
    "bs": ("df", "knots", "degree", "include_intercept", "lower_bound", "upper_bound", "extrapolation"),
    "cr": ("df", "knots", "lower_bound", "upper_bound", "constraints"),
    "poly": ("degree", "raw"),
    "center": (),
    "scale": (),
    "offset": (),
}
_ALIASES = {
    "cut": "bin",
    "factor": "C",
    "pmin": "minimum",
    "pmax": "maximum",
    "min": "minimum",
    "max": "maximum",
}
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip
_QUOTED = re.compile(r"""`[^`]*`|'[^']*'|"[^"]*"|\^""")
_STAND_IN = re.compile(r"_quoted_(\d+)_")


@dataclass(frozen=True)
class Piece:
    """A factor as it is asked for. `function` is one of OUTER, or None for the expression itself."""

    name: str
    expression: Expression
    function: str | None = None
    arguments: tuple[tuple[str, Any], ...] = ()

    @property
    def is_categorical(self) -> bool:
        return self.function in ("C", "bin")


@dataclass(frozen=True)
class Formula:
    terms: tuple[tuple[Piece, ...], ...]
    intercept: bool
    target: str | None = None
    offset: str | None = None
    exposure: str | None = None


@lru_cache(maxsize=64)
def parse(text: str, others: tuple[str, ...] = ()) -> Formula:
    """`others` are the columns that a dot stands for."""
    from formulaic.errors import FormulaicError  # type: ignore[import-untyped]

    if len(text) > MOST_CHARACTERS:
        raise _fault(f"has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}")
    reader = _Reader()
    try:
        return reader.formula(text, others)
    except (
        FormulaicError,
        SyntaxError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        StopIteration,
    ) as error:
        if isinstance(error, InputError):
            raise
        cause = reader.shown(str(error).partition("\n")[0])
        raise _fault(
            f"cannot be read: {cause:.200} (put a name with spaces or marks in `backticks`)"
        ) from None
    except (RecursionError, MemoryError):
        raise _fault("is too deeply nested or too long; a dot stands for all the other columns") from None


def implied(text: str | None) -> dict[str, Any]:
    """The model's fields that a formula sets."""
    return {} if text is None or parse(text).intercept else {"intercept": False}


def _fault(rest: str) -> InputError:
    return InputError(f"the formula {rest}", field="formula")


class _Reader:
    """Names in backticks are set aside first, so that any character can be in one."""

    def __init__(self) -> None:
        self._quoted: dict[str, int] = {}
        self._names: list[str] = []

    def formula(self, text: str, others: Sequence[str]) -> Formula:
        from formulaic import Formula as Expanded  # type: ignore[import-untyped]
        from formulaic.parser import DefaultFormulaParser  # type: ignore[import-untyped]

        text = _QUOTED.sub(self._set_aside, text)
        parser = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.TWOSIDED)
        context = {"__formulaic_variables_available__": [self._stand_in(name) for name in others]}
        if _most_terms(parser.get_ast(text, context=context), len(others)) > MOST_TERMS + len(others):
            raise _fault(f"expands to more than {MOST_TERMS:,} terms")
        expanded: Any = Expanded(text, _parser=parser, _context=context)
        formula, terms = Formula((), False), {}
        if hasattr(expanded, "lhs"):
            formula, expanded = replace(formula, target=self._target(expanded.lhs)), expanded.rhs
        for term in expanded:
            if str(term) == "1":
                formula = replace(formula, intercept=True)
                continue
            pieces = tuple({piece.name: piece for piece in map(self._piece, term.factors)}.values())
            if any(piece.function == "offset" for piece in pieces):
                formula = _with_offset(formula, pieces)
            else:
                terms[frozenset(pieces)] = pieces
        return replace(formula, terms=tuple(terms.values()))

    def shown(self, text: str) -> str:
        return _STAND_IN.sub(lambda found: self._written(self._names[int(found[1])]), text)

    @staticmethod
    def _written(name: str) -> str:
        return name if name.isidentifier() else f"`{name}`"

    def _set_aside(self, found: re.Match[str]) -> str:
        # In Python's arithmetic ^ is no power, and binds too loosely.
        return "**" if found[0] == "^" else self._stand_in(found[0][1:-1]) if found[0][0] == "`" else found[0]

    def _stand_in(self, name: str) -> str:
        """The same for a name with and without backticks, since formulaic compares them to remove a term."""
        if all(part.isidentifier() and not iskeyword(part) for part in name.split(".")):
            return name
        if name not in self._quoted:
            self._quoted[name] = len(self._names)
            self._names.append(name)
        return f"_quoted_{self._quoted[name]}_"

    def _column(self, word: str) -> str:
        found = _STAND_IN.fullmatch(word)
        return self._names[int(found[1])] if found else word

    def _target(self, side: Any) -> str:
        factors = [factor for term in side for factor in term.factors]
        if len(factors) != 1 or factors[0].eval_method.value != "lookup":
            raise _fault(
                "must have one column before the ~; to model a logarithm, use the gamma or poisson loss"
            )
        return self._column(factors[0].expr)

    def _piece(self, factor: Any) -> Piece:
        if factor.eval_method.value == "lookup":
            return Piece(self._column(factor.expr), self._column(factor.expr))
        name, node = self.shown(factor.expr), ast.parse(factor.expr, mode="eval").body
        if _depth(node) > MOST_DEPTH:
            raise _fault(f"is too deeply nested: a factor's arithmetic may be {MOST_DEPTH} operations deep")
        function = _function(node) if isinstance(node, ast.Call) else None
        if not isinstance(node, ast.Call) or function not in OUTER or not node.args:
            piece = Piece(name, self._expression(node))
        else:
            piece = Piece(name, self._expression(node.args[0]), function, self._arguments(function, node))
        if not any(True for _ in expressions.columns(piece.expression)):
            raise _fault(
                f"has {name!r:.60}, which reads no column; put a name that is a number in `backticks`"
            )
        if piece.function != "C":
            return piece
        if not isinstance(piece.expression, str):
            raise _fault(f"has {name!r:.60}, but C takes a column; for intervals, use bin")
        return replace(piece, name=piece.expression)

    def _expression(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name() | ast.Attribute():
                return self._column(_dotted(node))
            case ast.Constant(int() | float() as value) if abs(value) <= 1e100:
                return float(value)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return ("-" if isinstance(sign, ast.USub) else "+", 0.0, self._expression(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return (_OPERATORS[type(op)], self._expression(left), self._expression(right))
            case ast.Call(_, [ast.Constant(str() as name)], []) if _function(node) == "Q":
                return name
            case ast.Call(_, [operand], []) if _function(node) == "I":
                return self._expression(operand)
            case ast.Call(_, operands, keywords):
                function = _function(node)
                if function in OUTER:
                    raise _fault(
                        f"can use {function} only on a column or its arithmetic, and inside nothing else"
                    )
                if function not in OPERATIONS:
                    known = [*OUTER, "I", *filter(str.isidentifier, OPERATIONS)]
                    raise _fault(f"has no function {function!r:.40}; {suggestion(function, known)}")
                if len(operands) != (count := OPERATIONS[function][1].count("{")) or keywords:
                    raise _fault(f"must give {function} {count} argument{'s' * (count > 1)}, by position")
                return (function, *map(self._expression, operands))
        raise _fault(
            f"can hold only columns, numbers and its own functions, not {self.shown(ast.unparse(node))!r:.60}"
        )

    def _arguments(self, function: str, call: ast.Call) -> tuple[tuple[str, Any], ...]:
        known = OUTER[function]
        given = dict(zip(known, call.args[1:], strict=False)) | {str(k.arg): k.value for k in call.keywords}
        if given.keys() - set(known) or len(given) != len(call.args) - 1 + len(call.keywords):
            raise _fault(
                f"gives {function} arguments that it does not take: it takes {', '.join(['x', *known])}"
            )
        arguments = {key: _literal(key, node) for key, node in given.items()}
        for key, value in arguments.items():
            if not _ALLOWED[key][0](value):
                raise _fault(f"gives {function} {key}={value!r:.40}, which must be {_ALLOWED[key][1]}")
        if function == "bin" and not arguments:
            raise _fault("must give bin a number of bins or a list of edges, as in bin(age, [25, 40, 65])")
        return tuple(arguments.items())


def _depth(node: ast.AST) -> int:
    return 1 + max(map(_depth, ast.iter_child_nodes(node)), default=0)


def _dotted(node: ast.expr) -> str:
    """R's names have dots in them."""
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    if isinstance(node, ast.Name):
        return node.id
    raise _fault("can hold only columns, numbers and its own functions")


def _function(call: ast.Call) -> str:
    name = _dotted(call.func).removeprefix("np.")
    return _ALIASES.get(name, name)


def _literal(key: str, node: ast.expr) -> Any:
    if (
        key == "reference"
        and isinstance(node, ast.Call)
        and _function(node) in ("Treatment", "contr.treatment")
    ):
        (node,) = [*node.args, *(keyword.value for keyword in node.keywords)]
    if isinstance(node, ast.Call) and _function(node) == "c":
        node = ast.List(node.args)
    try:
        value = ast.literal_eval(node)
    except ValueError:
        raise _fault(
            f"must give {key} as a plain number, text or list, not {ast.unparse(node)!r:.60}"
        ) from None
    return tuple(value) if isinstance(value, list) else value


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= 1e100


def _is_count(value: Any, most: int = MOST_KNOTS) -> bool:
    return type(value) is int and 1 <= value <= most


def _are_edges(value: Any) -> bool:
    fits = isinstance(value, tuple) and 0 < len(value) <= MOST_KNOTS and all(map(_is_number, value))
    return fits and list(value) == sorted(set(value))


_COUNT, _EDGES = f"a whole number from 1 to {MOST_KNOTS}", f"a rising list of at most {MOST_KNOTS} numbers"
_FLAG = (lambda value: isinstance(value, bool), "True or False")
_ALLOWED: dict[str, tuple[Any, str]] = {
    "reference": (lambda value: isinstance(value, str) or _is_number(value), "a level"),
    "bins": (lambda value: _is_count(value) or _are_edges(value), f"{_COUNT}, or {_EDGES}"),
    "df": (_is_count, _COUNT),
    "knots": (_are_edges, _EDGES),
    "degree": (lambda value: _is_count(value, MOST_DEGREE), f"a whole number from 1 to {MOST_DEGREE}"),
    "include_intercept": _FLAG,
    "raw": _FLAG,
    "lower_bound": (_is_number, "a number"),
    "upper_bound": (_is_number, "a number"),
    "extrapolation": (lambda value: value in ("clip", "extend"), "'clip' or 'extend'"),
    "constraints": (lambda value: value in ("center", None), "'center' or None"),
}


def _with_offset(formula: Formula, pieces: tuple[Piece, ...]) -> Formula:
    match [piece.expression for piece in pieces]:
        case [str() as column] if formula.offset is None:
            return replace(formula, offset=column)
        case [("log", str() as column)] if formula.exposure is None:
            return replace(formula, exposure=column)
    raise _fault("can have one offset(column) and one offset(log(column)), each as a term of its own")


def _most_terms(node: Any, dot: int) -> float:
    """A bound on the terms that formulaic would list, which may be 2 to the power of the formula's length."""
    if not hasattr(node, "operator"):
        return 1
    symbol, sizes = node.operator.symbol, [_most_terms(part, dot) for part in node.args]
    if symbol == "**":
        power = getattr(node.args[1], "token", "")
        size = max(sizes[0], 2) ** min(int(power) if power.isdecimal() else 1, 20)
    elif symbol in (":", "*"):
        size = sizes[0] * sizes[1] + (symbol == "*") * sum(sizes)
    else:
        size = dot if symbol == "." else sum(sizes)
    return max(min(size, 1e12), *sizes, 1)
