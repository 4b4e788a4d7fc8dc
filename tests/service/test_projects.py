"""Projects and keys: managing them, revoking, rate limits, and idempotency keys."""

import asyncio
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest
from fastapi import HTTPException, Response
from sqlalchemy import func, select, update
from typer.testing import CliRunner

import optserve_client
from optserve import InputError
from optserve_api import downloads, gate
from optserve_api.throttling import Throttle
from optserve_cli import access
from optserve_client import connection
from optserve_store import datasets, jobs, keys, projects, purging, rates, s3, scoping, sessions, tables
from optserve_store.errors import Conflict
from optserve_store.projects import Limits, ProjectSpec
from optserve_store.spec import JobSpec
from optserve_store.storage import quota
from optserve_store.store import Store
from tests.service.backing import PATIENCE_SECONDS, eventually
from tests.service.conftest import embedded_only
from tests.service.examples import FIT_B, TABLE_B, submit_slow
from tests.service.rows import statements
from tests.service.stack import WAIT, Client, Stack
from tests.service.tenants import tenant

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def project(store: Store, name: str, **limits: object) -> Store:
    projects.create(store.database, ProjectSpec(name=name, **limits))
    return scoping.within(store, name)


@embedded_only
def test_an_admin_manages_keys_and_only_the_operator_limits(stack: Stack) -> None:
    with tenant(stack, max_running_jobs=2) as own:
        made = own.admin.call("POST", "/v1/keys", json={"name": "nightly", "scope": "read"})
        with Client(stack.port, made["secret"]) as reader:
            assert reader.call("GET", "/v1/me") == {"project": own.name, "scope": "read", "key": made["id"]}
            assert made["secret"] not in own.admin.get("/v1/keys").text
            assert own.admin.delete(f"/v1/keys/{made['id']}").status_code == 204
            assert reader.get("/v1/me").status_code == 401
        assert own.admin.post("/v1/keys", json={"scope": "operator"}).json()["field"] == "scope"

        path = f"/v1/projects/{own.name}"
        assert own.admin.patch(path, json={"max_running_jobs": 9}).status_code == 403
        stack.client.call("PATCH", path, json={"retention_days": 7})
        (seen,) = own.read.call("GET", "/v1/projects")["items"]
        assert (seen["max_running_jobs"], seen["retention_days"]) == (2, 7)
        assert stack.client.post("/v1/projects", json={"name": own.name}).status_code == 409


@embedded_only
def test_an_admin_of_the_default_project_is_not_the_operator(stack: Stack) -> None:
    key = stack.client.call("POST", "/v1/keys", json={"scope": "admin"})
    with Client(stack.port, key["secret"]) as admin:
        assert admin.call("POST", "/v1/keys")["scope"] == "submit"
        with tenant(stack) as other:
            assert other.name not in admin.get("/v1/keys").text + admin.get("/v1/projects").text
            assert other.name in stack.client.get("/v1/keys").text
        assert admin.patch("/v1/projects/default", json={}).status_code == 403


def test_deleting_a_project_frees_all_that_it_held(stack: Stack) -> None:
    with tenant(stack) as own:
        path, dataset = f"/v1/projects/{own.name}", own.submit.upload(TABLE_B)
        job = own.submit.submit(dataset, FIT_B)
        body = {"job": job["id"], "dataset": dataset["id"]}
        ids = dataset["id"], own.submit.call("POST", "/v1/predictions", json=body, wait=True)["id"]
        own.submit.running(submit_slow(own.submit))
        assert stack.client.delete(path).status_code == 409
        assert own.read.job(job)["state"] == "finished"

        assert stack.client.delete(f"{path}?purge=true").status_code == 204

        assert own.admin.get("/v1/jobs").status_code == 401
        eventually(lambda: not [file for id in ids for file in stack.blobs.glob(f"*/{id}/*/*")])
        stack.client.call("POST", "/v1/projects", json={"name": own.name})
        with Client(stack.port, own.key("read")["secret"]) as heir:
            assert not any(heir.call("GET", f"/v1/{each}")["items"] for each in ("jobs", "datasets"))
    assert stack.client.delete("/v1/projects/default?purge=true").status_code == 409


def test_nothing_can_be_added_to_a_project_that_is_being_deleted(store: Store) -> None:
    own = project(store, "gone", s3_read_prefixes=["s3://lake"])
    datasets.link(own, "s3://lake/a.csv", "", {}, None)
    projects.close(store.database, "gone", purge=True)

    with pytest.raises(Conflict, match="being deleted"):
        datasets.link(own, "s3://lake/b.csv", "", {}, None)
    with pytest.raises(Conflict, match="being deleted"):
        keys.create(store.database, "", "gone")
    purging.delete_project(store, "gone", purge=True)

    with store.database.read() as db:
        assert db.scalar(select(func.count()).select_from(tables.datasets)) == 0
    assert [each.name for each in projects.page(store.database, 10, None).items] == ["default"]


def test_a_purge_covers_every_table_that_has_projects() -> None:
    owned = {
        name for name, table in tables.metadata.tables.items() if "project" in table.c and "id" in table.c
    }
    # A webhook goes with its subject, and an upload ends with its key.
    assert owned == {table.name for table in purging.REMOVERS} | {"keys", "webhooks", "uploads"}


@sqlite_only
def test_the_servers_s3_prefixes_are_only_the_default_projects(store: Store) -> None:
    store.settings = store.settings.model_copy(update={"s3_read_prefixes": "s3://lake/old"})
    own = {"default": "s3://lake/old/a", "one": "s3://lake/one/a", "bare": None}
    project(store, "one", s3_read_prefixes=["s3://lake/one"])
    project(store, "bare")

    for name, allowed in own.items():
        settings = projects.settings(scoping.within(store, name))
        for url in filter(None, own.values()):
            if url == allowed:
                s3.check(settings, url, "read")
            else:
                with pytest.raises(InputError, match="may not read"):
                    s3.check(settings, url, "read")


@embedded_only
def test_revoking_a_key_ends_its_waits_and_streams(stack: Stack) -> None:
    with tenant(stack) as own, ThreadPoolExecutor() as pool:
        key, job = own.key("read"), own.submit.running(submit_slow(own.submit))
        path, headers = f"{stack.client.base_url}/v1/jobs/{job['id']}", {}
        with Client(stack.port, key["secret"]) as reader, httpx.Client(trust_env=False) as plain:
            held = pool.submit(reader.get, path, headers=WAIT)
            headers["Authorization"] = f"Bearer {reader.call('POST', '/session')['token']}"
            with plain.stream("GET", f"{path}/events", headers=headers, timeout=PATIENCE_SECONDS) as events:
                chunks = events.iter_text()
                assert "event: job" in next(chunks)
                assert plain.head(f"{path}/events", headers=headers).status_code == 200
                own.admin.delete(f"/v1/keys/{key['id']}")
                assert "event: end" not in "".join(chunks)
            assert held.result().status_code == 401
        assert own.read.job(job)["state"] == "running"


@embedded_only
def test_revoking_a_key_ends_its_upload(stack: Stack) -> None:
    with tenant(stack) as own, socket.create_connection(("127.0.0.1", stack.port), PATIENCE_SECONDS) as line:
        key = own.key("submit")
        head = f"POST /v1/datasets HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer {key['secret']}\r\n"
        line.sendall(f"{head}Content-Length: 1000000\r\n\r\n{TABLE_B}".encode())
        eventually(lambda: own.read.call("GET", "/v1/usage")["stored_bytes"])

        own.admin.delete(f"/v1/keys/{key['id']}")

        assert line.recv(1000).startswith(b"HTTP/1.1 401")
        assert own.read.call("GET", "/v1/usage")["stored_bytes"] == 0


@sqlite_only
def test_revoking_a_key_leaves_its_download_unfinished(store: Store, monkeypatch: pytest.MonkeyPatch) -> None:
    async def answer() -> Response:
        return downloads.of(b"x,y", "any", "csv")

    async def send_slowly(message: dict) -> None:
        sent.append(message)
        if message.get("body"):
            keys.revoke(store.database, id)
            await asyncio.sleep(PATIENCE_SECONDS)

    async def download() -> None:
        reply = await gate.Gate(store).escort(secret, answer)
        await reply.stream_response(send_slowly)

    monkeypatch.setattr(gate, "RECHECK_SECONDS", 0.01)
    (id, secret), sent = keys.create(store.database, ""), []
    asyncio.run(download())

    assert [message.get("more_body") for message in sent] == [None, True]


@sqlite_only
def test_a_repeat_gets_its_job_when_the_first_has_just_filled_the_quota(
    store: Store, monkeypatch: pytest.MonkeyPatch
) -> None:
    def overtaken(_: Store) -> None:
        monkeypatch.undo()
        first.append(jobs.submit(own, spec, "once"))
        projects.change(store.database, "full", Limits(max_storage_bytes=0))
        quota.admit(own)

    own, first = project(store, "full", s3_read_prefixes=["s3://lake"]), []
    spec = JobSpec(dataset=datasets.link(own, "s3://lake/a.csv", "", {}, None).id, problem=FIT_B)
    monkeypatch.setattr(quota, "admit", overtaken)

    assert [jobs.submit(own, spec, "once")] == first
    with pytest.raises(quota.OverQuota):
        jobs.submit(own, spec, "another")
    with pytest.raises(InputError, match="different request"):
        jobs.submit(own, spec.model_copy(update={"priority": 1}), "once")


# Only PostgreSQL lets two writers race.
@pytest.mark.parametrize("stack", ["deployed"], indirect=True)
def test_concurrent_repeats_of_any_create_make_one_in_each_project(stack: Stack) -> None:
    def repeated(client: Client, resource: str, key: str = "same", **request: object) -> list[dict]:
        def post(_: int) -> httpx.Response:
            return client.post(f"/v1/{resource}", headers={"Idempotency-Key": key}, **request)

        replies = list(pool.map(post, range(4)))
        assert {reply.status_code for reply in replies} == {201}, resource
        assert len({reply.headers["Location"] for reply in replies}) == 1, resource
        return [reply.json() for reply in replies]

    with tenant(stack) as one, tenant(stack) as two, ThreadPoolExecutor(4) as pool:
        client, shops = one.admin, "shop,x,y\na,1,2\na,2,3\nb,3,5\nb,4,9\n"
        before = set(stack.blobs.glob("datasets/*/source/file"))
        dataset, twin = (repeated(each, "datasets", content=shops)[0]["id"] for each in (client, two.admin))
        assert dataset != twin
        eventually(lambda: len(set(stack.blobs.glob("datasets/*/source/file")) - before) == 2)
        on = {"dataset": dataset, "problem": FIT_B | {"features": ["x"]}}
        job = repeated(client, "jobs", json=on)[0]["id"]
        for resource, body in {
            "grades": on | {"solution": {"coefficients": [2], "intercept": 0}},
            "batches": on | {"group_by": "shop"},
            "predictions": {"job": job, "dataset": dataset},
            "comparisons": on | {"solvers": ["auto"], "reference_solve": False},
        }.items():
            made = repeated(client, resource, json=body)[0]["id"]
            assert client.call("GET", f"/v1/{resource}/{made}", wait=True)["state"] == "finished"
            assert len(client.call("GET", f"/v1/{resource}")["items"]) == 1
        repeated(client, f"jobs/{job}/continue", key="more", json={"stop": {"tolerance": 1e-9}})
        assert len(client.call("GET", "/v1/jobs")["items"]) == 3
        assert sum(each["secret"] is not None for each in repeated(client, "keys", json={})) == 1
        repeated(stack.client, "projects", one.name, json={"name": f"{one.name}-2"})
        assert stack.client.delete(f"/v1/projects/{one.name}-2").status_code == 204


@embedded_only
def test_a_project_over_its_rate_gets_429_and_harms_no_other(stack: Stack) -> None:
    with tenant(stack, requests_per_minute=2) as own:
        replies = [client.get("/v1/me") for client in own.clients.values()]
        assert [reply.status_code for reply in replies] == [200, 200, 429]
        assert 1 <= int(replies[2].headers["Retry-After"]) <= 30
        assert stack.client.get("/v1/me").status_code == 200
        oldest = own.admin.call("GET", "/v1/keys")["items"][-1]["id"]
        assert own.admin.delete(f"/v1/keys/{oldest}").status_code == 204
        with (
            optserve_client.Client(
                str(own.read.base_url), own.key("read")["secret"], retry_seconds=1
            ) as hasty,
            pytest.raises(optserve_client.RateLimited, match="2 requests a minute"),
        ):
            hasty.me()

        stack.client.call("PATCH", f"/v1/projects/{own.name}", json={"requests_per_minute": None})
        assert own.admin.get("/v1/me").status_code == 200


@embedded_only
def test_the_client_waits_for_as_long_as_it_is_told(stack: Stack, monkeypatch: pytest.MonkeyPatch) -> None:
    def sleep(seconds: float) -> None:
        slept.append(seconds)
        stack.client.call("PATCH", f"/v1/projects/{own.name}", json={"requests_per_minute": None})

    with tenant(stack, requests_per_minute=1) as own, monkeypatch.context() as patched:
        slept = []
        with optserve_client.Client(str(own.read.base_url), own.key("read")["secret"]) as client:
            patched.setattr(connection, "time", SimpleNamespace(sleep=sleep, monotonic=time.monotonic))
            assert client.me() == client.me()
            with pytest.raises(optserve_client.Forbidden):
                client.upload(TABLE_B.encode())
    assert len(slept) == 1
    assert 30 < slept[0] < 61


def test_a_rate_holds_over_several_processes_with_few_writes(store: Store) -> None:
    async def admitted(throttle: Throttle) -> int:
        count = 0
        for _ in range(1000):
            try:
                await throttle.spend("busy")
                count += 1
            except HTTPException:
                pass
        return count

    async def together() -> int:
        throttles = [Throttle(store) for _ in range(3)]
        return sum(await asyncio.gather(*(admitted(each) for each in throttles * 2)))

    project(store, "busy", requests_per_minute=1200)
    with statements(store) as seen:
        started, total = time.monotonic(), asyncio.run(together())
    seconds = time.monotonic() - started

    assert 1200 <= total <= 1200 + 20 * (seconds + 0.01)
    assert sum(text.startswith("UPDATE") for text, _ in seen) <= 60 + 4 * (seconds + 2)


@sqlite_only
def test_a_new_project_owes_nothing_for_an_old_one_of_its_name(
    store: Store, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(projects, "STALE_SECONDS", 0)
    store.settings = store.settings.model_copy(update={"requests_per_minute": 1})
    throttle = Throttle(store)
    for _ in range(2):
        project(store, "again")
        asyncio.run(throttle.spend("again"))
        with pytest.raises(HTTPException, match="429"):
            asyncio.run(throttle.spend("again"))
        purging.delete_project(store, "again", purge=False)


def test_a_bucket_refills_at_its_rate_and_no_further(store: Store) -> None:
    def drained() -> int:
        return sum(rates.draw(store.database, "slow", 3).requests for _ in range(5))

    def let_pass(seconds: float) -> None:
        with store.database.write() as db:
            db.execute(update(tables.projects).values(paid_off_at=tables.projects.c.paid_off_at - seconds))

    project(store, "slow")
    assert drained() == 3
    assert 10 < rates.draw(store.database, "slow", 3).wait <= 20
    let_pass(40)
    assert drained() == 2
    let_pass(3600)
    assert drained() == 3
    projects.change(store.database, "slow", Limits(requests_per_minute=3))
    assert drained() == 3


@sqlite_only
def test_the_commands_manage_projects_and_keys(store: Store, monkeypatch: pytest.MonkeyPatch) -> None:
    def command(group: str, line: str, code: int = 0) -> str:
        done = CliRunner().invoke(getattr(access, f"{group}_app"), line, catch_exceptions=False)
        assert done.exit_code == code, done.output
        return (done.output if code else done.stdout).strip()

    monkeypatch.setattr("optserve_store.logs.configure", lambda *_: None)
    for name in ("database_url", "broker_url", "storage_url"):
        monkeypatch.setenv(f"OPTSERVE_{name.upper()}", getattr(store.settings, name).get_secret_value())

    command(
        "projects", "create acme --max-running-jobs 2 --retention-days 7 --s3-read-prefixes s3://ab,s3://cd"
    )
    command("projects", "set acme --retention-days none --max-storage-bytes 2GB")
    assert "=2000000000 max_running_jobs=2 s3_read_prefixes=s3://ab,s3://cd\n" in command("projects", "list")
    assert "--max-running-jobs" in command("projects", "set acme --max-running-jobs 0", 2)
    assert "give a limit" in command("projects", "set acme", 2)
    assert "small letters" in command("projects", "create 'A b'", 2)
    assert "no project 'other'" in command("keys", "create --project other", 1)

    plain, scoped = (
        command("keys", "create --name \udcff"),
        command("keys", "create --project acme --scope read"),
    )
    callers = [sessions.caller(store, secret) for secret in (plain, scoped)]
    assert [(each.project, each.scope) for each in callers] == [("default", "submit"), ("acme", "read")]
    assert command("keys", "list --project acme").split()[0] == callers[1].key

    command("projects", "delete acme")
    assert sessions.caller(store, scoped) is None
