"""What each fix makes of its example, worked out in this process. `make snapshots` renews the `.diff` files."""

import difflib
import sys
import textwrap
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from ipython_pickleviz import PickleCheckError, watch
from ipython_pickleviz.command import script
from ipython_pickleviz.diagnosis.proposals import fix_ids
from ipython_pickleviz.repair.files import apply_files
from ipython_pickleviz.report.codec import read_report
from tests.repair.example import EXAMPLES, FOLDER, each
from tests.repair.harness import MAGIC, split, write
from tests.repair.pristine import Pristine

HELPER = "share_with_workers.py"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory of an example, which leaves this process as it found it."""
    pristine = Pristine(tmp_path)
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        patch.syspath_prepend(tmp_path)
        patch.setenv("IPYTHONDIR", str(tmp_path / ".ipy"))
        patch.setattr(sys, "argv", ["job.py"])
        for name in ("__main__", "__mp_main__"):
            patch.setitem(sys.modules, name, sys.modules[name])
        yield tmp_path
    pristine.restore()


def check_notebook(cells):
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    try:
        shell.run_line_magic("load_ext", "ipython_pickleviz")
        *earlier, last = cells
        for key in earlier:
            shell.run_cell(cells[key], store_history=True, cell_id=key).raise_error()
        shell.run_cell(f"%%picklecheck -o report\n{cells[last]}", store_history=True, cell_id=last)
        return shell.user_ns["report"]
    finally:
        shell.run_line_magic("unload_ext", "ipython_pickleviz")
        shell.reset()
        shell.cleanup()
        InteractiveShell.clear_instance()


def check_script():
    """On a thread, because a repair takes the outermost file of the stack for the script, and that would be this."""
    with watch("spawn", quiet=True) as watched, ThreadPoolExecutor(1) as thread:
        error = thread.submit(script.execute, ["job.py"], types.ModuleType("__main__")).result()
    assert error is None or isinstance(error, PickleCheckError), error
    return watched.report


def before_and_after(name, before, after):
    """The whole text, with its changed lines marked."""
    old, new = before.splitlines(), after.splitlines()
    marked = list(difflib.unified_diff(old, new, n=len(old), lineterm=""))[3:]
    return "".join(f"{line.rstrip()}\n" for line in [f"@@ {name}", *marked])


def snapshot_of(fix, rule, folder):
    parts = [f"# {rule}: {fix.id} ({fix.safety})\n"]
    for edit in fix.cells:
        before, after = (text.replace("%%picklecheck -o report\n", MAGIC) for text in (edit.before, edit.after))
        parts.append(before_and_after(f"cell {edit.id}", before, after))
    paths = [folder / edit.path for edit in fix.files]
    texts = [path.read_text("utf-8") if path.exists() else "" for path in paths]
    apply_files(fix.files, folder)
    for path, before in zip(paths, texts, strict=True):
        if path.name == HELPER:
            parts.append(f"@@ {HELPER} is written\n")
        else:
            parts.append(before_and_after(path.relative_to(folder).as_posix(), before, path.read_text("utf-8")))
    return "".join(parts)


@each(EXAMPLES)
def test_the_fix_makes_the_edit_of_its_snapshot(example, folder, request):
    if "datasets" in example.notebook:
        request.getfixturevalue("datasets")
    cells, files = split(example.notebook)
    write(folder, {"job.py": example.script} if example.script else files)
    report = read_report((check_script() if example.script else check_notebook(cells)).to_dict())
    offered = [(fix, finding.rule) for finding in report.findings for fix in finding.fixes]
    found = [(fix, rule) for fix, rule in offered if fix.id == example.fix_id]
    assert found, [(rule, fix.id, fix.note) for fix, rule in offered]

    snapshot = snapshot_of(*found[0], folder)
    if request.config.getoption("renew_snapshots"):
        example.snapshot.write_text(snapshot, "utf-8", newline="\n")
    assert snapshot == example.snapshot.read_text("utf-8"), "if the new edit is right, run `make snapshots`"


def test_every_fix_has_an_example_and_every_example_a_snapshot():
    """`test_proofs.py` runs every example, so no fix is without a proof either."""
    assert {example.fix_id for example in EXAMPLES} == set(fix_ids())
    assert {example.snapshot for example in EXAMPLES} == set(FOLDER.glob("*.diff"))


def report_on(folder, source):
    write(folder, {"job.py": textwrap.dedent(source)})
    return read_report(check_script().to_dict())


def test_a_guard_says_which_variables_it_leaves_for_a_second_step(folder):
    source = """
        import multiprocessing, random
        POWER = 2
        base = random.random()
        def work(n):
            return base + n**POWER
        multiprocessing.Pool(1).map(work, [1])
    """
    assert "not enough if spawned workers read `base`, which" in report_on(folder, source).repair.notes[0]


def test_no_reducer_serves_connections_that_convert_their_rows_differently(folder):
    source = """
        import multiprocessing, sqlite3
        if __name__ == "__main__":
            typed = sqlite3.connect("a.db", detect_types=sqlite3.PARSE_DECLTYPES, check_same_thread=False)
            raw = sqlite3.connect("a.db", check_same_thread=False)
            with multiprocessing.Pool(1) as pool:
                pool.map(repr, [typed, raw])
    """
    report = report_on(folder, source)
    assert {finding.rule for finding in report.findings} == {"open-handle"}
    assert report.repair is None


@pytest.mark.parametrize(
    ("making", "reason"),
    [
        ("source = mmap.mmap(-1, 4)", "was not opened from a file"),
        ('source = open("job.py"); source.read(3)', "has been read from"),
        ('source = open("out.txt", "w+")', "empty it"),
    ],
)
def test_a_handle_that_a_worker_could_not_open_as_it_is_gets_advice(folder, making, reason):
    source = f"""
        import mmap, multiprocessing
        def work(n):
            return source.read(n)
        if __name__ == "__main__":
            {making}
            with multiprocessing.Pool(1) as pool:
                pool.map(work, [1])
    """
    report = report_on(folder, source)
    assert report.repair is None
    assert reason in report.findings[0].fixes[0].note
