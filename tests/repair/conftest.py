import pytest

from tests.repair.harness import SharedKernel


@pytest.fixture(scope="module")
def running_kernels():
    """Holds the kernel of a file's tests, once one of them has asked for it."""
    kernels = []
    yield kernels
    for kernel in kernels:
        kernel.close()


@pytest.fixture
def kernel(request, running_kernels, tmp_path_factory):
    """A kernel with an empty namespace and folder. One in which a test has failed is not used again."""
    shared = running_kernels.pop() if running_kernels else SharedKernel(tmp_path_factory.mktemp("kernel"))
    failures = request.session.testsfailed
    yield shared
    if request.session.testsfailed == failures:
        shared.reset()
        running_kernels.append(shared)
    else:
        shared.close()
