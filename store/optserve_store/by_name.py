"""Fields with a value for each feature, which a request may also give as {name: value}."""

from collections.abc import Mapping
from typing import Any

from optserve import InputError, catalog
from optserve.data import FeatureNames
from optserve.models.base import Model
from optserve.models.linear import BY_NAME, LinearModel


def model(kind: str, fields: Mapping[str, Any], features: FeatureNames | None) -> Model:
    """Like `catalog.model`, with the names checked as far as the dataset's description allows."""
    chosen = catalog.model(kind, fields)
    if features is None or not isinstance(chosen, LinearModel):
        return chosen
    for key in BY_NAME:
        if isinstance(given := fields.get(key), dict):
            features.check(key, list(given))
        elif isinstance(given, list) and not features.exact:
            message = f"with categoricals or a formula, give {key} as an object, by column or feature name"
            raise InputError(message, field=key)
    if features.exact:
        chosen.on(features)  # Bounds that cross are refused here.
    return chosen
