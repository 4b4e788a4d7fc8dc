"""Which column plays which part in a fit. Checked against the description alone, before any job runs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from optserve import spec
from optserve.data.description import Column, Description, Storage
from optserve.data.encoding import expressions, formulas
from optserve.data.encoding.asking import Asked, Table
from optserve.data.encoding.formulas import Piece
from optserve.data.options import Limits
from optserve.errors import InputError
from optserve.features import Features, Numbers, listing

__all__ = ["FeatureNames", "Roles", "Selection", "check_roles", "listing"]

ColumnKey = str | int
Source = int | str  # A column's position, or the name of a vector beside the matrix.

MISSING_RULES = ("fill", "drop", "refuse")
ROW_ROLES = ("target", "weights", "offset", "exposure")
REQUESTED = (
    *ROW_ROLES,
    "features",
    "exclude",
    "categorical",
    "reference",
    "drop_first",
    "missing",
    "formula",
)


@dataclass(frozen=True)
class Roles:
    """A column is a name or a position, counted from 0; -1 is the last. docs/tables.md explains each role.

    The last four fields describe the model, and `for_model` sets them. A fit that is not `supervised` has
    no target. With a `ridge` penalty categoricals keep all their levels, unless they are `unpenalised`.
    """

    target: ColumnKey | None = None
    features: Sequence[ColumnKey] | None = None
    exclude: Sequence[ColumnKey] | None = None
    weights: ColumnKey | None = None
    offset: ColumnKey | None = None
    exposure: ColumnKey | None = None
    supervised: bool = True
    categorical: Sequence[ColumnKey] | None = None
    reference: Mapping[str, Any] | Sequence[tuple[str, Any]] | None = None
    drop_first: bool | None = None
    missing: str = "fill"
    formula: str | None = None
    intercept: bool = True
    ridge: bool = False
    unpenalised: Sequence[str] = ()

    def __post_init__(self) -> None:
        for role in ROW_ROLES:
            if (key := getattr(self, role)) is not None:
                object.__setattr__(self, role, _key(role, key))
        for role in ("features", "exclude", "categorical"):
            if (keys := getattr(self, role)) is not None:
                keys = [keys] if isinstance(keys, str) or not np.iterable(keys) else keys
                object.__setattr__(self, role, tuple(_key(role, key) for key in keys))
        if self.reference is not None:
            object.__setattr__(self, "reference", _references(self.reference))
        if self.drop_first is not None:
            spec.flag("drop_first", self.drop_first)
        spec.choice("missing", self.missing, MISSING_RULES)
        if not isinstance(self.formula, str | None):
            raise InputError(f"formula must be text, not {self.formula!r:.60}", field="formula")

    def for_model(self, model: Any) -> Self:
        """With what the encoding needs to know of a `Model`."""
        factors = model.given_factors("l2") if hasattr(model, "given_factors") else None
        unfillable = self.missing == "fill" and not getattr(model, "fills_gaps", True)
        return replace(
            self,
            missing="refuse" if unfillable else self.missing,
            supervised=model.target is not None,
            intercept=getattr(model, "intercept", True),
            ridge=bool(getattr(model, "l2", 0)),
            unpenalised=tuple(key for key in factors if not factors[key])
            if isinstance(factors, dict)
            else (),
        )


def _key(role: str, key: object) -> ColumnKey:
    if isinstance(key, str):
        return key
    if isinstance(key, Integral) and not isinstance(key, bool):
        return int(key)
    raise InputError(f"{role} takes a column's name or position, not {type(key).__name__}", field=role)


def _references(given: Any) -> tuple[tuple[ColumnKey, Any], ...]:
    with suppress(TypeError, ValueError):
        if all(np.isscalar(level) or level is None for level in dict(given).values()):
            return tuple((_key("reference", key), level) for key, level in dict(given).items())
    raise InputError(
        'reference must give a level for each column, as in {"Region": "R82"}', field="reference"
    )


@dataclass(frozen=True)
class Selection:
    """The design matrix's size, and where each part comes from.

    `rows`, `columns` and `entries` may be a little more than the data will give. `target`, `weights`,
    `offset` and `exposure` are each a column's position, or the name of a vector stored beside the matrix.
    The features are made from the columns `listed`, or if that is None, all but those `left_out`: a matrix
    may be too wide to list. `classes` counts the target's distinct values, if the description knows.
    A table has `terms`, and its rows with a gap in a `required` column are left out.
    """

    rows: int
    columns: int
    entries: int
    storage: Storage
    target: Source | None
    classes: int | None
    weights: Source | None
    offset: Source | None
    exposure: Source | None
    listed: tuple[int, ...] | None
    left_out: tuple[int, ...]
    terms: Asked | None = None
    required: tuple[int, ...] = ()
    warnings: tuple[str, ...] = ()

    @cached_property
    def is_plain(self) -> bool:
        """Whether each feature is a column as it stands, so that the description can name them."""
        return all(term == (Piece(term[0].name, term[0].name),) for term in self.terms or ())

    def positions(self, columns: int) -> Numbers:
        """Of the columns that the features are made from, among so many."""
        if self.listed is not None:
            is_all = len(self.listed) == columns and self.listed == tuple(range(columns))
            return range(columns) if is_all else np.array(self.listed, np.intp)
        return np.delete(np.arange(columns), self.left_out) if self.left_out else range(columns)


class FeatureNames(Features):
    """The features as far as the description tells. Unless it is `exact`, these are the terms' names."""

    def __init__(self, description: Description, selection: Selection) -> None:
        self.exact = selection.is_plain
        self._stems: tuple[str, ...] = ()
        if selection.terms is None:
            own, first = selection.positions(description.columns), description.first_index
            super().__init__(range(first, first + len(own)) if isinstance(own, range) else own + first)
            return
        names = [":".join(piece.name for piece in term) for term in selection.terms]
        parts = enumerate(zip(names, selection.terms, strict=True))
        super().__init__(names, [(name, _columns([term]), range(at, at + 1)) for at, (name, term) in parts])
        self._stems = tuple(f"{term[0].name}{mark}" for term in selection.terms for mark in "=[:")

    def check(self, field: str, names: Sequence[str]) -> None:
        """Refuse a name that no feature, term or column can turn out to have."""
        super().check(field, [name for name in names if self.exact or not name.startswith(self._stems)])


def check_roles(description: Description, roles: Roles) -> Selection:
    """Resolve the roles, or raise an InputError whose field is the role at fault."""
    if roles.formula is not None:
        roles = _with_formula(description, roles, formulas.parse(roles.formula))
    claims = _Claims(description)
    if not roles.supervised and roles.target is not None:
        raise InputError("this problem has no target; to leave a column out, use exclude", field="target")
    target = _target(claims, roles.target) if roles.supervised else None
    vectors = [_row_numbers(claims, role, getattr(roles, role), roles.missing) for role in ROW_ROLES[1:]]
    weights, offset, exposure = vectors
    for key in roles.exclude or ():
        if description.vector(key) is None:
            claims.take("exclude", key)
    left_out = tuple(sorted(claims.taken))
    listed = None if roles.features is None else tuple(claims.take("features", k) for k in roles.features)

    rows, classes = description.rows, description.classes if target == "y" else None
    columns = description.columns - len(left_out) if listed is None else len(listed)
    if columns == 0 and roles.formula is None:
        raise InputError("no column is left to be a feature", field="features")
    size = rows, columns, min(rows * columns, description.entries), description.storage
    chosen = Selection(*size, target, classes, weights, offset, exposure, listed, left_out)
    is_encoded = roles.categorical or roles.reference or roles.formula is not None
    return _of_table(claims, roles, chosen) if description.table or is_encoded else chosen


def column_name(description: Description, field: str, key: ColumnKey) -> str:
    """Of the column or the stored vector that a request names in `field`."""
    if description.vector(key) is not None:
        return str(key)
    return description.name(_Claims(description).find(field, _key(field, key)))


def _with_formula(description: Description, roles: Roles, formula: formulas.Formula) -> Roles:
    """A formula may name the target, the offset and the exposure."""
    for role in ("target", "offset", "exposure"):
        if (name := getattr(formula, role)) is None:
            continue
        key = getattr(roles, role)
        if key not in (None, name) and description.name(_Claims(description).find(role, key)) != name:
            raise InputError(f"{role} is {key!r}, but the formula's is {name!r}; give it once", field=role)
        roles = replace(roles, **{role: name})
    if roles.intercept and not formula.intercept:
        raise InputError("the formula removes the intercept; set intercept to false too", field="intercept")
    return roles


def _of_table(claims: "_Claims", roles: Roles, chosen: Selection) -> Selection:
    description = claims.description
    columns = description.table or _as_table(description, "categorical" if roles.categorical else "formula")
    categorical = frozenset(columns[claims.find("categorical", key)].name for key in roles.categorical or ())
    table = Table(
        {column.name: column for column in columns}, description.rows, categorical, roles.supervised
    )
    terms, warnings = _terms(
        claims, roles, table, [columns[at].name for at in chosen.positions(len(columns))]
    )
    references = {
        columns[claims.find("reference", key)].name: v for key, v in dict(roles.reference or ()).items()
    }
    terms = table.typed(terms, references)
    listed = tuple(claims.find("formula", name) for name in _columns(terms))
    if empty := [columns[at].name for at in listed if columns[at].missing == description.rows]:
        raise InputError(
            f"a feature cannot be empty in every row; add to exclude: {listing(empty)}", field="features"
        )

    used = [source for role in ROW_ROLES if isinstance(source := getattr(chosen, role), int)]
    gappy = [at for at in dict.fromkeys((*used, *listed)) if columns[at].missing]
    if gappy and roles.missing == "refuse":
        rules = "'fill' or 'drop'" if roles.supervised else "'drop'"
        advice = f"fill them in, or set missing to {rules}"
        raise InputError(f"column {_gaps(description, columns[gappy[0]])}; {advice}", field="missing")
    required = tuple(at for at in gappy if roles.missing == "drop" or at == chosen.target)
    rows = description.rows - max((columns[at].missing for at in required), default=0)
    features, slots = table.size(terms)
    classes = columns[chosen.target].levels or None if isinstance(chosen.target, int) else chosen.classes
    is_sparse = any(piece.is_categorical for term in terms for piece in term)
    return replace(
        chosen,
        rows=rows,
        columns=features,
        entries=rows * slots,
        storage="sparse" if is_sparse else "dense",
        classes=classes,
        listed=listed,
        terms=terms,
        required=required,
        warnings=warnings,
    )


def _terms(claims: "_Claims", roles: Roles, table: Table, names: list[str]) -> tuple[Asked, tuple[str, ...]]:
    """The terms, given the columns that are free to be features; and what to say of ids among those."""
    left_out = table.identifiers(names) if roles.features is None else []
    names = sorted(set(names) - set(left_out), key=partial(claims.find, "features")) if left_out else names
    if roles.formula is None:
        if not names:
            message = f"no column is left to be a feature but what look like ids, {listing(left_out)}"
            raise InputError(f"{message}; to use one, list it in features", field="features")
        terms: Asked = tuple((Piece(name, name),) for name in names)
        unasked = names
    else:
        named = formulas.parse(roles.formula).terms
        as_levels = {term[0].name for term in named if len(term) == 1 and term[0].function == "C"}
        terms = formulas.parse(roles.formula, tuple(name for name in names if name not in as_levels)).terms
        for name in _columns(terms):
            position = claims.find("formula", name)
            if (role := claims.taken.get(position)) in ("target", "exclude"):
                raise InputError(
                    f"column {name!r} is in both {role} and the formula's terms", field="formula"
                )
        asked = set(_columns(named))
        unasked = [name for name in _columns(terms) if name not in asked]
        left_out = [name for name in left_out if terms != named and name not in asked]
    is_silent = roles.features is not None or not claims.description.table
    return terms, () if is_silent else tuple(table.warnings(left_out, unasked))


def _columns(terms: Sequence[Sequence[Piece]]) -> list[str]:
    read = (expressions.columns(piece.expression) for term in terms for piece in term)
    return list(dict.fromkeys(name for names in read for name in names))


def _as_table(description: Description, field: str) -> tuple[Column, ...]:
    if description.storage == "sparse" or description.columns > Limits.table_columns:
        raise InputError(
            f"{field} needs a table, and this dataset is a sparse or very wide matrix", field=field
        )
    return tuple(Column(description.name(position)) for position in range(description.columns))


def _gaps(description: Description, column: Column) -> str:
    where = f", the first on line {column.first_missing_line}" if column.first_missing_line else ""
    return f"{column.name!r} has {column.missing:,} missing of {description.rows:,} values{where}"


class _Claims:
    """Finds columns, and gives each to one role only."""

    def __init__(self, description: Description) -> None:
        self.description = description
        self.taken: dict[int, str] = {}
        self._positions = {column.name: position for position, column in enumerate(description.table)}

    def find(self, role: str, key: ColumnKey) -> int:
        return self._named(role, key) if isinstance(key, str) else self._counted(role, key)

    def take(self, role: str, key: ColumnKey) -> int:
        position = self.find(role, key)
        earlier = self.taken.get(position)
        if earlier is not None and not earlier == role == "exclude":
            where = f"twice in {role}" if earlier == role else f"in both {earlier} and {role}"
            name = self.description.name(position)
            raise InputError(f"column {name!r} is {where}; name it once", field=role)
        self.taken[position] = role
        return position

    def _counted(self, role: str, position: int) -> int:
        columns = self.description.columns
        if not -columns <= position < columns:
            raise InputError(
                f"there is no column at position {position}; positions run from 0 to {columns - 1}",
                field=role,
            )
        return position % columns

    def _named(self, role: str, name: str) -> int:
        if name in self._positions:
            return self._positions[name]
        if not self.description.table and name.isdecimal() and len(name) < 19:
            position = int(name) - self.description.first_index
            if 0 <= position < self.description.columns:
                return position
        folded = {known.casefold(): known for known in self._positions}
        close = get_close_matches(name.strip().casefold(), folded, n=1)
        hint = f"did you mean {folded[close[0]]!r}?" if close else _known_columns(self.description)
        raise InputError(f"there is no column {name!r}; {hint}", field=role)


def _known_columns(description: Description) -> str:
    if not description.table:
        return (
            f"the columns are named {description.name(0)!r} to {description.name(description.columns - 1)!r}"
        )
    return "the columns are " + listing([column.name for column in description.table])


def _target(claims: _Claims, key: ColumnKey | None) -> int | str:
    description = claims.description
    if vector := description.vector(key):
        return vector
    if "y" in description.vectors:
        if key not in (None, "y"):
            raise InputError("this file gives its own target, y; leave target out", field="target")
        return "y"
    if key is None:
        raise InputError(
            f"set target to the column to predict, by name or position (-1 is the last); "
            f"{_known_columns(description)}",
            field="target",
        )
    position = claims.take("target", key)
    if description.table and description.table[position].missing == description.rows:
        raise InputError(f"the target {description.name(position)!r} is empty in every row", field="target")
    return position


def _row_numbers(claims: _Claims, role: str, key: ColumnKey | None, missing: str) -> Source | None:
    """Resolve the weights, the offset or the exposure, which need a number in every row."""
    description = claims.description
    if vector := description.vector(key):
        return vector
    if role in description.vectors and key in (None, role):
        return role
    if key is None:
        return None
    position = claims.take(role, key)
    if description.table:
        column = description.table[position]
        if column.type == "text":
            raise InputError(
                f"{role} must be numbers, but column {column.name!r} holds text such as {column.example!r}",
                field=role,
            )
        if column.missing and (missing != "drop" or column.missing == description.rows):
            advice = "fill them in, or set missing to 'drop'"
            raise InputError(f"the {role} column {_gaps(description, column)}; {advice}", field=role)
    return position
