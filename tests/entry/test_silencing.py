"""Known findings are silenced by a comment, an option or pyproject.toml, and counted."""

import threading
from contextlib import nullcontext

import pytest
from torch.utils.data import DataLoader

from ipython_pickleviz import PickleCheckError, check, watch
from tests.support.findings import gist
from tests.support.samples import Box

MODULE = """
import threading
from torch.utils.data import DataLoader

class Other:
    def __init__(self):
        self.lock = None  {other}

class Rows(list):
    def __init__(self):
        self.note = "# picklecheck: ignore[concurrency]"
        {above}
        self.lock = threading.Lock()  {lock}
        self.spare = threading.RLock()
        self.scale = lambda n: n  {scale}

def train():
    return list(DataLoader(Rows(), num_workers=0))  {call}
"""
ALL = {"lock", "spare", "scale"}


@pytest.mark.parametrize(
    ("place", "rules", "left"),
    [
        ("lock", "concurrency", {"spare", "scale"}),
        ("above", "concurrency", {"spare", "scale"}),
        ("scale", "lambda", {"lock", "spare"}),
        ("call", "lambda, concurrency", set()),
        ("lock", "lambda", ALL),
        ("other", "concurrency", ALL),
    ],
)
def test_a_comment_silences_its_rule_at_its_place(make_module, place, rules, left):
    comments = dict.fromkeys(("other", "above", "lock", "scale", "call"), "") | {
        place: f"# picklecheck: ignore[{rules}]"
    }
    module = make_module(MODULE.format(**comments))
    with pytest.raises(PickleCheckError) if left else nullcontext(), watch("spawn", quiet=True) as watched:
        module.train()
    assert {finding.path.rpartition(".")[2] for finding in watched.findings} == left
    assert (watched.report.silenced, watched.ok) == (3 - len(left), not left)


def test_a_silenced_error_gets_no_tick():
    job = Box(lock=threading.Lock())
    report = check(job, ignore=["concurrency"])
    assert (report.ok, report.silenced, report.findings) == (True, 1, [])
    assert str(report).startswith("? Nothing but silenced findings (1 silenced)")
    assert [node.status for node in report.graph.nodes if node.path == "job.lock"] == ["unchecked"]


SCRIPT = """
import multiprocessing
if __name__ == "__main__":
    multiprocessing.get_context("fork").Process(target=lambda: print("ran")).start()
"""


@pytest.mark.parametrize(
    ("table", "options", "status", "said"),
    [
        ("target = 'spawn'", [], 1, "A lambda cannot be pickled"),
        ("target = 'spawn'", ["--target", "fork"], 0, "Works here"),
        ("target = 'spawn'", ["--ignore", "generator,lambda"], 0, "1 silenced"),
        ("target = 'spawn'\r\nignore = ['lambda']", [], 0, "1 silenced"),
        ("", ["--ignore", "lamda"], 2, "Did you mean 'lambda'?"),
        ("ignore = ['lamda']", [], 2, "pyproject.toml: unknown rule 'lamda'. Did you mean 'lambda'?"),
        ("ignor = []", [], 2, "Did you mean 'ignore'?"),
        ("ignore = 'lambda'", [], 2, "must be a list of strings"),
        ("ignore = [", [], 2, "pyproject.toml: "),
    ],
)
@pytest.mark.slow
def test_the_command_and_pyproject(command, tmp_path, table, options, status, said):
    (tmp_path / "pyproject.toml").write_bytes(f"\ufeff[tool.picklecheck]\r\n{table}".encode())
    done = command(SCRIPT, *options, "script.py")
    assert (done.returncode, said in done.stderr, done.stdout) == (status, True, "ran\n" * (not status)), done.stderr


def test_a_comment_that_names_no_rule_is_an_error(command):
    done = command(SCRIPT.rstrip() + "  # picklecheck: ignore[lamda]\n", "script.py")
    assert done.returncode == 2
    assert "script.py:4: unknown rule 'lamda'. Did you mean 'lambda'?" in done.stderr


def test_in_a_notebook(kernel):
    assert kernel.ok("%picklecheck --ignore concurrency job").report["silenced"] == 1
    cell = (
        "%%picklecheck --target spawn\nfork.Process(target=id, args=(job,)).start()  # picklecheck: ignore[concurrency]"
    )
    assert kernel.ok(cell).report["silenced"] == 1


def test_a_loader_without_workers_is_judged_under_a_target_and_a_notebook_offers_that(kernel):
    rows = Box(lock=threading.Lock())
    with pytest.raises(PickleCheckError) as stopped, watch("forkserver", quiet=True):
        list(DataLoader([rows], collate_fn=len))
    assert [rule for rule, _ in gist(stopped.value.report)] == ["concurrency"]
    assert stopped.value.report.crossings[0].summary == "no workers; as if sent to a worker started by forkserver"
    run = kernel.ok("%%picklecheck\nfrom torch.utils.data import DataLoader\nlist(DataLoader([job], collate_fn=len))")
    [line] = run.displays[0]["text/plain"].splitlines()
    assert "add `--target spawn`" in line


def test_a_comment_where_a_process_is_made(command):
    made = "process = multiprocessing.Process(target=id, args=([job],))  # picklecheck: ignore[lambda]"
    source = f"import multiprocessing\njob = lambda: 1\nif __name__ == '__main__':\n    {made}\n    process.start()"
    assert "1 silenced" in command(source, "--target", "spawn", "script.py").stderr


def test_without_workers_the_compared_items_try_their_way_back():
    with pytest.raises(PickleCheckError) as stopped, watch("spawn", compare=1, quiet=True):
        list(DataLoader(Keys(), batch_size=None, collate_fn=tuple))
    assert gist(stopped.value.report, "rule", "stage") == {("dict-view", "return")}


class Keys(Box):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return [vars(self).keys()]
