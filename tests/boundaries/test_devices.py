"""Tensors on accelerators. They are stand-ins, which have a device and no memory."""

import multiprocessing
import sys
import types

import pytest

from ipython_pickleviz import check, watch
from ipython_pickleviz.boundaries.adapters import devices
from tests.support.findings import gist, only

torch = pytest.importorskip("torch")
Rows = pytest.importorskip("tests.boundaries.items").Rows
forks = pytest.mark.skipif(sys.platform == "win32", reason="it has no fork")


class OnDevice(torch.Tensor):
    @staticmethod
    def __new__(cls, device, length=4):
        return torch.Tensor._make_wrapper_subclass(cls, (length,), device=device, dtype=torch.float32)

    @classmethod
    def __torch_dispatch__(cls, *_, **__):
        raise AssertionError("its memory was touched")


@pytest.mark.skipif(sys.platform == "win32", reason="CUDA tensors cannot be sent there")
def test_gpu_memory_is_sized_and_never_touched(isolation):
    rows = Rows(weights=OnDevice("cuda", 1_000_000))
    report = check(rows)
    assert (report.findings, [item.path for item in report.unchecked]) == ([], ["rows.weights"])
    assert report.crossings[0].size == pytest.approx(4_000_000, rel=0.01)


@pytest.mark.parametrize("device", ["mps", "xpu"])
def test_torch_shares_no_memory_of_other_accelerators(isolation, device):
    rows = Rows(weights=OnDevice(device), model=torch.nn.Module())
    for name in "ab":
        rows.model.register_buffer(name, OnDevice(device))
    report = check(rows)
    assert gist(report) == {("accelerator-tensor", "rows.weights"), ("accelerator-tensor", "rows.model")}
    assert all(f"`{device}`" in finding.message for finding in report.findings)
    assert not report.ok
    assert check(rows, "pickle").findings == []


def test_cuda_is_not_shared_on_windows(monkeypatch):
    monkeypatch.setattr(devices, "sys", types.SimpleNamespace(platform="win32", modules=sys.modules))
    finding = only(check(Rows(weights=OnDevice("cuda"))))
    assert (finding.rule, finding.severity) == ("accelerator-tensor", "error")
    assert "On Windows" in finding.message


SOURCE = """
    import torch
    class Holds(torch.utils.data.Dataset):
        def __init__(self, weights):
            self.weights = weights
        def __len__(self):
            return 2
        def __getitem__(self, at):
            return at
    class Uses(Holds):
        def __getitem__(self, at):
            return self.weights.shape[0]
    class UsesGlobal(Holds):
        def __getitem__(self, at):
            return TABLE.shape[0]
    def task(n):
        return TABLE.shape[0]
"""


@forks
def test_a_forked_worker_may_hold_a_cuda_tensor_but_not_use_it(make_module):
    module = make_module(SOURCE)
    module.TABLE = OnDevice("cuda")
    assert check(module.Holds(OnDevice("cuda")), "fork").findings == []
    datasets = module.Uses(OnDevice("cuda")), module.UsesGlobal(None), torch.utils.data.TensorDataset(OnDevice("cuda"))
    for dataset in datasets:
        report = check(dataset, "fork")
        assert [(it.rule, it.stage, it.severity) for it in report.findings if not it.elsewhere] == [
            ("accelerator-tensor", "fork", "error")
        ]
        assert not report.ok
        assert "start them by spawn" in report.findings[0].advice


@forks
def test_the_call_itself_is_not_stopped(make_module):
    module = make_module(SOURCE)
    module.TABLE = OnDevice("cuda")
    with watch(quiet=True) as watched, multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map(module.task, [0]) == [4]
    assert (watched.findings[0].rule, watched.ok) == ("accelerator-tensor", False)
