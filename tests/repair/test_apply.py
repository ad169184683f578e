"""`report.repair.apply()`: what it does to the kernel, what it compares, and what it takes back."""

import json
import sys
from pathlib import Path

import pytest

from ipython_pickleviz.report.codec import to_json
from tests.repair.harness import MAGIC, opened, start, without_helper

POOL = "import multiprocessing as mp\nwith mp.get_context('spawn').Pool(1) as pool:\n    "
BOX = """
# %% file boxes.py
import threading
class Box:
    def __init__(self):
        self.lock, self.n = threading.Lock(), 1
    def get(self):
        with self.lock:
            return self.n
# %%
import boxes
open("runs.txt", "a").write("x")
box = boxes.Box()
# %%
box.n += 4
def read(box):
    return box.get()
# %%
result = SPAWNED(read, box)
"""


def with_report(notebook):
    """Check the last cell again, into the variable `report`."""
    key = list(notebook.cells)[-1]
    notebook.cells[key] = notebook.cells[key].replace(MAGIC, "%%picklecheck -o report\n")
    notebook.kernel.run(notebook.cells[key], cell_id=key)
    return key


def test_apply_runs_no_earlier_cell_and_undo_takes_back_the_live_changes(kernel):
    notebook = opened(kernel, BOX)
    files, key = notebook.sources(), with_report(notebook)
    kernel.ok("from multiprocessing import reduction\nkept = box, boxes.Box, reduction.dump")
    assert kernel.value("report.repair.apply()") == [key]
    assert kernel.value("report.repair.verified")
    assert "a worker started by spawn gave the same results" in kernel.value("report.repair.compared").lower()
    assert (
        kernel.value("[box is kept[0], type(box) is boxes.Box is kept[1], '__getstate__' in vars(boxes.Box)]")
        == [True] * 3
    )
    assert kernel.value("__import__('copy').deepcopy(box).get()") == 5

    kernel.ok("report.repair.undo()")
    assert notebook.sources() == files
    assert kernel.value("['__getstate__' in vars(boxes.Box), reduction.dump is kept[2], box.get()]") == [False, True, 5]
    assert "nothing to undo" in kernel.run("report.repair.undo()").error
    assert (kernel.folder / "runs.txt").read_text() == "x"


def test_undo_leaves_what_was_made_since_in_working_order_and_names_its_cell(kernel):
    text = """
    import collections, copy, sqlite3
    # %%
    class Rows:
        def __init__(self, path):
            self.db = sqlite3.connect(path)
            self.counts = collections.defaultdict(lambda: 7)
        def read(self):
            return self.db.execute("select 1").fetchone()[0] + self.counts["a"]
    rows = Rows("a.db")
    # %%
    result = SPAWNED(rows.read)
    """
    notebook = opened(kernel, text)
    repair, names = notebook.report.repair, set(kernel.value("dir()"))
    notebook.apply(repair)
    assert notebook.undo(repair) == ""
    assert {name for name in kernel.value("dir()") if name[0] != "_"} - names <= {"result"}

    notebook.run("c2")
    notebook.apply(repair := notebook.report.repair)
    kernel.ok("made, copied = Rows('a.db'), copy.copy(rows)")
    notebook.run("c1")
    number = kernel.value(f"In.index({notebook.cells['c1']!r})")
    assert notebook.undo(repair).startswith(f"In [{number}] ran after the repair")
    everything = "rows, made, copied, copy.deepcopy(rows), Rows('a.db')"
    assert kernel.value(f"[each.read() for each in ({everything})]") == [8] * 5


def test_undo_gives_back_a_plain_attribute_and_an_unspent_generator(kernel):
    text = """
    import sqlite3
    class Rows:
        def __init__(self, path):
            self.db = sqlite3.connect(path)
        def read(self, extra):
            return self.db.execute("select 1").fetchone()[0], list(extra)
    rows, extra = Rows("a.db"), (n for n in range(3))
    db = rows.db
    # %%
    result = SPAWNED(rows.read, extra)
    """
    notebook = opened(kernel, text)
    repair = notebook.report.repair
    notebook.repair_all("review")
    assert kernel.value("[result, rows.db is db]") == [[1, [0, 1, 2]], True]
    notebook.undo(repair)
    assert kernel.value("[list(vars(rows)), rows.db is db, type(extra).__name__, list(extra)]") == [
        ["db"],
        True,
        "generator",
        [0, 1, 2],
    ]


DIFFERENT = {
    "`item 0` has another value": """
        import sqlite3
        from torch.utils.data import DataLoader
        class Rows:
            def __init__(self, path):
                self.db = sqlite3.connect(path)
                self.db.create_function("f", 0, lambda: 1)
            def __len__(self):
                return 1
            def __getitem__(self, at):
                return self.db.execute("select f()").fetchone()[0]
        rows = Rows("a.db")
        rows.db.create_function("f", 0, lambda: 2)
        # %%
        result = list(DataLoader(rows, batch_size=None, num_workers=1, multiprocessing_context="spawn"))
        """,
    "`row 0['n']` has another value": """
        import datasets, sqlite3
        db = sqlite3.connect("a.db")
        db.executescript("create table t (n); insert into t values ('a');")
        setattr(db, "text_factory", lambda data: data.decode().upper())
        def rows():
            yield {"n": db.execute("select n from t").fetchone()[0]}
        # %%
        result = datasets.Dataset.from_generator(rows)
        """,
}


@pytest.mark.parametrize("where", DIFFERENT)
def test_a_repair_that_changes_the_data_is_taken_back(kernel, where):
    notebook = opened(kernel, DIFFERENT[where])
    with_report(notebook)
    error = kernel.run("report.repair.apply()").error
    assert error.startswith("RepairMismatchError: the repair would change your data, so it was taken back")
    assert where in error
    assert notebook.sources() == {}
    assert kernel.value("[report.repair.verified, 'share_with_workers' in globals()]") == [False, False]


def test_moving_a_class_whose_values_have_changed_is_taken_back(kernel):
    text = """
    class CFG:
        cols = []
    def f():
        return CFG.cols
    n = [CFG.cols][0].append(1)
    # %%
    result = SPAWNED(f)
    """
    notebook = opened(kernel, without_helper(text))
    files = notebook.sources()
    reply = kernel.ask("repair", edits=to_json(notebook.fix("move-definition")))
    assert "`fn → CFG.cols` is sequence of 0, not sequence of 1" in reply["error"]
    assert (notebook.sources(), kernel.value("f.__module__")) == (files, "__main__")


def test_data_that_differs_by_itself_is_not_compared_and_not_verified(kernel):
    text = """
    import os
    from torch.utils.data import DataLoader
    def noise(batch):
        return os.urandom(8)
    # %%
    result = len(list(DataLoader([1], collate_fn=noise, num_workers=1, multiprocessing_context="spawn")))
    """
    notebook = opened(kernel, text)
    notebook.repair_all("review", verified=False)
    assert notebook.report.compared.startswith("Same state, results not compared: `batch 0` would differ between two")
    assert kernel.value("result") == 1


def test_comparing_draws_no_number_and_writes_no_file(kernel):
    text = """
    import random
    def task():
        open("tasks.txt", "a").write("x")
    random.seed(1)
    # %%
    result = SPAWNED(task)
    """
    with_report(opened(kernel, text))
    kernel.ok("state = random.getstate()\nreport.repair.apply()")
    assert kernel.value("[report.repair.verified, random.getstate() == state]") == [False, True]
    assert not (kernel.folder / "tasks.txt").exists()


def test_where_objects_must_be_made_again_it_names_the_cells_and_what_they_reset(kernel):
    text = """
    import multiprocessing as mp
    def report(inbox):
        inbox.put(1)
    # %%
    inbox, steps = mp.Queue(), 0
    # %%
    {}
    # %%
    result = SPAWNED(report, inbox)
    result = inbox.get(timeout=60)
    """
    notebook = opened(kernel, text.format("pass"))
    assert ", which resets `inbox` and `steps`." in " ".join(notebook.report.repair.notes)
    notebook.repair_all("review", remakes=True, verified=False)
    assert kernel.value("result") == 1

    notebook = opened(kernel, text.format("globals()['steps'] += 5"))
    assert "`steps` has another value" in kernel.ask("repair", edits=notebook.last.report["repair"])["error"]
    assert kernel.value("steps") == 5


def test_write_files_and_the_cells_in_rerun_still_work_and_verify_nothing(kernel):
    notebook = opened(kernel, BOX)
    repair = notebook.report.repair
    kernel.ok(f"from ipython_pickleviz import Report\nReport.from_dict({notebook.last.report}).repair.write_files()")
    notebook.cells.update({edit.id: edit.after for edit in repair.cells})
    notebook.run(*repair.rerun)
    assert (kernel.value("result"), notebook.report.ok, notebook.report.verified) == (5, True, ())


def test_a_repair_that_the_first_release_saved_applies(tmp_path):
    saved = json.loads((Path(__file__).parents[1] / "saved/repairs/schema-1.json").read_text())
    with start(tmp_path) as kernel:
        kernel.ok(f"from ipython_pickleviz import Report\nrepair = Report.from_dict({saved}).repair")
        cells = {edit["id"]: edit["after"] for edit in saved["repair"]["cells"]}
        assert kernel.value("repair.apply()") == ["c0", "c1"]
        assert kernel.value("repair.compared").startswith("Not compared")
        kernel.ok(cells["c0"])
        assert kernel.value("[f(1), f.__module__]") == [2, "f_defs"]


def test_without_fork_it_says_before_the_click_that_cells_cannot_be_run_again(kernel):
    kernel.ok("%env PICKLECHECK_IN_PROCESS=1")
    notebook = opened(
        kernel, "import multiprocessing\ninbox = multiprocessing.Queue()\n# %%\nresult = SPAWNED(bool, inbox)"
    )
    assert notebook.report.repair.notes[-1].startswith("Not compared: that takes running your cells again")
    notebook.repair_all("review", remakes=True, verified=False)
    assert (notebook.report.compared, notebook.report.comparison) == (
        notebook.reports[0].repair.notes[-1],
        "not compared",
    )


def test_undo_keeps_a_helper_that_another_notebook_imports(kernel):
    notebook = opened(kernel, "def f():\n    return 1\n# %%\nresult = SPAWNED(f)")
    repair = notebook.report.repair
    notebook.repair_all("safe")
    (kernel.folder / "other.ipynb").write_text('"from share_with_workers import share_with_workers"')
    assert notebook.undo(repair) == "share_with_workers.py stays, because other code imports it."
    assert list(notebook.sources()) == ["share_with_workers.py"]


def test_the_cells_on_screen_are_edited_and_those_that_are_gone_or_below_are_not(tmp_path):
    old = "import threading\nclass Box:\n    def __init__(self):\n        self.lock = threading.Lock()"
    with start(tmp_path) as kernel:
        kernel.ok(old + "\n# a first draft")  # before the extension, so it has no id
        kernel.ok("%load_ext ipython_pickleviz")
        kernel.ok(old, cell_id="c0")
        kernel.ok("box = Box()", cell_id="c1")
        kernel.ok(old.replace("Lock", "RLock").replace("class Box", "if 0:\n  class Box"), cell_id="below")
        kernel.ok("share_with_workers = print\nshare_with_workers()", cell_id="deleted")
        screen = {"c0": old + "  # typed since", "c1": "box = Box()", "check": "", "below": ""}
        kernel.ask("screen", cells=list(screen.items()))
        check = (
            MAGIC
            + "import multiprocessing as mp\nwith mp.get_context('spawn').Pool(1) as pool:\n    pool.apply(bool, [box])"
        )
        repair = kernel.run(check, cell_id="check").report["repair"]
    assert [(edit["id"], edit["before"]) for edit in repair["cells"]] == [("c0", screen["c0"]), ("check", check)]
    assert "# typed since" in repair["cells"][0]["after"]


def test_after_a_repair_the_bare_magic_gives_the_new_verdict_and_then_has_nothing_to_explain(kernel):
    notebook = opened(kernel, "step = [lambda: 1]\n# %%\npass")
    assert "no error to explain" in kernel.ok("%picklecheck").stdout
    failing = f"{POOL}result = pool.apply(step[0])"
    assert notebook.kernel.run(failing, cell_id="failing").error
    report = kernel.ok("%picklecheck", cell_id="magic").report
    repair, fix = report["repair"], report["findings"][0]["fixes"][0]
    assert kernel.ask("repair", edits=repair)["result"]["verified"]
    assert repair["live"]["rerun"] == ["failing"]
    assert not kernel.ok(repair["cells"][0]["after"], cell_id="failing").reports
    verdict = kernel.ok("%picklecheck", cell_id="magic").report
    assert (verdict["ok"], verdict["verified"]) == (True, [fix["title"]])
    assert "no error to explain" in kernel.ok("%picklecheck", cell_id="magic").stdout
    assert kernel.value("result") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has copies of the kernel")
def test_a_copy_of_the_kernel_sends_no_output_to_wait_for(kernel):
    kernel.ok(
        """
import comm, sys
from ipython_pickleviz.proof.throwaway import in_copy
def work(answer):
    sent = []
    get_ipython().kernel.iopub_thread._really_send = lambda *message, **options: sent.append(message)
    print("out")
    print("err", file=sys.stderr)
    comm.create_comm("progress").send({"value": 1})
    return len(sent)
"""
    )
    assert kernel.value("in_copy(work, 60, lambda: None)") == 0
