"""What a repair promises: the cells to run, no side effects, and no claim without a check."""

import subprocess
import sys

from ipython_pickleviz import check
from ipython_pickleviz.repair import offers
from ipython_pickleviz.repair.fixes import rebuild
from tests.repair.harness import opened, prove, start

TEXT = """
# %% file inner.py
import threading
class Inner:
    def __init__(self):
        self.lock = threading.Lock()
# %% file outer.py
from inner import Inner
class Outer(Inner):
    def get(self):
        return self.n
# %%
import os
with open("runs.txt", "a") as log:
    log.write("x")
# %%
from outer import Outer
# %%
thing = Outer()
os.makedirs("out", exist_ok=True)
# %%
print(thing)
unrelated = 1
# %%
thing.n = 5
# %%
result = SPAWNED(thing.get)
"""


def test_for_edits_by_hand_it_lists_the_needed_cells_in_order_and_with_cautions(kernel):
    notebook = prove(kernel, TEXT, 5)
    repair = notebook.reports[0].repair
    assert repair.reload == ("inner", "outer")
    assert repair.rerun == ("c1", "c2", "c4", "c5")
    assert [step.id for step in repair.steps if "writes files" in step.caution] == ["c2"]
    assert (kernel.folder / "runs.txt").read_text() == "x"
    assert "class Inner" not in repr(repair)  # unchanged lines of a file stay out of the report
    assert notebook.report.repair is None


def test_offering_writes_nothing_and_verifying_needs_the_fix_and_a_passed_check(kernel):
    notebook = opened(kernel, TEXT)
    before, first = notebook.sources(), notebook.report
    notebook.run("c5")
    assert (notebook.report.repair.files, notebook.report.verified) == (first.repair.files, ())

    kernel.ok("del thing.lock")  # it passes now, but not because of the fix
    notebook.run("c5")
    assert (notebook.report.ok, notebook.report.verified) == (True, ())
    assert notebook.sources() == before

    notebook.apply(first.repair)
    assert notebook.report.verified == (first.findings[0].fixes[0].title,)
    notebook.run("c5")
    assert notebook.report.verified == ()


IN_A_CELL = """
import threading
class Box:
    def __init__(self):
        self.lock = threading.Lock()
    def get(self):
        with self.lock:
            return 1
box = Box()
# %%
result = SPAWNED(box.get)
"""


def test_each_fix_of_a_repair_is_verified(kernel):
    first, last = prove(kernel, IN_A_CELL, 1, afresh=False).reports
    assert set(last.verified) == {finding.fixes[0].title for finding in first.findings}
    assert len(last.verified) == 2


def test_a_last_line_without_a_newline_stays_out_of_the_report(make_module):
    module = make_module(BOX + "        self.key = 'hunter2'")
    report = check(module.Box())
    assert "hunter2" not in repr(report.to_dict())
    report.repair.write_files()
    assert check(module.Box()).ok


def test_an_edited_cell_is_repaired_as_it_stands_now(kernel):
    notebook = opened(kernel, "step = [lambda: 1]\n# %%\nresult = SPAWNED(step[0])")
    notebook.cells["c0"] = "\n\n# new\n%env A=1\nstep = [lambda: 1 + 1]"
    notebook.run("c0", "c1")
    notebook.apply(notebook.report.repair)
    assert kernel.value("result") == 2


def test_loading_the_extension_does_not_import_libcst(tmp_path):
    with start(tmp_path) as kernel:
        opened(kernel, "result = SPAWNED(abs, -1)")
        assert kernel.value("'libcst' in __import__('sys').modules") is False


def test_libcst_is_imported_only_when_there_is_something_to_edit(tmp_path):
    code = (
        "import sys, threading, ipython_pickleviz\n"
        "report = ipython_pickleviz.check([threading.Lock()])\n"
        "print(report.ok, report.repair, 'libcst' in sys.modules)"
    )
    (tmp_path / "job.py").write_text(code)
    for arguments in (["-c", code], ["job.py"]):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, text=True, capture_output=True, check=True)
        assert done.stdout == "False None False\n"


BOX = """
import threading
class Box:
    def __init__(self):
        self.names = {"a": 1}.keys()
        self.timer = threading.Timer(1, print)
"""


def test_a_bare_check_never_offers_to_drop_an_attribute(make_module):
    report = check(make_module(BOX).Box())
    offered = {(finding.rule, fix.id) for finding in report.findings for fix in finding.fixes}
    assert ("concurrency", "rebuild-attribute") in offered
    assert "leave-attribute-out" not in {fix_id for _, fix_id in offered}


def test_a_fault_in_one_fixer_costs_only_its_fix(make_module, monkeypatch):
    monkeypatch.delenv("PICKLEVIZ_STRICT")
    monkeypatch.setattr(rebuild, "holders", lambda request: 1 / 0)
    report = check(make_module(BOX).Box())
    assert {finding.rule for finding in report.findings} == {"dict-view", "concurrency"}
    assert 'list({"a": 1}.keys())' in report.repair.diff
    assert "__setstate__" not in report.repair.diff
    line = report.unchecked[0]
    assert line.path.endswith(".timer")
    assert "picklecheck failed while working it out (ZeroDivisionError" in line.reason


def test_a_fault_in_reading_the_source_costs_only_the_fixes(make_module, monkeypatch):
    monkeypatch.delenv("PICKLEVIZ_STRICT")
    monkeypatch.setattr(offers, "Program", lambda workspace: 1 / 0)
    report = check(make_module(BOX).Box())
    assert (len(report.findings), report.repair) == (2, None)
    assert {fix.safety for finding in report.findings for fix in finding.fixes} == {"advice"}
    assert "a fix may be missing" in report.unchecked[0].reason


def test_a_far_file_is_shown_by_its_full_path_and_stored_by_its_relative_one(make_module, tmp_path, monkeypatch):
    module = make_module(BOX, "far_box")
    (tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a" / "b")
    monkeypatch.setenv("HOME", str(tmp_path.parent))
    repair = check(module.Box()).repair
    assert [edit.path for edit in repair.files] == ["../../far_box.py"]
    assert repair.diff.startswith(f"--- ~/{tmp_path.name}/far_box.py\n")
    repair.write_files()
    assert check(module.Box()).ok
