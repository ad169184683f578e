"""`batches` on the loops that people write."""

import contextlib
import itertools
import queue
import random
import sys
import threading

import pytest
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

import ipython_pickleviz as pv
from ipython_pickleviz.boundaries.torch import watching
from ipython_pickleviz.session.options import Settings
from ipython_pickleviz.session.run import Run
from tests.workers.loaders import loader_of


class Rows(Dataset):
    def __init__(self, first=0, count=10_000):
        self.first, self.count = first, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.first + index


def plain(first=0, count=10_000):
    return DataLoader(Rows(first, count), batch_size=None)


def shortened(program, batches=2):
    """What the program has got, and what the report says that it has left out."""
    got = []
    with pv.watch(batches=batches, quiet=True) as watch:
        program(got.append)
    assert watch.ok
    assert [finding.rule for finding in watch.findings if not finding.elsewhere] == []
    [note] = [item.reason for item in watch.report.unchecked if "--batches" in item.reason]
    return got, note


def epochs(take):
    train, validation = plain(), plain(100)
    for _ in range(100):
        for batch in train:
            take(batch)
        for batch in validation:
            take(batch)


def looks_first(take):
    train = plain()
    next(iter(train))
    next(iter(train))
    for _ in range(100):
        for batch in train:
            take(batch)


def only_looks(take):
    train = plain()
    while True:
        take(next(iter(train)))


def makes_iterators_to_spare(take):
    train = plain()
    while True:
        *_, batches = (iter(train) for _ in range(3))
        take(next(batches))


def restarts(take):
    train = plain()
    batches = iter(train)
    while True:
        try:
            take(next(batches))
        except StopIteration:
            batches = iter(train)


def never_restarts(take):
    batches = iter(plain())
    for _ in range(5000):
        take(next(batches))


def asks_in_a_generator(take):
    batches = iter(plain())
    for batch in (next(batches) for _ in range(5000)):
        take(batch)


def exits_on_any_error(take):
    try:
        never_restarts(take)
    except Exception:
        sys.exit(1)


def keeps_asking(take):
    batches = iter(plain())
    while True:
        if (batch := next(batches, None)) is not None:
            take(batch)


def cycles(take):
    for batch in itertools.cycle(plain()):
        take(batch)


def cycles_few_through_a_generator(take):
    for batch in itertools.cycle(batch for batch in plain(count=1)):
        take(batch)


def cycles_beside_another(take):
    few, many = plain(), plain(100)
    for _ in range(100):
        for _, batch in zip(itertools.cycle(few), many):
            take(batch)


def builds_loaders_anew(take):
    datasets = Rows(), Rows(100)
    for _ in range(100):
        for dataset in datasets:
            for batch in DataLoader(dataset, batch_size=None):
                take(batch)


def builds_datasets_anew(take):
    for epoch in range(100):
        for batch in plain(100 * epoch):
            take(batch)


def has_many_loaders(take):
    for loader in [plain(100 * number) for number in range(3)]:
        take(sum(loader))


def divides_by_the_length(take):
    train = plain()
    for step, _ in enumerate(train):
        take((step % (len(train) // 10), len(train)))


def catches_exceptions(take):
    train = plain()
    while True:
        try:
            take(list(train))
        except Exception:
            take("caught")


def catches_everything(take):
    train = plain()
    try:
        while True:
            try:
                take(list(train))
            except:  # noqa: E722
                take("caught")
    finally:
        take("cleaned up")


def has_no_loader(take):
    take("all")


@pytest.mark.parametrize(
    ("program", "expected", "said"),
    [
        (epochs, [0, 1, 100, 101] * 2, "when `train` began its third pass; later batches and calls were not checked"),
        (looks_first, [0, 1] * 2, "third pass"),
        (only_looks, [0, 0], "third pass"),
        (makes_iterators_to_spare, [0, 0], "third pass"),
        (restarts, [0, 1] * 2, "third pass"),
        (never_restarts, [0, 1], f"test_batches.py:{never_restarts.__code__.co_firstlineno + 3}, when it asked"),
        (asks_in_a_generator, [0, 1], "asked for a further batch"),
        (exits_on_any_error, [0, 1], "asked for a further batch"),
        (keeps_asking, [0, 1], "kept asking"),
        (cycles, [0, 1, 2, 3], "itertools.cycle"),
        (cycles_few_through_a_generator, [0], "itertools.cycle"),
        (cycles_beside_another, [100, 101] * 2, "third pass"),
        (builds_loaders_anew, [0, 1, 100, 101] * 2, "third pass"),
        (builds_datasets_anew, [0, 1, 100, 101], "third pass"),
        (has_many_loaders, [1, 201, 401], "ended passes after 2 batches"),
        (divides_by_the_length, [(0, 10_000), (1, 10_000)], "ended passes after 2 batches"),
        (catches_exceptions, [[0, 1]] * 2, "third pass"),
        (catches_everything, [[0, 1], [0, 1], "caught", "cleaned up"], "third pass"),
        (has_no_loader, ["all"], "no DataLoader was iterated"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
@pytest.mark.slow
def test_a_loop_is_cut_short(program, expected, said):
    tracer = sys.gettrace()
    got, note = shortened(program)
    assert got == expected
    assert said in note
    assert sys.gettrace() is tracer


def test_a_thread_that_fetches_ahead_ends_the_program_that_waits_for_it():
    def program(take):
        train, ready = plain(), queue.Queue()

        def fetch():
            with contextlib.suppress(SystemExit):  # Python does the same, but pytest would warn of it.
                while True:
                    for batch in train:
                        ready.put(batch)

        threading.Thread(target=fetch).start()
        while True:
            take(ready.get())

    assert "third pass" in shortened(program)[1]


def test_a_loader_of_the_first_rank_alone_does_not_end_it_before_the_others(monkeypatch):
    monkeypatch.setenv("RANK", "0"), monkeypatch.setenv("WORLD_SIZE", "2")

    def program(take):
        rows, validation = Rows(), plain(100)
        train = DataLoader(rows, batch_size=None, sampler=DistributedSampler(rows, 2, 0, shuffle=False))
        while True:
            for batch in train:
                take((batch, sum(validation)))

    assert shortened(program)[0] == [(0, 201), (2, 201)] * 2


def test_the_programs_own_errors_are_not_hidden():
    with pytest.raises(AssertionError), pv.watch(batches=2, quiet=True) as watch:
        assert len(list(plain())) == 10_000
    assert "may be why the program has failed" in watch.report.unchecked[-1].reason
    batches = iter(plain(count=1))
    with pytest.raises(StopIteration), pv.watch(batches=2, quiet=True):
        next(batches), next(batches)


@pytest.mark.parametrize("batches", [0, -1, 1.5, True, "3"])
def test_a_bad_number(batches):
    with pytest.raises(ValueError, match="batches must be"):
        pv.watch(batches=batches)


class Endless(IterableDataset):
    """Each worker draws labels of its own, of which the first few are equal, as they may be by chance."""

    def __iter__(self):
        yield from (0, 1, 0, 1)
        while True:
            yield random.randrange(10**6)


class Split(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        return iter(range(worker.id, 10**9, worker.num_workers))


class Unsplit(IterableDataset):
    def __iter__(self):
        return iter(range(10**9))


class SameNoise(Rows):
    def __init__(self):
        super().__init__()
        self.generator = torch.Generator()

    def __getitem__(self, index):
        return torch.rand(1, generator=self.generator)


class Scaled(Rows):
    epoch = 0

    def __getitem__(self, index):
        return index * self.epoch


@pytest.mark.parametrize(
    ("dataset", "options", "rules"),
    [
        (Endless, {"batch_size": 1}, []),
        (Split, {"persistent_workers": True}, []),
        (Rows, {"persistent_workers": True, "kind": StatefulDataLoader}, []),
        (Unsplit, {}, ["repeated-stream"]),
        (SameNoise, {}, ["repeated-random"]),
        (Scaled, {"persistent_workers": True}, ["stale-workers"]),
    ],
)
@pytest.mark.slow
def test_one_batch_gives_the_verdict_on_running_workers(dataset, options, rules):
    loader, counts = loader_of(dataset(), **options), []
    with pv.watch(batches=1, quiet=True) as watch:
        for epoch in range(100):
            if dataset is Scaled:
                loader.dataset.epoch = epoch
            counts.append(sum(1 for _ in loader))
    assert counts == [1, 1]
    assert [finding.rule for finding in watch.findings if not finding.elsewhere] == rules
    assert "2 workers in 2 epochs" in watch.to_dict()["watched"]
    assert not watch.to_dict()["remarks"]


class OwnOrder(IterableDataset):
    """It could be endless, for all that its first items and its code show."""

    def __iter__(self):
        swap = get_worker_info().id
        yield from (number ^ swap for number in range(200))


def test_what_is_seen_in_the_middle_of_an_epoch_can_be_withdrawn(monkeypatch):
    monkeypatch.setattr(watching, "_SECONDS_TO_FIRST_LOOK", 0)
    run, remarks = Run(Settings(), dict), []
    run.follower = lambda run: remarks.extend(run.report_so_far().to_dict()["remarks"])
    run.start()
    try:
        list(loader_of(OwnOrder(), batch_size=20))
    finally:
        run.finish()
    assert "sent some of the same items" in remarks[0]
    assert [finding.rule for finding in run.report().findings if not finding.elsewhere] == ["repeated-stream"]
    assert not run.report().to_dict()["remarks"]
