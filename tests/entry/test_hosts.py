"""Hosts without the extension: `%picklecheck fix`, and the requests that VS Code and Colab send."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.kernel import Kernel

CLASS = """\
import threading
class Box:
    def __init__(self):
        self.lock, self.n = threading.Lock(), 1
    def get(self):
        with self.lock:
            return self.n
box = Box()"""
CALL = """\
%%picklecheck -o report
import multiprocessing
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print("got", pool.apply(Box.get, (box,)))"""
VSCODE = "vscode-notebook-cell:/home/someone/train.ipynb#W{}sZmlsZQ%3D%3D"
HIDDEN = {"metadata": {}, "store_history": False, "allow_stdin": True}


@pytest.fixture
def fresh(tmp_path):
    with Kernel(tmp_path) as kernel:
        yield kernel


def pasted(text):
    return dict(part.split(" ----\n", 1) for part in text.split("# ---- ")[1:])


def test_fix_repairs_the_live_objects_and_hands_over_the_cells(fresh, tmp_path):
    assert "nothing to repair" in fresh.ok("%load_ext ipython_pickleviz\n%picklecheck fix").stdout
    fresh.ok(CLASS, cell_id="class")
    fresh.ok("box.n += 4")
    assert fresh.run(CALL, cell_id="call").error.startswith("PickleCheckError")
    assert "has no finding #9" in fresh.run("%picklecheck fix 9").stderr
    assert "takes the number of a finding" in fresh.run("%picklecheck fix everything").stderr

    said = fresh.ok("%picklecheck fix").stdout
    assert said.startswith("Repair applied to the kernel and `share_with_workers.py`.")
    assert ("Verified" in said) == (sys.platform == "linux")
    assert "Paste the new code over In [2] and In [4]. Then run In [4] again." in said
    assert "The notebook's text is not changed yet" in said
    assert fresh.ok("%picklecheck fix").stdout == said
    assert "has changed since the check" in fresh.run("%picklecheck fix #1").stderr

    undone = fresh.ok("%picklecheck fix undo").stdout
    assert pasted(undone)["In [2]"].strip() == CLASS
    assert not list(tmp_path.glob("*.py"))
    assert not fresh.value("'__getstate__' in vars(Box)")
    assert "no repair to undo" in fresh.run("%picklecheck fix undo").stderr

    cells = pasted(fresh.ok("%picklecheck fix all").stdout)
    assert "got 5" in fresh.ok(cells["In [4]"], cell_id="call").stdout
    assert "nothing to repair" in fresh.ok("%picklecheck fix").stdout
    (tmp_path / "again").mkdir()
    (tmp_path / "share_with_workers.py").rename(tmp_path / "again/share_with_workers.py")
    with Kernel(tmp_path / "again") as restarted:
        for cell in ("%load_ext ipython_pickleviz", cells["In [2]"], "box.n += 4"):
            restarted.ok(cell)
        assert "got 5" in restarted.ok(cells["In [4]"]).stdout


def test_a_variable_named_fix_is_still_inspected(fresh):
    run = fresh.ok("%load_ext ipython_pickleviz\nfix = [lambda: 0]\n%picklecheck fix")
    assert [finding["path"] for finding in run.report["findings"]] == ["fix[0]"]
    assert "%picklecheck fix all" in run.stdout


def test_fix_in_a_terminal(tmp_path):
    cells = [CLASS, "box.n += 4", CALL, "%picklecheck fix", CALL]
    program = (
        "from IPython.terminal.interactiveshell import TerminalInteractiveShell as Shell\n"
        "shell = Shell.instance(simple_prompt=True)\n"
        f"for cell in {['%load_ext ipython_pickleviz', *cells]!r}: shell.run_cell(cell, store_history=True)"
    )
    env = {**os.environ, "IPYTHONDIR": str(tmp_path / ".ipy"), "PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env, capture_output=True, input=b"")
    text = done.stdout.decode("cp1252").replace("\r\n", "\n")
    assert ", run:\n  %picklecheck fix" in text, done.stderr
    assert "got 5" in text


def test_the_hidden_requests_of_vs_code_are_no_cells(fresh):
    ids = [VSCODE.format(n) for n in range(3)]
    fresh.ok("%load_ext ipython_pickleviz\n%picklecheck on", cell_id=ids[0])
    fresh.ok(CLASS, cell_id=ids[1])
    assert not fresh.run("import pickle\npickle.dumps(box)", **HIDDEN).reports
    fresh.ok("%picklecheck off", cell_id=ids[0])
    fresh.ok("import multiprocessing\nif False:\n    class Box: ...\n    box = Box()", **HIDDEN)
    run = fresh.run(CALL, cell_id=ids[2])
    assert fresh.value("[cell.id for cell in report.repair.cells]") == ids[1:]
    assert fresh.value("report.repair.rerun") == ids[1:]
    assert "someone" not in json.dumps(run.displays)


def test_colab_names_its_cells_in_a_field_of_its_own(fresh):
    cells = [("a", "%load_ext ipython_pickleviz"), ("b", CLASS.replace(", 1", ", 0")), ("b", CLASS), ("c", CALL)]
    for key, source in cells:
        fresh.run(source, metadata={"colab": {"cell_id": key}})
    assert fresh.value("[[cell.id, cell.before] for cell in report.repair.cells]") == [["b", CLASS], ["c", CALL]]
