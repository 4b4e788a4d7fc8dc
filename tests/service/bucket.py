"""A throwaway S3 server on loopback, and an optserve that may use some of its prefixes."""

import logging
import os
from collections.abc import Iterator

import httpx
import pytest
from moto.server import ThreadedMotoServer
from obstore.store import S3Store

from tests.service.conftest import HEALTHY, started
from tests.service.stack import Stack

# The server keeps its own files under a prefix that users may otherwise read and write.
ALLOWED = {
    "s3_read_prefixes": "s3://lake/in, s3://lake/shared/,s3://no-such-bucket",
    "s3_write_prefixes": "s3://lake/out,s3://lake/shared",
}
STORAGE = "s3://lake/shared/optserve"


@pytest.fixture(scope="module")
def bucket() -> Iterator[S3Store]:
    """The bucket `lake`. Meanwhile this process, and those that it starts, take the server for S3."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    variables = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "tests",
        "AWS_SECRET_ACCESS_KEY": "tests",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [
            name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")
        ]:
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        httpx.put(f"{endpoint}/lake").raise_for_status()
        yield S3Store("lake")
    server.stop()


@pytest.fixture(scope="module")
def on_s3(bucket: S3Store, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Stack]:
    with started(tmp_path_factory.mktemp("s3"), None, storage_url=STORAGE, **ALLOWED, **HEALTHY) as stack:
        yield stack
