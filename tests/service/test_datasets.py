import gzip
import socket
import sys

import numpy as np
import pytest

from optserve_worker.child.parsing import bounded_memory
from tests.data.files import parquet
from tests.service.conftest import MAX_UPLOAD_BYTES
from tests.service.examples import FIT_B, TABLE_B, npz, submit_slow
from tests.service.stack import KEY, WAIT, Client, Json, Stack

EXACT = {"tolerance": 1e-10}


def fit(client: Client, dataset: Json, problem: Json) -> tuple[Json, list[float]]:
    job = client.submit(dataset, problem, stop=EXACT)
    solution = client.job(job, "/solution")
    return job, [*solution["coefficients"], solution["intercept"]]


@pytest.mark.parametrize(
    ("text", "base"),
    [
        ("3 1:2\n1\n4 1:1 2:3\n2 2:1\n", 1),
        ("3 0:2\n1\n4 0:1 1:3\n2 1:1\n", 0),
        ("3  1:2 # note\r\n1\r\n4 2:3  1:1\r\n2 2:1", 1),
    ],
)
def test_libsvm_variations_give_one_fit(client: Client, text: str, base: int) -> None:
    dataset = client.upload(text)

    assert (dataset["rows"], dataset["columns"], dataset["reading"]["index_base"]) == (4, 2, base)
    assert fit(client, dataset, {"loss": "squared"})[1] == pytest.approx(
        [0.9090909, 0.6666667, 1.151515], 1e-4
    )


def test_the_query_overrides_how_a_file_is_read(client: Client) -> None:
    dataset = client.upload("3 1:2\n4 2:3\n", index_base=0)
    assert (dataset["columns"], dataset["reading"]["index_base"], dataset["options"]) == (
        3,
        0,
        {"index_base": 0},
    )

    dataset = client.upload("1;2\n3;4\n", header=True, separator=";", text_columns=["1"])
    assert [(column["name"], column["type"]) for column in dataset["table"]] == [
        ("1", "text"),
        ("2", "number"),
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"0 1:1\n1 2:1 2:5\n", ["line 2"]),
        (b"0 1:1\n1 99999999999999999999:1\n", ["line 2"]),
        (b"0 1:1\n1 2:\x00\xff\n", []),
        (b"x,y\n1,2\ninf,3\n3,5\n", ["line 3", "'x'"]),
        (gzip.compress(b"1 1:1\n" * 1000, mtime=0)[:-12], ["gzip"]),
        (b"", ["empty"]),
        (b"0 1:1 1 2:1 ", ["--data-binary"]),
    ],
    ids=["repeated index", "huge index", "binary", "infinity", "cut short", "empty", "sent with curl -d"],
)
def test_a_malformed_file_fails_with_the_cause(client: Client, content: bytes, words: list[str]) -> None:
    dataset = client.upload(content)

    assert dataset["state"] == "failed"
    assert all(word in dataset["error"] for word in words), dataset["error"]
    assert "attempts" not in dataset["error"]
    refusal = client.post("/v1/jobs", json={"dataset": dataset["id"], "problem": FIT_B})
    assert (refusal.status_code, refusal.json()["field"]) == (422, "dataset")
    assert client.upload(TABLE_B)["state"] == "ready"


def test_a_table_that_curl_ran_into_one_row_says_so(client: Client, table: Json) -> None:
    (warning,) = client.upload(TABLE_B.replace("\n", ""))["warnings"]

    assert "--data-binary" in warning
    assert table["warnings"] == []


def test_a_tiny_file_cannot_ask_for_a_huge_model(client: Client) -> None:
    dataset = client.upload("0 1:1\n1 2:1\n", columns=15_000_000)

    reply = client.post("/v1/jobs", json={"dataset": dataset["id"], "problem": {"loss": "squared"}})

    assert (reply.status_code, reply.json()["field"]) == (422, "problem.features")


def test_a_byte_order_mark_does_not_hide_the_first_column(client: Client) -> None:
    dataset = client.upload('\ufeff"y","x"\r\n2,1\r\n3,2\r\n5,3\r\n9,4\r\n')
    assert fit(client, dataset, FIT_B)[1] == pytest.approx([2.3, -1], 1e-4)


@pytest.mark.parametrize("cell", ["", "NA"])
def test_a_missing_cell_takes_the_mean_and_the_result_says_so(client: Client, cell: str) -> None:
    job, solution = fit(client, client.upload(f"x,y\n1,2\n{cell},3\n3,5\n4,9\n"), FIT_B)

    assert solution == pytest.approx([2.214286, -1.154762], 1e-4)
    assert any("mean" in warning for warning in job["result"]["warnings"])


def test_a_multipart_npz_is_read_like_a_raw_one(client: Client) -> None:
    file = npz(X=np.arange(1.0, 5).reshape(4, 1), y=np.array([2.0, 3, 5, 9]))

    dataset = client.call("POST", "/v1/datasets", wait=True, files={"file": ("../b.npz", file)})

    assert (dataset["name"], dataset["sha256"]) == ("../b.npz", client.upload(file)["sha256"])
    assert fit(client, dataset, {"loss": "squared"})[1] == pytest.approx([2.3, -1], 1e-4)
    assert client.post("/v1/datasets", files={"data": file}).json()["field"] == "file"


def test_jobs_wait_for_their_datasets_and_share_their_fate(client: Client) -> None:
    blocker = client.running(submit_slow(client))
    good, bad = (client.upload(text, wait=False) for text in (TABLE_B, "0 1:1\n1 2:1 2:5\n"))
    problems = [(good, FIT_B), (bad, {"loss": "squared"}), (good, FIT_B | {"target": "z"})]
    jobs = [client.submit(dataset, problem, wait=False) for dataset, problem in problems]
    assert (good["state"], jobs[0]["state"]) == ("parsing", "queued")

    client.cancel(blocker)

    fitted, unreadable, misnamed = (client.job(job, wait=True) for job in jobs)
    assert (fitted["state"], unreadable["state"], misnamed["state"]) == ("finished", "failed", "failed")
    assert "line 2" in unreadable["error"]
    assert "'z'" in misnamed["error"]


def test_an_upload_that_is_too_large_is_refused_before_it_is_sent(stack: Stack) -> None:
    head = f"POST /v1/datasets HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\nContent-Length: {10**12}"
    with socket.create_connection(("127.0.0.1", stack.port), timeout=60) as connection:
        connection.sendall(f"{head}\r\n\r\n".encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_stream_that_grows_too_large_leaves_nothing_behind(stack: Stack) -> None:
    before = set(stack.blobs.glob("datasets/*"))

    reply = stack.client.post("/v1/datasets", content=iter([b"1" * MAX_UPLOAD_BYTES, b"1"]))

    assert reply.status_code == 413
    assert "OPTSERVE_MAX_UPLOAD_BYTES" in reply.json()["detail"]
    assert set(stack.blobs.glob("datasets/*")) == before


def test_repeating_an_upload_with_its_key_stores_it_once(stack: Stack) -> None:
    def upload(content: str):
        return stack.client.post(
            "/v1/datasets", content=content, headers=WAIT | {"Idempotency-Key": "upload"}
        )

    first = upload(TABLE_B).json()
    stored = set(stack.blobs.glob("datasets/*"))

    assert upload(TABLE_B).json() == first
    assert upload(TABLE_B + "5,5\n").json()["field"] == "Idempotency-Key"
    assert set(stack.blobs.glob("datasets/*")) == stored


def test_deleting_frees_the_files_and_spares_finished_jobs(stack: Stack, table: Json) -> None:
    client, folder = stack.client, stack.blobs / "datasets" / table["id"]
    job = client.submit(table, FIT_B)
    assert folder.exists()

    assert client.delete(f"/v1/datasets/{table['id']}").status_code == 204

    assert not folder.exists()
    assert client.get(f"/v1/datasets/{table['id']}").status_code == 404
    assert client.job(job, "/solution")["features"] == ["x"]


def test_a_dataset_in_use_cannot_be_deleted_until_its_job_is(client: Client, table: Json) -> None:
    job = client.progressing(submit_slow(client))

    assert job["id"] in client.delete(f"/v1/datasets/{job['dataset']}").json()["detail"]
    assert client.delete(f"/v1/jobs/{job['id']}").status_code == 204
    assert client.delete(f"/v1/datasets/{job['dataset']}").status_code == 204
    assert client.submit(table, FIT_B)["state"] == "finished"


def test_a_test_file_waits_for_its_training_file_and_is_read_like_it(client: Client) -> None:
    blocker = client.running(submit_slow(client))
    training = client.upload("x;code;y\n1.200,5;A;1\n2,5;B;2\n", wait=False)
    test = client.upload("1.200;7\n", like=training["id"], wait=False)

    client.cancel(blocker)

    x, code = client.call("GET", f"/v1/datasets/{test['id']}", wait=True)["table"]
    assert (x["name"], x["mean"], code["name"], code["commonest"]) == ("x", 1200, "code", {"7": 1})
    failed = client.upload("x,y\n1\n")
    assert (
        client.post("/v1/datasets", content="1,2\n", params={"like": failed["id"]}).json()["field"] == "like"
    )


def test_the_listing_leaves_out_the_columns_and_can_be_filtered_by_content(client: Client) -> None:
    dataset, _ = client.upload("only,here\n1,2\n"), client.upload(TABLE_B)

    found = client.call("GET", "/v1/datasets", params={"sha256": dataset["sha256"]})["items"]

    assert found == [dataset | {"table": []}]


def test_sparse_parquet_is_fitted_by_the_names_of_its_columns(client: Client) -> None:
    rows = {"indices": [[0], [], [0, 1], [1]], "values": [[2.0], [], [1, 3], [1]]}
    dataset = client.upload(parquet(**rows, sold=[3, 1, 4, 2], n=[2, 2, 2, 2]))

    solution = fit(client, dataset, {"loss": "squared", "target": "sold", "weights": "n"})[1]

    assert dataset["vectors"] == ["sold", "n"]
    assert solution == pytest.approx([0.9090909, 0.6666667, 1.151515], 1e-4)


def test_a_matrix_and_its_target_may_be_two_files(client: Client) -> None:
    header = "%%MatrixMarket matrix array real general\n4 1\n"
    dataset = client.upload(header + "1\n2\n3\n4\n", y=client.upload(header + "2\n3\n5\n9\n")["id"])

    assert fit(client, dataset, {"loss": "squared"})[1] == pytest.approx([2.3, -1], 1e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_parsing_can_allocate_only_so_much() -> None:
    with bounded_memory(2**28), pytest.raises(MemoryError):
        np.empty(2**29, np.uint8)
    assert np.empty(2**29, np.uint8).size
