"""Turns what a user has into a file to upload: a path, an array, a sparse matrix or a data frame.

Equal data gives equal bytes, so that its digest tells whether the server has it already.
"""

import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from optserve_client.errors import InvalidInput

CHUNK_BYTES = 2**20
IN_MEMORY_BYTES = 64 * 2**20
FEW_CELLS = 20_000

Sent = Callable[[int, int], object]


@dataclass(frozen=True)
class Upload:
    file: IO[bytes]
    name: str
    # For each array that was added to a frame, such as `target`, the name of its column.
    roles: Mapping[str, str]

    @property
    def size(self) -> int:
        return self.file.seek(0, os.SEEK_END)

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest()

    def chunks(self, progress: Sent | None = None) -> Iterator[bytes]:
        size = self.size
        self.file.seek(0)
        while chunk := self.file.read(CHUNK_BYTES):
            yield chunk
            if progress:
                progress(self.file.tell(), size)


@contextmanager
def prepared(data: Any, arrays: Mapping[str, Any]) -> Iterator[Upload]:
    """`arrays` has values for each row, by their role: target, weights, offset or exposure."""
    if isinstance(data, str | os.PathLike | bytes | io.IOBase):
        refuse_arrays(arrays)
        with _opened(data) as file:
            name = Path(data).name if isinstance(data, str | os.PathLike) else ""
            yield Upload(file, os.fsencode(name).decode(errors="replace"), {})
        return
    with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as file:
        if is_frame(data):
            yield Upload(file, "frame.parquet", _write_parquet(file, data, arrays))
        else:
            _write_npz(file, data, arrays)
            yield Upload(file, "arrays.npz", {})


def refuse_arrays(arrays: Mapping[str, Any]) -> None:
    for role in arrays:
        raise InvalidInput(f"with a file or a dataset, name a column of it: {role}='name'", field=role)


def is_frame(data: Any) -> bool:
    return isinstance(data, Mapping) or hasattr(data, "__arrow_c_stream__")


def few_rows(data: Any) -> list[Any] | None:
    """Data in memory as rows of JSON, if it is small and JSON can hold its types."""
    if isinstance(data, list | tuple):
        return list(data)
    if is_frame(data):
        table = as_table(data)
        rows = table.to_pylist() if table.num_rows * table.num_columns <= FEW_CELLS else []
        is_plain = all(isinstance(value, str | int | float | None) for row in rows for value in row.values())
        return rows if rows and is_plain else None
    if hasattr(data, "__array__") and data.ndim == 2 and data.size <= FEW_CELLS:
        return list(data.tolist())
    return None


def columns_of(frame: Any, names: Sequence[str]) -> Any:
    import numpy as np

    table = as_table(frame)
    for name in set(names) - set(table.column_names):
        raise InvalidInput(f"the frame has no column {name!r}")
    return np.column_stack([table[name] for name in names])


def as_table(frame: Any) -> Any:
    """An Arrow table of a frame's columns."""
    import pyarrow as pa

    try:
        if hasattr(frame, "iloc"):  # pandas, whose index would otherwise become a feature.
            frame = frame.to_frame() if frame.ndim == 1 else frame
            return pa.Table.from_pandas(
                frame.rename(columns=str), preserve_index=False
            ).replace_schema_metadata()
        return pa.table(frame)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InvalidInput(
            f"the frame cannot be sent as a table: {'; '.join(map(str, error.args))}"
        ) from None


@contextmanager
def _opened(data: Any) -> Iterator[IO[bytes]]:
    if isinstance(data, bytes):
        yield io.BytesIO(data)
    elif isinstance(data, io.TextIOBase):
        raise InvalidInput("the file is open as text; open it with mode 'rb', or give its path")
    elif isinstance(data, io.IOBase):
        # It is read more than once, and may be a pipe.
        with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as copy:
            shutil.copyfileobj(cast("IO[bytes]", data), copy)
            yield copy
    else:
        try:
            file = Path(data).expanduser().open("rb")
        except OSError as error:
            raise InvalidInput(f"cannot read {data}: {error.strerror}") from None
        with file:
            if file.seekable():
                yield file
            else:
                with _opened(file) as copied:
                    yield copied


def _write_parquet(file: IO[bytes], frame: Any, arrays: Mapping[str, Any]) -> dict[str, str]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table, roles = as_table(frame), {}
    for role, values in arrays.items():
        name = "y" if role == "target" else role
        own = getattr(values, "name", None)
        if own is not None and (own := str(own)) in table.column_names and _holds(table[own], values):
            roles[role] = own  # Left as a feature, it would be fitted to itself.
            continue
        while name in table.column_names:
            name += "_"
        column = _vector(role, values, table.num_rows)
        table, roles[role] = table.append_column(name, pa.array(column, from_pandas=True)), name
    pq.write_table(table, file)
    return roles


def _holds(column: Any, values: Any) -> bool:
    return bool(column.equals(as_table({"values": values})["values"]))


def _write_npz(file: IO[bytes], X: Any, arrays: Mapping[str, Any]) -> None:
    import numpy as np

    if "exposure" in arrays:
        raise InvalidInput("with a matrix, give the logarithm of the exposure as offset", field="exposure")
    if hasattr(X := matrix(X), "indptr"):
        parts = {"format": "csr", "shape": X.shape, "data": X.data, "indices": X.indices, "indptr": X.indptr}
    else:
        parts = {"X": X}
    for role, values in arrays.items():
        vector = _vector(role, values, X.shape[0])
        parts["y" if role == "target" else role] = _unboxed(role, vector)
    np.savez(file, **parts)


def matrix(given: Any) -> Any:
    """An array with two dimensions, or a CSR matrix."""
    import numpy as np

    if hasattr(given, "tocsr") and given.ndim == 2:
        return given.tocsr()
    try:
        X = np.asarray(given)
        X = X if X.dtype.kind in "biufc" else X.astype(float)
    except (ValueError, TypeError):
        X = np.empty(())
    if X.ndim != 2:
        raise InvalidInput(
            "the data must be a path, a data frame, or a matrix of numbers with a row for each case"
        )
    return np.ma.filled(given.astype(float), np.nan) if np.ma.is_masked(given) else X


def _vector(role: str, values: Any, rows: int) -> Any:
    import numpy as np

    vector = np.asarray(values)
    if vector.shape not in ((rows,), (rows, 1)):
        raise InvalidInput(
            f"{role} has the shape {vector.shape}; give one value for each of {rows:,} rows", field=role
        )
    return vector.ravel()


def _unboxed(role: str, vector: Any) -> Any:
    """An array of objects as one of numbers or of text, since the server loads no pickles."""
    import numpy as np

    if vector.dtype.kind not in "OT":
        return vector
    values = vector.tolist()
    unboxed = np.array(values)
    if unboxed.dtype.kind == "O" or len({isinstance(value, str) for value in values}) > 1:
        raise InvalidInput(f"{role} must be all numbers or all text, with none missing", field=role)
    return unboxed
