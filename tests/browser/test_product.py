"""The whole product: the magic finds the trouble, and one click repairs the notebook."""

import re

from playwright.sync_api import expect

from ipython_pickleviz.render.bundle import MAX_BYTES
from tests.browser.lab import Notebook
from tests.browser.notebooks import GENERATOR, LOAD, LOADER, POOL


def test_apply_all_repairs_a_data_loader_and_undo_restores_the_notebook(notebook):
    opened = notebook(*LOADER).run()
    expect(opened.node(re.compile(r"^\.db Connection ✗ fails"))).to_be_visible()
    opened.apply_all()
    assert opened.printed(2) == "[[10, 20], [30, 40]]\n"
    expect(opened.view).to_contain_text("Verified")
    assert "num_workers=2" in opened.sources[2]
    assert list(opened.folder.glob("*.py"))

    opened.undo()
    assert opened.sources == LOADER
    assert not list(opened.folder.glob("*.py"))


def test_apply_all_moves_a_model_inside_the_generator_in_cells_that_ran_before_loading(notebook):
    opened = notebook(*GENERATOR).run()
    opened.edit(1, GENERATOR[1] + "  # mine")
    opened.button("Apply all").click()
    expect(opened.view.get_by_role("alert")).to_contain_text("has changed")

    opened.edit(1, GENERATOR[1])
    opened.apply_all()
    assert opened.printed(3) == "[3.0, 6.0, 9.0]\n"
    assert re.search(r"def rows\(\):\n +model = torch\.jit\.script\(", "\n".join(opened.sources))


def test_notebook_7_repairs_and_undoes(server, spare_page):
    path = server.write(POOL)
    server.visit(spare_page, f"notebooks/{path}")
    opened = Notebook(server, spare_page, path).ready().run()
    opened.apply_all()
    assert opened.printed(2) == "[1, 4, 9]\n"
    opened.undo()
    assert opened.sources == POOL
    server.stop_kernel(path)


def test_a_reopened_report_explores_with_no_kernel_and_repairs_after_a_fresh_check(notebook):
    opened = notebook(*POOL).run()
    opened.reopen(kernel=False)
    opened.node("function square").click()
    expect(opened.view.get_by_role("region", name="Selected object")).to_contain_text("In [2]")
    opened.button("Apply all").click()
    expect(opened.view.get_by_role("alert")).to_contain_text("no kernel")

    opened.reopen()
    opened.button("Apply all").click()
    expect(opened.view.get_by_role("alert")).to_contain_text("the kernel has restarted")
    assert opened.sources == POOL
    opened.button("Run all cells up to this one").click()
    expect(opened.view.get_by_role("alert")).to_have_count(0)
    opened.apply_all()
    assert opened.printed(2) == "[1, 4, 9]\n"


def test_the_cell_toolbar_and_the_palette_check_a_cell(notebook):
    opened = notebook("total = 1 + 1", "total + 1")
    opened.select(0)
    opened.panel.get_by_title("Check pickling in this cell").first.click()
    expect(opened.view).to_contain_text("Nothing crossed")

    opened.select(2)
    opened.command("apputils:activate-command-palette")
    opened.page.keyboard.type("Check pickling")
    opened.page.get_by_role("menuitem", name="Check pickling in this cell").click()
    expect(opened.panel.locator(".pickleviz-view")).to_have_count(2)
    assert opened.sources == [LOAD, "%%picklecheck\ntotal = 1 + 1", "%%picklecheck\ntotal + 1"]


def test_a_million_rows_stay_small_and_can_be_followed_deeper(notebook):
    data = "data = {'rows': [{'id': n} for n in range(1_000_000)], 'name': 'train'}"
    opened = notebook(LOAD, data, "%picklecheck data").run()
    expect(opened.view.get_by_role("row")).to_have_count(4)
    expect(opened.view.get_by_role("region", name="Size")).to_contain_text("data['rows']")
    opened.save()
    assert (opened.server.root / opened.path).stat().st_size < MAX_BYTES

    opened.node("['rows'] list").click()
    opened.page.keyboard.press("ArrowRight")
    more = opened.node(re.compile(r"^999,\d+ more"))
    expect(more).to_be_attached()
    while more.locator(".knob").count():
        before = more.get_attribute("aria-label")
        more.dispatch_event("click")
        expect(more).not_to_have_attribute("aria-label", before)
    more.dispatch_event("click")
    opened.button("Run in a new cell").click()
    expect(opened.panel.locator(".jp-CodeCell").last.locator(".pickleviz-view")).to_be_attached()
    assert opened.sources[3] == "%picklecheck data['rows']"


def test_markup_in_keys_and_class_names_stays_text(notebook):
    source = (
        "import threading\n"
        "odd = type('<img src=x onerror=hacked=1>', (), {})()\n"
        "data = {'<b>key</b>': threading.Lock(), 'odd': odd}"
    )
    opened = notebook(LOAD, source, "%picklecheck data").run()
    expect(opened.node("['<b>key</b>'] lock")).to_be_visible()
    expect(opened.node("<img src=x onerror=hacked=1>")).to_be_visible()
    expect(opened.view.locator("img")).to_have_count(0)
    assert opened.page.evaluate("window.hacked") is None


def test_a_slow_check_shows_progress_until_it_ends(notebook):
    source = (
        "import os, time\n"
        "class Slow:\n"
        "    def __reduce__(self):\n"
        "        while not os.path.exists('go'):\n"
        "            time.sleep(0.05)\n"
        "        return dict, ()\n"
        "slow = Slow()"
    )
    opened = notebook(LOAD, source, "%picklecheck slow").run(0, 1)
    opened.select(2)
    opened.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")
    progress = opened.panel.get_by_role("progressbar", name="Checking")
    expect(progress).to_be_visible()
    (opened.folder / "go").touch()
    expect(opened.view).to_contain_text("Pickles fine")
    expect(progress).to_have_count(0)
