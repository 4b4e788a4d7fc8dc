"""Which fields a request has and where each belongs, as the server itself describes them.

So a field can be given by its name alone, as in `optserve.solve`, also one that a plug-in adds.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from optserve_client.connection import Json

# Where a name is in several sections, the first of these has it.
_SECTIONS = ("", "stop", "problem", "solver")
_DEFAULT_VARIANTS = {"kind": "linear", "method": "auto"}


@dataclass(frozen=True)
class Field:
    path: tuple[str, ...]
    schema: Json
    variant: str | None = None  # The kind or method that has it, unless all do.

    @property
    def rank(self) -> int:
        section = self.path[0] if len(self.path) > 1 else ""
        return _SECTIONS.index(section) if section in _SECTIONS else len(_SECTIONS)


class Form:
    """The fields of one request."""

    def __init__(self, fields: list[Field]) -> None:
        self.fields = fields

    @classmethod
    def of_body(cls, openapi: Json, route: str) -> "Form":
        schema = openapi["paths"][route]["post"]["requestBody"]["content"]["application/json"]["schema"]
        return cls(list(_fields((), _inlined(schema, openapi["components"]["schemas"]))))

    @classmethod
    def of_query(cls, openapi: Json, route: str, method: str = "post") -> "Form":
        parameters = [each for each in openapi["paths"][route][method]["parameters"] if each["in"] == "query"]
        models = openapi["components"]["schemas"]
        return cls([Field((each["name"],), _inlined(each["schema"], models)) for each in parameters])

    def find(self, name: str, given: Mapping[str, Any]) -> Field | None:
        """By its own name or its whole path, as in `cv.folds` or `cv_folds`. `given` has the other fields."""
        chosen = [None, *(_chosen(key, given) for key in _DEFAULT_VARIANTS)]
        found = [
            each for each in self.fields if name in (each.path[-1], ".".join(each.path), "_".join(each.path))
        ]
        return min(found, key=lambda each: (each.variant not in chosen, each.rank), default=None)

    def fill(self, given: Mapping[str, Any]) -> Json:
        """The body of a request. An unknown field is passed on, for the server to say what is wrong."""
        body: Json = {}
        paths = {name: self._place(name, given) for name in given}
        for name in sorted(given, key=lambda name: len(paths[name])):
            *sections, last = paths[name]
            place = body
            for section in sections:
                inner = place.get(section)
                place[section] = place = dict(inner) if isinstance(inner, Mapping) else {}
            place[last] = given[name]
        return body

    def nearest(self, name: str) -> Field | None:
        """The field that a misspelt name may have meant."""
        close = get_close_matches(name, {each.path[-1] for each in self.fields}, 1, cutoff=0.75)
        return self.find(close[0], {}) if close else None

    def _place(self, name: str, given: Mapping[str, Any]) -> tuple[str, ...]:
        if field := self.find(name, given):
            return field.path
        if field := self.nearest(name):
            return (*field.path[:-1], name)
        return ("problem", name) if self.find("problem", {}) else (name,)


def _chosen(key: str, given: Mapping[str, Any]) -> Any:
    nested = (part[key] for part in given.values() if isinstance(part, Mapping) and key in part)
    return given.get(key) or next(nested, _DEFAULT_VARIANTS[key])


def _inlined(schema: Any, models: Json) -> Any:
    if isinstance(schema, list):
        return [_inlined(part, models) for part in schema]
    if not isinstance(schema, dict):
        return schema
    referred = models[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else {}
    return {key: _inlined(part, models) for key, part in (referred | schema).items() if key != "$ref"}


def _fields(path: tuple[str, ...], schema: Json, variant: str | None = None) -> Iterator[Field]:
    for name, rule in schema.get("properties", {}).items():
        if "const" not in rule:
            yield Field((*path, name), rule, variant)
            yield from _fields((*path, name), rule, variant)
    for option in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        is_variant = any("const" in rule for rule in option.get("properties", {}).values())
        yield from _fields(path, option, option.get("title") if is_variant else variant)
