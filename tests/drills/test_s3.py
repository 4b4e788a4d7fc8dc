import gzip
import hashlib
from pathlib import Path

import pytest
from obstore.store import S3Store

from optserve import InputError
from optserve_store import blobs, datasets, s3
from optserve_store.settings import Settings
from optserve_store.store import Store
from tests.data.files import parquet
from tests.service.bucket import ALLOWED, STORAGE, bucket, on_s3  # noqa: F401 (fixtures)
from tests.service.conftest import MAX_UPLOAD_BYTES
from tests.service.examples import FIT_B, TABLE_B
from tests.service.stack import Json, Stack

SETTINGS = Settings(storage_url=STORAGE, **ALLOWED)


@pytest.fixture
def lake(bucket: S3Store) -> S3Store:  # noqa: F811
    return bucket


@pytest.fixture
def server(on_s3: Stack) -> Stack:  # noqa: F811
    return on_s3


def link(server: Stack, url: str, **query: object) -> Json:
    return server.client.call("POST", "/v1/datasets", wait=True, json={"url": url}, params=query)


@pytest.mark.parametrize(
    "url",
    [
        "s3://lake/in-private/a.csv",
        "s3://lake/in/../private/a.csv",
        "s3://lake/in//a.csv",
        "s3://lake/in\\..\\private",
        "s3://lake/out/a.csv",
        "s3://lake",
        "s3://lakeside/in/a.csv",
        "s3://lake@elsewhere/in/a.csv",
        "s3://lake/shared",
        "s3://lake/shared/optserve/datasets/a/source/file",
        "file:///lake/in/a.csv",
        "lake/in/a.csv",
        "s3://lake/in/a\n",
    ],
)
def test_only_addresses_under_an_allowed_prefix_and_apart_from_storage_pass(url: str) -> None:
    s3.check(SETTINGS, "s3://lake/shared/optserve-exports/a.csv", "read")
    with pytest.raises(InputError) as raised:
        s3.check(SETTINGS, url, "read")
    assert raised.value.field == "url"


def test_nothing_is_allowed_by_default_and_reading_does_not_allow_writing() -> None:
    with pytest.raises(InputError, match="OPTSERVE_S3_READ_PREFIXES"):
        s3.check(Settings(s3_read_prefixes=""), "s3://lake/in/a.csv", "read")
    with pytest.raises(InputError, match="OPTSERVE_S3_WRITE_PREFIXES"):
        s3.check(SETTINGS, "s3://lake/in/a.csv", "write")


@pytest.mark.usefixtures("lake")
def test_what_is_put_can_be_fetched(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(blobs, "REQUEST_BYTES", 7)
    (tmp_path / "file").write_text(TABLE_B)

    s3.put(url := "s3://lake/out/%2e%2e/a b+é?.csv", tmp_path / "file")

    assert s3.fetch(url, tmp_path / "copy", 100).path.read_text() == TABLE_B
    assert (s3.fetch("s3://lake/out", tmp_path / "all", 100).path / "%2e%2e/a b+é?.csv").exists()


@pytest.mark.usefixtures("lake")
def test_wrong_credentials_are_named_and_not_shown(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    (tmp_path / "file").write_text(TABLE_B)

    with pytest.raises(InputError, match=r"S3 refuses the server's credentials there$"):
        s3.put("s3://lake/out/refused.csv", tmp_path / "file")


def test_an_object_is_fetched_and_fitted(server: Stack, lake: S3Store) -> None:
    lake.put("in/b.csv.gz", content := gzip.compress(TABLE_B.encode()))

    dataset = link(server, "s3://lake/in/b.csv.gz")

    assert (dataset["name"], dataset["bytes"]) == ("b.csv.gz", len(content))
    assert dataset["sha256"] == hashlib.sha256(content).hexdigest()
    job = server.client.submit(dataset, FIT_B)
    assert server.client.job(job, "/solution")["coefficients"] == pytest.approx([2.3], 1e-3)
    store = Store(
        Settings(
            database_url=server.store().settings.database_url, broker_url="memory://", storage_url=STORAGE
        )
    )
    with datasets.opened(store, datasets.get(store, dataset["id"])) as opened:
        assert opened.description.rows == 4


def test_a_prediction_is_written_to_an_address_too(server: Stack, lake: S3Store) -> None:
    client = server.client
    dataset = client.upload(TABLE_B)
    request = {"job": client.submit(dataset, FIT_B)["id"], "dataset": dataset["id"], "keep": ["x"]}

    made = client.call("POST", "/v1/predictions", wait=True, json=request | {"url": "s3://lake/out/p.csv"})

    written = bytes(lake.get("out/p.csv").bytes())
    assert written == client.get(f"/v1/predictions/{made['id']}/output").content
    assert float(written.split(b"\n4,")[1]) == pytest.approx(8.2)
    client.delete(f"/v1/predictions/{made['id']}").raise_for_status()
    assert lake.head("out/p.csv")["size"] == made["bytes"]
    assert client.post("/v1/predictions", json=request | {"url": "s3://lake/in/p.csv"}).status_code == 422


@pytest.mark.parametrize("url", ["s3://lake/in/sales", "s3://lake/in/sales/"])
def test_a_folder_of_parts_is_one_table(server: Stack, lake: S3Store, url: str) -> None:
    lake.put("in/sales/_SUCCESS", b"{}")
    lake.put("in/sales/shop=a%2Fb/part-0.parquet", parquet(x=[1, 2], y=[2, 3]))
    lake.put("in/sales/shop=c/part-0.parquet", parquet(y=[5], x=[3]))
    lake.put("in/sales-old/part-0.parquet", parquet(x=[9], y=[9]))

    x, _, shop = link(server, url)["table"]

    assert (x["max"], shop["commonest"]) == (3, {"a/b": 2, "c": 1})


def test_what_cannot_be_fetched_fails_with_the_cause(server: Stack, lake: S3Store) -> None:
    lake.put("in/large", bytes(MAX_UPLOAD_BYTES + 1))

    assert "does not exist" in link(server, "s3://lake/in/nothing")["error"]
    assert "OPTSERVE_MAX_UPLOAD_BYTES" in link(server, "s3://lake/in/large")["error"]
    assert "s3://no-such-bucket/a could not be read" in link(server, "s3://no-such-bucket/a")["error"]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ('{"url": "s3://lake/private/a.csv"}', "url"),
        ('{"url": "ftp://lake/in/a.csv"}', "url"),
        ('{"url": 7}', "url"),
        ('{"url": "s3://lake/in/a.csv", "header": true}', "header"),
    ],
)
def test_a_bad_address_is_refused_at_once(server: Stack, body: str, field: str) -> None:
    reply = server.client.post("/v1/datasets", content=body)
    assert (reply.status_code, reply.json()["field"]) == (422, field)


def test_a_row_with_a_column_called_url_is_data(server: Stack) -> None:
    dataset = server.client.upload('{"url": "/home", "clicks": 3}')
    assert (dataset["rows"], dataset["columns"], dataset["warnings"]) == (1, 2, [])
