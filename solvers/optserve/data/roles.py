"""Which column is to play which part in a fit, as the user asks for it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from optserve import spec
from optserve.errors import InputError

ColumnKey = str | int

MISSING_RULES = ("fill", "drop", "refuse")
ROW_ROLES = ("target", "weights", "offset", "exposure")
REQUESTED = (
    *ROW_ROLES,
    "features",
    "exclude",
    "categorical",
    "reference",
    "drop_first",
    "missing",
    "formula",
)


@dataclass(frozen=True)
class Roles:
    """A column is a name or a position, counted from 0; -1 is the last. docs/tables.md explains each role.

    The last four fields describe the model, and `for_model` sets them. A fit that is not `supervised` has
    no target. With a `ridge` penalty categoricals keep all their levels, unless they are `unpenalised`.
    """

    target: ColumnKey | None = None
    features: Sequence[ColumnKey] | None = None
    exclude: Sequence[ColumnKey] | None = None
    weights: ColumnKey | None = None
    offset: ColumnKey | None = None
    exposure: ColumnKey | None = None
    supervised: bool = True
    categorical: Sequence[ColumnKey] | None = None
    reference: Mapping[str, Any] | Sequence[tuple[str, Any]] | None = None
    drop_first: bool | None = None
    missing: str = "fill"
    formula: str | None = None
    intercept: bool = True
    ridge: bool = False
    unpenalised: Sequence[str] = ()

    def __post_init__(self) -> None:
        for role in ROW_ROLES:
            if (key := getattr(self, role)) is not None:
                object.__setattr__(self, role, column_key(role, key))
        for role in ("features", "exclude", "categorical"):
            if (keys := getattr(self, role)) is not None:
                keys = [keys] if isinstance(keys, str) or not np.iterable(keys) else keys
                object.__setattr__(self, role, tuple(column_key(role, key) for key in keys))
        if self.reference is not None:
            object.__setattr__(self, "reference", _references(self.reference))
        if self.drop_first is not None:
            spec.flag("drop_first", self.drop_first)
        spec.choice("missing", self.missing, MISSING_RULES)
        if not isinstance(self.formula, str | None):
            raise InputError(f"formula must be text, not {self.formula!r:.60}", field="formula")

    def for_model(self, model: Any) -> Self:
        """With what the encoding needs to know of a `Model`."""
        factors = model.given_factors("l2") if hasattr(model, "given_factors") else None
        unfillable = self.missing == "fill" and not getattr(model, "fills_gaps", True)
        return replace(
            self,
            missing="refuse" if unfillable else self.missing,
            supervised=model.target is not None,
            intercept=getattr(model, "intercept", True),
            ridge=bool(getattr(model, "l2", 0)),
            unpenalised=tuple(key for key in factors if not factors[key])
            if isinstance(factors, dict)
            else (),
        )


def column_key(role: str, key: object) -> ColumnKey:
    if isinstance(key, str):
        return key
    if isinstance(key, Integral) and not isinstance(key, bool):
        return int(key)
    raise InputError(f"{role} takes a column's name or position, not {type(key).__name__}", field=role)


def _references(given: Any) -> tuple[tuple[ColumnKey, Any], ...]:
    with suppress(TypeError, ValueError):
        if all(np.isscalar(level) or level is None for level in dict(given).values()):
            return tuple((column_key("reference", key), level) for key, level in dict(given).items())
    raise InputError(
        'reference must give a level for each column, as in {"Region": "R82"}', field="reference"
    )
