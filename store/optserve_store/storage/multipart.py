"""Unfinished multipart uploads on S3, which are paid for but never listed. obstore cannot reach them."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from obstore.store import S3Store


def unfinished(url: str) -> Iterator[tuple[str, Callable[[], object]]]:
    """The key of each one under this address, relative to it, and a function that aborts it."""
    bucket, client = urlsplit(url).netloc, _client()
    prefix = f"{given}/" if (given := S3Store.from_url(url).prefix) else ""
    for page in client.get_paginator("list_multipart_uploads").paginate(Bucket=bucket, Prefix=prefix):
        for each in page.get("Uploads", ()):
            names = {"Bucket": bucket, "Key": each["Key"], "UploadId": each["UploadId"]}
            yield each["Key"].removeprefix(prefix), partial(client.abort_multipart_upload, **names)


def _client() -> Any:
    from botocore.config import Config
    from botocore.session import get_session

    # botocore reads the other variables itself.
    endpoint, region = os.environ.get("AWS_ENDPOINT"), os.environ.get("AWS_REGION")
    patience = Config(connect_timeout=5, read_timeout=30, retries={"max_attempts": 1})
    return get_session().create_client("s3", region_name=region, endpoint_url=endpoint, config=patience)
