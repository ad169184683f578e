"""``pytest --picklecheck``, in a pytest of its own."""

import os
import subprocess
import sys

import pytest

TESTS = """
import multiprocessing, pickle, sys, threading, types, unittest
import pytest

@pytest.fixture
def job():
    return types.SimpleNamespace(lock=threading.Lock())

def test_fails(job):
    pickle.dumps(job)

def test_expects_the_real_error(job):
    with pytest.raises(TypeError), multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(id, (job,))

class Case(unittest.TestCase):
    def test_fails_too(self):
        self.state = {"lock": threading.Lock()}
        pickle.dumps(self.state)

def test_works_under_fork():
    process = multiprocessing.get_context("fork").Process(target=lambda: None)
    process.start()
    process.join()

def test_imports():
    print(sorted(name for name in sys.modules if name.startswith(("ipython_pickleviz.", "IPython", "libcst"))))
"""


@pytest.fixture
def run(tmp_path):
    def run(*options, source=TESTS):
        (tmp_path / "test_user.py").write_text(source)
        argv = [sys.executable, "-m", "pytest", "-q", "-s", "-p", "ipython_pickleviz.pytest_plugin", *options]
        env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)

    return run


def test_it_is_installed(pytestconfig):
    assert pytestconfig.getoption("picklecheck") is False


def test_without_the_flag_it_does_nothing(run):
    output = run().stdout
    assert "2 failed, 3 passed" in output
    assert "job.lock" not in output
    assert (
        "['ipython_pickleviz.pytest_plugin', 'ipython_pickleviz.report', 'ipython_pickleviz.report.errors']" in output
    )


def test_a_failure_gets_its_findings_and_no_outcome_changes(run):
    output = run("--picklecheck").stdout
    assert "2 failed, 3 passed" in output
    _, first, second = output.split("- picklecheck -")
    assert ("job.lock" in first, "self.state['lock']" in second) == (True, True)


def test_a_target_fails_what_passes_only_here(run):
    output = run("--picklecheck-target", "spawn").stdout
    assert "3 failed, 2 passed" in output
    assert "It passes here, but not under spawn" in output


def test_an_unknown_target(run):
    done = run("--picklecheck-target", "spwan")
    assert (done.returncode, "Did you mean 'spawn'?" in done.stderr) == (4, True)


MOCKS_AND_SUBTESTS = """
import inspect, multiprocessing, threading, time, unittest
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.process import BaseProcess
from unittest import mock
import pytest

def task(): pass

@pytest.fixture(params=[{}, {"autospec": True}])
def submit(request):
    with mock.patch.object(ProcessPoolExecutor, "submit", **request.param) as mocked:
        yield mocked

def test_submit(submit):
    ProcessPoolExecutor(1).submit(task, 1)
    assert ProcessPoolExecutor.submit is submit
    assert submit.call_args.args[-2:] == (task, 1)

@pytest.fixture
def start():
    with mock.patch.object(BaseProcess, "start") as mocked:
        yield mocked

def test_start(start):
    multiprocessing.Process(target=lambda: None).start()
    start.assert_called_once_with()

@pytest.fixture
def inline(monkeypatch):
    monkeypatch.setattr(ProcessPoolExecutor, "submit", lambda self, function: function)

def test_a_fake(inline):
    assert ProcessPoolExecutor(1).submit(task) is task

def test_a_clock():
    with mock.patch("time.monotonic", wraps=time.monotonic) as clock:
        process = multiprocessing.get_context("spawn").Process(target=id, args=(1,))
        process.start()
    process.join()
    clock.assert_not_called()

def test_wrappers_do_not_pile_up():
    assert ProcessPoolExecutor.submit.__wrapped__ is inspect.unwrap(ProcessPoolExecutor.submit)

def start_with_a_lock():
    multiprocessing.get_context("spawn").Process(target=id, args=(threading.Lock(),)).start()

def test_subtests(subtests):
    with subtests.test():
        start_with_a_lock()

class Case(unittest.TestCase):
    def test_subtests(self):
        with self.subTest():
            start_with_a_lock()
"""


def test_mocks_are_left_alone_and_a_failed_subtest_gets_its_findings(run):
    output = run("--picklecheck-target", "spawn", source=MOCKS_AND_SUBTESTS).stdout
    failed = [line for line in output.splitlines() if line.startswith(("FAILED", "SUBFAILED", "ERROR"))]
    assert failed
    assert all("test_subtests" in line for line in failed), output
    assert "It passes here" not in output
    assert output.count("- picklecheck -") >= 2
