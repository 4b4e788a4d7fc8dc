"""Every route of the server refuses a missing key, too weak a scope, and another project's key."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from optserve_api.app import create_app
from tests.service.conftest import STACKS
from tests.service.examples import FIT_B, TABLE_B, submit_slow
from tests.service.stack import Client, Json, Stack
from tests.service.tenants import Tenant, tenant

SCOPES = ["read", "submit", "admin", "operator"]

# Each route under /v1 by the least scope that it takes. A route that is missing here fails the first test.
TABLE = {
    "read": """
        GET me methods methods/{name} losses losses/{name} kinds kinds/{name} pools pools/{name} usage
        GET projects projects/{name} datasets datasets/{id} grades grades/{id} webhooks webhooks/{id}
        GET jobs jobs/{id} jobs/{id}/solution jobs/{id}/metrics jobs/{id}/events jobs/{id}/export
        GET jobs/{id}/iterates jobs/{id}/iterates/{iteration} jobs/{id}/path jobs/{id}/path/{position}
        GET jobs/{id}/excerpt jobs/{id}/points batches batches/{id} batches/{id}/output
        GET predictions predictions/{id} predictions/{id}/output comparisons comparisons/{id}
        GET comparisons/{id}/curves comparisons/{id}/ranking comparisons/{id}/profile comparisons/{id}/export
        POST jobs/{id}/predict jobs/{id}/query
    """,
    "submit": """
        POST datasets jobs grades batches predictions comparisons jobs/{id}/continue
        POST jobs/{id}/cancel batches/{id}/cancel predictions/{id}/cancel comparisons/{id}/cancel
        DELETE datasets/{id} jobs/{id} grades/{id} batches/{id} predictions/{id} comparisons/{id}
        DELETE webhooks/{id}
    """,
    "admin": "GET keys keys/{id} \n POST keys \n DELETE keys/{id}",
    "operator": "POST projects \n PATCH projects/{name} \n DELETE projects/{name}",
}
ROUTES = {
    (line.split()[0], f"/v1/{path}"): scope
    for scope, lines in TABLE.items()
    for line in lines.strip().splitlines()
    for path in line.split()[1:]
}
# These hold nothing of any project.
CATALOG = ("methods", "losses", "kinds", "pools")
PUBLIC = re.compile(
    r"/(healthz|readyz|docs|openapi\.json|static|packages/.*)?"
    r"|/(jobs|comparisons|datasets|batches|pools|project)(/\{id\})?"
)
ELSEWHERE = {("POST", "/session"), ("DELETE", "/session"), ("GET", "/metrics")}

BODIES = {"predict": {"rows": [{"x": 1}]}, "query": {"points": [[0]]}}
SECRET = "whsec_" + "A" * 32
SHOPS = "shop,x,y\na,1,2\na,2,3\nb,3,5\nb,4,9\n"
FIT = FIT_B | {"features": ["x"]}


@dataclass
class World:
    stack: Stack
    owner: Tenant
    other: Tenant
    ids: dict[str, str]  # One of each of the owner's resources.
    digest: str

    @property
    def strangers(self) -> list[Client]:
        """The operator's key, too, sees only the work of its own project."""
        return [self.other.admin, self.stack.client]


@pytest.fixture(scope="module", params=STACKS)
def world(request: pytest.FixtureRequest) -> Iterator[World]:
    stack = request.getfixturevalue(request.param)
    with tenant(stack) as owner, tenant(stack) as other:
        client = owner.admin
        dataset = client.upload(SHOPS)
        # The hook is a route of the server itself, which refuses it.
        hook = {"url": f"http://127.0.0.1:{stack.port}/healthz", "secret": SECRET}
        job = client.submit(dataset, FIT, labels={"team": "a"}, webhook=hook)
        on = {"dataset": dataset["id"], "problem": FIT}
        ids = {"datasets": dataset["id"], "jobs": job["id"], "keys": owner.key("read")["id"]}
        for resource, body in {
            "grades": on | {"solution": {"coefficients": [2], "intercept": 0}},
            "batches": on | {"group_by": "shop"},
            "predictions": {"job": job["id"], "dataset": dataset["id"]},
            "comparisons": on | {"solvers": ["auto"], "reference_solve": False},
        }.items():
            ids[resource] = client.call("POST", f"/v1/{resource}", json=body, wait=True)["id"]
        ids |= {"webhooks": client.call("GET", "/v1/webhooks")["items"][0]["id"], "projects": owner.name}
        yield World(stack, owner, other, ids, dataset["sha256"])


# For what is decided in Python, and so is alike on both databases.
embedded_only = pytest.mark.parametrize("world", ["embedded"], indirect=True)


def resource_of(path: str) -> str:
    return path.split("/")[2]


def ask(client: Client, method: str, path: str, id: str, **headers: str) -> httpx.Response:
    url = re.sub("{(id|name)}", id, re.sub("{(iteration|position)}", "0", path))
    body = None if method in ("GET", "DELETE") else BODIES.get(path.split("/")[-1], {})
    return client.request(method, url, json=body, headers=headers)


def made_up(id: str) -> str:
    return id[:-10] + "0" * 10


def test_the_table_has_every_route(embedded: Stack) -> None:
    app = create_app(embedded.store())
    served = {
        (method, route.path)
        for route in iter_route_contexts(app.routes)
        for method in route.methods or ["GET"]
        if not (method in ("GET", "HEAD") and PUBLIC.fullmatch(route.path))
    }
    documented = {
        (method.upper(), path): operation["x-scope"]
        for path, operations in embedded.client.call("GET", "/openapi.json")["paths"].items()
        for method, operation in operations.items()
        if path.startswith("/v1")
    }

    assert served == ROUTES.keys() | ELSEWHERE
    assert documented == ROUTES


@pytest.mark.parametrize("key", [None, "wrong"])
@embedded_only
def test_every_route_needs_a_key(world: World, key: str | None) -> None:
    with Client(world.stack.port, key) as stranger:
        for method, path in ROUTES.keys() | ELSEWHERE - {("DELETE", "/session")}:
            reply = ask(stranger, method, path, "any")
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer"), (method, path)


@embedded_only
def test_every_route_takes_its_scope_and_no_weaker(world: World) -> None:
    clients = world.other.clients | {"operator": world.stack.client}
    for (method, path), needed in ROUTES.items():
        for weaker in SCOPES[: SCOPES.index(needed)]:
            assert ask(clients[weaker], method, path, "any").status_code == 403, (method, path, weaker)
        assert ask(clients[needed], method, path, "any").status_code in (200, 201, 404, 422), path
    assert clients["admin"].get("/metrics").status_code == 401


@embedded_only
def test_anothers_id_is_like_one_that_does_not_exist(world: World) -> None:
    for (method, path), scope in ROUTES.items():
        if "{" not in path or resource_of(path) in CATALOG or scope == "operator":
            continue
        id, is_managed = world.ids[resource_of(path)], resource_of(path) in ("projects", "keys")
        # A tag that is right must not tell that the thing exists either.
        own = ask(world.owner.admin, method, path, id) if method != "DELETE" else httpx.Response(204)
        tag = {"If-None-Match": own.headers.get("ETag", "*")}
        for stranger in world.strangers[: 1 if is_managed else 2]:
            real, unknown = (ask(stranger, method, path, each, **tag) for each in (id, made_up(id)))
            assert (real.status_code, real.text.replace(id, made_up(id))) == (404, unknown.text), path
        assert own.status_code != 404 or "/path" in path, path  # The job has no path.
    for resource, id in world.ids.items():
        assert world.owner.admin.get(f"/v1/{resource}/{id}").is_success
    assert "there is no batch 'any'" in world.other.read.get("/v1/batches/any").text


def test_no_list_shows_anothers_by_any_filter_or_cursor(world: World) -> None:
    ids, paths = world.ids, world.stack.client.call("GET", "/openapi.json")["paths"]
    values = {
        **{"dataset": ids["datasets"], "comparison": ids["comparisons"], "subject": ids["jobs"]},
        **{"sha256": world.digest, "project": world.owner.name, "label": "team=a", "state": "finished"},
        **{"outcome": "optimal", "method": "auto", "kind": "linear", "loss": "squared", "pool": "cpu"},
        "limit": 1000,
    }
    for path in (path for method, path in ROUTES if method == "GET" and "{" not in path):
        resource = resource_of(path)
        names = [each["name"] for each in paths[path]["get"].get("parameters", ()) if each["in"] == "query"]
        after = {"after": "a" if resource == "projects" else "zz_" + "f" * 24}
        for query in [{}, *({name: (values | after)[name]} for name in names)]:
            assert resource not in ids or world.owner.admin.call("GET", path, params=query)["items"], query
            for stranger in world.strangers[: 1 if resource in ("projects", "keys") else 2]:
                reply = stranger.get(path, params=query)
                assert reply.is_success
                assert not any(id in reply.text for id in ids.values()), (path, query)


@embedded_only
def test_anothers_id_cannot_be_named_in_a_request(world: World) -> None:
    client = world.other.admin
    dataset = client.upload(SHOPS)
    job = client.submit(dataset, FIT)["id"]
    own, theirs = {"dataset": dataset["id"], "problem": FIT}, {"dataset": "DATA", "problem": FIT}
    start, fitted = {"start": {"job": "JOB"}}, {"solution": {"coefficients": [2], "intercept": 0}}
    requests = [
        ("datasets?like=DATA", TABLE_B),
        ("datasets?y=DATA", TABLE_B),
        ("jobs", theirs),
        ("jobs?validate_only=true", theirs),
        ("jobs", own | {"validation": "DATA"}),
        ("jobs", own | {"solver": start}),
        ("jobs?validate_only=true", own | {"solver": start}),
        (f"jobs/{job}/predict", {"dataset": "DATA"}),
        ("grades", theirs | fitted),
        ("batches", theirs | {"group_by": "shop"}),
        ("predictions", {"job": "JOB", "dataset": dataset["id"]}),
        ("predictions", {"job": job, "dataset": "DATA"}),
        ("comparisons", theirs | {"solvers": ["gd"]}),
        ("comparisons", {"datasets": [dataset["id"], "DATA"], "problem": FIT, "solvers": ["gd"]}),
        ("comparisons", own | {"solvers": [{"method": "gd", **start}]}),
        ("comparisons", {"jobs": [job, "JOB"]}),
        ("keys", {"project": "PROJECT"}),
    ]
    real = {"DATA": world.ids["datasets"], "JOB": world.ids["jobs"], "PROJECT": world.owner.name}

    def refusal(path: str, body: Json | str, ids: dict[str, str]) -> str:
        text = body if isinstance(body, str) else httpx.Request("POST", "/", json=body).content.decode()
        for mark, id in ids.items():
            path, text = path.replace(mark, id), text.replace(mark, id)
        reply = client.post(f"/v1/{path}", content=text)
        assert reply.status_code == 422, (path, body)
        return re.sub("|".join(ids.values()), "ID", reply.text)

    for path, body in requests:
        unknown = refusal(path, body, {mark: made_up(id) for mark, id in real.items()})
        assert "there is no" in unknown
        assert refusal(path, body, real) == unknown


def test_a_queue_tells_nothing_of_anothers_work(world: World) -> None:
    owner, other = world.owner.admin, world.other.admin
    dataset = other.upload(TABLE_B)
    running = owner.running(submit_slow(owner))
    body = {"dataset": world.ids["datasets"], "problem": FIT, "solvers": ["auto"], "reference_solve": False}
    comparison = owner.call("POST", "/v1/comparisons", json=body)
    try:
        pool = other.call("GET", "/v1/pools/cpu")
        queued = other.submit(dataset, FIT_B, wait=False)
        # By then it is late enough for a reason to be looked for.
        late = other.get(f"/v1/jobs/{queued['id']}", headers={"Prefer": "wait=1.2"})
        with other.stream("GET", f"/v1/jobs/{queued['id']}/events") as events:
            told = late.text + next(events.iter_text())
    finally:
        owner.delete(f"/v1/comparisons/{comparison['id']}")
        owner.cancel(running)

    assert (pool["running"], pool["queued"], pool["longest_wait"]) == (0, 0, None)
    assert late.json()["state"] == "queued"
    assert not any(secret in told for secret in (comparison["id"], running["id"], world.owner.name))
    assert other.job(queued, wait=True)["state"] == "finished"
