"""From the solvers that a user lists to labelled runs, one for each seed."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from optserve import spec
from optserve.errors import InputError

MOST_RUNS = 500
LONGEST_LABEL = 120

_NOT_SETTINGS = ("label", "seed", "seeds")


@dataclass(frozen=True)
class Contender:
    place: int  # In the user's list.
    label: str
    method: str
    seed: int
    keywords: dict[str, Any]  # The method and whatever stood beside it.


def contenders(solvers: Sequence[Any], seeds: Any = None, datasets: int = 1) -> list[Contender]:
    """A solver is a method, or a mapping with `method`, its settings, `label`, and `seed` or `seeds`."""
    if not isinstance(solvers, list | tuple) or not 0 < len(solvers) <= MOST_RUNS:
        raise InputError(
            f'solvers must be a list of 1 to {MOST_RUNS}, such as ["auto", "lbfgs"]', field="solvers"
        )
    entries = [
        {"method": "auto", **each} if isinstance(each, Mapping) else {"method": each} for each in solvers
    ]
    keywords = [{key: each[key] for key in each if key not in _NOT_SETTINGS} for each in entries]
    labels = labelled([each.get("label") for each in entries], keywords, "solvers")
    usual, found = _seeds(1 if seeds is None else seeds), []
    for place, entry in enumerate(entries):
        with blaming(f"solvers.{place}"):
            own = _own_seeds(entry) or usual
        found += [
            Contender(place, labels[place], _name(entry["method"]), seed, keywords[place]) for seed in own
        ]
        if len(found) * datasets > MOST_RUNS:
            raise InputError(
                f"solvers times seeds times datasets is over the limit of {MOST_RUNS} runs; split them up",
                field="solvers",
            )
    return found


def labelled(given: Sequence[Any], keywords: Sequence[Mapping[str, Any]], field: str) -> list[str]:
    """The user's labels, or the method and its settings. Only runs of one solver ever share a label."""
    owners: dict[str, Mapping[str, Any]] = {}
    for place, (label, own) in enumerate(zip(given, keywords, strict=True)):
        with blaming(f"{field}.{place}"):
            if label is not None and not _same(owners.setdefault(checked_label(label), own), own):
                raise InputError(
                    f"{label!r} is the label of another solver; give each its own", field="label"
                )
    return [
        label or next(each for each in numbered(_described(own)) if _same(owners.setdefault(each, own), own))
        for label, own in zip(given, keywords, strict=True)
    ]


def numbered(name: str) -> Iterator[str]:
    """The name, and then others like it, for when it is taken."""
    yield name
    yield from (f"{name} ({count})" for count in range(2, 2 * MOST_RUNS))


def checked_label(label: Any, field: str = "label") -> str:
    plain = isinstance(label, str) and not any(unicodedata.category(each) in ("Cc", "Cs") for each in label)
    if not (plain and label.strip() and len(label) <= LONGEST_LABEL):
        raise InputError(f"a label must be one line of text, of 1 to {LONGEST_LABEL} characters", field=field)
    return str(label)


@contextmanager
def blaming(part: str) -> Iterator[None]:
    """Have an error in the block name its field as one of this part of the request."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error), field=".".join(filter(None, [part, error.field]))) from None


def _own_seeds(entry: Mapping[str, Any]) -> list[int] | None:
    if entry.get("seeds") is None:
        return [spec.whole("seed", entry["seed"])] if "seed" in entry else None
    if "seed" in entry:
        raise InputError("give seed or seeds, and not both", field="seeds")
    return _seeds(entry["seeds"])


def _seeds(seeds: Any) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(spec.whole("seeds", seeds, least=1, most=MOST_RUNS)))
    listed = [spec.whole("seeds", seed) for seed, _ in zip(seeds, range(MOST_RUNS + 1), strict=False)]
    if not listed:
        raise InputError("seeds must be how many to run, or a list of one or more", field="seeds")
    return listed


def _name(method: Any) -> str:
    return str(getattr(method, "name", method))


def _described(keywords: Mapping[str, Any]) -> str:
    method = keywords["method"]
    defaults = {} if isinstance(method, str | type) or not hasattr(method, "defaults") else method.defaults()
    changed = {key: getattr(method, key) for key, usual in defaults.items() if getattr(method, key) != usual}
    settings = changed | {key: value for key, value in keywords.items() if key != "method"}
    words = (
        f"{key}={value}" if isinstance(value, str | int | float) else key
        for key, value in settings.items()
        if value is not None
    )
    return " ".join([_name(method), *words])


def _same(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    try:
        return bool(first == second)
    except ValueError:  # Two starting points that are arrays.
        return False
