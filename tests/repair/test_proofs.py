"""Each fix repairs its example: in a real kernel and again after a restart, or through the real command."""

import json
import subprocess
import sys

from ipython_pickleviz.repair.files import apply_files
from ipython_pickleviz.report.codec import read_report
from tests.repair.example import EXAMPLES, each
from tests.repair.harness import opened, run_afresh
from tests.repair.restart import libraries_of

# The plain ones come first: they meet a kernel without torch, in which they also take half the time.
NOTEBOOKS = sorted((it for it in EXAMPLES if it.notebook), key=lambda it: libraries_of(it.notebook))


@each(NOTEBOOKS)
def test_the_fix_repairs_its_notebook(kernel, example):
    notebook = opened(kernel, example.notebook)
    if notebook.report.repair and example.fix_id in notebook.report.repair.fix_ids:
        notebook.repair_all(example.safety, verified=example.verified, remakes=example.remakes)
    else:
        notebook.repair_by(example.fix_id, example.safety)
    assert kernel.value("repr(result)") == example.result
    assert "ipython_pickleviz" not in notebook.text
    assert run_afresh(notebook.cells.values(), notebook.sources()) == example.result


@each([example for example in EXAMPLES if example.script])
def test_the_fix_repairs_its_script(tmp_path, example):
    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], cwd=tmp_path, text=True, capture_output=True, timeout=120)

    (tmp_path / "job.py").write_text(example.script)
    checked = python("-m", "ipython_pickleviz", "--target", "spawn", "--json", "report.json", "job.py")
    assert checked.returncode == 1, checked.stderr
    repair = read_report(json.loads((tmp_path / "report.json").read_text())).repair
    assert example.fix_id in repair.fix_ids
    apply_files(repair.files, tmp_path)
    done = python("job.py")
    assert (done.returncode, done.stdout) == (0, f"{example.result}\n"), done.stderr
