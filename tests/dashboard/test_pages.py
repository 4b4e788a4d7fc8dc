"""The dashboard in a real browser. It is one file, so that one server and one Chromium serve it all."""

import os
import re
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import Browser, Page, expect

from optserve_api.dashboard.links import sign_in_link
from optserve_store import keys
from optserve_store.store import Store
from tests.service.examples import FIT_B, TABLE_B, npz, submit_slow
from tests.service.stack import KEY, Json, Stack
from tests.service.tenants import tenant

# Markup for the page, markup for Plotly, and what a shell or a Python string would act on.
FILE = "<img src=x onerror=alert(1)>.csv"
FEATURE = "<a href='x'><b>x</b></a> &amp; %{x}"
TARGET = "it's $(exit 3) `id` \\n é"
LABEL = '<a href="x">mine</a><br>'


def hostile_table() -> bytes:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 2)) @ [[1, 0.8], [0, 0.6]]
    rows = np.column_stack([X, X @ [3, -1] + rng.standard_normal(40)])
    return "\n".join([f"{FEATURE},z,{TARGET}", *(",".join(map(str, row)) for row in rows)]).encode()


@pytest.fixture(scope="module")
def dataset(stack: Stack) -> Json:
    return stack.client.upload(hostile_table(), name=FILE)


def button(page: Page, name: str):
    return page.get_by_role("button", name=name, exact=True)


def card(page: Page, title: str):
    return page.get_by_role("region", name=title, exact=True)


def drawn(page: Page, title: str, expression: str):
    """Something of what Plotly was given for the plot of this card."""
    expect(card(page, title).locator(".scatterlayer .trace").first).to_be_attached()
    return card(page, title).locator(".plot").evaluate(f"({{data, layout}}) => {expression}")


def assert_only_text(page: Page) -> None:
    assert page.locator("main img, main script, main a[href='x'], main svg a").count() == 0


def assert_fits_a_phone(page: Page) -> None:
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


def run_code(page: Page, stack: Stack, section: str) -> list[Json]:
    """What the form's curl and then its Python each made."""
    code = page.get_by_role("region", name="The request as code")
    subprocess.run(
        code.text_content(), shell=True, check=True, capture_output=True, env=os.environ | {"no_proxy": "*"}
    )
    page.get_by_role("radio", name="Python").check()
    exec(code.text_content(), {})
    return stack.client.call("GET", f"/v1/{section}", params={"limit": 2})["items"]


@pytest.fixture(autouse=True)
def as_in_a_terminal(monkeypatch, tmp_path: Path) -> None:
    monkeypatch.setenv("OPTSERVE_API_KEY", KEY)
    monkeypatch.chdir(tmp_path)


def test_from_sign_in_to_a_proven_answer(stranger: Page, refusals: set[int]) -> None:
    page, fetched = stranger, []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto("/datasets")
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    refusals.remove(401)
    page.keyboard.type(f"{KEY}\n")

    page.locator("input[type=file]").set_input_files(
        {"name": FILE, "mimeType": "", "buffer": hostile_table()}
    )
    expect(card(page, "How it was read")).to_contain_text("comma")
    expect(page.get_by_role("heading", level=1)).to_have_text(FILE)
    expect(card(page, "Columns")).to_contain_text(FEATURE)
    assert_only_text(page)

    page.get_by_role("link", name="New job").click()
    page.get_by_label("Method", exact=True).select_option("fista")
    page.get_by_label("l2 penalty").fill("-1")
    expect(page.get_by_label("l2 penalty")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("l2 penalty").fill("1e-3")
    expect(page.get_by_text("It starts with")).to_contain_text("fista")
    refusals.remove(422)
    assert not any("plotly" in url for url in fetched)
    page.keyboard.press("Enter")

    expect(page.get_by_text("Proven optimal.")).to_be_visible()
    expect(card(page, "Solution").get_by_role("row").nth(1)).to_contain_text(FEATURE)
    expect(card(page, "Where the time went")).to_contain_text("Solving")
    assert drawn(page, "Convergence", "layout.yaxis.type") == "log"
    assert drawn(page, "Convergence", "data[0].y.at(-1)") <= 1e-6
    page.get_by_role("slider", name="Iterate").press("Home")
    expect(card(page, "Solution")).to_contain_text("0 of 2 not zero")
    with page.expect_download() as download:
        button(page, "SQL").click()
    assert FEATURE in Path(download.value.path()).read_text()
    assert_only_text(page)
    assert_fits_a_phone(page)

    assert not any(KEY in url for url in fetched)
    assert KEY not in page.evaluate("JSON.stringify(localStorage)")
    assert page.context.cookies() == []
    button(page, "Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()


def test_a_link_signs_in_once_and_leaves_no_trace(
    stranger: Page, stack: Stack, store: Store, refusals
) -> None:
    url = str(stack.client.base_url)
    link = sign_in_link(store, url, "/pools")
    stranger.goto(link)
    expect(card(stranger, "cpu").get_by_role("row")).to_have_count(2)
    assert KEY not in link
    assert stranger.url == f"{url}/pools"

    button(stranger, "Sign out").click()
    expect(stranger.get_by_label("API key")).to_be_visible()
    stranger.goto(link)
    expect(stranger.get_by_text("That link has been used")).to_be_visible()
    refusals.remove(401)


def test_revoking_a_key_signs_its_browser_out(stranger: Page, store: Store, refusals: set[int]) -> None:
    id, secret = keys.create(store.database, "laptop")
    sign_in(stranger, secret, "/pools")
    expect(card(stranger, "cpu")).to_be_visible()
    keys.revoke(store.database, id)
    expect(stranger.get_by_text("its key was revoked")).to_be_visible()
    refusals.remove(401)


def sign_in(page: Page, secret: str, path: str) -> None:
    page.goto(path)
    page.get_by_label("API key").fill(secret)
    button(page, "Sign in").click()


def test_an_admin_makes_a_key_that_sees_one_project_and_only_reads(
    stranger: Page, stack: Stack, dataset: Json, refusals: set[int]
) -> None:
    with tenant(stack, max_running_jobs=3) as own:
        mine = own.submit.upload(TABLE_B, name="ours.csv")
        sign_in(stranger, own.key("admin")["secret"], "/project")
        expect(card(stranger, "Limits")).to_contain_text("Jobs running at once3")
        stranger.get_by_label("Scope of the new key").select_option("read")
        button(stranger, "Create").click()
        secret = card(stranger, "New key").locator("code").inner_text()
        button(stranger, "Sign out").click()
        expect(stranger.get_by_label("API key")).to_be_visible()

        sign_in(stranger, secret, "/datasets")
        expect(stranger.locator("#project")).to_have_text(f"Project: {own.name} (read only)")
        expect(stranger.get_by_role("table").get_by_role("link")).to_have_text(["ours.csv"])
        expect(card(stranger, "Upload")).to_be_hidden()
        stranger.goto(f"/datasets/{mine['id']}")
        expect(stranger.locator(".heading .button:visible")).to_have_text(["Its jobs"])
        stranger.goto("/jobs/new")
        expect(stranger.get_by_text("Your key can only read")).to_be_visible()
        stranger.goto(f"/datasets/{dataset['id']}")
        expect(stranger.get_by_text("Not found")).to_be_visible()
    refusals.remove(404)


def test_a_page_sits_out_a_rate_limit(page: Page, refusals: set[int]) -> None:
    page.route("**/v1/pools", lambda route: route.fulfill(status=429, headers={"Retry-After": "1"}))
    page.goto("/pools")
    expect(page.get_by_text("over its rate limit")).to_be_visible()
    page.unroute_all()
    expect(card(page, "cpu")).to_be_visible()
    expect(page.get_by_text("over its rate limit")).to_be_hidden()
    refusals.remove(429)


FORGERIES = """async ([url, id]) => {
  const attempt = (path, options) =>
    fetch(url + path, { credentials: "include", ...options }).then((reply) => reply.text(), () => "");
  const form = document.createElement("form");
  Object.assign(form, { method: "post", action: `${url}/v1/datasets` });
  const read = await Promise.all([
    attempt("/v1/datasets"),
    attempt("/v1/datasets", { method: "POST", mode: "no-cors", body: "x,y\\n1,2" }),
    attempt("/v1/keys", { method: "POST", mode: "no-cors", body: "{}" }),
    attempt("/session", { method: "POST", mode: "no-cors" }),
    attempt(`/v1/datasets/${id}`, { method: "DELETE" }),
  ]);
  setTimeout(() => document.body.appendChild(form).submit());
  return read.join("") + localStorage.length;
}"""


def test_another_site_can_do_nothing_with_a_signed_in_browser(
    browser: Browser, stack: Stack, dataset: Json, tmp_path: Path
) -> None:
    def holdings() -> list[Json]:
        return [stack.client.call("GET", f"/v1/{each}") for each in ("datasets", "keys")]

    # It is on the same host, where even the strictest cookie would be sent.
    site = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=site.serve_forever, daemon=True).start()
    url, before = str(stack.client.base_url), holdings()
    with site, browser.new_context() as context:
        page = context.new_page()
        sign_in(page, KEY, f"{url}/pools")
        expect(card(page, "cpu")).to_be_visible()

        page.goto(f"http://127.0.0.1:{site.server_port}")
        assert page.evaluate(FORGERIES, [url, dataset["id"]]) == "0"
        expect(page.get_by_text("send the header")).to_be_visible()

        assert context.cookies() == []
        assert "frame-ancestors 'none'" in page.goto(f"{url}/pools").headers["content-security-policy"]
        expect(card(page, "cpu")).to_be_visible()
        site.shutdown()
    assert holdings() == before


def test_a_job_that_stopped_short_is_continued(page: Page, stack: Stack) -> None:
    parent = submit_slow(stack.client, wait=True, max_iterations=5)
    page.goto(f"/jobs/{parent['id']}")
    page.locator('[data-field="stop.max_iterations"]').fill("7")
    button(page, "Continue").click()
    expect(page.get_by_role("link", name="an earlier job")).to_have_attribute("href", f"/jobs/{parent['id']}")
    expect(page.get_by_text("Reached max_iterations (7)")).to_be_visible()


def test_a_running_job_is_plotted_live_and_can_be_cancelled(page: Page, stack: Stack) -> None:
    page.goto(f"/jobs/{submit_slow(stack.client)['id']}")
    seen = drawn(page, "Convergence", "data[0].x.at(-1)")
    page.wait_for_function(
        "seen => document.querySelector('.js-plotly-plot').data[0].x.at(-1) > seen", arg=seen
    )
    button(page, "Cancel").click()
    expect(page.locator(".heading .badge")).to_have_text("Cancelled")
    expect(page.get_by_text("Stopped early.")).to_be_visible()
    assert drawn(page, "Convergence", "data[0].x.length") <= 400

    page.get_by_label("Find by name").fill("59")
    expect(card(page, "Solution").get_by_role("row")).to_have_count(2)
    button(page, "Delete").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Jobs")


def test_methods_are_compared(page: Page, dataset: Json) -> None:
    page.goto(f"/comparisons/new?dataset={dataset['id']}")
    button(page, "Remove solver 3").click()
    first, second = (page.get_by_role("group", name=f"Solver {n}") for n in (1, 2))
    first.get_by_label("Method", exact=True).select_option("gd")
    second.get_by_label("Method", exact=True).select_option("lbfgs")
    second.get_by_label("Label").fill(LABEL)
    button(page, "Run the comparison").click()

    expect(page.get_by_text("ranks first.")).to_be_visible()
    page.get_by_role("radio", name="Iterations").check()
    expect(page.get_by_text(re.compile(r"in \d+ iterations"))).to_contain_text(f"{LABEL} ranks first.")
    expect(card(page, "Ranking").get_by_role("link")).to_have_text([LABEL, "gd"])
    assert drawn(page, "Convergence", "[data.length, layout.xaxis.title.text]") == [2, "Iterations"]
    page.evaluate(
        "Plotly.Fx.hover(document.querySelector('.js-plotly-plot'), [{curveNumber: 1, pointNumber: 1}])"
    )
    expect(page.locator(".hoverlayer .name")).to_have_text(LABEL)
    assert_only_text(page)
    button(page, "gd").click()
    page.wait_for_function("() => document.querySelector('.js-plotly-plot').data.length === 1")

    with page.expect_download() as download:
        button(page, "Ranking as CSV").click()
    assert "mine" in Path(download.value.path()).read_text()
    assert_fits_a_phone(page)
    page.get_by_role("link", name="Edit a copy").click()
    expect(second.get_by_label("Label")).to_have_value(LABEL)
    assert_fits_a_phone(page)


def test_the_list_filters_jobs_and_compares_those_ticked(page: Page, stack: Stack) -> None:
    table, labels = stack.client.upload(TABLE_B, name="b.csv"), {"by": LABEL}
    for method, stop in (("gd", {"max_iterations": 0}), ("fista", {})):
        stack.client.submit(table, FIT_B, solver={"method": method}, stop=stop, labels=labels)
    page.goto("/")
    page.get_by_label("Label").fill(f"by={LABEL}")
    expect(page.locator("tbody .tag")).to_have_text([f"by={LABEL}"] * 2)
    page.get_by_label("Outcome").select_option(label="Iteration limit")
    page.reload()
    expect(page.locator("tbody .badge")).to_have_text(["Iteration limit"])
    page.get_by_label("State").select_option(label="Failed")
    expect(page.get_by_text("No job matches")).to_be_visible()

    page.goto(f"/jobs?dataset={table['id']}")
    for at in range(2):
        page.get_by_role("checkbox").nth(at).check()
    assert_fits_a_phone(page)
    button(page, "Compare 2 jobs").click()
    expect(page.get_by_text("fista ranks first.")).to_be_visible()


def test_the_code_that_a_form_shows_makes_the_same_job(page: Page, stack: Stack, dataset: Json) -> None:
    page.goto(f"/jobs/new?dataset={dataset['id']}")
    page.get_by_label("Method", exact=True).select_option("fista")
    page.get_by_text("Settings of fista").click()
    page.get_by_label("Restart").uncheck()
    page.get_by_text("Roles of columns").click()
    page.locator("[data-field='problem.features']").click()
    page.get_by_label(FEATURE, exact=True).check()
    made = run_code(page, stack, "jobs")
    found = [(job["problem"]["target"], job["problem"]["features"], job["solver"]["restart"]) for job in made]
    assert found == [(TARGET, [FEATURE], False)] * 2


def test_a_copy_of_a_comparison_is_the_same_request(page: Page, stack: Stack, dataset: Json) -> None:
    body = {
        "datasets": [dataset["id"], {"dataset": dataset["id"], "label": "strong", "problem": {"l2": 9}}],
        "problem": {"loss": "squared", "target": TARGET},
        "solvers": [{"method": "gd", "label": "gd, mine"}],
        "seeds": [3],
    }
    first = stack.client.post("/v1/comparisons", json=body).json()
    page.goto(f"/comparisons/new?comparison={first['id']}")

    def request(id: str) -> list:
        made = stack.client.call("GET", f"/v1/comparisons/{id}")
        runs = [(run["label"], run["dataset"], run["seed"]) for run in made["runs"]]
        return [runs, [case["problem"] for case in made["datasets"]]]

    copies = [made["id"] for made in run_code(page, stack, "comparisons")]
    assert first["id"] not in copies
    assert [request(id) for id in copies] == [request(first["id"])] * 2


def test_the_guesses_of_a_form_follow_the_choices(page: Page, stack: Stack) -> None:
    labelled = stack.client.upload("1 1:1\n-1 2:1\n1 1:2\n-1 1:1\n1 2:3\n", name="labelled")
    rows = [[f"c{at}" for at in range(400)], *([str(row % 2), *[str(row)] * 399] for row in range(4))]
    wide = stack.client.upload("\n".join(map(",".join, rows)))
    page.goto(f"/comparisons/new?dataset={wide['id']}")
    code = card(page, "As code")
    expect(code).to_contain_text('"squared"')
    assert page.locator("option").count() < 400
    page.get_by_label("Target", exact=True).fill("c0")
    expect(code).to_contain_text('"logistic"')

    page.get_by_label("Dataset", exact=True).select_option(label=labelled["name"])
    expect(code).to_contain_text(re.compile(r'"logistic",\s+"l2": 0.2'))
    page.get_by_label("Kind").select_option(label="enclosing_ball")
    expect(code).to_contain_text("frank-wolfe")
    expect(code).not_to_contain_text("lbfgs")


def test_the_form_offers_whatever_the_catalog_lists(page: Page, stack: Stack, dataset: Json) -> None:
    methods = stack.client.call("GET", "/v1/methods")
    settings = {"properties": {"zeal": {"type": "number", "default": 1, "description": "How hard to try."}}}
    methods["items"].append(methods["items"][0] | {"name": "plug-in", "settings": settings})
    page.route("**/v1/methods", lambda route: route.fulfill(json=methods))
    page.route("**/v1/jobs?validate_only=true", lambda route: route.fulfill(json={}))
    page.goto(f"/jobs/new?dataset={dataset['id']}")
    page.get_by_label("Method", exact=True).select_option("plug-in")
    page.get_by_text("Settings of plug-in").click()
    page.get_by_label("Zeal").fill("1e3")
    expect(card(page, "As code")).to_contain_text('"zeal": 1000')

    for kind in stack.client.call("GET", "/v1/kinds")["items"]:
        page.get_by_label("Kind").select_option(label=kind["name"])
        assert page.get_by_label("Target", exact=True).is_visible() == kind["target"]
        offered = page.get_by_label("Method", exact=True).locator("option").all_text_contents()
        assert ("site-lists" in offered) == (kind["name"] == "neighbors")


def test_a_page_outlasts_an_outage(page: Page, refusals: set[int]) -> None:
    page.goto("/pools")
    expect(card(page, "cpu")).to_be_visible()
    page.route("**/v1/pools", lambda route: route.fulfill(status=503), times=1)
    expect(page.get_by_text("The server is not answering")).to_be_visible()
    expect(page.get_by_text("The server is not answering")).to_be_hidden()
    refusals.remove(503)


def test_a_ball_in_the_plane_is_animated(page: Page, stack: Stack, dataset: Json) -> None:
    problem = {"kind": "enclosing_ball", "exclude": [TARGET]}
    job = stack.client.submit(dataset, problem, solver={"method": "frank-wolfe"}, stop={"max_iterations": 3})
    page.goto(f"/jobs/{job['id']}")
    assert drawn(page, "In the plane", "data[0].marker.color.reduce((a, b) => a + b)") == pytest.approx(1)
    expect(card(page, "In the plane").locator(".xtitle")).to_have_text(FEATURE)
    assert_only_text(page)
    with page.expect_response(lambda reply: reply.url.endswith("/points?iteration=1")):
        button(page, "Play").click()


def test_a_path_is_plotted_with_its_folds(page: Page, dataset: Json) -> None:
    page.goto(f"/jobs/new?dataset={dataset['id']}")
    page.get_by_label("Regularisation path").check()
    expect(card(page, "As code")).to_contain_text('"path": {}')
    page.get_by_label("Points", exact=True).fill("5")
    page.get_by_label("Folds", exact=True).fill("2")
    button(page, "Submit the job").click()
    assert drawn(page, "Cross-validation", "data.at(-1).y.length") == 5
    expect(card(page, "Regularisation path").locator(".legend")).to_contain_text(FEATURE)
    assert_only_text(page)


def test_a_batch_names_the_groups_that_failed(page: Page, stack: Stack) -> None:
    rows = [f"{group},{x},{y}" for group, ys in (("a", "0101"), (FEATURE, "1111")) for x, y in enumerate(ys)]
    shops = stack.client.upload("\n".join(["shop,x,sold", *rows]))
    page.goto(f"/batches/new?dataset={shops['id']}")
    page.get_by_label("Group by").select_option("shop")
    page.get_by_label("l2 penalty").fill("1")
    assert [made["group_by"] for made in run_code(page, stack, "batches")] == ["shop"] * 2
    button(page, "Fit every group").click()
    expect(card(page, "Groups to look at").get_by_role("cell").first).to_have_text(FEATURE)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download Parquet").click()
    assert Path(download.value.path()).read_bytes().startswith(b"PAR1")


def test_an_index_answers_a_query(page: Page, stack: Stack) -> None:
    sites = stack.client.upload(npz(X=np.array([[0.0, 0], [3, 4], [1, 0]])))
    page.goto(f"/jobs/{stack.client.submit(sites, {'kind': 'neighbors'})['id']}")
    page.get_by_label("k", exact=True).fill("1")
    page.get_by_label("Coordinates").fill("3, 2")
    page.keyboard.press("Enter")
    expect(page.get_by_role("table", name="Nearest neighbours").get_by_role("cell")).to_have_text(
        ["1", "1", "2"]
    )


def test_failures_say_what_went_wrong(page: Page, stack: Stack, refusals: set[int]) -> None:
    page.goto("/datasets")
    page.locator("input[type=file]").set_input_files(
        {"name": "a", "mimeType": "", "buffer": b"a,b\n1,2\n3,4,5\n"}
    )
    expect(page.get_by_role("alert")).to_contain_text("Line 3")
    counts = stack.client.upload(npz(X=np.eye(2), y=np.array([1.0, -1.0])))
    page.goto(f"/jobs/{stack.client.submit(counts, {'loss': 'poisson'})['id']}")
    expect(page.get_by_role("alert")).to_contain_text("0 or more")
    page.goto("/jobs/job_gone")
    expect(page.get_by_role("alert")).to_contain_text("Not found")
    refusals.remove(404)


def test_the_api_reference_works_offline(page: Page) -> None:
    page.goto("/docs")
    page.get_by_text("List Pools").click()
    button(page, "Try it out").click()
    button(page, "Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("longest_wait")
