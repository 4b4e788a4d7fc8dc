"""Writes the catalog as Markdown: `python -m optserve.reference` prints docs/reference.md."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from optserve import catalog

_HEAD = """\
# Reference

Every method, loss and kind of problem, with its settings. `make reference` writes this page from the
catalog; a server gives the same at `/v1/methods`, `/v1/losses` and `/v1/kinds`.
[Methods](methods.md) says which to choose."""

_LIMITS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_HUGE = 1e100  # A limit that only keeps a number finite.


def page() -> str:
    return "\n\n".join([_HEAD, *_kinds(), *_losses(), *_methods()]) + "\n"


def _kinds() -> Iterator[str]:
    yield "## Kinds of problem"
    for entry in map(catalog.describe_kind, catalog.kinds()):
        yield from (f"### `{entry['name']}`", entry["summary"], *_settings("Field", entry["fields"]))


def _losses() -> Iterator[str]:
    yield "## Losses"
    yield "z is the linear predictor, and a binary target is taken as -1 and +1."
    rows = []
    for entry in map(catalog.describe_loss, catalog.losses()):
        marks = ("yes" if entry[quality] else "no" for quality in ("convex", "smooth"))
        own = _names(entry["settings"]["properties"])
        rows.append([f"`{entry['name']}`", entry["summary"], entry["target"], *marks, own])
    yield _table(["Loss", "Formula", "Target", "Convex", "Smooth", "Fields"], rows)


def _methods() -> Iterator[str]:
    yield "## Methods"
    yield "What a method takes is shown for small data and its default settings; some also limit the size."
    for entry in map(catalog.describe, catalog.methods()):
        yield f"### `{entry['name']}`"
        pools = ", ".join(f"`{pool}`" for pool in entry["pools"])
        yield f"{entry['summary']} The default `tolerance` is {entry['tolerance']:g}. Pools: {pools}."
        yield _table(["Takes", "Penalties", "Bounds"], _taken(entry["problems"]))
        yield from _settings("Setting", entry["settings"])


def _taken(problems: list[dict[str, Any]]) -> list[list[str]]:
    """One row for the variants of a kind that have the same penalties and bounds."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for problem in problems:
        kind, *variant = (value for key, value in problem.items() if key not in ("penalties", "bounds"))
        alike = kind, ", ".join(problem["penalties"]), "yes" if problem["bounds"] else "no"
        groups.setdefault(alike, []).extend(variant)
    return [
        [f"{kind}: {_names(variants)}".removesuffix(": "), *rest]
        for (kind, *rest), variants in groups.items()
    ]


def _settings(title: str, schema: dict[str, Any]) -> Iterator[str]:
    rows = [
        [f"`{name}`", _values(rule), _default(rule), rule["description"]]
        for name, rule in schema["properties"].items()
    ]
    if rows:
        yield _table([title, "Values", "Default", "Meaning"], rows)


def _default(rule: dict[str, Any]) -> str:
    return f"`{json.dumps(rule['default'])}`" if "default" in rule else "required"


def _values(rule: dict[str, Any]) -> str:
    if "enum" in rule:
        return _names(rule["enum"])
    if "anyOf" in rule:
        return " or ".join(_type(option) for option in rule["anyOf"])
    if (kind := _type(rule)) == "list":
        return f"list of {_values(rule['items'])}"
    if kind in ("number", "integer") and "exclusiveMinimum" not in rule:
        rule = {"minimum": 0, **rule}
    limits = [
        f"{sign} {rule[key]:,.12g}" for key, sign in _LIMITS.items() if abs(rule.get(key, _HUGE)) < _HUGE
    ]
    return f"{kind} {' and '.join(limits)}".strip()


def _type(rule: dict[str, Any]) -> str:
    kind = rule.get("type", "any")
    return str(kind[0] if isinstance(kind, list) else kind).replace("array", "list")


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


if __name__ == "__main__":
    print(page(), end="")
