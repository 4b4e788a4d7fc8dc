"""One pass over the rows' scores, which finds the lowest in each group and those of the support."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from optserve.arrays import Array
from optserve.problems.simplex.points import Block, Points, Rows
from optserve.records import Record

_STRIDE = 16


@dataclass(frozen=True)
class Survey(Record):
    """Every rank has the same one. The last four vectors follow the rows of the support."""

    least: Array  # For each group.
    lowest: tuple[Rows, ...]  # Likewise: rows by rising score.
    scores: Array
    linear: Array
    signs: Array
    ridge: Array

    @property
    def groups(self) -> Rows:
        return groups_of(self.signs, len(self.least))

    @property
    def level(self) -> float:
        """The mean of the groups' least scores."""
        return float(self.least[0] + self.least[-1]) / 2

    @property
    def vertex(self) -> Rows:
        """The lowest row of each group, rising."""
        return np.sort([rows[0] for rows in self.lowest])

    def highest(self) -> Rows:
        """For each group, the place in the support of the highest score."""
        return _highest(self.scores, self.groups, len(self.least))


def groups_of(signs: Array, groups: int) -> Rows:
    return (signs > 0).astype(np.intp) if groups == 2 else np.zeros(len(signs), np.intp)


def survey(
    points: Points, scored: Iterable[tuple[Block, Array]], support: Rows, groups: int, count: int
) -> Survey:
    """Keeps up to `count` of each group's lowest rows."""
    facts, seen = np.zeros((4, len(support))), slice(len(support), 0)
    found = [np.empty((2, 0))] * groups  # Scores above their rows.

    def needed() -> Rows:
        rows = [part[1, :1].astype(np.intp) for part in found]
        if len(own := support[seen]):
            rows.append(own[_highest(facts[0, seen], groups_of(facts[2, seen], groups), groups)])
        return np.concatenate(rows)

    for block, scores in scored:
        which, places = block.own(support)
        facts[0, which], facts[1:, which] = scores[places], block.facts(places)
        seen = slice(min(seen.start, which.start), which.stop)
        for group in range(groups):
            if groups == 1:
                low = lowest_places(scores, count)
            else:
                low = block.classes[group][lowest_places(scores[block.classes[group]], count)]
            own = np.array([scores[low], low + block.first])
            found[group] = _sorted(np.hstack([found[group], own]) if found[group].size else own, count)
        points.remember(block, needed)
    if points.comm.size > 1:
        found, facts = _shared(points, found, facts, count)
    least, lowest = np.array([part[0, 0] for part in found]), tuple(part[1].astype(np.intp) for part in found)
    return Survey(least, lowest, facts[0], facts[1], facts[2], facts[3])


def _highest(scores: Array, members: Rows, groups: int) -> Rows:
    return np.array([np.where(members == group, scores, -np.inf).argmax() for group in range(groups)])


def lowest_places(scores: Array, count: int) -> Rows:
    """The place of the lowest score, and most likely those of the next `count` - 1."""
    if len(scores) <= count:
        return np.arange(len(scores))
    if count == 1:
        return np.array([scores.argmin()])
    if len(scores) < 2 * _STRIDE * count:
        return scores.argpartition(count)[:count]
    rank = 2 * count // _STRIDE
    places = np.flatnonzero(scores <= np.partition(scores[::_STRIDE], rank)[rank])
    return places if len(places) <= count else places[scores[places].argpartition(count)[:count]]


def _sorted(found: Array, count: int) -> Array:
    return found.take(found[0].argsort(kind="stable")[:count], axis=1)  # type: ignore[no-any-return]


def _shared(points: Points, found: list[Array], facts: Array, count: int) -> tuple[list[Array], Array]:
    """What all ranks found, in one round."""
    comm = points.comm
    table = np.zeros((len(found), 2, comm.size, count))
    table[:, 0, comm.rank] = np.inf
    for group, part in enumerate(found):
        table[group, :, comm.rank, : part.shape[1]] = part
    message = comm.all_reduce(np.append(table, facts))
    merged = message[: table.size].reshape(len(found), 2, -1)
    found = [_sorted(part[:, part[0] < np.inf], count) for part in merged]
    return found, message[table.size :].reshape(facts.shape)
