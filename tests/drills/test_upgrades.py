"""What each release stored still works, and backups of busy servers carry it to a deployment."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from optserve_migrations import checksums
from tests import releases
from tests.releases import contents
from tests.service.backing import Postgres
from tests.service.bucket import serving
from tests.service.examples import FIT_B, TABLE_B, assert_one_trace
from tests.service.stack import Client, Json, Stack, run


def succeed(stack: Stack, *arguments: object) -> None:
    ended = run(*arguments, "--home", stack.home, **stack.settings)
    assert ended.returncode == 0, ended.stderr


def assert_unfinished_work_goes_on(client: Client, account: Json) -> None:
    on_ranks = account["on_ranks"]
    client.going_on(on_ranks)
    assert client.cancel(on_ranks)["result"]["resumed_from"] > 0
    client.progressing(account["running"])
    assert_one_trace(client, client.cancel(account["running"]))
    assert client.job(account["queued"], wait=True)["result"]["objective"] == pytest.approx(0.2875)


def assert_holds_the_sample(stack: Stack, account: Json) -> None:
    with Client(stack.port, account["key"]) as client:
        contents.assert_unchanged(client, account["exchanges"])
        jobs = [each["reply"] for each in account["exchanges"] if re.fullmatch(r"jobs/\w+", each["path"])]
        for old in (jobs[0], jobs[2]):  # On a table's arrays, and on a sparse matrix's.
            again = client.submit({"id": old["dataset"]}, old["problem"])
            assert again["result"]["objective"] == pytest.approx(old["result"]["objective"], rel=1e-5)


def back_up_busily(stack: Stack, folder: Path) -> list[str]:
    """Take a backup while datasets come and go. Gives the jobs that were accepted meanwhile, in order."""
    client, done, accepted = stack.client, threading.Event(), []

    def keep_busy() -> None:
        while not done.wait(0.2):
            deleted, kept = (client.upload(TABLE_B, wait=wait) for wait in (True, False))
            accepted.append(client.submit(kept, FIT_B, wait=False)["id"])
            client.delete(f"/v1/datasets/{deleted['id']}").raise_for_status()

    with ThreadPoolExecutor() as pool:
        busy = pool.submit(keep_busy)
        try:
            succeed(stack, "backup", folder)
        finally:
            done.set()
        busy.result()
    return accepted


def assert_solves_all_up_to_a_moment(client: Client, accepted: list[str]) -> None:
    listed = {job["id"] for job in client.call("GET", "/v1/jobs?limit=1000")["items"]}
    held = [id for id in accepted if id in listed]
    assert held
    assert held == accepted[: len(held)]
    for id in held:
        assert client.job({"id": id}, wait=True)["result"]["objective"] == pytest.approx(0.2875)


@pytest.mark.parametrize("sample", releases.SAMPLES, ids=lambda path: path.name)
def test_a_releases_home_opens_and_moves(
    sample: Path, postgres: Postgres, tmp_path_factory: pytest.TempPathFactory
) -> None:
    def new() -> Path:
        return tmp_path_factory.mktemp("moving")

    # A cancelled solve may have its proof to compile, and one that is killed does not tell where it resumed.
    with closing(Stack(new(), cancel_grace_seconds=45)) as home:
        account = releases.unpack(sample, home.home)
        home.start()
        assert_unfinished_work_goes_on(home.client, account)
        assert_holds_the_sample(home, account)
        accepted = back_up_busily(home, backup := new())

    with serving(new()), closing(Stack(new(), postgres, storage_url="s3://lake/own")) as deployed:
        succeed(deployed, "restore", backup)
        deployed.start_api()
        deployed.start_worker()
        assert_holds_the_sample(deployed, account)
        assert_solves_all_up_to_a_moment(deployed.client, accepted)
        back_up_busily(deployed, again := new())

    first, last = (set((each / checksums.NAME).read_text().splitlines()[:-1]) for each in (backup, again))
    assert first <= last
    assert not any(path.stat().st_mode & 0o077 for path in again.rglob("*"))
    assert not any("Traceback" in stack.log() for stack in (home, deployed))
