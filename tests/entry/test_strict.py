"""`--strict` makes a warning fail the command and pytest."""

import os
import subprocess
import sys

import nbformat
import pytest

pytestmark = pytest.mark.slow

WARNS = """
from torch.utils.data import DataLoader

class Rows:
    def __init__(self):
        self.file = open("rows.txt")
    def __len__(self):
        return 2
    def __getitem__(self, index):
        self.file.seek(index)
        return self.file.read(1)

def load():
    return list(DataLoader(Rows(), num_workers=2, multiprocessing_context="fork"))
"""
SCRIPT = WARNS + "\nif __name__ == '__main__':\n    load()\n"
FAILS_ELSEWHERE = """
import multiprocessing

def start():
    process = multiprocessing.get_context("fork").Process(target=lambda: None)
    process.start()
    process.join()
"""
TESTS = f"""{WARNS}{FAILS_ELSEWHERE}
import pytest

class Raises(list):
    def __getitem__(self, index):
        raise KeyError(index)

def test_warns():
    load()

def test_would_fail_elsewhere():
    start()

def test_expects_the_error():
    with pytest.raises(KeyError):
        list(DataLoader(Raises([1]), num_workers=1, multiprocessing_context="fork"))
"""


@pytest.fixture(autouse=True)
def rows(tmp_path):
    (tmp_path / "rows.txt").write_text("ab")


@pytest.mark.parametrize(
    ("table", "options", "status"),
    [("", [], 0), ("", ["--strict"], 1), ("strict = true", [], 1), ("", ["--strict", "--exit-zero"], 0)],
)
def test_a_warning_fails_a_script(command, tmp_path, table, options, status):
    (tmp_path / "pyproject.toml").write_text(f"[tool.picklecheck]\n{table}")
    done = command(SCRIPT, *options, "script.py")
    assert (done.returncode, "#1 warning" in done.stderr) == (status, True), done.stderr


def test_what_would_fail_elsewhere_does_not_count(command):
    done = command(FAILS_ELSEWHERE + "\nstart()", "--strict", "script.py")
    assert (done.returncode, "would fail on macOS" in done.stderr) == (0, True), done.stderr


def test_a_warning_fails_a_notebook(command, tmp_path):
    cells = [nbformat.v4.new_code_cell(source) for source in (WARNS, "load()")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "train.ipynb")
    done = command("", "train.ipynb", "--strict")
    assert (done.returncode, "#1 warning" in done.stderr) == (1, True), done.stderr


def test_a_warning_that_is_left_after_fixing_is_not_clean(command):
    done = command(SCRIPT, "--fix", "--strict", "script.py")
    assert (done.returncode, "The last run was not clean" in done.stderr) == (1, True), done.stderr


def test_the_setting_is_true_or_false(command, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.picklecheck]\nstrict = 'yes'")
    done = command("", "script.py")
    assert (done.returncode, "must be true or false" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("table", "option", "result"),
    [
        ("", "--picklecheck", "3 passed"),
        ("", "--picklecheck-strict", "1 failed, 2 passed"),
        ("strict = true", "--picklecheck", "1 failed, 2 passed"),
    ],
)
def test_a_warning_fails_a_test_but_an_expected_error_does_not(tmp_path, table, option, result):
    (tmp_path / "pyproject.toml").write_text(f"[tool.picklecheck]\n{table}")
    (tmp_path / "test_user.py").write_text(TESTS)
    argv = [sys.executable, "-m", "pytest", "-q", "-p", "ipython_pickleviz.pytest_plugin", option]
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    output = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True, check=False).stdout
    assert result in output
    if "failed" in result:
        assert "FAILED test_user.py::test_warns" in output
        assert "#1 warning: Forked workers share one open file or connection" in output
