"""Files that workers inherit through the globals of their code: from a fork server, or from a pool's parent."""

import json
import multiprocessing
import multiprocessing.forkserver
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from ipython_pickleviz import watch
from tests.support.findings import gist, only

FORK = multiprocessing.get_context("fork")
SERVER_IMPORTS_SCRIPT = "init_main_from_path" in multiprocessing.forkserver.ensure_running.__code__.co_consts
READ = """
def read(index):
    DATA.seek(index * 8)
    return int(DATA.read(8))
"""
AT_THE_TOP = "DATA = open('rows', 'rb')\n" + READ
LAZY = """
DATA = None
def read(index):
    global DATA
    if DATA is None:
        DATA = open('rows', 'rb')
    DATA.seek(index * 8)
    return int(DATA.read(8))
"""
CALLS = {
    "pool": "with context.Pool(2) as pool: pool.map(read, [0])",
    "process": "process = context.Process(target=read, args=(0,)); process.start(); process.join()",
    "loader": "list(torch.utils.data.DataLoader(Rows(), num_workers=2, multiprocessing_context=context))",
}
ROWS = """
import torch
class Rows(torch.utils.data.Dataset):
    def __len__(self): return 1
    def __getitem__(self, index): return read(index)
"""


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows").write_text("".join(f"{index:8}" for index in range(100)))


@pytest.fixture
def shared(tmp_path):
    """Run a script whose workers start by forkserver, and return its `shared-handle` findings."""

    def run(top, *options, first="pass", call="pool", store=""):
        (tmp_path / "store.py").write_text(store)
        guarded = ["context = multiprocessing.get_context('forkserver')", first, CALLS[call]]
        source = f"import multiprocessing\n{top}\nif __name__ == '__main__':\n    " + "\n    ".join(guarded) + "\n"
        (tmp_path / "script.py").write_text(source)
        argv = [sys.executable, "-m", "ipython_pickleviz", "--json", "report.json", *options, "script.py"]
        done = subprocess.run(argv, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        findings = json.loads((tmp_path / "report.json").read_text())["findings"]
        return [finding for finding in findings if finding["rule"] == "shared-handle"]

    return run


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.slow
def test_a_file_at_the_top_of_the_script(shared, call):
    top = AT_THE_TOP
    if call == "loader":
        pytest.importorskip("torch")
        top += ROWS
    (finding,) = shared(top, "--target", "forkserver", call=call)
    assert finding["path"].endswith(".__globals__['DATA']")
    assert (finding["severity"], finding["elsewhere"]) == ("warning", False)
    assert "fork server" in finding["message"]


def test_only_a_server_that_imports_the_script_shares_its_file(shared, isolation):
    assert len(shared(AT_THE_TOP)) == SERVER_IMPORTS_SCRIPT


@pytest.mark.parametrize(
    "top",
    [
        "from store import read",
        "from store import DATA\n" + READ,
        "import store\n" + READ.replace("DATA", "store.DATA"),
    ],
    ids=["function", "file", "module"],
)
def test_a_module_that_the_script_imports_at_its_top(shared, top):
    assert len(shared(top, "--target", "forkserver", store=AT_THE_TOP)) == 1


def test_a_module_that_is_preloaded(shared, isolation):
    first = "from store import read; context.set_forkserver_preload(['store'])"
    assert len(shared("", first=first, store=AT_THE_TOP)) == 1


@pytest.mark.parametrize(
    ("top", "first"),
    [
        ("", "from store import read"),
        (AT_THE_TOP, "context.set_forkserver_preload(['json'])"),
        (LAZY, "read(0)"),
    ],
    ids=["imported under the guard", "script not preloaded", "lazy"],
)
def test_what_each_worker_of_a_server_opens_for_itself(shared, top, first):
    assert shared(top, "--target", "forkserver", first=first, store=AT_THE_TOP) == []


def test_spawned_workers_share_nothing(shared):
    assert shared(AT_THE_TOP, "--target", "spawn") == []


@pytest.mark.parametrize(
    "kind", [FORK.Pool, lambda workers: ProcessPoolExecutor(workers, FORK)], ids=["pool", "executor"]
)
def test_a_forked_pool_shares_a_global_file(cell, kind, isolation):
    read = cell(AT_THE_TOP).read
    with watch(quiet=True) as watched, kind(2) as pool:
        assert list(pool.map(read, [3])) == [3]
    assert gist(watched.report, "rule", "severity", "path") == {
        ("shared-handle", "warning", "read.__globals__['DATA']")
    }


def test_the_workers_of_datasets_share_a_global_file(cell, datasets, isolation):
    look_up = cell(AT_THE_TOP + "def look_up(row): return {'value': read(row['n']) if row['n'] else 0}").look_up
    with watch(quiet=True) as watched:
        datasets.Dataset.from_dict({"n": [0, 1]}).map(look_up, num_proc=2)
    assert ("shared-handle", "look_up.__globals__['read'].__globals__['DATA']") in gist(watched.report)


def test_a_file_that_the_initializer_is_given(cell):
    main = cell(READ + "def keep(file):\n global DATA\n DATA = file")
    with open("rows", "rb") as file, watch(quiet=True) as watched, FORK.Pool(2, main.keep, (file,)) as pool:
        assert pool.map(main.read, [3]) == [3]
    assert gist(watched.report) == {("shared-handle", "file")}


def test_a_global_that_the_initializer_opens_anew(cell):
    main = cell(AT_THE_TOP + "def reopen():\n global DATA\n DATA.close()\n DATA = open('rows', 'rb')")
    with watch(quiet=True) as watched, FORK.Pool(2, main.reopen) as pool:
        assert pool.map(main.read, range(100)) == list(range(100))
    assert gist(watched.report) == set()


def test_a_lazy_file_is_shared_only_if_it_was_opened_before_the_fork(cell):
    read = cell(LAZY).read
    with watch(quiet=True) as opened_later, FORK.Pool(2) as pool:
        read(0)
        assert pool.map(read, range(100)) == list(range(100))
    with watch(quiet=True) as opened_before, FORK.Pool(2) as pool:
        pool.map(read, [0])
    assert gist(opened_later.report) == set()
    assert only(opened_before.report).rule == "shared-handle"


@pytest.mark.parametrize(
    ("top", "use"),
    [
        ("import logging; log = logging.Logger('own'); log.addHandler(logging.FileHandler('log', 'w'))", "log.info(n)"),
        ("notes = open('notes', 'a')", "notes.write('n')"),
        ("import mmap; file = open('rows'); view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)", "view[n]"),
        ("import os; file = open('rows')", "os.pread(file.fileno(), 8, n)"),
        ("import tempfile; scratch = tempfile.NamedTemporaryFile()", "open(scratch.name).close()"),
        ("import argparse; args = argparse.Namespace(source=open('rows'), scale=2)", "args.scale * n"),
        ("config = {'source': open('rows'), 'scale': 2}", "config['scale'] * n"),
    ],
    ids=["logger", "appending", "memory map", "pread", "only its name", "another option", "another key"],
)
def test_what_a_pool_may_share(cell, top, use):
    work = cell(f"{top}\ndef work(n): return {use}").work
    with watch(quiet=True) as watched, FORK.Pool(2) as pool:
        pool.map(work, [0, 1])
    assert gist(watched.report) == set()
