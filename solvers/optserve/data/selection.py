"""Resolves the roles against the description alone, before any job runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from optserve.data.claims import Claims, known_columns
from optserve.data.description import Column, Description, Storage
from optserve.data.encoding import expressions, formulas
from optserve.data.encoding.asking import Asked, Table, are_plain
from optserve.data.encoding.formulas import Piece
from optserve.data.options import LARGEST_INDEX, Limits
from optserve.data.roles import ROW_ROLES, ColumnKey, Roles
from optserve.errors import InputError
from optserve.features import Features, Numbers, listing

Source = int | str  # A column's position, or the name of a vector beside the matrix.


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
        return are_plain(self.terms or ())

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
        names = [":".join([piece.name for piece in term]) for term in selection.terms]
        read = ([term[0].name] if self.exact else _columns([term]) for term in selection.terms)
        super().__init__(names, [(names[at], own, range(at, at + 1)) for at, own in enumerate(read)])
        if not self.exact:
            self._stems = tuple(f"{term[0].name}{mark}" for term in selection.terms for mark in "=[:")

    def check(self, field: str, names: Sequence[str]) -> None:
        """Refuse a name that no feature, term or column can turn out to have."""
        super().check(field, [name for name in names if self.exact or not name.startswith(self._stems)])


def check_roles(description: Description, roles: Roles) -> Selection:
    """Resolve the roles, or raise an InputError whose field is the role at fault."""
    if roles.formula is not None:
        roles = _with_formula(description, roles, formulas.parse(roles.formula))
    claims = Claims(description)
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


def _with_formula(description: Description, roles: Roles, formula: formulas.Formula) -> Roles:
    """A formula may name the target, the offset and the exposure."""
    for role in ("target", "offset", "exposure"):
        if (name := getattr(formula, role)) is None:
            continue
        key = getattr(roles, role)
        if key not in (None, name) and description.name(Claims(description).find(role, key)) != name:
            raise InputError(f"{role} is {key!r}, but the formula's is {name!r}; give it once", field=role)
        roles = replace(roles, **{role: name})
    if roles.intercept and not formula.intercept:
        raise InputError("the formula removes the intercept; set intercept to false too", field="intercept")
    return roles


def _of_table(claims: Claims, roles: Roles, chosen: Selection) -> Selection:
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
    encoded = replace(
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
    # Sparse columns that are features as they stand, with no gaps to fill, stay sparse.
    if description.storage == "sparse" and listed and encoded.is_plain and set(gappy) <= set(required):
        return replace(encoded, entries=min(encoded.entries, description.entries), storage="sparse")
    return encoded


def _terms(claims: Claims, roles: Roles, table: Table, names: list[str]) -> tuple[Asked, tuple[str, ...]]:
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
    read = [name for term in terms for piece in term for name in expressions.columns(piece.expression)]
    return list(dict.fromkeys(read))


def _as_table(description: Description, field: str) -> tuple[Column, ...]:
    if description.columns > Limits.table_columns or description.rows * description.columns > max(
        description.entries, LARGEST_INDEX
    ):
        raise InputError(f"{field} needs a table, and this matrix is too large to be one", field=field)
    return tuple(Column(description.name(position)) for position in range(description.columns))


def _gaps(description: Description, column: Column) -> str:
    where = f", the first on line {column.first_missing_line}" if column.first_missing_line else ""
    return f"{column.name!r} has {column.missing:,} missing of {description.rows:,} values{where}"


def _target(claims: Claims, key: ColumnKey | None) -> int | str:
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
            f"{known_columns(description)}",
            field="target",
        )
    position = claims.take("target", key)
    if description.table and description.table[position].missing == description.rows:
        raise InputError(f"the target {description.name(position)!r} is empty in every row", field="target")
    return position


def _row_numbers(claims: Claims, role: str, key: ColumnKey | None, missing: str) -> Source | None:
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
