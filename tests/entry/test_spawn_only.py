"""The main jobs, with nothing that needs fork. `nox -s windows` runs them on Windows' own Python too."""

import json

import pytest

from tests.support.kernel import Kernel

LOADER = """
import threading
import torch
from torch.utils.data import DataLoader

class Rows:
    def __init__(self):
        self.values = torch.arange(4)
        self.lock = {}
    def __len__(self):
        return 4
    def __getitem__(self, index):
        return self.values[index]

if __name__ == "__main__":
    print([int(batch) for batch in DataLoader(Rows(), num_workers=1, multiprocessing_context="spawn")])
"""
EXECUTOR = """
import concurrent.futures, multiprocessing
SCALE = 1
def scaled(n):
    return SCALE * n
def rows(n):
    return (i for i in range(n))
if __name__ == "__main__":
    {}
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(list(pool.map({}, [1, 2])))
"""


@pytest.fixture(autouse=True)
def _as_on_windows(monkeypatch):
    monkeypatch.setenv("PICKLECHECK_IN_PROCESS", "1")


def findings(folder):
    return [(each["rule"], each["stage"]) for each in json.loads((folder / "out.json").read_text())["findings"]]


@pytest.mark.slow
def test_a_loader_with_a_lock_is_stopped_and_one_without_runs(command, tmp_path):
    done = command(LOADER.format("threading.Lock()"), "--json", "out.json", "script.py")
    assert (done.returncode, done.stdout, findings(tmp_path)) == (1, "", [("concurrency", "dump")])
    done = command(LOADER.format("None"), "--json", "out.json", "script.py")
    assert (done.returncode, done.stdout, findings(tmp_path)) == (0, "[0, 1, 2, 3]\n", [])


@pytest.mark.parametrize(
    ("change", "task", "found"),
    [("SCALE = 3", "scaled", ("stale-module-state", "load")), ("pass", "rows", ("generator", "return"))],
)
def test_what_an_executor_would_get_wrong(command, tmp_path, change, task, found):
    command(EXECUTOR.format(change, task), "--json", "out.json", "script.py")
    assert findings(tmp_path) == [found]


@pytest.mark.slow
def test_real_workers_are_compared(command, tmp_path):
    done = command(LOADER.format("None"), "--compare", "--json", "out.json", "script.py")
    report = json.loads((tmp_path / "out.json").read_text())
    assert (done.returncode, done.stdout, report["ok"], report["comparison"]) == (0, "[0, 1, 2, 3]\n", True, "verified")


def test_joblib_names_the_lock(command, tmp_path):
    source = "import joblib, threading\nlock = threading.Lock()\njoblib.Parallel(2)([joblib.delayed(id)(lock)])"
    assert command(source, "--json", "out.json", "script.py").returncode == 1
    assert findings(tmp_path) == [("concurrency", "dump")]


def test_a_notebooks_loader_is_repaired_with_the_values_that_it_has(tmp_path):
    definitions = LOADER.format("threading.Lock()").partition("if __name__")[0]
    loop = "%%picklecheck -o report\ngot = [int(batch) for batch in loader]"
    with Kernel(tmp_path) as kernel:
        kernel.ok("%load_ext ipython_pickleviz")
        kernel.ok(definitions + "loader = DataLoader(Rows(), num_workers=1, multiprocessing_context='spawn')")
        kernel.ok("loader.dataset.values *= 10")
        assert kernel.run(loop, cell_id="loop").error.startswith("PickleCheckError")
        assert kernel.value("list(report.repair.apply())") == ["loop"]
        assert kernel.value("[report.repair.verified, loader.dataset.values.is_shared()]") == [True, False]
        kernel.ok(kernel.value("{cell.id: cell.after for cell in report.repair.cells}")["loop"], cell_id="loop")
        assert kernel.value("got") == [0, 10, 20, 30]


READS_ON = """
from torch.utils.data import DataLoader
class Lines:
    def __init__(self):
        self.file = open("lines.txt")
        self.file.readline()
    def __len__(self):
        return 4
    def __getitem__(self, at):
        return int(self.file.readline())
lines = Lines()
"""


def test_a_repair_after_which_each_worker_reads_the_same_lines_is_taken_back(tmp_path):
    (tmp_path / "lines.txt").write_text("x\n1\n2\n3\n4\n")
    loop = "%%picklecheck -o report\nlist(DataLoader(lines, num_workers=2, multiprocessing_context='spawn'))"
    with Kernel(tmp_path) as kernel:
        kernel.ok("%load_ext ipython_pickleviz")
        kernel.ok(READS_ON, cell_id="class")
        assert kernel.run(loop, cell_id="loop").error.startswith("PickleCheckError")
        error = kernel.run("report.repair.apply()").error
        assert error.startswith("RepairMismatchError")
        assert "gave the same items. The likely cause: each worker has its own copy of `file`" in error
        assert kernel.value("[lines[0], list(vars(lines)), '__getstate__' in vars(Lines)]") == [1, ["file"], False]
    assert not list(tmp_path.glob("*.py"))
