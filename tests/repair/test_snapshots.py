"""What each fix makes of its example, worked out in this process. `make snapshots` renews the `.diff` files."""

import difflib
import sys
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
