"""Kinds of problem whose data is one matrix, on one node."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from optserve.comm import Comm
from optserve.errors import InputError
from optserve.matrices import Matrix
from optserve.models.base import Model
from optserve.problems.base import Problem
from optserve.problems.entries import refuse_roles
from optserve.spec import Names, Shape


@dataclass(frozen=True)
class MatrixOnly(Model):
    @classmethod
    def examples(cls) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        return [({}, {})]

    @property
    def target(self) -> None:
        return None

    def check_nodes(self, shape: Shape) -> None:
        if shape.nodes > 1:
            raise InputError(f"the kind {self.name} runs on one node; use the cpu pool", field="nodes")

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
        refuse_roles(self.name, y=y, weights=weights, offset=offset)
        return self.bound(matrix, names)

    @abstractmethod
    def bound(self, matrix: Matrix, names: Names | None) -> Problem: ...
