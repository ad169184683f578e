"""The inspector on live objects, in the extension and in the widget."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.browser.lab import Notebook
from tests.browser.notebooks import LOAD

pytestmark = pytest.mark.slow

DATA = """\
from types import SimpleNamespace
rows = [{"text": "ab" * (n % 9), "n": n} for n in range(30_000)]
rows[21_234]["needle_key"] = 1
corpus = SimpleNamespace(rows=rows, name="corpus")"""
NO_TIME = "from ipython_pickleviz.trial.locating import finder; finder.MAX_SECONDS = -1"
CELLS = LOAD, DATA, "%picklecheck corpus"


def details(notebook):
    return notebook.view.get_by_role("region", name="Selected object")


def open_row(notebook, number):
    notebook.view.get_by_role("button", name=re.compile(r"^corpus\.rows")).click()
    notebook.view.get_by_role("spinbutton", name="Item number").fill(str(number))
    notebook.button("Open").click()


def reach_beyond_the_snapshot(notebook):
    open_row(notebook, 29_000)
    expect(details(notebook)).to_contain_text("corpus.rows[29000]")
    expect(notebook.view.get_by_role("tree")).to_be_focused()
    notebook.page.keyboard.press("Enter")
    expect(notebook.node("['text']").last).to_be_visible()
    notebook.view.get_by_role("searchbox").fill("needle")
    expect(details(notebook)).to_contain_text("corpus.rows[21234]['needle_key']")


def test_the_extension_reaches_everything_and_saves_none_of_it(notebook):
    opened = notebook(*CELLS, "rows.pop()", "import time; time.sleep(6)", NO_TIME).run(0, 1, 2)
    reach_beyond_the_snapshot(opened)
    opened.view.get_by_role("searchbox").fill("unicorn")
    expect(opened.view.get_by_text("Not found")).to_be_visible()
    assert not re.search(r"needle|\[29000\]", json.dumps(opened.save().cells[2].outputs))

    opened.run(5).view.get_by_role("searchbox").fill("dragon")
    expect(opened.view.get_by_text("The search ran out of time")).to_be_visible()

    opened.select(4)
    opened.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")
    open_row(opened, 28_000)
    expect(opened.view.locator(".remark")).to_contain_text("busy")
    expect(details(opened)).to_contain_text("corpus.rows[28000]")

    open_row(opened.run(3), 27_000)
    expect(opened.view.locator(".remark")).to_contain_text("its length was 30,000, and is 29,999")


def test_pages_go_on_past_the_snapshot_and_counts_agree(notebook):
    opened = notebook(LOAD, "clips = [str(n) for n in range(5000)]", "%picklecheck clips").run()
    expect(opened.view.locator(".share code")).to_have_text(["clips"])
    items, more = opened.node(re.compile(r"^\[\d+\]")), opened.node(re.compile(r"\d more"))
    while (shown := items.count()) < 45:
        opened.button("Fit").click()
        more.click()
        expect(items).not_to_have_count(shown)
    expect(more).to_contain_text(f"{5000 - items.count():,} more")
    expect(opened.node(f"[{items.count() - 1}]")).to_have_count(1)


def test_the_widget_reaches_everything(server, spare_page):
    with server.extension_disabled():
        server.visit(spare_page)
    opened = Notebook(server, spare_page, server.write(CELLS)).open().run()
    reach_beyond_the_snapshot(opened)
    server.stop_kernel(opened.path)
