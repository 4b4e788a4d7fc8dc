"""Times each page of the dashboard in Chromium, on small work and on large.

    python -m benchmarks.pages

A page is opened twice in a new profile: with nothing cached, and again. Seconds are the processor time of the
page's own thread, which needs no quiet machine.
"""

import shutil
from collections.abc import Iterator

import numpy as np
from playwright.sync_api import Browser, sync_playwright

from benchmarks import interfaces
from benchmarks.growth.methods import matrix
from benchmarks.growth.readers import table
from optserve_cli.home import Home
from optserve_client import Client, local
from tests.dashboard.conftest import QUIET


def pages(client: Client, home: Home) -> Iterator[tuple[str, str]]:
    small, ridge = table(1000), {"loss": "squared", "l2": 1.0}
    wide = client.solve(table(50, 5000), target="y", **ridge)
    work = {
        "job": client.solve(small, target="y", **ridge),
        "job, 200,000 iterations": interfaces.fill(client, home, 20_000, 200_000),
        "job, 500,000 coefficients": client.solve(matrix(300, 500_000, 0.001), np.arange(300), **ridge),
        "job, a path of 500 features": client.solve(table(1000, 500), target="y", loss="squared", path={}),
        "job, a ball of 200,000 points": client.solve(matrix(200_000, 2), kind="enclosing_ball"),
        "comparison": client.compare(small, target="y", solvers=["gd", "lbfgs", "newton"], **ridge),
        "batch, 5,000 groups": client.submit_batch(
            table(50_000, levels=5000), target="y", group_by="c0", **ridge
        ).wait(),
        "dataset, 5,000 columns": client.dataset(wide.dataset),
    }
    for path in "/jobs", "/comparisons", "/datasets", "/batches", "/pools", "/project":
        yield path, path
    for section in "jobs", "comparisons", "batches":
        yield f"/{section}/new, 5,000 columns", f"/{section}/new?dataset={wide.dataset}"
    for title, each in work.items():
        yield title, f"{each.route.removeprefix('/v1')}/{each.id}"


def visits(browser: Browser, url: str, key: str) -> Iterator[str]:
    with browser.new_context(reduced_motion="reduce") as profile:
        profile.add_init_script(f"localStorage.setItem('optserve-session', {key!r})")
        for _ in range(2):
            tab = profile.new_page()
            tools = profile.new_cdp_session(tab)
            tools.send("Performance.enable", {"timeDomain": "threadTicks"})
            tab.goto(url, wait_until="networkidle", timeout=120_000)
            used = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
            sizes = tab.evaluate("performance.getEntriesByType('resource').map((each) => each.transferSize)")
            yield f"{used['TaskDuration']:9.2f}{np.count_nonzero(sizes):9}{sum(sizes) / 1e3:9,.0f}"
            tab.close()


def main() -> None:
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    with interfaces.served() as (client, home), sync_playwright() as playwright:
        found, key = list(pages(client, home)), local.key(home.path).strip()
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        print(f"{'First, then again':36}", *[f"{'seconds':>9}{'requests':>9}{'kB':>9}"] * 2)
        for title, path in found:
            print(f"{title:36}", *visits(browser, client.url + path, key), flush=True)


if __name__ == "__main__":
    main()
