"""Options that follow the server's catalog: `--max-seconds 5` is the field `stop.max_seconds`."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from optserve_client import InvalidInput
from optserve_client.connection import Json
from optserve_client.fields import Form

READ = "read_"

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


class Options:
    """A command's words: its sources of data, the options to read them with, and the fields of a request."""

    def __init__(self, words: Sequence[str], request: Form, reading: Form) -> None:
        self._request, self._reading = request, reading
        self.sources: list[str] = []
        self._fields: dict[str, list[str]] = {}
        self._read: dict[str, list[str]] = {}
        rest = list(words)
        while rest:
            if (word := rest.pop(0)).startswith("--"):
                self._take(word, rest)
            else:
                self.sources.append(word)

    @property
    def source(self) -> str:
        if len(self.sources) != 1:
            found = f", not {len(self.sources)}: {' '.join(self.sources)}" if self.sources else ""
            raise InvalidInput(f"give one file{found}")
        return self.sources[0]

    def read(self) -> Json:
        return _values(self._reading, self._read, ())

    def fields(self, columns: Collection[str]) -> Json:
        """A word that is the name of one of the `columns` is that name, whatever else it looks like."""
        return _values(self._request, self._fields, columns)

    def _take(self, word: str, rest: list[str]) -> None:
        option, has_value, text = word.partition("=")
        name = option.removeprefix("--").replace("-", "_")
        if name.startswith("no_") and not has_value and (denied := self._look_up(name.removeprefix("no_"))):
            texts, _ = denied
            texts.append("false")
            return
        if (found := self._look_up(name)) is None:
            raise InvalidInput(self._unknown(option, name), field=name)
        texts, schema = found
        if has_value:
            texts.append(text)
        elif _types(schema) - {"null"} == {"boolean"}:
            texts.append(rest.pop(0) if rest and rest[0].lower() in _WORDS else "true")
        elif _part(schema, "properties") and not (rest and rest[0].startswith("{")):
            texts.append("{}")  # A section that is asked for with its defaults, as in --path.
        elif rest and not rest[0].startswith("--"):
            texts.append(rest.pop(0))
        else:
            raise InvalidInput(f"{option} needs a value", field=name)

    def _look_up(self, name: str) -> tuple[list[str], Json] | None:
        if field := self._request.find(name, {}):
            return self._fields.setdefault(name, []), field.schema
        if field := self._reading.find(name := name.removeprefix(READ), {}):
            return self._read.setdefault(name, []), field.schema
        if name in ("C", "alpha", "l1_ratio"):  # The server knows how to convert them.
            return self._fields.setdefault(name, []), {}
        return None

    def _unknown(self, option: str, name: str) -> str:
        close = self._request.nearest(name) or self._reading.nearest(name)
        guess = f"did you mean {flag(close.path[-1])}? " if close else ""
        return f"there is no option {option}; {guess}`optserve options` lists them"


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def solvers(texts: Sequence[str], form: Form) -> list[Json]:
    """From `gd,fista:restart=false:seed=2`, or from JSON. `form` is that of a job."""
    found: list[Json] = []
    for text in texts:
        if isinstance(parsed := _literal(text), dict | list):
            found += parsed if isinstance(parsed, list) else [parsed]
            continue
        for method, *pairs in (each.split(":") for each in text.split(",")):
            settings = {name.replace("-", "_"): [word] for name, word in map(_pair, pairs)}
            found.append(_values(form, {"method": [method], **settings}, ()))
    return found


def _values(form: Form, texts: Mapping[str, list[str]], columns: Collection[str]) -> Json:
    last = {name: words[-1] for name, words in texts.items()}
    values = {}
    for name, words in texts.items():
        field = form.find(name, last)
        *earlier, value = (parse(word, field.schema if field else {}, columns) for word in words)
        # A repeated option adds to a list or an object.
        for part in reversed(earlier):
            if isinstance(part, list) and isinstance(value, list):
                value = part + value
            elif isinstance(part, dict) and isinstance(value, dict):
                value = part | value
        values[name] = value
    return values


def parse(text: str, schema: Json, columns: Collection[str] = ()) -> Any:
    """What a word means for a field. One that fits none of its types is left for the server to refuse."""
    types, literal = _types(schema), _literal(text)
    if "string" in types and (text in columns or types <= {"string", "null"}):
        return text
    if not types or (literal is not text and _TYPES.get(type(literal), "null") in _widened(types)):
        return literal
    if "object" in types and text.startswith("job_"):
        return {"job": text}
    if "object" in types and "=" in text and not ("array" in types and text in columns):
        rule = _part(schema, "additionalProperties")
        # A feature's name may hold the sign, as Region=R82 does, and so may a value that is text.
        name, _, word = text.partition("=") if "string" in _types(rule) else text.rpartition("=")
        return {name: parse(word, rule)}
    if "array" in types and ("," in text or "string" not in types):
        words = [text] if text in columns else text.split(",") if text else []
        return [parse(word, _part(schema, "items"), columns) for word in words]
    return text


def _literal(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    if text.startswith(("[", "{", '"')):
        with suppress(ValueError):
            return json.loads(text)
    return text


def _pair(text: str) -> tuple[str, str]:
    name, has_value, word = text.partition("=")
    if not has_value:
        raise InvalidInput(f"{text!r} must look like name=value")
    return name, word


def pairs(texts: Sequence[str]) -> dict[str, str]:
    return dict(map(_pair, texts))


def _alternatives(schema: Json) -> Iterator[Json]:
    yield schema
    for option in schema.get("anyOf", ()):
        yield from _alternatives(option)


def _types(schema: Json) -> set[str]:
    listed = (each.get("type", []) for each in _alternatives(schema))
    return {name for names in listed for name in ([names] if isinstance(names, str) else names)}


def _widened(types: set[str]) -> set[str]:
    """1e3 is a whole number and 2 a number, but 1.5 is a column's name if it cannot be its position."""
    if "number" in types or ("integer" in types and "string" not in types):
        return types | {"integer", "number"}
    return types


def _part(schema: Json, key: str) -> Json:
    return next((each[key] for each in _alternatives(schema) if isinstance(each.get(key), dict)), {})


def described(form: Form, variant: str | None, rival: Form | None = None) -> Iterator[tuple[str, str]]:
    """Each option that all jobs have, or that this kind or method has, with what it means.

    A name that `rival` has too is one for reading, and needs its prefix.
    """
    for field in form.fields:
        is_section = any(other.path[:-1] == field.path for other in form.fields)
        if field.variant != variant or is_section or field.path[0] in ("dataset", "labels", "webhook"):
            continue
        is_plain = form.find(field.path[-1], {"kind": variant, "method": variant}) == field
        choices = [str(choice) for each in _alternatives(field.schema) for choice in each.get("enum", ())]
        default = field.schema.get("default")
        words = [
            field.schema.get("description", ""),
            f"One of: {' '.join(choices)}." if choices else "",
            "" if default is None else f"Default: {json.dumps(default)}.",
        ]
        name = field.path[-1] if is_plain else "_".join(field.path)
        yield flag(READ * bool(rival and rival.find(name, {})) + name), " ".join(filter(None, words))
