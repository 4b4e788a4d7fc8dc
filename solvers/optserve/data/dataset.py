"""A stored dataset, mapped into memory, and the arrays that a fit takes from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.comm import Alone
from optserve.data import layout
from optserve.data.assembly import Assembly, Texts, as_index, column, dense, features
from optserve.data.description import Description
from optserve.data.design import Design, Matrix, Rows
from optserve.data.encoding.cells import Cells
from optserve.data.roles import Roles
from optserve.data.selection import Source, check_roles
from optserve.errors import InputError

__all__ = ["Dataset", "Design", "Matrix"]


@dataclass(frozen=True)
class Dataset:
    """An immutable dataset. Once open, it no longer needs its folder to exist.

    Wherever it takes `rows`, they are a slice or row numbers, and None is all of them.
    """

    description: Description
    _matrix: Matrix
    _arrays: dict[str, NDArray[Any]]
    _last: dict[Roles, Assembly] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def open(cls, folder: Path) -> Self:
        description = layout.read_manifest(folder)
        arrays = {path.stem: layout.load(folder, path.stem) for path in folder.glob("*.npy")}
        if description.storage == "dense":
            return cls(description, arrays["X"], arrays)
        from scipy.sparse import csr_array

        shape = (description.rows, description.columns)
        matrix = csr_array((arrays["data"], arrays["indices"], arrays["indptr"]), shape=shape)
        matrix.has_canonical_format = True
        return cls(description, matrix, arrays)

    def design(self, roles: Roles, rows: slice | Rows | None = None) -> Design:
        """The arrays of a fit, with means and levels learnt from these rows alone."""
        if (assembly := self._last.get(roles)) is None:
            assembly = Assembly(self.description, roles, check_roles(self.description, roles), self.texts)
            self._last.clear()
            self._last[roles] = assembly
        chosen = self.rows(rows)
        kept, counts = assembly.complete(
            [self.matrix(chosen, assembly.required)] if len(assembly.required) else []
        )
        chosen = chosen if kept is None else np.asarray(chosen)[kept]
        X, vector = self.matrix(chosen, assembly.positions), partial(self._vector, rows=chosen)
        return assembly.design(X, vector, chosen, counts, Alone(), some=rows is not None)

    def levels(self, position: int) -> list[str]:
        """The distinct values of a text column, in the order of their codes."""
        return self.texts.levels(position)

    def rows(self, rows: slice | Rows | None) -> Rows:
        every = range(self.description.rows)
        if rows is None or isinstance(rows, slice):
            return every[rows or slice(None)]
        return rows if isinstance(rows, range) else np.asarray(rows, np.intp)

    def source(self, name: str) -> Source | None:
        """Where the column or the vector of this name is stored, if anywhere."""
        description = self.description
        if description.table:
            return self._positions.get(name)
        if (
            name.isdecimal()
            and len(name) < 19
            and 0 <= int(name) - description.first_index < description.columns
        ):
            return int(name) - description.first_index
        return description.vector(name)

    def matrix(self, rows: Rows, positions: Rows | None = None) -> Matrix:
        """Some rows and columns as they are stored. A run of whole rows of a dense matrix is not copied."""
        return features(
            self._matrix, range(self.description.columns) if positions is None else positions, rows
        )

    def cells(self, names: Sequence[str], rows: Rows) -> Cells:
        positions: Any = [self.source(name) for name in names]
        return self.texts.cells(dense(self.matrix(rows, np.array(positions, np.intp))), positions, rows)

    def numbers(self, name: str, rows: Rows) -> Array:
        source = self.source(name)
        return (
            self._vector(source, rows) if isinstance(source, str) else self.cells([name], rows).numbers(name)
        )

    def targets(self, name: str, rows: Rows) -> tuple[Rows, NDArray[Any]]:
        """Those of the rows that have a value in this column, and the values, with text as text."""
        if (source := self.source(name)) is None:
            raise InputError(f"there is no column {name!r}", field="target")
        values = self._vector(source, rows)
        if values.dtype.kind == "f" and (gaps := np.isnan(values)).any():
            rows, values = np.asarray(rows)[~gaps], values[~gaps]
        return rows, self.texts.decoded(source, values)

    @cached_property
    def texts(self) -> Texts:
        arrays = self._arrays
        return Texts(self.description, lambda name, start, stop: arrays[name][start:stop])

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {each.name: position for position, each in enumerate(self.description.table)}

    def _vector(self, source: Source, rows: Rows) -> NDArray[Any]:
        if isinstance(source, int):
            return column(self._matrix, source, rows)
        return np.asarray(self._arrays[source][as_index(rows)])
