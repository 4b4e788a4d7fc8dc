"""The manual's examples are real, its links lead somewhere, and its reference matches the catalog."""

import re
from pathlib import Path

import pytest

from optserve import reference

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_the_library_example_runs():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)[1], names)
    assert names["probability_of_yes"].mean() == pytest.approx((names["y"] == "yes").mean(), abs=1e-3)


def test_the_examples_of_predicting_run():
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/predictions.md").read_text(), re.DOTALL):
        exec(example, {})


def test_the_reference_is_current():
    assert (ROOT / "docs/reference.md").read_text() == reference.page(), "run `make reference`"


def test_the_guide_to_extending_shows_the_example_package():
    page, package = (ROOT / "docs/extending.md").read_text(), ROOT / "examples/plugin"
    for name in ("method", "loss"):
        assert (package / f"optserve_example/{name}.py").read_text() in page
    assert re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1] in (package / "pyproject.toml").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        text = (page.parent / file if file else page).read_text(errors="replace")  # It may be a picture.
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)]
