"""What every part of a request has in common: strict JSON, and errors that say where a field belongs."""

from collections.abc import Collection
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from optserve import InputError
from optserve.spec import CONVERSIONS, unknown_field
from optserve_store.database import to_json

# The parts of a job that a misplaced field may belong in, by their titles.
HOMES: dict[str, type["Section"]] = {}

Column = str | int


def _without_point(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


# JSON has one kind of number, and many clients write a thousand as 1e3 or 1000.0.
Whole = Annotated[int, BeforeValidator(_without_point)]


class Section(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, frozen=True)

    suggests_its_own: ClassVar[bool] = False  # It has better words for an unknown field.

    @classmethod
    def names(cls) -> Collection[str]:
        """Every field that can stand here."""
        return cls.model_fields.keys()

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_fields(cls, given: object) -> object:
        if not isinstance(given, dict) or given.keys() <= cls.model_fields.keys():
            return given
        known = cls.names()
        for name in (name for name in given if name not in known):
            homes = [title for title, section in HOMES.items() if name in section.names()]
            if homes and name not in CONVERSIONS:
                raise InputError(f"this field belongs in {homes[0]!r}", field=name)
            if not cls.suggests_its_own:
                raise InputError(unknown_field(name, known), field=name)
        return given

    @property
    def extra(self) -> dict[str, Any]:
        """The fields that come from the catalog."""
        return self.model_extra or {}

    def _check_storable(self) -> None:
        for name, value in self.extra.items():
            try:
                to_json(value)
            except ValueError:
                raise InputError("numbers must be finite; for none, write null", field=name) from None
