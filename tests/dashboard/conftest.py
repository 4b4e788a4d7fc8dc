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


@pytest.fixture(scope="package")
def tab(browser: Browser, stack: Stack) -> Page:
    """One for every test, so that Chromium compiles Plotly once."""
    tab = browser.new_page(base_url=str(stack.client.base_url), reduced_motion="reduce")
    tab.set_default_timeout(PATIENCE_SECONDS * 1000)
    return tab


@pytest.fixture
def stranger(tab: Page, stack: Stack, refusals: set[int]) -> Iterator[Page]:
    """A page that is not signed in. It may log no error, open no alert, and call no other host."""
    url, faults = str(stack.client.base_url), []

    def logged(message: ConsoleMessage) -> None:
        if message.type == "error" and "responded with a status of" not in message.text:
            faults.append(message.text)

    listeners = {
        "console": logged,
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: faults.append(dialog),
        "response": lambda reply: reply.status >= 400 and refusals.add(reply.status),
        "request": lambda sent: sent.url.removeprefix("blob:").startswith(url) or faults.append(sent.url),
    }
    tab.goto("/static/icon.svg")  # Of the dashboard's origin, and idle.
    tab.evaluate("localStorage.clear()")
    tab.unroute_all()
    tab.set_viewport_size({"width": 1000, "height": 600})
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert (faults, refusals) == ([], set())


@pytest.fixture
def page(stranger: Page, store: Store) -> Page:
    """The same, signed in."""
    stranger.evaluate("token => localStorage.setItem('optserve-session', token)", sessions.begin(store, KEY))
    return stranger
