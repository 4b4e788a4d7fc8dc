"""Whatever is in the catalog can be listed, asked for and read back through HTTP."""

import json
import re
from dataclasses import fields

import numpy as np
import pytest

from optserve import catalog
from optserve.spec import Stop
from tests.service.conftest import embedded_only
from tests.service.examples import FIT_B
from tests.service.stack import Client, Json

pytestmark = embedded_only

RNG = np.random.default_rng(0)
X = RNG.standard_normal((40, 2)).round(3)
AMOUNT = np.exp(X[:, 0] / 2 + RNG.standard_normal(40) / 2).round(3)
LABELS = {"sold": np.where(AMOUNT > 1, "yes", "no"), "size": np.array(["S", "M", "L"])[np.arange(40) % 3]}
TARGETS = {"numbers": "amount", "binary": "sold", "classes": "size", None: None}


@pytest.fixture
def shop(client: Client) -> Json:
    rows = zip(*X.T, AMOUNT, *LABELS.values(), strict=True)
    return client.upload("u,v,amount,sold,size\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))


def on_shop(kind: str = "linear", **given: object) -> Json:
    return {
        "kind": kind,
        "features": ["u", "v"],
        "target": TARGETS[catalog.model(kind, given).target],
        **given,
    }


def test_listings_and_schemas_come_from_the_catalog(client: Client) -> None:
    document = client.call("GET", "/openapi.json")
    schemas = document["components"]["schemas"]
    kinds = {kind["title"]: kind["properties"] for kind in schemas["ProblemSpec"]["anyOf"]}

    for path, names, describe in [
        ("methods", catalog.methods(), catalog.describe),
        ("losses", catalog.losses(), catalog.describe_loss),
    ]:
        assert client.call("GET", f"/v1/{path}")["items"] == json.loads(json.dumps([*map(describe, names)]))
    for entry, (name, kind) in zip(
        client.call("GET", "/v1/kinds")["items"], catalog.kinds().items(), strict=True
    ):
        assert entry["fields"]["properties"].keys() == kinds[name].keys() - {"kind"} == set(kind.keywords())
    assert kinds["linear"]["loss"]["enum"] == list(catalog.losses())
    assert [method["title"] for method in schemas["SolverSpec"]["oneOf"]] == list(catalog.methods())
    assert schemas["StopSpec"]["properties"].keys() == {item.name for item in fields(Stop)}
    assert set(re.findall(r"#/components/schemas/([^\"]+)", json.dumps(document))) <= schemas.keys()


@pytest.mark.parametrize("method", catalog.methods())
def test_every_method_runs_on_a_problem_that_it_lists(client: Client, shop: Json, method: str) -> None:
    entry = client.call("GET", f"/v1/methods/{method}")
    taken = min(entry["problems"], key=lambda problem: problem.get("loss") != "squared")
    penalty = {name: 0.1 for name in taken["penalties"][-1].split("+") if name != "none"}
    variant = {key: value for key, value in taken.items() if key not in ("penalties", "bounds")}
    steps = 100 if method == "sublinear" else 5  # Each of its steps reads one row and one column.

    job = client.submit(
        shop, on_shop(**variant, **penalty), solver={"method": method}, stop={"max_iterations": steps}
    )

    assert job["state"] == "finished", job["error"]
    assert method in ("auto", job["result"]["method"])
    assert job["stop"]["tolerance"] == entry["tolerance"]
    assert job["result"]["objective"] < client.job(job, "/metrics")["items"][0]["objective"]


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        pytest.param(name, given, id="-".join(label.values()))
        for name, kind in catalog.kinds().items()
        if name in ("linear", "mlp")  # The bracketed kinds have service tests of their own.
        for label, given in kind.examples()
    ],
)
def test_every_problem_is_solved_and_can_start_another_job(client: Client, shop: Json, kind, given) -> None:
    problem = on_shop(kind, **given, l2=0.1)

    job = client.submit(shop, problem)

    result, metrics = job["result"], client.job(job, "/metrics")["items"]
    assert result, job["error"]
    convex = kind == "linear" and catalog.losses()[given["loss"]].convex
    proof = [result["lower_bound"], result["gap"], job["progress"]["gap"], metrics[0]["gap"]]
    assert result["outcome"] == ("optimal" if convex else "stationary")
    assert {figure is None for figure in proof} == {not convex}
    assert {result["gradient_norm"] is None, result["least_curvature"] is None} == {convex}
    for start in ({"job": job["id"]}, client.job(job, "/solution")):
        again = client.submit(shop, problem, solver={"start": start}, stop={"max_iterations": 0})
        assert again["result"]["objective"] == pytest.approx(result["objective"], rel=1e-9)


def test_a_loss_takes_its_own_fields_and_the_reply_fills_in_their_defaults(
    client: Client, shop: Json
) -> None:
    job = client.submit(shop, on_shop(loss="huber", delta=0.1))

    solution = client.job(job, "/solution")
    size = abs(AMOUNT - X @ solution["coefficients"] - solution["intercept"])
    assert job["result"]["objective"] == pytest.approx(
        np.where(size < 0.1, size**2 / 2, 0.1 * size - 0.005).mean()
    )
    assert solution.keys() == {"iteration", "features", "coefficients", "intercept"}
    assert {"delta": 1, "l2": 0}.items() <= client.submit(shop, on_shop(loss="huber"))["problem"].items()


@pytest.mark.parametrize("upper", [0.25, [0.25, None], {"u": 0.25}, {"v": None, "u": 0.25}])
def test_a_bound_is_a_number_a_list_or_by_name(client: Client, shop: Json, upper) -> None:
    problem = on_shop(loss="squared", intercept=False) | {"upper": upper}

    job = client.submit(shop, problem, stop={"tolerance": 1e-12})

    free = X[:, 1] @ (AMOUNT - 0.25 * X[:, 0]) / (X[:, 1] @ X[:, 1])
    expected = [0.25, 0.25 if upper == 0.25 else free]
    assert free > 0.25
    assert client.job(job, "/solution")["coefficients"] == pytest.approx(expected, rel=1e-4)
    assert (job["result"]["outcome"], job["problem"]["upper"]) == ("optimal", upper)


def test_an_exposure_adds_its_logarithm_to_the_offset(client: Client) -> None:
    text, problem = (
        "x,n,e\n0,1,10\n0,5,30\n1,4,5\n1,5,15\n",
        {"loss": "poisson", "target": "n", "exposure": "e"},
    )

    job = client.submit(client.upload(text), problem, stop={"tolerance": 1e-10})

    solution = client.job(job, "/solution")
    assert [*solution["coefficients"], solution["intercept"]] == pytest.approx(
        [1.098612, -1.897120], rel=1e-4
    )
    assert job["result"]["objective"] == pytest.approx(-1.429321)
    assert "'e' is 0 in row 1" in client.submit(client.upload(text.replace("30", "0")), problem)["error"]


def test_a_method_that_cannot_take_a_problem_names_those_that_can(client: Client, table: Json) -> None:
    spec = {"dataset": table["id"], "problem": FIT_B | {"l1": 0.1}, "solver": {"method": "newton"}}

    refusal = client.post("/v1/jobs", json=spec).json()

    assert refusal["field"] == "solver.method"
    for method in refusal["detail"].partition("; try ")[2].split(", "):
        assert client.call("POST", "/v1/jobs?validate_only=true", json=spec | {"solver": {"method": method}})


def test_classes_are_counted_before_queueing_where_the_dataset_knows(client: Client, shop: Json) -> None:
    def check(dataset: Json, problem: Json, method: str = "auto") -> Json:
        spec = {"dataset": dataset["id"], "problem": problem, "solver": {"method": method}}
        return client.post("/v1/jobs?validate_only=true", json=spec).json()

    wide = client.upload("".join(f"{label} {label + 1}:1 4000:1\n" for label in range(5)))

    assert (
        "'size' has 3; use the softmax"
        in check(shop, on_shop(loss="logistic") | {"target": "size"})["detail"]
    )
    assert "20,005" in check(wide, {"loss": "softmax"}, "newton")["detail"]
    assert check(shop, on_shop(loss="softmax"))["warnings"] == []
    assert "assumes two" in check(shop, on_shop(loss="softmax") | {"target": "amount"})["warnings"][0]


def test_an_autoencoder_has_no_target_and_its_iterates_are_layers(client: Client, shop: Json) -> None:
    problem = {"kind": "mlp", "task": "autoencoder", "hidden": [1], "exclude": ["amount", "sold", "size"]}

    job = client.submit(shop, problem, stop={"max_iterations": 2})

    for metric in client.job(job, "/metrics")["items"]:
        iterate = client.job(job, f"/iterates/{metric['iteration']}")
        (inner, outer), (first, second) = iterate["weights"], iterate["biases"]
        errors = np.tanh(X @ inner + first) @ outer + second - X
        assert metric["objective"] == pytest.approx((errors**2).sum(axis=1).mean() / 2)
        assert "coefficients" not in iterate
    for change, field, words in [
        ({"target": "amount"}, "problem.target", "has no target"),
        ({"exclude": ["sold", "size"], "offset": "amount"}, "problem.offset", "takes no offset"),
        ({"loss": "squared"}, "problem.loss", "a field of the kind linear"),
        ({"hidden": [0]}, "problem.hidden", "whole number"),
        ({"hidden": [4000, 4000]}, "problem.features", "OPTSERVE_MAX_FEATURES"),
        ({"hidden": [2]}, "solver.start", "start has 7 numbers, but this mlp has 12"),
        ({"features": ["v", "u"]}, "solver.start", "in this order"),
    ]:
        spec = {"dataset": shop["id"], "problem": problem | change, "solver": {"start": {"job": job["id"]}}}
        refusal = client.post("/v1/jobs", json=spec).json()
        assert (refusal["field"], words in refusal["detail"]) == (field, True)


def test_softmax_has_a_list_of_coefficients_for_each_label(client: Client, shop: Json) -> None:
    job = client.submit(shop, on_shop(loss="softmax", l2=0.1))

    solution = client.job(job, "/solution")
    W = np.array(solution["coefficients"])
    z = X @ W.T + solution["intercept"]
    own = z[np.arange(40), [solution["classes"].index(label) for label in LABELS["size"]]]
    objective = (np.log(np.exp(z).sum(axis=1)) - own).mean() + 0.05 * (W**2).sum()
    assert (solution["classes"], job["result"]["objective"]) == (["L", "M", "S"], pytest.approx(objective))
