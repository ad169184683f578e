"""Watching changes nothing that a program can see, keeps nothing alive, and leaves nothing behind."""

import gc
import random
import tempfile
import weakref

import numpy as np
import pytest
import torch
from torch.utils.data import Dataset, Subset

import ipython_pickleviz as pv
from tests.workers.loaders import QUICKEST, loader_of, needs_fork


class Augmented(Dataset):
    def __len__(self):
        return 20

    def __getitem__(self, index):
        return {
            "index": index,
            "noise": torch.rand(3, 20, 20).transpose(0, 2),
            "more": (random.random(), np.random.rand()),
        }


class Touchy:
    """Any look at it through its own code is an error."""

    def __getattr__(self, name):
        raise SystemExit(name)

    def __repr__(self):
        raise SystemExit("repr")

    __len__ = __iter__ = __eq__ = __hash__ = __bool__ = __repr__


def two_epochs(**options):
    random.seed(1), np.random.seed(1), torch.manual_seed(1)
    loader = loader_of(Subset(Subset(Augmented(), range(19, 0, -1)), range(18)), shuffle=True, batch_size=4, **options)
    batches = [batch for _ in range(2) for batch in loader]
    data = [(it["index"].tolist(), it["noise"].tolist(), [part.tolist() for part in it["more"]]) for it in batches]
    return data, random.random(), np.random.rand(), torch.rand(1).item()


@pytest.mark.parametrize("options", [{"num_workers": 0}, {}, {"persistent_workers": True}], ids=str)
def test_batches_their_order_and_random_states_are_the_same(options):
    if QUICKEST != "fork" and not options:
        pytest.skip("starting eight workers takes long, and persistent ones show the same")
    with pv.watch(quiet=True) as watch:
        checked = two_epochs(**options)
    assert checked == two_epochs(**options)
    assert watch.ok


@needs_fork
def test_no_code_of_the_users_objects_runs():
    class Holder(Augmented):
        def __getitem__(self, index):
            return self.touchy, [self.touchy], {"key": self.touchy}

    dataset = Holder()
    dataset.touchy = Touchy()
    loader = loader_of(dataset, collate_fn=len, persistent_workers=True)
    with pv.watch(quiet=True, target="fork") as watch:
        assert sum(loader) + sum(loader) == 40
    assert watch.report.to_dict()["watched"]


@needs_fork
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_unusual_values_in_items_and_attributes_are_no_trouble():
    from torch.masked import masked_tensor

    class Unusual(Augmented):
        def __getitem__(self, index):
            return self.values[index % len(self.values)], self.one

    dense = torch.eye(40)
    tensors = [dense.to_sparse(), dense.to_sparse_csr(), dense.bfloat16(), dense.cfloat().conj(), dense.bool()]
    tensors += [dense.to("meta"), torch.nested.nested_tensor([dense, dense[1:]]), masked_tensor(dense, dense > 0)]
    tensors += [torch.quantize_per_tensor(dense, 0.1, 0, torch.qint8), torch.empty(0), torch.tensor(1j)]
    tensors += [torch.ones(1).expand(900, 900), torch.nn.Parameter(dense), torch.tensor(1).to_sparse()]
    arrays = [np.zeros(300, "i4,f4"), np.ma.masked_all(300), np.array([None, {}]), np.empty(0), np.array(["a"] * 300)]
    others = [np.datetime64("2020"), 10**5000, float("nan"), "\ud800", {1.5: set(range(99)), (): None}, range(10**30)]
    for value in [*tensors, *arrays, *others]:
        dataset = Unusual()
        dataset.values, dataset.one = [value], value
        loader = loader_of(dataset, batch_size=10, num_workers=1, collate_fn=len, persistent_workers=True)
        with pv.watch(quiet=True, target="fork") as watch:
            assert sum(loader) + sum(loader) == 40
        assert not [item for item in watch.report.unchecked if "what a DataLoader's workers do" in item.reason]
        assert not [finding for finding in watch.findings if finding.stage == "run"]


@needs_fork
def test_nothing_is_kept_alive_or_left_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    dataset = Augmented()
    reference = weakref.ref(dataset)
    gc.disable()
    try:
        with pv.watch(quiet=True):
            for options in ({"num_workers": 0}, {}, {"persistent_workers": True}):
                next(iter(loader_of(dataset, **options)))
            del dataset
            assert reference() is None
    finally:
        gc.enable()
    assert not list(tmp_path.glob("picklecheck-workers-*"))


@needs_fork
def test_the_record_stops_growing(tmp_path, monkeypatch):
    def size_after(epochs):
        for _ in range(epochs):
            list(loader)
        return sum(file.stat().st_size for file in tmp_path.glob("picklecheck-workers-*/*"))

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    loader = loader_of(list(range(400)), batch_size=10, persistent_workers=True)
    with pv.watch(quiet=True):
        assert 0 < size_after(5) == size_after(10)


def test_an_earlier_checks_loader_that_is_thrown_away_is_no_part_of_this_one():
    with pv.watch(quiet=True):
        loader = loader_of(range(8), persistent_workers=True)
        list(loader)
    with pv.watch(quiet=True) as watch:
        del loader
    assert (watch.report.crossings, watch.report.unchecked) == ([], [])
