"""Apply in VS Code: cells rewrite themselves as they run. All goes through a real kernel's messages."""

import pytest

from ipython_pickleviz.notebook.frontend import can_rewrite_cell
from ipython_pickleviz.render.bundle import WIDGET_TYPE
from tests.entry.test_hosts import CALL, CLASS, HIDDEN, VSCODE, pasted
from tests.support.kernel import Kernel


class Editor:
    """Holds the cells' text, and does with a reply's payloads what VS Code does."""

    def __init__(self, kernel, cells, ids=VSCODE):
        self.kernel, self.cells, self.ids = kernel, ["%load_ext ipython_pickleviz", *cells], ids
        self.runs = [self.run(at) for at in range(len(self.cells))]

    def run(self, at, **options):
        run = self.kernel.run(self.cells[at], cell_id=self.ids.format(at), allow_stdin=True, **options)
        for payload in run.payload:
            assert (payload["source"], payload["replace"]) == ("set_next_input", True)
            self.cells[at] = payload["text"]
        return run

    def type(self, code):
        self.cells.append(code)
        return self.run(len(self.cells) - 1)

    def click(self, widget, action):
        assert "error" not in self.kernel.click(widget, action=action)
        assert not self.type("'a click leaves no payload for the next cell'").payload
        return self.shown(widget)

    def shown(self, widget):
        return self.kernel.widgets[widget]["handovers"]["all"]


def widget_of(run):
    return [bundle[WIDGET_TYPE]["model_id"] for bundle in run.displays if WIDGET_TYPE in bundle][-1]


def names(handover):
    return [name for name, _ in handover["cells"]]


@pytest.fixture
def fresh(tmp_path):
    with Kernel(tmp_path) as kernel:
        yield kernel


def test_cells_rewrite_themselves_after_apply_and_again_after_undo(fresh, tmp_path):
    editor = Editor(fresh, [CLASS, "box.n += 4", CALL])
    report = widget_of(editor.runs[3])
    assert fresh.widgets[report]["rewrites"]
    [static] = [bundle for bundle in editor.runs[3].displays if WIDGET_TYPE in bundle]
    assert all("%picklecheck fix" in static[kind] for kind in ("text/html", "text/plain"))

    applied = editor.click(report, "apply")
    assert (applied["todo"], names(applied)) == ("Run the cell again.", ["In [2]", "In [4]"])
    assert "A restart of the kernel forgets that" in applied["waiting"]
    new_class, new_call = (source for _, source in applied["cells"])
    assert not fresh.run("%%capture\n" + f"get_ipython().transform_cell({CALL!r})", **HIDDEN).payload

    run = editor.run(3)
    assert "got 5" in run.stdout
    assert editor.cells[1:4] == [CLASS, "box.n += 4", new_call]
    assert fresh.value("In[-2].count('share_with_workers')") > 0
    bar = widget_of(run)
    assert (editor.shown(bar)["todo"], names(editor.shown(bar))) == ("", ["In [2]"])
    run = editor.run(3)
    assert not run.payload
    bar = widget_of(run)

    editor.ids = VSCODE.replace("#W", "#X")  # VS Code has reloaded the notebook
    assert not editor.run(1).error
    assert editor.cells[1] == new_class
    assert (editor.shown(bar)["undoable"], editor.shown(bar)["cells"]) == (True, [])

    undone = editor.click(bar, "undo")
    assert (undone["undoable"], [source for _, source in undone["cells"]]) == (False, [CLASS, CALL])
    assert not list(tmp_path.glob("*.py"))
    editor.run(1)
    assert editor.run(3).error.startswith("PickleCheckError")  # a cell that fails is rewritten too
    assert editor.cells[1:4] == [CLASS, "box.n += 4", CALL]


def test_only_the_cell_that_was_repaired_is_rewritten_and_only_while_it_is_unchanged(fresh):
    editor = Editor(fresh, [CLASS, CLASS, CALL])
    said = editor.type("%picklecheck fix")
    assert ("Run In [4] again." in said.stdout, said.payload) == (True, [])
    new_class = pasted(said.stdout)["In [3]"].strip()
    assert not editor.run(1).payload

    editor.cells[3] = mine = CALL + "\nprint('mine')"
    run = editor.run(3)
    assert editor.cells[3] == mine
    assert "Your own changes to In [7] are kept" in editor.shown(widget_of(run))["waiting"]

    editor.cells[2] = CLASS.replace("\n", "\r\n") + "\r\n"
    editor.run(2)
    assert editor.cells[2].strip() == new_class
    editor.cells[2] = CLASS  # the editor's own undo
    assert not editor.run(2).payload


def test_the_interactive_window_has_no_cells_to_rewrite():
    assert not can_rewrite_cell({"metadata": {"cellId": "vscode-notebook-cell:/Interactive-1.interactive#W0s"}})


def test_elsewhere_cells_are_pasted_and_undo_outlasts_the_rerun(fresh):
    editor = Editor(fresh, ["def one(): return 1", CALL.replace("Box.get, (box,)", "one")], ids="{}")
    report = widget_of(editor.runs[2])
    assert not fresh.widgets[report]["rewrites"]
    applied = editor.click(report, "apply")
    assert applied["todo"] == "Paste the new code over In [3]. Then run the cell again."
    assert not editor.run(2).payload
    [[_, editor.cells[2]]] = applied["cells"]
    run = editor.run(2)
    assert ("got 1" in run.stdout, run.payload) == (True, [])
    assert editor.click(widget_of(run), "undo")["todo"] == "Paste the old code over In [6]."
