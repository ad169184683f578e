"""The whole product: the magic finds the trouble, and one click repairs the notebook."""

import re

import nbformat
import pytest
from playwright.sync_api import expect

from ipython_pickleviz.render.bundle import MAX_BYTES
from tests.browser.lab import PANEL, Notebook
from tests.browser.notebooks import GENERATOR, LOAD, LOADER, POOL, TRAINED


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

    opened.apply_all()
    expect(opened.view).to_contain_text("Verified")
    assert [path.name for path in opened.folder.glob("*.py")] == ["share_with_workers.py"]


def test_one_click_keeps_the_weights_and_the_split_of_a_notebook_that_was_edited_on_the_way(notebook):
    opened = notebook(LOAD, TRAINED[1].replace("return 20", "return 2"), *TRAINED[2:], "class Rows: ...")
    opened.run(0, 1)
    opened.edit(1, TRAINED[1])
    opened.insert(2, "rows = None  # a draft")
    opened.run(1, 2, 3, 4)
    opened.delete(2)
    opened.edit(5, "class Rows:\n    pass\n\n\ndel Rows\nRows = type(rows)")  # an experiment, below the check
    opened.run(5, 4)
    counts = [cell["execution_count"] for cell in opened.cells]
    expect(opened.view.get_by_role("region", name="Repair").get_by_role("listitem")).to_have_count(1)
    opened.apply_all()
    assert opened.printed(4) == "True True True\n"
    expect(opened.bar).to_contain_text(re.compile(r"Verified\. .* started by spawn gave the same first"))
    assert [cell["execution_count"] for cell in opened.cells][:4] == counts[:4]
    assert "__getstate__" in opened.sources[1]

    opened.restart_and_run_all()
    assert opened.printed(4) == "True True True\n"


def test_a_repair_from_the_bare_magic_turns_its_report_to_the_new_verdict(notebook):
    opened = notebook(LOAD, "square = lambda n: n * n", POOL[2].removeprefix("%%picklecheck\n"), "%picklecheck").run()
    opened.apply_all()
    expect(opened.view).to_contain_text("Verified")
    assert opened.printed(2) == "[1, 4, 9]\n"
    opened.restart_and_run_all()
    assert opened.printed(3).startswith("There is no error to explain")


def test_one_fix_of_several_is_no_error_and_undo_keeps_what_another_notebook_uses(notebook):
    opened = notebook(*LOADER).run()
    opened.button("Show fix").first.click()
    opened.button("Apply").first.click()
    expect(opened.bar).to_contain_text("The check has more findings")
    opened.apply_all()

    other = opened.path.replace("train", "other")
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("")]), opened.server.root / other)
    neighbour = Notebook(opened.server, opened.page, other).open(kernel=False)
    neighbour.edit(0, "from share_with_workers import share_with_workers")  # and not saved
    opened.open().undo("share_with_workers.py stays")
    neighbour.close()
    assert (opened.folder / "share_with_workers.py").exists()


def test_a_file_with_unsaved_edits_is_not_overwritten(notebook):
    opened = notebook(LOAD, "from boxes import Box\nbox = Box()", "%picklecheck box")
    source = "import threading\nclass Box:\n    def __init__(self):\n        self.lock = threading.Lock()\n"
    (opened.folder / "boxes.py").write_text(source)
    opened.run().command("docmanager:open", path=opened.path.replace("train.ipynb", "boxes.py"))
    opened.page.locator(".jp-FileEditor .cm-content").click()
    opened.page.keyboard.type("# mine")
    opened.open().button("Apply all").click()
    expect(opened.view.get_by_role("alert")).to_contain_text("boxes.py has unsaved edits")
    assert (opened.folder / "boxes.py").read_text() == source
    Notebook(opened.server, opened.page, opened.path.replace("train.ipynb", "boxes.py")).close()


def test_a_busy_kernel_is_waited_for_even_if_its_cell_fails_and_a_restart_is_explained(notebook):
    opened = notebook(*POOL, "import time\nprint('asleep', flush=True)\ntime.sleep(600)").run(0, 1, 2)

    def apply_behind_a_running_cell():
        opened.select(3)
        opened.command("notebook:clear-cell-output")
        opened.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")
        opened.page.wait_for_function(f"{PANEL}.model.cells.get(3).outputs.length > 0")
        opened.button("Apply all").click()
        expect(opened.bar).to_contain_text("The kernel is busy")

    apply_behind_a_running_cell()
    opened.page.evaluate(f"{PANEL}.sessionContext.session.kernel.interrupt()")
    expect(opened.bar).to_contain_text("without error")
    assert opened.printed(2) == "[1, 4, 9]\n"
    opened.undo()

    apply_behind_a_running_cell()
    opened.page.evaluate(f"{PANEL}.sessionContext.restartKernel()")
    expect(opened.view.get_by_role("alert")).to_contain_text("stopped or restarted before it answered")
    assert opened.sources[:3] == POOL


def test_apply_all_moves_a_model_inside_the_generator_in_cells_that_ran_before_loading(notebook):
    opened = notebook(*GENERATOR).run()
    opened.edit(1, GENERATOR[1] + "  # mine")
    opened.button("Apply all").click()
    expect(opened.view.get_by_role("alert")).to_contain_text("has changed")

    opened.edit(1, GENERATOR[1])
    opened.apply_all()
    assert opened.printed(3) == "[3.0, 6.0, 9.0]\n"
    assert re.search(r"def rows\(\):\n +compiled_model = torch\.jit\.script\(", "\n".join(opened.sources))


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
    cells = [*POOL[:2], "raise ValueError('on purpose')", POOL[2]]
    opened = notebook(*cells).run()
    opened.reopen(kernel=False)
    opened.node("function square").click()
    expect(opened.view.get_by_role("region", name="Selected object")).to_contain_text("In [2]")
    opened.button("Apply all").click()
    expect(opened.view.get_by_role("alert")).to_contain_text("no kernel")

    opened.reopen()
    opened.button("Apply all").click()
    expect(opened.view.get_by_role("alert")).to_contain_text("the kernel has restarted")
    assert opened.sources == cells
    opened.button("Run all cells up to this one").click()
    expect(opened.view.get_by_role("alert")).to_have_count(0)
    opened.apply_all()
    assert opened.printed(3) == "[1, 4, 9]\n"


def test_the_cell_toolbar_and_the_palette_check_a_cell(notebook):
    opened = notebook("total = 1 + 1", "# next\n%%picklecheck -o report\ntotal + 1")
    opened.select(0)
    opened.panel.get_by_title("Check pickling in this cell").first.click()
    expect(opened.view).to_contain_text("No object was sent to a worker")

    opened.select(2)
    opened.command("apputils:activate-command-palette")
    opened.page.keyboard.type("Check pickling")
    opened.page.get_by_role("menuitem", name="Check pickling in this cell").click()
    expect(opened.panel.locator(".pickleviz-view")).to_have_count(2)
    assert opened.sources == [LOAD, "%%picklecheck\ntotal = 1 + 1", "%%picklecheck -o report\n# next\ntotal + 1"]


@pytest.mark.slow
def test_a_million_rows_stay_small_and_can_be_followed_deeper_once_they_have_changed(notebook):
    data = "data = {'rows': [{'id': n} for n in range(1_000_000)], 'name': 'train'}"
    opened = notebook(LOAD, data, "%picklecheck data\ndata['rows'].pop();").run()
    expect(opened.view.get_by_role("region", name="Destinations").get_by_role("row")).to_have_count(4)
    expect(opened.view.get_by_role("region", name="Size")).to_contain_text("data['rows']")
    opened.save()
    assert (opened.server.root / opened.path).stat().st_size < MAX_BYTES

    opened.node("['rows'] list").click()
    opened.page.keyboard.press("ArrowRight")
    more = opened.node(re.compile(r"^999,\d+ more"))
    while not opened.view.locator(".remark.refusal").count():
        more.dispatch_event("click")
    expect(opened.view.locator(".remark")).to_contain_text("has changed since the check")
    opened.button("Run in a new cell").click()
    expect(opened.panel.locator(".jp-CodeCell").last.locator(".pickleviz-view")).to_be_attached()
    assert re.fullmatch(r"%picklecheck data\['rows'\]\[\d+:\]", opened.sources[3])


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
