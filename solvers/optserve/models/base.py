"""A model is a problem before it has data: enough to check a request, and to choose or refuse a method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from optserve.arrays import Array
from optserve.comm import Comm
from optserve.errors import InputError
from optserve.matrices import Matrix
from optserve.problems.base import Problem
from optserve.results import Result
from optserve.settings import Settings
from optserve.spec import Names, Shape, Traits


@dataclass(frozen=True)
class Model(Settings, ABC):
    """Its `name` is the request's `kind`, and its fields are the request's other `problem` fields."""

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """From some of `cls.keywords()`."""
        return cls(**keywords)

    @classmethod
    @abstractmethod
    def examples(cls) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """For listing what methods take: each variant's label, such as its loss, and its keywords."""

    @property
    @abstractmethod
    def target(self) -> str | None:
        """What y must be: "numbers", "binary" or "classes"; None if there is no y."""

    @abstractmethod
    def traits(self, shape: Shape) -> Traits:
        """What the problem is like on data of this shape. Raises InputError if they do not fit together."""

    @abstractmethod
    def problem(
        self,
        matrix: Matrix,
        y: Any,
        *,
        weights: Any = None,
        offset: Any = None,
        names: Names | None = None,
        comm: Comm | None = None,
    ) -> Problem:
        """Check the data and bind it. With a `comm`, these are one rank's rows."""

    def described(self, problem: Problem, result: Result, x: Array, weights: Any) -> Result:
        """The result, whose iterate is x, with any statistics of the fit."""
        return result

    def predict(self, solution: Mapping[str, Any], X: Any, offset: Any = None) -> dict[str, Any]:
        """Arrays with an entry for each row: `predictions`, and perhaps `probabilities` or `scores`.

        X is an array or a CSR matrix with the fit's columns.
        """
        raise InputError(f"a solution of the kind {self.name} makes no predictions", field="kind")
