"""The Python client, against a real server, and through a relay that breaks."""

import io
import re
import socket
import socketserver
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from select import select
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import optserve_client as api
from optserve_cli.home import Home
from optserve_client import Client
from tests.service.examples import FIT_B, TABLE_B, submit_slow
from tests.service.stack import KEY, Stack

X, Y = np.array([[1.0], [2], [3], [4]]), [2, 3, 5, 9]
COLUMNS = {"x": [1, 2, 3, 4], "y": Y}


@pytest.fixture(autouse=True)
def no_settings(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    monkeypatch.delenv("OPTSERVE_URL", raising=False)
    monkeypatch.delenv("OPTSERVE_API_KEY", raising=False)
    monkeypatch.setenv("OPTSERVE_HOME", str(tmp_path / "home"))


@pytest.fixture
def server(embedded: Stack) -> Iterator[Client]:
    with Client(api_key=KEY, home=embedded.home) as client:
        yield client


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to a port. For each of `cuts`, it drops one whose reply holds those bytes."""

    daemon_threads = True

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port, self.url = port, f"http://127.0.0.1:{self.server_address[1]}"
        self.cuts: list[bytes] = []
        self.sent = b""

    def finish_request(self, near: socket.socket, _: object) -> None:
        with socket.create_connection(("127.0.0.1", self.port)) as far, suppress(OSError):
            while data := (source := select([near, far], [], [])[0][0]).recv(2**16):
                if source is near:
                    self.sent += data
                elif self.cuts and self.cuts[0] in data:
                    near.sendall(data.partition(self.cuts.pop(0))[0])
                    return
                (far if source is near else near).sendall(data)


@pytest.fixture
def relay(embedded: Stack) -> Iterator[Relay]:
    with Relay(embedded.port) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        yield relay
        relay.shutdown()


@pytest.mark.parametrize(
    ("data", "y"),
    [
        (TABLE_B.encode(), "y"),
        (io.BytesIO(TABLE_B.encode()), -1),
        (X, Y),
        (X.tolist(), pd.Series(Y, dtype=object)),
        (sparse.coo_array(X), np.array(Y)),
        (pd.DataFrame(COLUMNS, index=[7, 1, 9, 3]), "y"),
        (pd.DataFrame(X, columns=[7]), Y),
        (pd.DataFrame(COLUMNS), pd.DataFrame(COLUMNS)["y"]),
        (pl.DataFrame({"y": COLUMNS["x"]}), pl.Series(Y)),
        (pa.table(COLUMNS), "y"),
        (COLUMNS, "y"),
    ],
    ids=lambda value: f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}",
)
def test_every_kind_of_data_gives_the_same_fit(server: Client, data: object, y: object) -> None:
    job = server.solve(data, y, loss="squared")

    solution = job.solution()
    assert job.converged
    assert (*solution.coefficients, solution.intercept) == pytest.approx((2.3, -1))


@pytest.mark.parametrize("wrap", [np.array, partial(pd.DataFrame, columns=["x"])], ids=["matrix", "frame"])
def test_weights_may_be_an_array(server: Client, wrap) -> None:
    data, weights = wrap([*X, [50]]), [3, 1, 2, 1, 0]

    job = server.solve(data, [*Y, -80], weights=weights, loss="squared", l1=0.1, l2=0.5, tolerance=1e-10)

    assert job.result.objective == pytest.approx(1.127143)


def test_an_infinite_bound_is_none(server: Client) -> None:
    job = server.solve(np.hstack([X, X]), Y, loss="squared", lower=-np.inf, upper=np.array([1, np.inf]))

    assert (job.problem["lower"], job.problem["upper"]) == (None, [1, None])


def test_a_series_goes_by_name_and_an_estimator_is_graded(server: Client) -> None:
    frame, fit = pd.DataFrame(COLUMNS | {"z": [0, 1, 0, 0]}), FIT_B | {"intercept": False}
    estimator = SimpleNamespace(
        coef_=np.array([0, 2]), intercept_=0.0, feature_names_in_=np.array(["z", "x"])
    )

    for solution in (pd.Series({"z": 0, "x": 2}), estimator):
        assert server.grade(frame, solution=solution, **fit).result.objective == pytest.approx(0.375)
    bounded = server.solve(frame, upper=pd.Series({"z": np.inf, "x": 1}), **fit)
    assert bounded.solution().coefficients == pytest.approx([1, 1], abs=1e-2)


def test_predictions_are_the_same_however_the_rows_are_given(server: Client) -> None:
    job, new = server.solve(COLUMNS, **FIT_B), pd.DataFrame({"name": ["a", "b"], "x": [10, None]})
    count = len(list(server.datasets()))

    for rows in ([{"x": 10}, {"x": None}], new, np.array([[10], [2.5]])):
        assert job.predict(rows).predictions == pytest.approx([22, 4.75])
    assert len(list(server.datasets())) == count
    assert job.predict(new.to_csv().encode()).predictions == pytest.approx([22, 4.75])


def test_a_path_is_chosen_from_by_arrays_that_are_held_out(server: Client) -> None:
    job = server.solve(X, Y, loss="squared", penalties=[9, 0.5, 0.1], validation=(X, 1.9 * X[:, 0]))

    path = job.path()

    assert (path.penalties, path.chosen) == ([9, 0.5, 0.1], 1)
    assert job.path_point(1).coefficients == pytest.approx([1.9], rel=1e-3)


def test_several_datasets_are_compared(server: Client) -> None:
    several = [(X, Y), (pd.DataFrame({"x": [1, 2, 4, 9]}), Y)]

    comparison = server.compare(datasets=several, loss="squared", solvers=["gd", {"method": "agd"}])

    assert len(comparison.runs) == len(comparison.curves()) == len(comparison.ranked("passes")) == 4
    assert [line["shares"][-1] for line in comparison.profile("iterations")] == [1, 1]


def test_a_query_of_many_points_goes_in_pieces(server: Client) -> None:
    job = server.solve({"a": [0, 10], "b": [0, 0]}, kind="neighbors")
    points = np.linspace(0, 9, 10_001)

    found = job.query({"b": points * 0, "a": points})

    assert found.indices == [[int(a > 5)] for a in points]


def test_fields_find_their_sections(server: Client) -> None:
    first = server.solve(X, Y, loss="huber", delta=np.float64(2), labels={"step": "first"})
    fields = {"method": "lbfgs", "memory": 3, "max_iterations": 2, "start": first, "stop": {"max_seconds": 9}}

    job = server.solve(server.dataset(first.dataset), problem={"loss": "squared"}, **fields)

    assert (first.problem["delta"], job.solver["memory"], job.solver["start"]) == (2, 3, {"job": first.id})
    assert (job.stop["max_iterations"], job.stop["max_seconds"]) == (2, 9)
    assert job.iterate(job.iterates()[0]).coefficients == pytest.approx(first.solution().coefficients)
    assert [metric.iteration for metric in job.metrics()] == list(range(job.result.iterations + 1))
    assert [each.id for each in server.jobs(dataset=first.dataset, labels=first.labels)] == [first.id]
    assert [each.id for each in server.jobs(dataset=first.dataset, limit=1)][:2] == [job.id, first.id]


def test_what_the_server_has_is_not_sent_again(relay: Relay, tmp_path: Path) -> None:
    (path := tmp_path / "twice.csv").write_text("10,20\n31,42\n53,64\n")

    with Client(relay.url, KEY) as client:
        first, again, other = client.upload(path), client.upload(str(path)), client.upload(path, header=True)
        assert client.upload(path, header=True).id == other.id
        arrays = [client.upload(data, Y) for data in (X + 1, X + 1, pd.DataFrame(X + 1), pd.DataFrame(X + 1))]

    assert (again.id, again.reused, first.name) == (first.id, True, "twice.csv")
    assert (first.rows, other.rows, relay.sent.count(path.read_bytes())) == (3, 2, 2)
    assert [each.reused for each in arrays] == [False, True, False, True]


def test_a_request_whose_answer_is_lost_is_carried_out_once(relay: Relay, server: Client) -> None:
    relay.cuts = [b"201 Created", b"201 Created", b"204 No"]

    with Client(relay.url, KEY) as client:
        job = client.solve(f"{TABLE_B}5,77\n".encode(), **FIT_B)
        dataset = server.dataset(job.dataset)
        assert [each.id for each in server.jobs(dataset=dataset)] == [job.id]
        assert [each.sha256 for each in server.datasets()].count(dataset.sha256) == 1
        job.delete()

    assert not relay.cuts
    assert not list(server.jobs(dataset=dataset))


def test_events_go_on_where_a_stream_broke(relay: Relay, embedded: Stack, server: Client) -> None:
    id = submit_slow(embedded.client, wait=True, max_iterations=30)["id"]
    odd = server.solve(X, Y, loss="squared", labels={"note": "a\u2028b\x85c"})
    relay.cuts = [b'"iteration":7,', b'"iteration":20,']

    with Client(relay.url, KEY) as client:
        events = list(client.job(id).events())

    assert not relay.cuts
    assert events == list(server.job(id).events())
    assert len(events) == 33
    assert list(odd.events())[-1].data["labels"] == {"note": "a\u2028b\x85c"}


def test_waiting_can_time_out_and_a_job_be_cancelled(embedded: Stack, server: Client) -> None:
    job = server.job(embedded.client.progressing(submit_slow(embedded.client))["id"])

    with pytest.raises(api.StillRunning, match=job.id):
        job.wait(timeout=0.05)

    assert job.cancel().wait().result.outcome == "cancelled"


@pytest.mark.parametrize(
    ("data", "keywords", "error", "words"),
    [
        (X, {"y": Y, "C": 1}, api.InvalidInput, r"1 / \(C \* rows\)"),
        (X, {"y": Y, "l2": np.nan}, api.InvalidInput, "problem.l2.*finite"),
        (X, {"y": Y, "max_iteration": 1}, api.InvalidInput, "did you mean 'max_iterations'"),
        (X, {"y": Y[1:]}, api.InvalidInput, "each of 4 rows"),
        (X, {"y": pd.Series(["a", None, "b", "a"])}, api.InvalidInput, "none missing"),
        (Y, {"y": Y}, api.InvalidInput, "a matrix of numbers"),
        ("nowhere.csv", {}, api.InvalidInput, "cannot read nowhere.csv"),
        (TABLE_B.encode(), {"y": Y}, api.InvalidInput, "name a column"),
        (b"1 2:1 2:5\n", {}, api.Failed, "line 1"),
        (X, {"y": [1, -2, 3, 4], "loss": "poisson"}, api.Failed, "job_.* failed: .*-2"),
        ("ds_" + "0" * 24, {}, api.NotFound, "no dataset"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_cause(server: Client, data, keywords, error, words) -> None:
    with pytest.raises(error, match=f"(?i){words}"):
        server.solve(data, **{"loss": "squared", **keywords})


def test_a_wrong_key_or_address_is_explained(server: Client) -> None:
    with pytest.raises(api.Unauthorized, match="unknown or revoked"):
        Client(server.url, "wrong").job("any")
    with pytest.raises(api.Unreachable, match="OPTSERVE_URL"):
        Client()
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(api.Unreachable, match=url):
            Client(url, KEY, retry_seconds=0.05).job("any")


def test_the_local_key_goes_only_to_the_running_local_server(
    relay: Relay, server: Client, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    home = Home(tmp_path / "home")
    monkeypatch.setenv("HTTP_PROXY", relay.url)
    with home.occupied():
        home.key_file.write_text(f"{KEY}\n")
        home.publish(server.url)
        client = Client(retry_seconds=0)
        assert client.upload(TABLE_B.encode()).rows == 4
        assert Client(server.url.replace("127.0.0.1", "localhost")).url == server.url
        with pytest.raises(api.Unauthorized, match="set OPTSERVE_API_KEY"):
            Client(relay.url)

    with pytest.raises(api.Unreachable, match="has stopped"):
        client.job("any")
    with pytest.raises(api.Unauthorized, match="set OPTSERVE_API_KEY"):
        Client(server.url)
    assert relay.sent == b""


def test_importing_the_client_loads_nothing_heavy() -> None:
    script = "import sys, optserve_client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pyarrow", "pydantic", "optserve"} & set(loaded)


def test_the_manuals_example_runs(server: Client, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("OPTSERVE_URL", server.url)
    monkeypatch.setenv("OPTSERVE_API_KEY", KEY)
    page, names = (Path(__file__).parents[2] / "docs/client.md").read_text(), {}

    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)

    assert names["comparison"].converged
    assert names["comparison"].lower_bound == pytest.approx(names["job"].result.objective)
