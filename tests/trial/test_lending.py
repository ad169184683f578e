"""A check in this process sizes large arrays and tensors, and copies them only for code that might write to them."""

import tracemalloc

import pytest

from ipython_pickleviz import check

numpy = pytest.importorskip("numpy")
SOURCE = """
    class Plain:
        def __init__(self, data):
            self.data = data
    class Reads(Plain):
        def __setstate__(self, state):
            assert state["data"][-1] == 1
            vars(self).update(state)
    class Writes(Plain):
        def __setstate__(self, state):
            state["data"] *= 2
    class WritesThroughTorch(Plain):
        def __setstate__(self, state):
            self.scale(state["data"])
        def scale(self, data):
            import torch
            torch.as_tensor(data).mul_(2)
    class Rebuilt(Plain):
        def __init__(self, data, again=False):
            self.data = data
            data += again
        def __reduce__(self):
            return Rebuilt, (self.data, True)
"""


@pytest.fixture
def module(make_module, monkeypatch):
    monkeypatch.setenv("PICKLECHECK_IN_PROCESS", "1")
    return make_module(SOURCE)


@pytest.mark.parametrize("name", ["Plain", "Reads"])
def test_an_array_is_not_copied(module, name):
    holder = getattr(module, name)(numpy.ones(100_000_000, "uint8"))
    tracemalloc.start()
    try:
        report = check(holder)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (report.ok, report.unchecked) == (True, [])
    assert report.crossings[0].size == pytest.approx(100_000_000, rel=0.01)
    assert peak < 20_000_000


def test_a_tensor_is_not_copied(module, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.UntypedStorage, "clone", None)
    holder = module.Plain([torch.ones(100_000), torch.nn.Linear(200, 200)])
    report = check(holder)
    assert (report.ok, report.findings, report.unchecked) == (True, [], [])
    assert not holder.data[0].is_shared()


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("name", ["Writes", "WritesThroughTorch", "Rebuilt"])
def test_code_that_writes_gets_a_copy(module, name, library):
    if name == "WritesThroughTorch":
        pytest.importorskip("torch")
    holder = getattr(module, name)(pytest.importorskip(library).ones(100_000))
    report = check(holder)
    assert (report.ok, report.findings) == (True, [])
    assert holder.data.max() == 1
