"""A throwaway S3 server on loopback, and an optserve that may use some of its prefixes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from obstore.store import S3Store

from tests.service.conftest import HEALTHY, started
from tests.service.seaweed import Seaweed
from tests.service.stack import Stack

# The server keeps its own files under a prefix that users may otherwise read and write.
ALLOWED = {
    "s3_read_prefixes": "s3://lake/in, s3://lake/shared/,s3://no-such-bucket",
    "s3_write_prefixes": "s3://lake/out,s3://lake/shared",
}
STORAGE = "s3://lake/shared/optserve"


@contextmanager
def serving(folder: Path) -> Iterator[Seaweed]:
    """During the block this process, and those that it starts, take a new server for S3."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        server = Seaweed(folder)
        for name, value in server.variables.items():
            patch.setenv(name, value)
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="module")
def bucket(tmp_path_factory: pytest.TempPathFactory) -> Iterator[S3Store]:
    """The bucket `lake`."""
    with serving(tmp_path_factory.mktemp("seaweed")) as server:
        yield server.bucket


@pytest.fixture(scope="module")
def on_s3(bucket: S3Store, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Stack]:
    with started(tmp_path_factory.mktemp("s3"), None, storage_url=STORAGE, **ALLOWED, **HEALTHY) as stack:
        yield stack
