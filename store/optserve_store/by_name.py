"""Fields with a value for each feature, which a request may also give as {column name: value}."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from optserve import InputError, catalog
from optserve.data import FeatureNames
from optserve.models.base import Model
from optserve.spec import number

# What each takes for a feature that is not named.
_UNNAMED = {"lower": -np.inf, "upper": np.inf}

_SCHEMA = {"type": "object", "additionalProperties": {"type": ["number", "null"]}}


def model(kind: str, fields: Mapping[str, Any], features: FeatureNames | None) -> Model:
    """Like `catalog.model`. Without the features, values by name are checked and then left out."""
    named = {key: fields[key] for key in _UNNAMED if isinstance(fields.get(key), dict)}
    return catalog.model(kind, {**fields, **{key: _listed(key, named[key], features) for key in named}})


def _listed(field: str, given: dict[str, Any], features: FeatureNames | None) -> Any:
    values = {name: number(field, value, least=-1e100) for name, value in given.items() if value is not None}
    if features is None or not given:
        return None
    if (unknown := features.locate(list(given)) < 0).any():
        name = list(given)[unknown.argmax()]
        raise InputError(f"{name!r:.80} is not one of the {features.listing()}", field=field)
    listed = np.full(len(features), _UNNAMED[field])
    listed[features.locate(list(values))] = list(values.values())
    return listed if values else None


def widened(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema of a kind's fields, allowing values by name."""
    properties = dict(schema["properties"])
    for key in _UNNAMED.keys() & properties.keys():
        rule = properties[key]
        description = f"{rule['description']} Or an object, by column name."
        properties[key] = rule | {"description": description, "anyOf": [*rule.get("anyOf", []), _SCHEMA]}
    return schema | {"properties": properties}
