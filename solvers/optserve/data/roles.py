"""Which column plays which part in a fit. Checked against the description alone, before any job runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from optserve.data.description import Description, Storage
from optserve.errors import InputError

ColumnKey = str | int


@dataclass(frozen=True)
class Roles:
    """A column is a name or a position, counted from 0; -1 is the last.

    `exposure` adds its logarithm to the offset. A fit that is not `supervised` has no target.
    """

    target: ColumnKey | None = None
    features: tuple[ColumnKey, ...] | None = None
    exclude: tuple[ColumnKey, ...] | None = None
    weights: ColumnKey | None = None
    offset: ColumnKey | None = None
    exposure: ColumnKey | None = None
    supervised: bool = True


@dataclass(frozen=True)
class Selection:
    """The design matrix's size, and where each part comes from.

    `entries` is an upper bound for some of a sparse matrix's columns. `target`, `weights`, `offset` and
    `exposure` are each a column's position, or the name of a vector stored beside the matrix. The features
    are the columns `listed`, or if that is None, all but those `left_out`: a matrix may be too wide to list.
    `classes` counts the target's distinct values, if the description knows.
    """

    rows: int
    columns: int
    entries: int
    storage: Storage
    target: int | str | None
    classes: int | None
    weights: int | str | None
    offset: int | str | None
    exposure: int | str | None
    listed: tuple[int, ...] | None
    left_out: tuple[int, ...]


def check_roles(description: Description, roles: Roles) -> Selection:
    """Resolve the roles, or raise an InputError whose field is the role at fault."""
    claims = _Claims(description)
    if not roles.supervised and roles.target is not None:
        raise InputError("this problem has no target; to leave a column out, use exclude", field="target")
    target = _target(claims, roles.target) if roles.supervised else None
    weights = _row_numbers(claims, "weights", roles.weights)
    offset = _row_numbers(claims, "offset", roles.offset)
    exposure = _row_numbers(claims, "exposure", roles.exposure)
    for key in roles.exclude or ():
        claims.take("exclude", key)
    left_out = tuple(sorted(claims.taken))
    listed = None if roles.features is None else tuple(claims.take("features", k) for k in roles.features)

    columns = description.columns - len(left_out) if listed is None else len(listed)
    if columns == 0:
        raise InputError("no column is left to be a feature", field="features")
    rows, classes = description.rows, description.classes if target == "y" else None
    if description.table:
        if isinstance(target, int):
            rows -= description.table[target].missing
            classes = description.table[target].levels or None
        others = [position for position in range(description.columns) if position not in claims.taken]
        _check_features(description, listed or others)
    entries = min(rows * columns, description.entries)
    size = rows, columns, entries, description.storage
    return Selection(*size, target, classes, weights, offset, exposure, listed, left_out)


class _Claims:
    """Finds columns, and gives each to one role only."""

    def __init__(self, description: Description) -> None:
        self.description = description
        self.taken: dict[int, str] = {}
        self._positions = {column.name: position for position, column in enumerate(description.table)}

    def take(self, role: str, key: ColumnKey) -> int:
        position = self._named(role, key) if isinstance(key, str) else self._counted(role, key)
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


def listing(names: Sequence[str], most: int = 12) -> str:
    """Quote names for a message, without letting a wide table flood it."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def _target(claims: _Claims, key: ColumnKey | None) -> int | str:
    description = claims.description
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


def _row_numbers(claims: _Claims, role: str, key: ColumnKey | None) -> int | str | None:
    """Resolve the weights, the offset or the exposure, which need a number in every row."""
    description = claims.description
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
        if column.missing:
            raise InputError(
                f"the {role} column {column.name!r} has {column.missing:,} missing "
                f"of {description.rows:,} values, the first on line {column.first_missing_line}; "
                "fill them in or remove those rows",
                field=role,
            )
    return position


def _check_features(description: Description, positions: Sequence[int]) -> None:
    columns = [description.table[position] for position in positions]
    if text := [column for column in columns if column.type == "text"]:
        raise InputError(
            f"features must be numbers, but column {text[0].name!r} holds text such as {text[0].example!r}; "
            f"encode as numbers, or add to exclude: {listing([column.name for column in text])}",
            field="features",
        )
    if empty := [column.name for column in columns if column.missing == description.rows]:
        raise InputError(
            f"a feature cannot be empty in every row; add to exclude: {listing(empty)}", field="features"
        )
