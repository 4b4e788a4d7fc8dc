"""A fitted model with all that it needs to predict for new rows."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from optserve import catalog, sampling
from optserve.arrays import Array
from optserve.data.encoding.counts import Counts
from optserve.data.encoding.encoder import Encoder, Unseen
from optserve.errors import InputError
from optserve.matrices import as_matrix
from optserve.models.base import Model
from optserve.predicting import blocks, exports
from optserve.problems import vectors
from optserve.settings import Settings
from optserve.spec import Names

FORMAT, VERSION = "optserve-model", 1


@dataclass(frozen=True)
class Predictions:
    """`probabilities` has a column for each of `classes`. A classifier that has none gives `scores`."""

    counts: Counts
    classes: list[Any] | None
    predictions: NDArray[Any]
    probabilities: Array | None = None
    scores: Array | None = None

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @property
    def warnings(self) -> list[str]:
        return self.counts.warnings()

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        arrays = {name: np.concatenate([part.arrays[name] for part in parts]) for name in parts[0].arrays}
        return cls(reduce(add, (part.counts for part in parts)), parts[0].classes, **arrays)


def for_matrix(model: Model, solution: Mapping[str, Any], X: Any, offset: Any = None) -> Predictions:
    """With no encoder: the columns are those of the solve, in order."""
    X = as_matrix(X).source()
    offset = None if offset is None else vectors.numeric(offset, X.shape[0], "offset", Names())
    if "coefficients" in solution and (width := np.shape(solution["coefficients"])[-1]) != X.shape[1]:
        raise InputError(f"X must have {width} columns, but has {X.shape[1]}", field="X")
    if not np.isfinite(X if isinstance(X, np.ndarray) else X.data).all():
        raise InputError("X must be finite", field="X")
    return Predictions(Counts(X.shape[0]), solution.get("classes"), **model.predict(solution, X, offset))


@dataclass(frozen=True)
class Predictor:
    model: Model
    solution: Mapping[str, Any]
    encoder: Encoder

    def predict(self, rows: Any, *, unseen: Unseen = "zero") -> Predictions:
        """For a list of {column: value}, a mapping of columns, a data frame, an array or a file's path.

        A level that the training rows lack adds nothing to its row's predictor, unless `unseen` is "refuse".
        """
        return Predictions.joined(list(self.blocks(rows, unseen=unseen)))

    def blocks(self, rows: Any, *, unseen: Unseen = "zero") -> Iterator[Predictions]:
        """The same, some rows at a time."""
        classes = self.solution.get("classes")
        for design in blocks.designs(self.encoder, rows, len(classes or ()), unseen):
            yield Predictions(
                design.counts, classes, **self.model.predict(self.solution, design.X, design.offset)
            )

    def sampled(self, features: int, seed: int = 0) -> Self:
        """A predictor that reads at most this many features, drawn so that its scores are unbiased."""
        coefficients = sampling.select_features(
            exports.coefficients(self, "sampled_features"), features, seed
        )
        return replace(self, solution={**self.solution, "coefficients": coefficients})

    def to_sql(self, output: exports.Output = "prediction", label: Any = None) -> str:
        """An expression of the training table's columns, for DuckDB and PostgreSQL.

        A `probability` or a `score` is that of the class `label`; of two, by default the positive one.
        """
        return exports.expression(self, output, label)

    def to_parquet(self) -> bytes:
        """The coefficients that are not 0."""
        return exports.parquet(self)

    def to_json(self) -> str:
        document = {
            "format": FORMAT,
            "version": VERSION,
            "problem": {"kind": self.model.name, **_scalars(self.model)},
            "solution": {**self.solution, "features": self.encoder.features[:]},
            "encoder": self.encoder.to_json(),
        }
        return json.dumps(document, default=lambda array: array.tolist(), allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        try:
            document = json.loads(text)
            if (document["format"], document["version"]) != (FORMAT, VERSION):
                raise InputError(f"this model has version {document['version']!r}; it needs a newer optserve")
            problem, solution = dict(document["problem"]), document["solution"]
            if "coefficients" in solution:
                solution["coefficients"] = np.array(solution["coefficients"], np.float64)
            return cls(
                catalog.model(problem.pop("kind"), problem), solution, Encoder.from_json(document["encoder"])
            )
        except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError):
            raise InputError("this is not a model that optserve exported as JSON") from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        return cls.from_json(Path(path).read_bytes())


def _scalars(settings: Settings) -> dict[str, Any]:
    """Its fields, but for those with a value for each feature, which play no part in predicting."""
    found: dict[str, Any] = {}
    for item in fields(settings):
        if isinstance(value := getattr(settings, item.name), Settings):
            found |= {item.name: value.name, **_scalars(value)}
        elif np.isscalar(value) or item.metadata.get("type") == "array":
            found[item.name] = value
    return found
