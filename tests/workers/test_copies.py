"""Each worker has its own copy of the dataset: what goes wrong, and what only looks as if it did."""

import fractions
import functools
import itertools
import random
import types

import numpy as np
import pytest
import torch
from torch.utils.data import Dataset, IterableDataset, Subset, get_worker_info

import ipython_pickleviz as pv
from tests.support.findings import gist, only
from tests.workers.loaders import METHODS, QUICKEST, loader_of, needs_fork, watched

CROPS = random.Random(7)
SETTINGS = {"size": 64, "step": 0}


class Rows(Dataset):
    """`fetch` is given the dataset and the index."""

    def __init__(self, fetch, length=8, **attributes):
        vars(self).update(attributes, fetch=fetch, length=length)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.fetch(self, index)


class Stream(IterableDataset):
    def __init__(self, items, **attributes):
        vars(self).update(attributes, items=items)

    def __iter__(self):
        return iter(self.items(self))


def share(items):
    info = get_worker_info()
    return itertools.islice(items, info.id, None, info.num_workers)


def buffered(items, size):
    buffer = []
    for item in items:
        buffer.append(item)
        if len(buffer) == size:
            yield buffer.pop(random.randrange(size))
    random.shuffle(buffer)
    yield from buffer


def spot(number, library):
    mask = library.zeros((200, 200))
    mask[7, 2 * number + 1] = 1
    return mask.T


def twelve(stream):
    return range(12)


def is_quiet(report):
    return report.ok and not gist(report) and not report.to_dict()["remarks"]


# Streams


@pytest.mark.parametrize("method", METHODS)
def test_a_stream_that_each_worker_yields_whole(method, monkeypatch):
    if method != "fork":
        monkeypatch.setenv("PICKLECHECK_IN_PROCESS", "1")
    report = watched(Stream(twelve), method=method, batch_size=3)
    finding = only(report)
    assert (finding.rule, finding.severity, finding.path) == ("repeated-stream", "warning", "dataset")
    assert report.ok
    assert "✓" not in report.to_text()
    first, second = finding.lanes
    assert [batch.items for batch in first.batches] == ["0-2", "3-5", "6-8", "9-11"]
    assert [batch.repeat for batch in first.batches] == [batch.repeat for batch in second.batches] == [0, 1, 2, 3]
    assert report.graph.nodes[finding.node].status == "warning"


@needs_fork
@pytest.mark.parametrize(
    "items",
    [
        pytest.param(lambda _: buffered(range(12), 4), id="a small shuffle buffer"),
        pytest.param(lambda _: buffered(map(str, range(6000)), 2000), id="a large shuffle buffer"),
        pytest.param(lambda _: ((torch.rand(3), name) for name in "abcdefgh"), id="augmented"),
        pytest.param(
            lambda _: ((torch.rand(3), label) for label in [3, 1, 4, 1, 5, 9, 2]), id="augmented, with labels"
        ),
        pytest.param(lambda _: share(buffered(range(200), 200)), id="shuffled, then split"),
        pytest.param(lambda _: ({"x": np.full((40, 40), n)} for n in range(9)), id="arrays"),
        pytest.param(lambda _: map(Noise, range(9)), id="objects of the user's"),
    ],
)
def test_a_repeated_stream_in_disguise(items):
    assert only(watched(Stream(items), batch_size=4, collate_fn=len)).rule == "repeated-stream"


@needs_fork
@pytest.mark.parametrize(
    "items",
    [
        pytest.param(lambda _: share(range(12)), id="split"),
        pytest.param(lambda _: buffered(share(range(3000)), 100), id="split, then shuffled"),
        pytest.param(lambda _: share(n // 2 % 2 for n in range(40)), id="split, with few values"),
        pytest.param(lambda _: [0] * 12, id="equal by nature"),
        pytest.param(lambda _: (random.randrange(700) for _ in range(500)), id="drawn with replacement"),
        pytest.param(lambda _: (torch.rand(2) for _ in range(9)), id="random"),
        pytest.param(lambda _: ((spot(n, torch), n // 2) for n in share(range(40))), id="sparse tensors"),
        pytest.param(lambda _: ((spot(n, np), n // 2) for n in share(range(40))), id="sparse arrays"),
    ],
)
def test_streams_that_are_right(items):
    assert is_quiet(watched(Stream(items), epochs=2, batch_size=4))


@needs_fork
def test_an_endless_stream_is_reported_only_if_its_workers_are_in_step():
    def first_batches(items):
        loader = loader_of(Stream(items), batch_size=20)
        with pv.watch(quiet=True) as watch:
            list(itertools.islice(loader, 8))
        return gist(watch.report, "rule")

    def reshuffled(_):
        while True:
            yield from random.sample(range(60), 60)

    assert first_batches(lambda _: itertools.count()) == {("repeated-stream",)}
    assert first_batches(reshuffled) == set()


@needs_fork
def test_a_shuffled_stream_that_the_program_leaves_early():
    def endless(_):
        while True:
            yield from random.sample(range(900), 900)

    def report_on(items):
        with pv.watch(quiet=True) as watch:
            list(itertools.islice(loader_of(Stream(items), batch_size=50), 16))
        return watch.report

    assert only(report_on(lambda _: buffered(range(10**6), 500))).rule == "repeated-stream"
    saved = report_on(endless).to_dict()
    assert "right only if the stream is endless" in saved["remarks"][0]
    assert "no repeats" not in saved["watched"]


@needs_fork
@pytest.mark.parametrize(
    "items",
    [lambda _: random.sample(range(1000), 200), lambda _: ((torch.rand(2), level) for level in np.linspace(0, 1, 30))],
    ids=["a sample", "random items with a rising level"],
)
def test_streams_that_may_be_right_get_a_remark_and_no_fix(items):
    report = watched(Stream(items), batch_size=10)
    assert (gist(report), len(report.to_dict()["remarks"])) == (set(), 1)


@needs_fork
@pytest.mark.slow
def test_a_generator_that_orders_a_stream_which_is_split_elsewhere():
    def shuffled(stream):
        order = list(range(20))
        stream.rng.shuffle(order)
        return order

    def split(worker):
        get_worker_info().dataset.first = worker

    inner = Stream(shuffled, rng=random.Random(0))
    assert is_quiet(watched(Stream(lambda stream: share(stream.inner), inner=inner)))
    by_init_fn = Stream(lambda stream: shuffled(stream)[stream.first :: 2], rng=random.Random(0))
    assert is_quiet(watched(by_init_fn, worker_init_fn=split))


@needs_fork
def test_a_split_stream_may_mix_its_sources_alike_but_not_add_the_same_noise():
    def mixed(stream):
        sources = iter(range(100)), iter(range(100, 200))
        return share(next(sources[stream.rng.random() < 0.5]) for _ in range(40))

    def noisy(stream):
        return (number + stream.rng.random() for number in share(range(40)))

    assert is_quiet(watched(Stream(mixed, rng=random.Random(0))))
    assert gist(watched(Stream(noisy, rng=random.Random(0)))) == {("repeated-random", "dataset.rng")}


@needs_fork
def test_a_stream_that_counts_its_own_epochs():
    def items(stream):
        stream.epoch += 1
        return share(random.Random(stream.epoch).sample(range(20), 20))

    assert gist(watched(Stream(items, epoch=0), epochs=2)) == {("lost-writes", "dataset.epoch")}
    assert is_quiet(watched(Stream(items, epoch=0), epochs=2, persistent_workers=True))


@needs_fork
def test_items_that_cannot_be_compared_are_said_to_be_so():
    saved = watched(Stream(lambda _: map(fractions.Fraction, range(9))), collate_fn=len).to_dict()
    assert "cannot be compared" in saved["remarks"][0]
    assert "no repeats" not in saved["watched"]


@needs_fork
def test_workers_may_agree_on_a_shuffle_before_they_split_the_stream():
    def items(stream):
        order = list(range(20))
        stream.rng.shuffle(order)
        return share(order)

    assert is_quiet(watched(Stream(items, rng=random.Random(0))))
    assert "in every epoch" in only(watched(Stream(items, rng=random.Random(0)), epochs=2)).message


# Cursors


def by_position(rows, _):
    rows.position += 1
    return 100 + rows.position


@needs_fork
@pytest.mark.parametrize(
    ("fetch", "name", "value"),
    [
        (by_position, "position", 0),
        (lambda rows, _: next(rows.source), "source", iter(range(99))),
        (lambda rows, _: next(rows.source), "source", (n * n for n in range(99))),
        (lambda rows, _: rows.left.pop(), "left", list(range(99))),
    ],
)
def test_a_dataset_that_ignores_the_index(fetch, name, value):
    report = watched(Rows(fetch, other=0, **{name: value}))
    assert gist(report) == {("ignored-index", f"dataset.{name}")}
    marked = [node.path for node in report.graph.nodes if node.status == "warning" and node.path.endswith(name)]
    assert marked == [f"dataset.{name}"]


# Generators


class Noise:
    def __init__(self, rng):
        self.rng = rng

    def __call__(self, value):
        if isinstance(self.rng, torch.Generator):
            return torch.rand(1, generator=self.rng).item()
        return self.rng.random()


def transformed(rows, index):
    return rows.steps[0](index)


def cropped(rows, index):
    return CROPS.random()


@needs_fork
@pytest.mark.parametrize("make", [random.Random, np.random.default_rng, np.random.RandomState, torch.Generator])
def test_a_generator_of_a_transform(make):
    finding = only(watched(Rows(transformed, steps=[Noise(make())]), epochs=2))
    assert (finding.rule, finding.path, finding.exact) == ("repeated-random", "dataset.steps[0].rng", True)
    assert "in every worker, and again in every epoch" in finding.message
    assert [(lane.epoch, lane.worker) for lane in finding.lanes] == [(0, 0), (0, 1), (1, 0), (1, 1)]


@pytest.mark.parametrize("method", sorted({QUICKEST, "spawn"}))
@pytest.mark.slow
def test_a_generator_of_a_module(method):
    finding = only(watched(Rows(cropped), method=method))
    assert (finding.rule, finding.path) == ("repeated-random", "tests.workers.test_copies.CROPS")


@needs_fork
def test_a_generator_of_the_collate_function_and_one_behind_a_subset():
    dataset = Subset(Rows(transformed, steps=[Noise(random.Random(1))]), range(8))
    finding = only(watched(dataset, collate_fn=Noise(random.Random(2))))
    assert {finding.path, *finding.more_paths} == {"dataset.dataset.steps[0].rng", "loader.collate_fn.rng"}


@needs_fork
@pytest.mark.slow
def test_a_generator_that_draws_more_for_some_items_or_is_made_on_first_use():
    def uneven(rows, index):
        return sum(rows.rng.random() for _ in range(index + 1))

    def lazy(rows, index):
        if rows.rng is None:
            rows.rng = np.random.default_rng(0)
        return rows.rng.random()

    assert gist(watched(Rows(uneven, rng=random.Random(0)))) == {("repeated-random", "dataset.rng")}
    assert gist(watched(Rows(lazy, rng=None))) == {("repeated-random", "dataset.rng")}
    finding = only(watched(Rows(lazy, rng=None), epochs=2, num_workers=1))
    assert ("in every epoch. Workers make it themselves" in finding.message, finding.variable) == (True, "")
    assert is_quiet(watched(Rows(remade_by_index, rng=None), epochs=2))


@needs_fork
def test_one_worker_repeats_in_each_epoch_also_where_the_loader_is_built_anew():
    dataset = Rows(transformed, steps=[Noise(random.Random())])
    with pv.watch(quiet=True) as watch:
        for _ in range(2):
            list(loader_of(dataset, num_workers=1))
    assert "numbers in every epoch" in only(watch.report).message


def seed_from_torch(_):
    info = get_worker_info()
    info.dataset.rng = random.Random(info.seed)


def seeded_by_index(rows, index):
    rows.rng.seed(index)
    return rows.rng.random()


def remade_by_index(rows, index):
    rows.rng = np.random.default_rng(index)
    return rows.rng.random()


def seeded_alike(rows, index):
    rows.rng.seed(0)
    return index + rows.rng.random()


@needs_fork
@pytest.mark.parametrize(
    ("fetch", "options"),
    [
        (lambda rows, index: index, {}),
        (lambda rows, index: rows.rng.random(), {"worker_init_fn": seed_from_torch}),
        (seeded_by_index, {}),
        (remade_by_index, {}),
        (seeded_alike, {}),
        (lambda rows, index: random.random() + np.random.rand() + torch.rand(1).item(), {}),
        (lambda rows, index: np.random.seed(index) or np.random.rand(), {"worker_init_fn": np.random.seed}),
    ],
)
def test_generators_that_are_right(fetch, options):
    assert is_quiet(watched(Rows(fetch, rng=random.Random(0)), epochs=2, **options))


@needs_fork
@pytest.mark.parametrize(
    ("init", "where"),
    [
        (lambda worker: np.random.seed(42 + worker), "in every epoch."),
        (lambda _: np.random.seed(0), "in every worker,"),
    ],
)
def test_a_worker_init_fn_that_seeds_alike(init, where):
    finding = only(watched(Rows(lambda *_: np.random.rand()), epochs=2, worker_init_fn=init, shuffle=True))
    assert (finding.rule, finding.argument) == ("same-seeds", "worker_init_fn")
    assert f"numbers {where}" in finding.message


@needs_fork
def test_two_passes_that_the_program_seeds_alike_are_meant_to_be_alike():
    loader = loader_of(
        Rows(lambda *_: np.random.rand()), worker_init_fn=lambda _: np.random.seed(random.getrandbits(9))
    )
    with pv.watch(quiet=True) as watch:
        for _ in range(2):
            torch.manual_seed(0)
            list(loader)
    assert is_quiet(watch.report)


# Persistent workers


def sized(rows, index):
    return rows.config.size + rows.order[index] + int(rows.shared) + SETTINGS["size"] + len(rows.transform(()))


def persistent_epochs(change, epochs=2, method=QUICKEST):
    config = types.SimpleNamespace(size=64, rate=0.1)
    shared = torch.tensor(0).share_memory_()
    dataset = Rows(sized, config=config, order=list(range(500)), shared=shared, transform=list, history=[])
    loader = loader_of(dataset, method, persistent_workers=True)
    with pv.watch(quiet=True) as watch:
        for epoch in range(epochs):
            if epoch == epochs - 1:
                change(dataset)
            list(loader)
    return watch.report


@pytest.mark.parametrize("method", sorted({QUICKEST, "spawn"}))
@pytest.mark.slow
def test_persistent_workers_miss_a_change_also_after_many_epochs(method):
    finding = only(persistent_epochs(lambda rows: setattr(rows.config, "size", 128), epochs=6, method=method))
    assert (finding.rule, finding.path) == ("stale-workers", "dataset.config.size")
    assert "before epoch 5" in finding.message


@needs_fork
def test_other_changes_that_persistent_workers_miss(monkeypatch):
    assert only(persistent_epochs(lambda rows: rows.order.reverse())).path == "dataset.order"
    assert only(persistent_epochs(lambda rows: setattr(rows, "transform", tuple))).path == "dataset.transform"
    assert only(persistent_epochs(lambda _: monkeypatch.setitem(SETTINGS, "size", 1))).path.endswith("SETTINGS['size']")


@needs_fork
def test_changes_that_workers_see_or_never_read(monkeypatch):
    def change(rows):
        rows.shared.fill_(3)
        rows.history.append(0.5)
        rows.config.rate = 0.01
        monkeypatch.setitem(SETTINGS, "step", 9)
        rows[0]

    assert is_quiet(persistent_epochs(change))


# Writes


def skipping(rows, index):
    if index == 181:
        rows.skipped.append(index)
    return index


def counting(rows, index):
    rows.stats["seen"] = rows.stats.get("seen", 0) + 1
    rows.calls += 1
    return index


def caching(rows, index):
    if index not in rows.cache:
        rows.cache[index] = index * index
    return rows.cache[index]


def opening(rows, index):
    if rows.file is None:
        rows.file = open(__file__, "rb")  # noqa: SIM115
    if index % 2 not in rows.shards:
        rows.shards[index % 2] = open(__file__, "rb")  # noqa: SIM115
    rows.file.seek(index)
    rows.last = rows.file.read(1)
    rows.hits[index] += 1
    return index


@pytest.mark.parametrize("persistent", [False, True])
def test_a_write_long_after_the_first_items_is_lost(persistent):
    finding = only(watched(Rows(skipping, 200, skipped=[]), batch_size=10, persistent_workers=persistent))
    assert (finding.rule, finding.path) == ("lost-writes", "dataset.skipped")
    assert finding.message.startswith("Worker 0 wrote")


@needs_fork
def test_counters_are_lost():
    report = watched(Rows(counting, stats={"seen": 0}, calls=0))
    assert gist(report) == {("lost-writes", "dataset.calls"), ("lost-writes", "dataset.stats['seen']")}


@needs_fork
def test_a_numbering_and_a_list_whose_length_is_logged_are_no_caches():
    def fetch(rows, index):
        if index not in rows.ids:
            rows.ids[index] = len(rows.ids)
        rows.skipped.append(index)
        return index, rows.ids[index], f"{len(rows.skipped)} so far"

    report = watched(Rows(fetch, ids={}, skipped=[]), epochs=2)
    assert gist(report) == {("lost-writes", "dataset.ids"), ("lost-writes", "dataset.skipped")}


@needs_fork
def test_handles_that_are_opened_lazily_and_writes_to_shared_memory_are_right():
    hits = torch.zeros(8).share_memory_()
    assert is_quiet(watched(Rows(opening, file=None, shards={}, last=b"", hits=hits), epochs=2))
    assert hits.tolist() == [2] * 8


@needs_fork
def test_a_cache_that_each_epoch_loses_is_a_remark():
    square = functools.cache(lambda index: index * index)
    for dataset in (Rows(caching, cache={}), Rows(lambda rows, index: rows.cache(index), cache=square)):
        report = watched(dataset, epochs=2)
        assert (report.ok, gist(report)) == (True, set())
        assert "`dataset.cache` is lost after each epoch" in report.to_dict()["remarks"][0]
    assert is_quiet(watched(Rows(caching, cache={}), epochs=2, persistent_workers=True))


# The report


def test_a_tick_says_what_was_looked_at():
    report = watched(list(range(8)), epochs=2 if QUICKEST == "fork" else 1)
    assert report.to_dict()["watched"].startswith("Watched the first items of 2 workers in ")
    assert not watched(list(range(8)), num_workers=0).to_dict()["watched"]


@needs_fork
def test_a_finding_can_be_silenced_and_holds_no_values():
    loader = loader_of(Stream(lambda _: (f"secret {n}" for n in range(9))))
    with pv.watch(quiet=True) as watch:
        list(loader)
    with pv.watch(quiet=True, ignore="repeated-stream") as silenced:
        list(loader)
    assert "secret 1" not in str(watch.to_dict())
    assert (gist(silenced.report), silenced.report.silenced) == (set(), 1)


def test_a_stateful_loader():
    kind = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
    assert only(watched(Stream(twelve), kind=kind)).rule == "repeated-stream"
    assert only(watched(Rows(cropped), kind=kind, persistent_workers=True, epochs=2)).rule == "repeated-random"
