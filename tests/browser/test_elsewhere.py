"""Without the extension, without a kernel, without trust, and without Jupyter."""

import json
from pathlib import Path

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from ipython_pickleviz.render.bundle import MAX_BYTES, mime_bundle
from ipython_pickleviz.report.model import MIME_TYPE
from tests.browser.lab import Notebook
from tests.browser.notebooks import LOAD, POOL
from tests.browser.widget import apply_in_widget
from tests.render.reports import MARKUP, failing, hostile

pytestmark = pytest.mark.slow


def expect_static_report(page, text="An open file cannot be sent to a worker"):
    report = page.locator(".pickleviz-static:visible")
    expect(report).to_contain_text(text)
    picture = report.get_by_role("img")
    expect(picture).to_be_visible()
    assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 100
    assert picture.bounding_box()["width"] <= report.bounding_box()["width"]
    expect(page.get_by_role("button", name="Apply")).to_have_count(0)
    expect(page.get_by_text("Error displaying widget")).to_have_count(0)
    expect(page.get_by_text("Loading widget")).to_have_count(0)


def explore(notebook):
    notebook.node("function square").click()
    expect(notebook.view.get_by_role("region", name="Selected object")).to_contain_text("__main__")


def test_without_the_extension_the_widget_explores_and_what_is_saved_needs_no_kernel(server, spare_page):
    with server.extension_disabled():
        server.visit(spare_page)
    notebook = Notebook(server, spare_page, server.write(POOL)).open().run()
    explore(notebook)
    notebook.button("Copy diff").click()
    expect(notebook.button("Copied")).to_be_visible()
    assert "+share_with_workers(" in spare_page.evaluate("navigator.clipboard.readText()")

    apply_in_widget(notebook.view, notebook.folder)
    assert notebook.sources == POOL

    notebook.save()
    assert (server.root / notebook.path).stat().st_size < MAX_BYTES
    notebook.close()
    server.stop_kernel(notebook.path)
    with server.extension_disabled():
        server.visit(spare_page)
    notebook.open()
    expect_static_report(spare_page, "square")

    # Any other front end gets the widget as an ordinary view.
    notebook.edit(0, f"import os; del os.environ['JPY_SESSION_NAME']\n{LOAD}")
    explore(notebook.run())
    expect(spare_page.locator(".pickleviz-static")).to_have_count(0)
    notebook.button("Apply all").click()
    notebook.button("Copy In [3]").click()
    notebook.edit(2, spare_page.evaluate("navigator.clipboard.readText()"))
    assert notebook.run(2).printed(2) == "[1, 4, 9]\n"
    expect(notebook.panel.locator(".jp-CodeCell").last).to_contain_text("· Verified")
    server.stop_kernel(notebook.path)


def test_an_export_shows_the_report(notebook, spare_page):
    document = notebook(*POOL).run().save()
    spare_page.route("**/*", lambda route: route.abort())  # nbconvert's own template names scripts on the web.
    spare_page.set_content(HTMLExporter().from_notebook_node(document)[0])
    expect_static_report(spare_page, "square")


@pytest.mark.parametrize(("data", "text"), [(failing(), "An open file"), (hostile(), MARKUP)], ids=["plain", "markup"])
def test_an_untrusted_notebook_is_readable_and_offers_nothing_to_click(notebook, data, text):
    output = nbformat.v4.new_output("display_data", mime_bundle(data, live=False))
    opened = notebook(nbformat.v4.new_code_cell("", outputs=[output]), kernel=False)
    expect_static_report(opened.page, text)
    assert opened.page.evaluate("window.hacked") is None


@pytest.mark.parametrize("file", sorted(Path(__file__).parents[1].glob("saved/*.json")), ids=lambda file: file.name)
def test_a_report_that_a_release_has_saved_opens_in_the_view(notebook, file):
    bundle = {MIME_TYPE: json.loads(file.read_text(encoding="utf-8"))}
    opened = notebook(f"from IPython.display import display; display({bundle!r}, raw=True)").run()
    expect(opened.view).to_contain_text("frames.lock")
    expect(opened.node("Frames")).to_be_visible()


@pytest.mark.parametrize("change", [{"schema": 2}, {"graph": None}], ids=["newer", "malformed"])
def test_a_report_that_cannot_be_read_falls_back_to_the_html(notebook, change):
    bundle = mime_bundle(failing(), live=False)
    bundle[MIME_TYPE].update(change)
    opened = notebook(f"from IPython.display import display; display({bundle!r}, raw=True)").run()
    expect(opened.panel.locator(".pickleviz-output")).to_have_count(1)
    expect_static_report(opened.page)
