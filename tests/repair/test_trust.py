"""What a repair promises: the cells to run, no side effects, and no claim without a check."""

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


def test_only_the_needed_cells_run_again_in_order_and_with_cautions(tmp_path):
    notebook = prove(tmp_path, TEXT, 5)
    repair = notebook.reports[0].repair
    assert repair.reload == ("inner", "outer")
    assert repair.rerun == ("c1", "c2", "c4", "c5")
    assert [step.id for step in repair.steps if "writes files" in step.caution] == ["c2"]
    assert (tmp_path / "k" / "runs.txt").read_text() == "x"
    assert "class Inner" not in repair.diff  # unchanged lines of a file stay out of the report
    assert notebook.report.repair is None


def test_offering_writes_nothing_and_verifying_needs_the_fix_and_a_passed_check(tmp_path):
    with start(tmp_path) as kernel:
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


def test_an_edited_cell_is_repaired_as_it_stands_now(tmp_path):
    with start(tmp_path) as kernel:
        notebook = opened(kernel, "step = [lambda: 1]\n# %%\nresult = SPAWNED(step[0])")
        notebook.cells["c0"] = "\n\n# new\n%env A=1\nstep = [lambda: 1 + 1]"
        notebook.run("c0", "c1")
        notebook.apply(notebook.report.repair)
        assert kernel.value("result") == 2


def test_loading_the_extension_does_not_import_libcst(tmp_path):
    with start(tmp_path) as kernel:
        opened(kernel, "result = SPAWNED(abs, -1)")
        assert kernel.value("'libcst' in __import__('sys').modules") is False
