import pytest

from tests.repair.harness import start


@pytest.fixture(scope="module")
def shared_kernel(tmp_path_factory):
    """One kernel for many notebooks, so that a library is imported once."""
    with start(tmp_path_factory.mktemp("shared")) as kernel:
        yield kernel
