"""The way back from real workers, where a plain loader waits for ever."""

import multiprocessing
import threading

import pytest

from ipython_pickleviz import PickleCheckError, check, watch
from tests.support.findings import gist, only
from tests.support.samples import Span

torch = pytest.importorskip("torch")
items = pytest.importorskip("tests.boundaries.items")


def loader_of(dataset, method="fork", **options):
    return torch.utils.data.DataLoader(dataset, num_workers=2, multiprocessing_context=method, **options)


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_a_bad_last_item_stops_the_loader(method):
    dataset = items.BadAt(bad=5)
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True):
        list(loader_of(dataset, method, batch_size=None))
    finding = only(stopped.value.report)
    assert (finding.stage, finding.path, finding.exact) == ("return", "dataset[5]['meta']['extra']", True)
    assert multiprocessing.active_children() == []


def test_an_item_in_a_batch_is_named_by_its_index():
    dataset = items.BadAt(bad=4)
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True, keep_going=True):
        list(loader_of(dataset, batch_size=3, collate_fn=items.keep, persistent_workers=True))
    assert only(stopped.value.report).path == "dataset[4]['meta']['extra']"


def test_an_item_that_the_parent_cannot_rebuild():
    dataset = items.BadAt(bad=2, loads=True)
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True):
        list(loader_of(dataset, batch_size=None, collate_fn=items.keep))
    finding = only(stopped.value.report)
    assert (finding.rule, finding.stage, finding.type.rpartition(".")[2]) == ("fails-to-rebuild", "return", "Span")
    assert finding.path.endswith("['meta']['extra']")


@pytest.mark.parametrize("size", [None, 2])
def test_items_with_a_graph(size):
    dataset = items.Embedded(weights=torch.ones(2, requires_grad=True))
    loader = loader_of(dataset, batch_size=size)
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True):
        list(loader)
    finding = only(stopped.value.report)
    assert (finding.rule, finding.stage) == ("tensor-graph", "return")
    assert finding.path in ("dataset[0]['x']", "dataset[1]['x']")


@pytest.mark.slow
def test_an_item_of_a_stream():
    stream = items.Stream()
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True):
        list(loader_of(stream, batch_size=None))
    [finding] = (finding for finding in stopped.value.report.findings if finding.severity == "error")
    assert (finding.rule, finding.exact) == ("generator", False)
    assert finding.path.startswith("stream")
    assert finding.path.endswith("['words']")


@pytest.mark.parametrize(("index", "stage"), [(threading.Lock(), "dump"), (Span(1, 2), "load")], ids=["dump", "load"])
def test_an_index_on_its_way_out(index, stage):
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True):
        list(loader_of(items.Rows(), sampler=[0, index]))
    assert gist(stopped.value.report, "argument", "stage") == {("sampler", stage)}


def test_the_state_of_a_stateful_loader():
    module = pytest.importorskip("torchdata.stateful_dataloader")
    dataset = items.Stateful()
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True):
        list(module.StatefulDataLoader(dataset, num_workers=1, multiprocessing_context="fork"))
    finding = only(stopped.value.report)
    assert (finding.rule, finding.stage) == ("concurrency", "return")
    assert "dataset.state_dict()" in finding.path


def test_healthy_batches_are_pickled_once(tmp_path):
    with watch():
        assert len(list(loader_of(items.Marks(path=tmp_path / "marks"), collate_fn=items.keep))) == 6
    assert (tmp_path / "marks").read_text() == "x" * 6


@pytest.mark.slow
def test_errors_that_are_not_about_pickling_stay_as_they_are():
    with pytest.raises(AttributeError, match="bad"), watch():
        list(loader_of(items.BadAt()))
    with pytest.raises(RuntimeError, match="exited unexpectedly"), watch():
        list(loader_of(items.Dies()))


def test_items_are_sampled_only_on_request():
    dataset = items.BadAt(bad=3)
    loader = loader_of(dataset, batch_size=None)
    assert check(loader).findings == []
    assert "send back" in check(loader).unchecked[0].reason
    assert check(loader, sample=3).findings == []
    assert gist(check(loader, sample=4), "stage", "path") == {("return", "dataset[3]['meta']['extra']")}


def test_workers_that_outlive_the_watch_keep_working():
    loader = loader_of(items.Rows(), persistent_workers=True)
    with watch():
        first = list(loader)
    assert list(loader) == first
