"""The manual's examples, run from the Markdown itself."""

import re
import shlex
from pathlib import Path

import pytest

from debolt import __all__

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_examples_run(page, debolt):
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, {})
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("debolt "):
                assert debolt(*shlex.split(line)[1:]).stdout


def test_the_api_reference_has_every_public_name():
    assert sorted(re.findall(r"^::: debolt\.(\w+)", (ROOT / "docs" / "api.md").read_text("utf-8"), re.M)) == __all__


def anchors(page):
    """Give the anchor that GitHub makes of each heading."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            assert anchor in anchors(target), f"{target.name} has no heading for #{anchor}"
