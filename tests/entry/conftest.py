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
