"""What a DataLoader hands to its workers, with the real ones as the judge."""

import gc
import multiprocessing
import random
import sys
import threading
import weakref

import pytest

from ipython_pickleviz import PickleCheckError, check, watch
from tests.support.findings import gist, only

torch = pytest.importorskip("torch")
items = pytest.importorskip("tests.boundaries.items")
DataLoader, Rows = torch.utils.data.DataLoader, items.Rows


def loader_of(dataset, method="spawn", **options):
    return DataLoader(dataset, num_workers=1, multiprocessing_context=method, **options)


def stateful(*arguments, **options):
    return pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader(*arguments, **options)


def test_all_that_crosses_is_judged_and_nothing_else(monkeypatch):
    noise = []
    monkeypatch.setattr(sys, "unraisablehook", noise.append)
    dataset, stays = Rows(lock=threading.Lock()), (n for n in range(6))
    loader = loader_of(dataset, sampler=stays, collate_fn=lambda rows: rows, worker_init_fn=lambda _: None)
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True):
        iter(loader)
    assert gist(stopped.value.report, "argument", "path") == {
        ("dataset", "dataset.lock"),
        ("collate_fn", "loader.collate_fn"),
        ("worker_init_fn", "loader.worker_init_fn"),
    }
    del stopped
    gc.collect()
    assert (multiprocessing.active_children(), noise, next(stays)) == ([], [], 0)


def test_keep_going_lets_the_real_error_through():
    loader = loader_of(Rows(lock=threading.Lock()))
    with pytest.raises(TypeError, match="cannot pickle"), watch(keep_going=True, quiet=True) as watched:
        iter(loader)
    assert gist(watched.report) == {("concurrency", "loader.dataset.lock")}


def test_under_fork_it_runs_with_a_warning_about_other_start_methods():
    loader = loader_of(Rows(), "fork", collate_fn=lambda rows: rows[0])
    with watch() as watched:
        assert list(loader) == list(range(6))
    assert watched.ok
    assert [(each.rule, each.severity, each.elsewhere) for each in watched.findings] == [("lambda", "warning", True)]
    with pytest.raises(PickleCheckError), watch("spawn", quiet=True):
        list(loader)


def test_without_workers_nothing_crosses():
    with watch() as watched:
        assert len(list(DataLoader(Rows(lock=threading.Lock())))) == 6
    assert (watched.findings, [crossing.action for crossing in watched.report.crossings]) == ([], ["none"])


def test_a_loader_that_is_only_built_is_judged_as_it_is_at_the_end():
    class Subclass(DataLoader):
        pass

    dataset = Rows(first=threading.Lock())
    with watch(quiet=True) as watched:
        Subclass(dataset, num_workers=2, multiprocessing_context="spawn")
        del dataset.first
        dataset.second = threading.Lock()
    assert gist(watched.report, "path", "severity") == {("dataset.second", "error")}
    assert any("send back" in item.reason for item in watched.report.unchecked)


def test_a_framework_that_wraps_the_error():
    def fit(dataset):
        try:
            list(loader_of(dataset))
        except Exception as error:
            raise RuntimeError("training failed") from error

    rows = Rows(lock=threading.Lock())
    with pytest.raises(PickleCheckError, match=r"rows\.lock"), watch(quiet=True):
        fit(rows)


def test_many_epochs_are_one_crossing_until_the_dataset_changes():
    dataset = Rows()
    loader = loader_of(dataset, "fork")
    with watch() as watched:
        for _ in range(5):
            list(loader)
        assert [crossing.times for crossing in watched.report.crossings] == [5]
        dataset.lock = threading.Lock()
        list(loader)
    assert [finding.path for finding in watched.findings] == ["dataset.lock"]


def test_a_stateful_loader_is_judged_when_its_state_is_asked_for():
    loader = stateful(Rows(lock=threading.Lock()), num_workers=1, multiprocessing_context="spawn")
    with pytest.raises(PickleCheckError, match=r"loader\.dataset\.lock"), watch(quiet=True):
        loader.state_dict()


def test_a_lambda_inside_a_datapipe_passes():
    pytest.importorskip("dill")
    pipe = torch.utils.data.datapipes.iter.IterableWrapper([1, 2])
    pipe = pipe.map(lambda n: n + 1)
    assert check(loader_of(pipe)).ok


def spawn_context():
    return multiprocessing.get_context("spawn")


VERDICTS = {
    "tensors and shared values": (
        None,
        lambda: Rows(t=torch.ones(3), p=torch.nn.Linear(1, 1), v=spawn_context().Value("i")),
    ),
    "sparse": (None if torch.__version__ >= "2.1" else "unknown", lambda: Rows(s=torch.eye(2).to_sparse())),
    "non-leaf": ("tensor-graph", lambda: Rows(t=torch.ones(3, requires_grad=True) * 2)),
    "generator": ("torch-generator", lambda: Rows(rng=torch.Generator())),
    "temporary": ("temporary-tensor", lambda: items.Cloning(weights=torch.ones(3))),
    "scripted": ("compiled-model", lambda: Rows(model=torch.jit.script(torch.nn.Linear(1, 1)))),
}


@pytest.mark.parametrize("name", VERDICTS)
@pytest.mark.slow
def test_the_verdict_is_that_of_a_real_spawned_worker(name):
    rule, make = VERDICTS[name]
    loader = loader_of(make(), timeout=120)
    found = {finding.rule for finding in check(loader).findings}
    try:
        arrived = len(list(loader)) == 6
    except Exception:
        arrived = False
    assert (found, arrived) == ({rule} - {None}, rule is None)


def test_an_attribute_of_a_tensor_stays_behind_on_the_way_to_a_worker():
    tensor = torch.ones(2)
    tensor.lock = threading.Lock()
    assert check(tensor).ok
    assert not check(tensor, "pickle").ok


def test_a_fork_server_takes_only_so_many_tensors():
    rows = Rows(each=[torch.ones(1) for _ in range(300)])
    assert gist(check(rows, "forkserver")) == {("too-many-tensors", "rows.each")}
    assert check(Rows(each=list(torch.ones(300))), "forkserver").ok


@pytest.mark.parametrize("target", ["spawn", "fork", "pickle"])
def test_a_tensor_is_sized_and_stays_where_it_is(target, isolation):
    array = pytest.importorskip("numpy").zeros(1_000_000, "float32")
    rows = Rows(tensor=torch.from_numpy(array), array=array[:1000].copy())
    report = check(rows, target)
    array[0] = 1
    assert (report.ok, rows.tensor.is_shared(), rows.tensor[0]) == (True, False, 1)
    assert 4_004_000 <= report.crossings[0].size < 4_006_000


def test_a_module_is_entered_by_the_names_of_its_parts():
    model = torch.nn.Sequential(torch.nn.Linear(1, 1))
    model[0].register_forward_hook(lambda *_: None)
    model.add_module("head", torch.nn.Linear(1, 1))
    model.head.lock = threading.Lock()
    paths = [finding.path for finding in check(model).findings]
    assert "model.head.lock" in paths
    assert len([eval(path, {"model": model}) for path in paths]) == 2


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_a_seeded_run_gives_identical_batches(method, isolation):
    def run():
        torch.manual_seed(0)
        random.seed(0)
        loader = loader_of(items.Noisy(rng=random.Random(1)), method, batch_size=2, shuffle=True)
        return [batch.tolist() for batch in loader], torch.rand(1).item(), random.random()

    plain = run()
    with watch():
        assert run() == plain


def test_hooks_are_removed_and_nothing_is_kept():
    before = DataLoader.__init__, multiprocessing.process.BaseProcess.start
    with watch() as watched:
        loader = loader_of(Rows(), "fork")
        list(loader)
        reference = weakref.ref(loader.dataset)
    del loader
    gc.collect()
    assert (DataLoader.__init__, multiprocessing.process.BaseProcess.start) == before
    assert (reference(), watched.ok) == (None, True)


def test_a_missing_private_name_costs_the_check_and_not_the_call(monkeypatch):
    monkeypatch.delattr(torch.utils.data.dataloader._MultiProcessingDataLoaderIter, "_try_get_data")
    with watch(quiet=True) as watched:
        assert len(list(DataLoader(Rows()))) == 6
    assert not watched.ok
    assert "could not be checked with this version" in watched.report.unchecked[0].reason


def test_a_tokenizer_with_a_python_part():
    tokenizers = pytest.importorskip("tokenizers")
    rows = Rows(tokenizer=tokenizers.Tokenizer(tokenizers.models.BPE()))
    assert check(rows).ok
    if not hasattr(tokenizers.pre_tokenizers.PreTokenizer, "custom"):
        pytest.skip("tokenizers 1.0 takes no Python parts")
    rows.tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.PreTokenizer.custom(Rows())
    assert (only(check(rows)).rule, only(check(rows)).path) == ("tokenizer", "rows.tokenizer")
