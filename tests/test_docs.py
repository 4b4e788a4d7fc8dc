"""The manual's example runs, its links lead somewhere, and its method tables match the catalog."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

from tests.core.oracle import METHODS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_library_example_runs():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)[1], names)
    assert names["probability_of_yes"].mean() == pytest.approx((names["y"] == "yes").mean(), abs=1e-3)


def test_every_method_and_setting_is_listed():
    page = (ROOT / "docs/methods.md").read_text()
    assert set(re.findall(r"^\| `([\w-]+)` \|", page, re.MULTILINE)) == set(METHODS)
    settings = {(name, item.name) for name, method in METHODS.items() for item in fields(method)}
    assert set(re.findall(r"^\| `([\w-]+)` \| `(\w+)` \|", page, re.MULTILINE)) == settings


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings(page):
    for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file if file else page).read_text(), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings)]
