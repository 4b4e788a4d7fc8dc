"""Frozen dataclasses whose fields describe and check themselves. Methods, losses and models are such."""

import inspect
from dataclasses import MISSING, dataclass, field, fields
from functools import cache
from typing import Any, ClassVar

from optserve import spec
from optserve.errors import InputError


@dataclass(frozen=True)
class Settings:
    """Fields made by `setting` are checked here, and listed by the API and the docs."""

    name: ClassVar[str]

    def __post_init__(self) -> None:
        for name, (default, rule) in _rules(type(self)).items():  # type: ignore[arg-type]
            if rule and (value := getattr(self, name)) is not default:
                object.__setattr__(self, name, _checked(name, value, rule))

    @classmethod
    def keywords(cls) -> list[str]:
        return list(_rules(cls))  # type: ignore[arg-type]

    @classmethod
    def summary(cls) -> str:
        """The first paragraph of the docstring."""
        return (inspect.getdoc(cls) or "").partition("\n\n")[0].replace("\n", " ")

    @classmethod
    def schema(cls) -> dict[str, Any]:
        properties = {}
        for item in (item for item in fields(cls) if item.metadata):
            rule = dict(item.metadata)
            if item.default is None and "type" in rule:
                rule["type"] = [rule["type"], "null"]
            properties[item.name] = rule if item.default is MISSING else {**rule, "default": item.default}
        return {"type": "object", "properties": properties, "additionalProperties": False}

    def given(self) -> dict[str, Any]:
        """Its fields, as the keywords that would make it again."""
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def defaults(self) -> dict[str, Any]:
        """Of its settings, and of those of any field that has its own, such as a model's loss."""
        found = {
            name: rule["default"] for name, rule in self.schema()["properties"].items() if "default" in rule
        }
        for part in (getattr(self, item.name) for item in fields(self)):
            found |= part.defaults() if isinstance(part, Settings) else {}
        return found


def setting(default: Any, kind: str | None, description: str, **limits: Any) -> Any:
    """A field of a `Settings`. `kind` and `limits` are in the words of JSON Schema.

    A number is at least 0 unless a limit says otherwise. A field of kind None is checked by its owner.
    """
    rule = {"description": description, **limits}
    return field(default=default, metadata=rule if kind is None else {"type": kind, **rule})


@cache
def _rules(cls: type[Settings]) -> dict[str, tuple[Any, dict[str, Any]]]:
    """Each field's default, and its rule if it is checked here."""
    return {
        item.name: (item.default, dict(item.metadata) if "type" in item.metadata else {})
        for item in fields(cls)
    }


def _checked(name: str, value: Any, rule: Any) -> object:
    if rule["type"] == "boolean":
        return spec.flag(name, value)
    if rule["type"] == "string":
        if "enum" not in rule and not isinstance(value, str):
            raise InputError(f"{name} must be text, not {value!r:.60}", field=name)
        return spec.choice(name, value, rule["enum"]) if "enum" in rule else value
    if rule["type"] == "integer":
        # JSON has one kind of number, and many clients write a thousand as 1e3 or 1000.0.
        value = int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e19 else value
        return spec.whole(name, value, least=rule.get("minimum", 0), most=rule.get("maximum", 2**63 - 1))
    if rule["type"] == "array":
        most = rule.get("maxItems", 1000)
        if not isinstance(value, list | tuple) or len(value) > most:
            raise InputError(f"{name} must be a list of at most {most} items, not {value!r:.60}", field=name)
        return tuple(_checked(name, item, rule["items"]) for item in value)
    return spec.number(
        name,
        value,
        least=rule.get("exclusiveMinimum", rule.get("minimum", 0)),
        most=rule.get("exclusiveMaximum", rule.get("maximum", 1e300)),
        above="exclusiveMinimum" in rule,
        below="exclusiveMaximum" in rule,
    )
