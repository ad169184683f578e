"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import dataclasses
import re
from pathlib import Path

import pytest

from docs import make_rules
from ipython_pickleviz.command.arguments import make_parser
from ipython_pickleviz.report import model
from tests.support.kernel import Kernel

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "notebooks/README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)


def read(page):
    return page.read_text(encoding="utf-8")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.mark.slow
@each([page for page in PAGES if EXAMPLE.search(read(page))])
def test_its_examples_show_what_it_says(page, tmp_path):
    with Kernel(tmp_path) as kernel:
        for code, expected in EXAMPLE.findall(read(page)):
            run = kernel.run(code)
            shown = "\n".join([run.stdout, run.stderr, *(bundle["text/plain"] for bundle in run.displays), run.error])
            assert not run.error or re.search(r"error|Error", expected), run.traceback
            for line in expected.splitlines():
                assert line in shown, code


def anchors(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.M)
    named = re.findall(r'<a id="(.*?)"', read(page))
    return {*named, *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)}


@each(PAGES)
def test_its_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in read(PAGES[0])] == []


def test_the_rule_reference_is_current():
    assert read(make_rules.PAGE) == make_rules.page(), "run `make docs`"


def test_every_field_of_a_report_is_described():
    kinds = [kind for kind in vars(model).values() if dataclasses.is_dataclass(kind)]
    names = {field.name for kind in kinds for field in dataclasses.fields(kind)}
    assert names - set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", read(ROOT / "docs/format.md"))))) == set()


def test_every_option_is_described():
    options = set(re.findall(r"--[a-z-]+", make_parser().format_help())) - {"--help", "--version"}
    assert options <= set(re.findall(r"--[a-z-]+", read(ROOT / "docs/usage.md")))
