"""Finds the column that a request names."""

from difflib import get_close_matches

from optserve.data.description import Description
from optserve.data.roles import ColumnKey, column_key
from optserve.errors import InputError
from optserve.features import listing


class Claims:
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
        hint = f"did you mean {folded[close[0]]!r}?" if close else known_columns(self.description)
        raise InputError(f"there is no column {name!r}; {hint}", field=role)


def known_columns(description: Description) -> str:
    if not description.table:
        return (
            f"the columns are named {description.name(0)!r} to {description.name(description.columns - 1)!r}"
        )
    return "the columns are " + listing([column.name for column in description.table])


def column_name(description: Description, field: str, key: ColumnKey) -> str:
    """Of the column or the stored vector that a request names in `field`."""
    if description.vector(key) is not None:
        return str(key)
    return description.name(Claims(description).find(field, column_key(field, key)))
