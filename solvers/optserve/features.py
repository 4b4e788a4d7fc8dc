"""The names of a design's columns, and values that are given by those names."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.errors import InputError

Numbers = range | NDArray[np.intp]


def listing(names: Sequence[str], most: int = 12) -> str:
    """Quote names for a message, without letting a wide table flood it."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


class Features(Sequence[str]):
    """Names, or a matrix's column numbers, which stand for their names: there may be a hundred million.

    `groups` gives the features that were made from one term of a formula, with the columns that it reads.
    """

    def __init__(
        self, labels: list[str] | Numbers, groups: Sequence[tuple[str, Sequence[str], range]] = ()
    ) -> None:
        self._labels, self._groups = labels, groups

    @classmethod
    def of(cls, names: Sequence[str] | None, count: int) -> "Self | Features":
        """Without names, features are numbered from 0."""
        if isinstance(names, cls):
            return names
        return Features(range(count) if names is None else [str(name) for name in names])

    def __len__(self) -> int:
        return len(self._labels)

    def __iter__(self) -> Iterator[str]:
        return map(str, self._labels)

    @overload
    def __getitem__(self, at: int) -> str: ...
    @overload
    def __getitem__(self, at: slice) -> list[str]: ...
    def __getitem__(self, at: int | slice) -> str | list[str]:
        return list(map(str, self._labels[at])) if isinstance(at, slice) else str(self._labels[at])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and self[:] == list(other)

    @property
    def is_of_table(self) -> bool:
        return bool(self._groups)

    def compact(self) -> list[str] | range:
        """The names, or if they are a whole matrix's and so merely count, their numbers."""
        return self._labels if isinstance(self._labels, range) else self[:]

    def locate(self, names: Sequence[str] | range) -> NDArray[np.intp]:
        """Where each name is among these, or -1. A range stands for the names of its numbers."""
        own = self._labels
        if isinstance(own, list) or not len(own):
            return np.array([self._places.get(str(name), -1) for name in names], np.intp)
        wanted = _numbers(names)
        if isinstance(own, range):
            return np.where((wanted >= own.start) & (wanted < own.stop), wanted - own.start, -1)
        order = np.argsort(own, kind="stable")
        nearest = order[np.searchsorted(own, wanted, sorter=order).clip(max=len(own) - 1)]
        return np.where(own[nearest] == wanted, nearest, -1)

    def spread(self, field: str, given: Mapping[str, float], default: float) -> Array:
        """A value for each feature. A feature's own name overrides its term's, and that its columns'."""
        self.check(field, list(given))
        values, places = np.full(len(self), default), self.locate(list(given))
        for members in self._members:
            for name in (name for name in given if name in members):
                for part in members[name]:
                    values[part.start : part.stop] = given[name]
        values[places[places >= 0]] = np.array(list(given.values()))[places >= 0]
        return values

    def check(self, field: str, names: Sequence[str]) -> None:
        """Refuse a name that no feature, term or column has."""
        for at in np.flatnonzero(self.locate(names) < 0).tolist():
            if not any(names[at] in members for members in self._members):
                close = get_close_matches(names[at][:200], self[:2000], n=1)
                hint = f"; did you mean {close[0]!r}?" if close else ""
                raise InputError(f"{names[at]!r:.80} is not one of the {self.listing()}{hint}", field=field)

    def listing(self) -> str:
        return f"{len(self):,} features: {listing(self)}"

    def __repr__(self) -> str:
        return f"<{self.listing()}>"

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self)}

    @cached_property
    def _members(self) -> tuple[dict[str, list[range]], dict[str, list[range]]]:
        by_column = defaultdict(list)
        for _, columns, part in self._groups:
            for column in columns:
                by_column[column].append(part)
        return dict(by_column), {term: [part] for term, _, part in self._groups}


def _numbers(names: Any) -> NDArray[np.intp]:
    if isinstance(names, Features):
        names = names.compact()
    if isinstance(names, range):
        return np.arange(names.start, names.stop)
    return np.array(
        [int(name) if name.isdecimal() and len(name) < 19 else -1 for name in map(str, names)], np.intp
    )
