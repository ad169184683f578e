import compileall
import os
import signal
import sys
import textwrap
import uuid
from importlib import import_module, invalidate_caches
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.repair.harness")
os.environ["PICKLEVIZ_STRICT"] = "1"  # a fault of ours fails the test, instead of becoming a line of the report
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has a background job ignore Ctrl-C


def pytest_addoption(parser):
    parser.addoption("--renew-snapshots", action="store_true", help="rewrite tests/repair/examples/*.diff")


def pytest_configure(config):
    """Under `PYTHONDONTWRITEBYTECODE`, each of some thousand processes would compile the package anew."""
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(Path(__file__).parents[1] / "ipython_pickleviz", quiet=2)


@pytest.fixture(autouse=True)
def _views_of_dicts_fail(monkeypatch):
    """Once any test has imported `multiprocessing.managers`, they would reach a worker as lists."""
    for view in ({}.keys(), {}.values(), {}.items()):
        monkeypatch.delitem(ForkingPickler._extra_reducers, type(view), raising=False)


@pytest.fixture(params=["forked", "in process"])
def isolation(request, monkeypatch):
    """Run a test as on Linux, and again as on Windows and macOS."""
    if request.param == "in process":
        monkeypatch.setenv("PICKLECHECK_IN_PROCESS", "1")
    return request.param


@pytest.fixture
def make_module(tmp_path, monkeypatch):
    """Write a module that workers can import, and import it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    names = []

    def make(source, name=None):
        names.append(name or f"user_{uuid.uuid4().hex[:8]}")
        (tmp_path / f"{names[-1]}.py").write_text(textwrap.dedent(source))
        invalidate_caches()
        return import_module(names[-1])

    yield make
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def cell(monkeypatch):
    """Run source in a `__main__` that has no file, as a notebook's has not."""
    main = type(sys)("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)
    if "dill" in sys.modules:
        monkeypatch.setattr(sys.modules["dill"]._dill, "_main_module", main)

    def run(source):
        exec(compile(textwrap.dedent(source), "<cell>", "exec"), vars(main))
        return main

    return run


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    """The library, with a cache of this test's own."""
    module = pytest.importorskip("datasets")
    monkeypatch.setattr(module.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(os, "environ", os.environ)  # `map` with workers puts a copy in its place
    module.utils.logging.disable_progress_bar()
    return module
