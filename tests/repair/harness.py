"""Prove a repair: check a notebook in a real kernel, apply the repair there, and run the result afresh.

A notebook is one text. `# %%` starts a cell and `# %% file NAME` a file. The last cell gets the magic and assigns
`result`. `result = SPAWNED(f, x)` is short for calling `f(x)` in a real spawned process.
"""

import json
import os
import re
import subprocess
import sys
import textwrap
import uuid
from dataclasses import dataclass, field

import pytest

from ipython_pickleviz.report.codec import read_report, to_json
from tests.support.kernel import Kernel

MAGIC = "%%picklecheck\n"
STRICT = {"PICKLEVIZ_STRICT": "1"}
_SPAWNED = re.compile(r"^result = SPAWNED\((.*)\)$", re.M)
_POOL = """\
import concurrent.futures, multiprocessing
with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
    result = pool.submit(\\1).result()"""
_AFRESH = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
for cell in json.load(sys.stdin):
    shell.run_cell(cell, store_history=True).raise_error()
assert "ipython_pickleviz" not in sys.modules
print("\\n<<" + repr(shell.user_ns["result"]))
"""
_FORGET = """
import copyreg, importlib, os, pathlib, shutil, sys
from multiprocessing import reduction
vars(sys).setdefault("pristine", (reduction.dump, reduction.ForkingPickler.dumps))
reduction.dump, reduction.ForkingPickler.dumps = sys.pristine
for kind, reducer in list(copyreg.dispatch_table.items()):
    if reducer.__module__ == "__main__":
        del copyreg.dispatch_table[kind]
for name, module in list(sys.modules.items()):
    if str(vars(module).get("__file__")).startswith(os.getcwd()):
        del sys.modules[name]
for path in pathlib.Path().glob("[!.]*"):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
importlib.invalidate_caches()
%unload_ext ipython_pickleviz
get_ipython().reset(new_session=True)
__spec__ = None  # a reset drops it, and spawn reads it
"""


def split(text, prefix="c"):
    """Return the cells by id, and the files by name."""
    cells, files = {}, {}
    for section in re.split(r"^# %%", "# %%\n" + textwrap.dedent(text), flags=re.M)[1:]:
        title, _, body = section.partition("\n")
        if title.strip():
            files[title.split()[1]] = body.strip("\n") + "\n"
        elif body.strip():
            cells[f"{prefix}{len(cells)}"] = _SPAWNED.sub(_POOL, body.strip("\n"))
    return cells, files


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


@dataclass
class Notebook:
    """A notebook that is open in a kernel."""

    kernel: Kernel
    cells: dict
    reports: list = field(default_factory=list)
    last: object = None
    outcome: dict = field(default_factory=dict)

    @property
    def report(self):
        return self.reports[-1]

    def run(self, *ids):
        for cell in ids:
            checked = self.cells[cell].startswith(MAGIC)
            self.last = self.kernel.run(self.cells[cell], cell_id=cell)
            if checked:
                assert self.last.reports, self.last
                self.reports.append(read_report(self.last.report))
            else:
                assert not self.last.error, f"{self.cells[cell]}\n{self.last.traceback}"

    def apply(self, repair):
        """Do what the view's button does."""
        print(repair.diff.partition("--- /dev/null\n+++ share_with_workers.py")[0], repair.live)
        reply = self.kernel.ask("repair", edits=to_json(repair))
        assert "error" not in reply, reply["error"]
        self.outcome = reply["result"]
        print(self.outcome["compared"])
        for edit in repair.cells:
            assert self.cells[edit.id].strip() == edit.before.strip()
            self.cells[edit.id] = edit.after
        self.run(*repair.live.rerun)

    def undo(self, repair):
        reply = self.kernel.ask("undo", **self.outcome)
        self.cells.update({edit.id: edit.before for edit in repair.cells})
        return reply["result"]

    def fix(self, title):
        """The first fix whose title matches."""
        fixes = [fix for finding in troubles(self.report) for fix in finding.fixes]
        found = [fix for fix in fixes if re.search(title, fix.title)]
        assert found, [(fix.title, fix.note) for fix in fixes] or self.last.traceback
        return found[0]

    def repair_all(self, label, *, rounds=1, verified=True, remakes=False):
        """Press Apply all so many times, after which nothing may be left."""
        labels = []
        for _ in range(rounds):
            repair = self.report.repair
            assert repair, [(f.rule, f.path, [fix.note for fix in f.fixes]) for f in self.report.findings]
            self.apply(repair)
            labels.append(repair.safety)
            assert remakes or repair.live.rerun == (list(self.cells)[-1],), repair.notes
        assert min(labels) == label, self.reports[0].repair.notes
        self.require_healthy()
        assert bool(self.report.verified) == verified, self.report.compared

    def repair_by(self, title, label="review"):
        """Apply one fix, and then the repair of whatever is left."""
        fix = self.fix(title)
        assert fix.safety == label, fix.note
        self.apply(fix)
        for _ in range(2):
            if troubles(self.report):
                self.apply(self.report.repair)
        self.require_healthy()

    def require_healthy(self):
        assert not troubles(self.report), [(f.rule, f.path, f.detail) for f in self.report.findings]
        assert not self.last.error, self.last.traceback

    def sources(self):
        found = (path for path in self.kernel.folder.rglob("*.py") if not any(p[0] == "." for p in path.parts))
        return {str(path.relative_to(self.kernel.folder)): path.read_bytes().decode() for path in found}

    @property
    def text(self):
        return "\n".join([*self.cells.values(), *self.sources().values()])


def opened(kernel, text, prefix="c"):
    """Run a notebook from top to bottom."""
    cells, files = split(text, prefix)
    write(kernel.folder, files)
    last = list(cells)[-1]
    cells[last] = MAGIC + cells[last]
    kernel.ok("%load_ext ipython_pickleviz")
    notebook = Notebook(kernel, cells)
    notebook.run(*cells)
    return notebook


def start(tmp_path):
    (tmp_path / "k").mkdir()
    return Kernel(tmp_path / "k", STRICT)


def troubles(report):
    return [finding for finding in report.findings if not finding.elsewhere and finding.stage != "cost"]


def prove(tmp_path, text, expected, label="review", *, has=(), afresh=True, fix=None, **options):
    """Repair the notebook, and compare its result in that kernel and in a new interpreter.

    ``fix`` is the title of an alternative, to apply in place of the whole repair.
    """
    with start(tmp_path) as kernel:
        notebook = opened(kernel, text)
        assert troubles(notebook.report), "the notebook is healthy as it is"
        if fix is None:
            notebook.repair_all(label, **options)
        else:
            notebook.repair_by(fix, label)
        assert kernel.value("repr(result)") == repr(expected)
    for piece in [has] if isinstance(has, str) else has:
        assert piece in notebook.text
    if afresh:
        write(tmp_path / "fresh", notebook.sources())
        assert run_afresh(tmp_path / "fresh", notebook.cells.values()) == repr(expected)
    return notebook


@dataclass
class Variant:
    """One way of writing a failing notebook, and its result once repaired."""

    text: str
    expected: object
    has: str | None = None
    """Text that the fix under test must write."""
    label: str = "review"
    verified: bool = True
    remakes: bool = False
    rounds: int = 1
    """These four are of Apply all."""


def variants(table):
    """Parametrize a test with each fix's title, as a pattern, and each of its notebooks."""
    cases = [
        pytest.param(title, variant, id=f"{name}-{number}")
        for name, (title, *group) in table.items()
        for number, variant in enumerate(group, 1)
    ]
    return pytest.mark.parametrize(("title", "variant"), cases)


def afresh_in(kernel, text):
    """Open a notebook in a kernel that others have used."""
    kernel.ok(_FORGET)
    return opened(kernel, text, prefix=uuid.uuid4().hex)


def prove_variant(kernel, title, variant, *, alternative=False):
    """Repair a notebook in one click. Where the fix with this title is not the best one, prove that too."""
    notebook = afresh_in(kernel, variant.text)
    fix = notebook.fix(title)
    is_best = any(finding.fixes[0] == fix for finding in troubles(notebook.report) if finding.fixes)
    if not alternative:
        notebook.repair_all(variant.label, rounds=variant.rounds, verified=variant.verified, remakes=variant.remakes)
        assert kernel.value("repr(result)") == repr(variant.expected)
    if not is_best or alternative:
        notebook = afresh_in(kernel, variant.text)
        notebook.repair_by(title)
        assert kernel.value("repr(result)") == repr(variant.expected)
    assert variant.has is None or variant.has in notebook.text
    assert "pickleviz" not in notebook.text


def run_afresh(folder, cells):
    """Run cells in a new interpreter that never sees the extension."""
    env = {**os.environ, "HF_DATASETS_CACHE": str(folder / ".hf"), "IPYTHONDIR": str(folder / ".ipy")}
    code = json.dumps([cell.removeprefix(MAGIC) for cell in cells])
    done = subprocess.run(
        [sys.executable, "-c", _AFRESH], input=code, cwd=folder, env=env, text=True, capture_output=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.rpartition("<<")[2].strip()


def declined(tmp_path, text):
    """Return the advice for a notebook that no edit can repair."""
    with start(tmp_path) as kernel:
        report = opened(kernel, text).report
    findings = [finding for finding in troubles(report) if finding.rule != "notebook-definition"] or troubles(report)
    assert findings
    fixes = [fix for finding in findings for fix in finding.fixes]
    assert all(fix.safety == "advice" or "fingerprint=" in fix.diff for fix in fixes), [fix.diff for fix in fixes]
    return " ".join(fix.note for fix in fixes)


def repair_each(tmp_path, prelude, cells):
    """Repair several cells, one after another, in one kernel."""
    with start(tmp_path) as kernel:
        kernel.ok(prelude)
        for number, (cell, expected, piece) in enumerate(cells):
            notebook = opened(kernel, cell, prefix=f"n{number}-")
            assert notebook.report.repair, (cell, notebook.report.findings)
            assert notebook.report.repair.safety == "review"
            notebook.apply(notebook.report.repair)
            assert not [finding for finding in notebook.report.findings if not finding.elsewhere], cell
            assert kernel.value("result") == expected
            assert piece in notebook.text
