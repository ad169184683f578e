"""A check among other threads."""

import multiprocessing
import os
import pickle
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from ipython_pickleviz import check
from tests.support.findings import gist
from tests.support.samples import Box, OnDump, OnLoad

ERRANDS = []
LOCK = threading.Lock()


def let_another_thread_work():
    thread = threading.Thread(target=ERRANDS.pop())
    thread.start()
    thread.join()


@pytest.fixture
def meanwhile(monkeypatch):
    """Do something in another thread, in the middle of an in-process load."""
    monkeypatch.setenv("PICKLECHECK_IN_PROCESS", "1")

    def run(errand):
        results = []
        ERRANDS.append(lambda: results.append(errand()))
        assert check(OnLoad(let_another_thread_work), "spawn").ok
        return results[0]

    return run


def test_its_temporary_files_stay(meanwhile, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    folder = meanwhile(tempfile.mkdtemp)
    assert list(map(str, tmp_path.iterdir())) == [folder]


def test_its_output_and_warnings_are_shown(meanwhile, capsys):
    def speak():
        print("out")
        print("err", file=sys.stderr)
        warnings.warn("beware", stacklevel=1)

    with pytest.warns(UserWarning, match="beware"):
        meanwhile(speak)
    assert capsys.readouterr() == ("out\n", "err\n")


def test_it_can_pickle_what_a_cell_defined(meanwhile, cell):
    function = cell("def work(): pass").work
    assert pickle.loads(meanwhile(lambda: pickle.dumps(function))) is function


def test_it_can_start_a_process(meanwhile):
    def start():
        process = multiprocessing.get_context("spawn").Process(target=int)
        process.start()
        process.join()
        return process.exitcode

    assert meanwhile(start) == 0


def test_it_can_fork_a_process_that_checks(meanwhile):
    def start():
        process = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not check([1], timeout=5).ok))
        process.start()
        process.join()
        return process.exitcode

    assert meanwhile(start) == 0


def test_a_hooks_own_temporary_file_is_removed(isolation, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    report = check(OnDump(tempfile.mkdtemp), "pickle")
    assert (report.ok, report.unchecked, list(tmp_path.iterdir())) == (True, [], [])


@pytest.mark.slow
def test_checks_from_several_threads_at_once(isolation):
    def state():
        return sys.stdout, sys.stderr, sys.modules["__main__"], sys.getrecursionlimit(), dict(os.environ)

    healthy = [Box(n=n) for n in range(20_000)]
    before = state(), tempfile.gettempdir()
    with ThreadPoolExecutor(3) as pool:
        reports = list(pool.map(check, [healthy, [healthy, threading.Lock()]] * 6))
    assert [(report.ok, len(report.findings)) for report in reports] == [(True, 0), (False, 1)] * 6
    assert (state(), tempfile.gettempdir()) == before


@pytest.mark.slow
def test_checks_from_several_threads_leave_the_warning_filters(isolation):
    check([1], "pickle")
    before = list(warnings.filters)
    for _ in range(5):
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(lambda _: check([1], "pickle").ok, range(12)))
        assert warnings.filters == before


def test_a_fork_that_a_library_refuses_for_a_moment(monkeypatch):
    fork, refusals = os.fork, [RuntimeError("os.fork is unsafe now")] * 3

    def guarded():
        if refusals:
            raise refusals.pop()
        return fork()

    monkeypatch.setattr(os, "fork", guarded)
    assert check([1], "pickle").ok
    assert not refusals


def use_the_lock():
    with LOCK:
        pass


@contextmanager
def holding_the_lock(seconds, pause):
    held, done = threading.Event(), threading.Event()

    def hold():
        while not done.wait(pause):
            with LOCK:
                held.set()
                done.wait(seconds)

    thread = threading.Thread(target=hold)
    thread.start()
    try:
        held.wait()
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("hook", [OnDump, OnLoad])
@pytest.mark.slow
def test_a_lock_that_is_held_most_of_the_time(hook):
    with holding_the_lock(0.02, pause=0.005):
        for _ in range(5):
            time.sleep(0.01)
            report = check(hook(use_the_lock), "pickle")
            assert (report.ok, report.findings) == (True, [])


def test_a_lock_that_is_never_released():
    with holding_the_lock(1000, pause=0):
        report = check([OnDump(use_the_lock)], "pickle", timeout=1)
    assert not report.ok
    assert gist(report, "rule") == {("bad-hook",)}
