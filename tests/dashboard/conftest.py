import shutil
from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, ConsoleMessage, Page, expect, sync_playwright

from optserve_store import sessions
from optserve_store.settings import Settings
from optserve_store.store import Store
from tests.service.backing import PATIENCE_SECONDS
from tests.service.conftest import HEALTHY, started
from tests.service.stack import KEY, Stack

# Without these, Chromium calls its maker's servers as it starts.
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="package")
def browser() -> Iterator[Browser]:
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(scope="package")
def stack(browser: Browser, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Stack]:
    with started(tmp_path_factory.mktemp("dashboard"), None, **HEALTHY) as stack:
        yield stack


@pytest.fixture(scope="package")
def store(stack: Stack) -> Store:
    """The server's own, with its key."""
    return Store(Settings(**stack.store().settings.model_dump() | {"api_key": KEY}))


@pytest.fixture
def refusals() -> set[int]:
    """The statuses of the error replies that a page got. A test takes out those that it expects."""
    return set()


@pytest.fixture
def stranger(browser: Browser, stack: Stack, refusals: set[int]) -> Iterator[Page]:
    """A page that is not signed in. It may log no error, open no alert, and call no other host."""
    url, faults = str(stack.client.base_url), []

    def logged(message: ConsoleMessage) -> None:
        if message.type == "error" and "responded with a status of" not in message.text:
            faults.append(message.text)

    with browser.new_context(base_url=url, reduced_motion="reduce") as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("console", logged)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("response", lambda reply: reply.status >= 400 and refusals.add(reply.status))
        page.on(
            "request", lambda sent: sent.url.removeprefix("blob:").startswith(url) or faults.append(sent.url)
        )
        yield page
    assert (faults, refusals) == ([], set())


@pytest.fixture
def page(stranger: Page, store: Store) -> Page:
    """The same, signed in."""
    stranger.add_init_script(f"localStorage.setItem('optserve-session', '{sessions.begin(store, KEY)}')")
    return stranger
