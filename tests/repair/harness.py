"""Prove a repair: check a notebook in a real kernel, apply the repair there, and run the result afresh.

A notebook is one text. `# %%` starts a cell and `# %% file NAME` a file. The last cell gets the magic and assigns
`result`. `result = SPAWNED(f, x)` is short for calling `f(x)` in a real spawned process.
"""

import re
import shutil
import tempfile
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from ipython_pickleviz.report.codec import read_report, to_json
from tests.repair import pristine, restart
from tests.support.kernel import Kernel

MAGIC = "%%picklecheck\n"
_SPAWNED = re.compile(r"^result = SPAWNED\((.*)\)$", re.M)
_POOL = """\
import concurrent.futures, multiprocessing
with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
    result = pool.submit(\\1).result()"""
_RESET = """
%unload_ext ipython_pickleviz
get_ipython().reset(new_session=True)
get_ipython().pristine.restore()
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


class SharedKernel(Kernel):
    """A kernel for one notebook after another, so that it starts, and imports each library, only once."""

    def __init__(self, folder):
        super().__init__(folder)
        load = f"__import__('runpy').run_path({pristine.__file__!r})['Pristine']"
        # The first notebook has this cell in its history, where an assignment would pass for a library's setting.
        self.ok(f"vars(get_ipython()).update(pristine={load}({str(folder)!r}))")

    def reset(self):
        """Forget the last notebook: its cells, variables, settings, workers, files and cached datasets."""
        self.ask("screen", cells=[])
        self.ok(_RESET)
        for path in [*self.folder.glob("[!.]*"), *self.folder.glob(".hf/*")]:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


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

    def fix(self, fix_id):
        """The first fix that has this id."""
        fixes = [fix for finding in troubles(self.report) for fix in finding.fixes]
        found = [fix for fix in fixes if fix.id == fix_id]
        assert found, [(fix.id, fix.note) for fix in fixes] or self.last.traceback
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

    def repair_by(self, fix_id, label="review"):
        """Apply one fix, and then the repair of whatever is left."""
        fix = self.fix(fix_id)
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
    """A kernel of the test's own, for what no reset can stand in for or take back."""
    (tmp_path / "k").mkdir()
    return Kernel(tmp_path / "k")


def troubles(report):
    return [finding for finding in report.findings if not finding.elsewhere and finding.stage != "cost"]


def without_helper(text):
    """The notebook in a folder where the helper's name is taken, so that only moving its code can repair it."""
    return f"{textwrap.dedent(text)}\n# %% file share_with_workers.py\n# Someone else's file.\n"


def prove(kernel, text, expected, label="review", *, has=(), afresh=True, fix=None, **options):
    """Repair the notebook, and compare its result in that kernel and after a restart.

    ``fix`` is the id of an alternative, to apply in place of the whole repair.
    """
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
        assert run_afresh(notebook.cells.values(), notebook.sources()) == repr(expected)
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
    """Parametrize a test with each fix's id and each of its notebooks."""
    cases = [
        pytest.param(fix_id, variant, id=f"{name}-{number}")
        for name, (fix_id, *group) in table.items()
        for number, variant in enumerate(group, 1)
    ]
    return pytest.mark.parametrize(("fix_id", "variant"), cases)


def prove_variant(kernel, fix_id, variant, *, alternative=False):
    """Repair a notebook in one click. Where that does not take the fix with this id, prove that fix too."""
    notebook = opened(kernel, variant.text)
    is_taken = not alternative and fix_id in notebook.report.repair.fix_ids
    if not alternative:
        notebook.repair_all(variant.label, rounds=variant.rounds, verified=variant.verified, remakes=variant.remakes)
        assert kernel.value("repr(result)") == repr(variant.expected)
    if not is_taken:
        kernel.reset()
        notebook = opened(kernel, without_helper(variant.text) if fix_id == "move-definition" else variant.text)
        notebook.repair_by(fix_id)
        assert kernel.value("repr(result)") == repr(variant.expected)
    assert variant.has is None or variant.has in notebook.text
    assert "ipython_pickleviz" not in notebook.text


def run_afresh(cells, files):
    """Run cells as after a restart without the extension, in a new folder with these files."""
    with tempfile.TemporaryDirectory() as name:
        write(folder := Path(name), files)
        return restart.run_in(folder, [cell.removeprefix(MAGIC) for cell in cells])


def declined(kernel, text):
    """Return the advice for a notebook that no edit can repair."""
    report = opened(kernel, text).report
    findings = [finding for finding in troubles(report) if finding.rule != "notebook-definition"] or troubles(report)
    assert findings
    fixes = [fix for finding in findings for fix in finding.fixes]
    assert {fix.id for fix in fixes} <= {"no-edit", "general-advice", "fixed-fingerprint"}, [fix.diff for fix in fixes]
    return " ".join(fix.note for fix in fixes)


def repair_each(kernel, prelude, cells):
    """Repair several cells, one after another, in one notebook."""
    kernel.ok(prelude)
    for number, (cell, expected, piece) in enumerate(cells):
        notebook = opened(kernel, cell, prefix=f"n{number}-")
        assert notebook.report.repair, (cell, notebook.report.findings)
        assert notebook.report.repair.safety == "review"
        notebook.apply(notebook.report.repair)
        assert [finding.message for finding in notebook.report.findings if not finding.elsewhere] == [], cell
        assert kernel.value("result") == expected
        assert piece in notebook.text
