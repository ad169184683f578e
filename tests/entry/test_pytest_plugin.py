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
    def run(*options):
        (tmp_path / "test_user.py").write_text(TESTS)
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
