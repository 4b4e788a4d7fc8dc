"""Fields with a value for each feature, which a request may also give as {name: value}."""

from collections.abc import Mapping
from typing import Any

from optserve import InputError
from optserve.data import FeatureNames
from optserve.models.base import Model
from optserve.models.linear import BY_NAME, LinearModel


def check(chosen: Model, fields: Mapping[str, Any], features: FeatureNames) -> None:
    """Check the names in a model's fields, as far as the dataset's description allows."""
    if not isinstance(chosen, LinearModel):
        return
    for key in BY_NAME:
        if isinstance(given := fields.get(key), dict):
            features.check(key, list(given))
        elif isinstance(given, list) and not features.exact:
            message = f"with categoricals or a formula, give {key} as an object, by column or feature name"
            raise InputError(message, field=key)
    if features.exact:
        chosen.on(features)  # Bounds that cross are refused here.
