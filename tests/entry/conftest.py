import os
import subprocess
import sys
import textwrap

import pytest

from tests.support.kernel import Kernel

SETUP = """
%load_ext ipython_pickleviz
import multiprocessing, pickle, threading, types
spawn, fork = multiprocessing.get_context("spawn"), multiprocessing.get_context("fork")
job = types.SimpleNamespace(lock=threading.Lock(), rows=list(range(100)))
"""


@pytest.fixture(scope="module")
def shared_kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        yield kernel


@pytest.fixture
def kernel(shared_kernel):
    """Has the extension, and a `job` that cannot be pickled."""
    shared_kernel.ok(SETUP)
    yield shared_kernel
    shared_kernel.ok("%unload_ext ipython_pickleviz")


@pytest.fixture
def command(tmp_path):
    def run(source, *arguments, launcher=(), **environment):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        argv = [sys.executable, *launcher, "-m", "ipython_pickleviz", *arguments]
        options = {"cwd": tmp_path, "env": {**os.environ, **environment}, "timeout": 400}
        return subprocess.run(argv, capture_output=True, text=True, check=False, **options)

    return run
