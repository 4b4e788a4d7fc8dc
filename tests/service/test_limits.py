"""The limits that a server adds to those of the readers."""

import json

import numpy as np
import pytest

from optserve import InputError
from optserve_store import rows
from optserve_store.settings import Settings
from optserve_worker.child.parsing import Allowance
from tests.data.files import stored
from tests.service.conftest import embedded_only
from tests.service.examples import FIT_B, npz
from tests.service.stack import Client, Json, Stack, run


@embedded_only
@pytest.mark.parametrize(("depth", "status"), [(190, 422), (201, 400), (10**6, 400)])
def test_deep_json_is_refused(client: Client, table: Json, depth: int, status: int) -> None:
    job = json.dumps({"dataset": table["id"], "problem": FIT_B, "solver": {"start": "deep"}})
    assert (
        client.post("/v1/jobs", content=job.replace('"deep"', "[" * depth + "]" * depth)).status_code
        == status
    )


@embedded_only
def test_half_a_surrogate_pair_is_no_label(client: Client) -> None:
    dataset = client.upload(npz(X=np.eye(2), y=np.array(["a", "\ud800"])))
    assert "not Unicode" in dataset["error"]


@pytest.mark.parametrize(
    ("limit", "content"),
    [("decompressed_bytes", "1 1:1\n"), ("columns", "1 3:1\n"), ("table_columns", "a,b\n1,2\n")],
)
def test_settings_change_the_limits_of_a_parse(limit: str, content: str) -> None:
    stored(content, limits=Allowance.of(Settings()))
    with pytest.raises(InputError, match=f"limit `{limit}` of 1"):
        stored(content, limits=Allowance.of(Settings(**{f"max_{limit}": 1})))


@embedded_only
def test_the_command_lists_strays_and_keeps_them(stack: Stack, table: Json) -> None:
    stack.store().blobs.put(f"{(stray := 'datasets/' + rows.new_id('ds'))}/source/file", b"x")
    ran = run("sweep", "--home", stack.home)
    assert ran.stdout.splitlines() == [stray, "Swept. Folders that this database does not know: 1."]
    assert (stack.blobs / stray).exists()
