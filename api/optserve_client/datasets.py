"""Datasets, and uploading only what the server lacks."""

import re
from collections.abc import Mapping
from typing import Any

from optserve_client import files
from optserve_client.connection import Connection, Json
from optserve_client.errors import InvalidInput
from optserve_client.replies import Resource


class Dataset(Resource):
    route = "/v1/datasets"
    _shown = ("id", "name", "state", "rows", "columns")

    name: str
    sha256: str | None
    options: Json
    rows: int | None
    columns: int | None
    reading: Json | None
    table: list[Json]
    warnings: list[str]

    # The columns that hold the arrays given beside a frame, by their role.
    roles: Mapping[str, str] = {}
    # Whether the server had the file already, so that it was not sent.
    reused = False


def upload(
    connection: Connection,
    data: Any,
    arrays: Mapping[str, Any],
    options: Mapping[str, Any],
    progress: files.Sent | None = None,
    idempotency_key: str | None = None,
) -> Dataset:
    """The dataset for anything that stands for data. It may still be parsing."""
    options = {name: _as_sent(value) for name, value in options.items() if value is not None}
    if is_dataset(data):
        files.refuse_arrays(arrays)
        for name in options:
            raise InvalidInput(
                "a dataset has been read already; upload its file again with this option", field=name
            )
        return data if isinstance(data, Dataset) else Dataset.read(connection, data)
    if isinstance(data, str) and data.startswith("s3://"):
        files.refuse_arrays(arrays)
        # The object may have changed, so only a repeat of the same request gets the same dataset.
        source = {"query": options, "body": {"url": data}, "idempotency_key": idempotency_key}
        return Dataset(connection, connection.call("POST", Dataset.route, **source))
    with files.prepared(data, arrays) as file:
        dataset = _twin(connection, file.sha256(), options) or Dataset(
            connection,
            connection.call(
                "POST",
                Dataset.route,
                query={"name": file.name[:255], **options},
                content=lambda: file.chunks(progress),
                headers={"Content-Type": "application/octet-stream", "Content-Length": str(file.size)},
            ),
        )
    dataset.roles = file.roles
    return dataset


def is_dataset(data: Any) -> bool:
    return isinstance(data, Dataset) or (
        isinstance(data, str) and bool(re.fullmatch("ds_[0-9a-f]{24}", data))
    )


def _as_sent(value: Any) -> Any:
    return value.id if isinstance(value, Resource) else list(value) if isinstance(value, tuple) else value


def _twin(connection: Connection, sha256: str, options: Json) -> Dataset | None:
    """A dataset of the same bytes, read with the same options, and with the same name if one is asked for."""
    wanted = {name: value for name, value in options.items() if name != "name"}
    # The oldest, so that a repeated request stays the same request.
    for dataset in reversed(list(Dataset.listed(connection, sha256=sha256))):
        is_read_alike = wanted in (dataset.options, {"like": dataset.id})
        if is_read_alike and dataset.name == options.get("name", dataset.name) and dataset.state != "failed":
            dataset.reused = True
            return dataset.refresh()  # A list leaves out the columns.
    return None
