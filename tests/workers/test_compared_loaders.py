"""What the comparison makes of loaders, with a throwaway copy and without. Forked workers keep these quick."""

import logging
import multiprocessing
import os
import random
import sqlite3

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from ipython_pickleviz import check


@pytest.fixture(params=[pytest.param("in a copy", marks=pytest.mark.slow), "without fork"], autouse=True)
def has_copy(request, monkeypatch):
    if request.param == "without fork":
        monkeypatch.setenv("PICKLECHECK_IN_PROCESS", "1")
    return request.param == "in a copy"


def compared(dataset, **options):
    """The outcome, and its words."""
    options = {"batch_size": 2, "num_workers": 2, "multiprocessing_context": "fork", **options}
    report = check(DataLoader(dataset, **options), compare=8, ignore=["shared-handle"]).to_dict()
    for finding in report["findings"]:
        if finding["rule"] == "different-data":
            return "different", finding["message"]
    return report["comparison"], report["compared"]


class Rows:
    def __init__(self, fetch, **attributes):
        self.fetch = fetch
        vars(self).update(attributes)

    def __len__(self):
        return 12

    def __getitem__(self, at):
        return self.fetch(self, at)


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items(get_worker_info()))


def count_on(rows, at):
    rows.count += 1
    return at + rows.count


def seed_own(_worker):
    info = get_worker_info()
    info.dataset.rng = np.random.default_rng(info.seed)


def test_augmentation_is_the_same_and_no_random_state_moves():
    rows = Rows(lambda _, at: (at, random.random(), np.random.rand(), torch.rand(2)))
    generator = torch.Generator().manual_seed(3)

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = states(), generator.get_state().tolist()
    outcome, words = compared(rows, shuffle=True, generator=generator)
    assert (outcome, "2 workers started by fork gave the same first 8 items" in words) == ("verified", True)
    assert (states(), generator.get_state().tolist()) == before


class LongRows(Rows):
    def __len__(self):
        return 101


def test_the_middle_and_the_end_of_a_loader_that_goes_in_order_are_compared():
    outcome, words = compared(LongRows(lambda _, at: at == 100 and multiprocessing.current_process().daemon))
    assert (outcome, "`item 100` has another value" in words) == ("different", True)
    assert "first 8 items, and 4 from further on," in compared(LongRows(lambda _, at: at), drop_last=True)[1]


def test_a_counter_that_each_worker_copies_is_named_and_put_back():
    rows = Rows(count_on, count=0)
    outcome, words = compared(rows)
    assert (outcome, rows.count) == ("different", 0)
    assert "`item 2` has another value" in words
    assert "its own copy of `count`" in words
    assert "hash" not in words


def test_a_generator_is_a_difference_unless_each_worker_seeds_it():
    rows = Rows(lambda rows, at: at + rows.rng.random(), rng=np.random.default_rng(0))
    outcome, words = compared(rows)
    assert (outcome, "its own copy of `rng`" in words) == ("different", True)
    assert compared(rows, worker_init_fn=seed_own)[0] == "verified"
    assert rows.rng.random() == np.random.default_rng(0).random()


def test_a_file_keeps_its_position_and_a_lazy_handle_stays_closed(tmp_path):
    (path := tmp_path / "rows.bin").write_bytes(bytes(range(12)))

    def read(rows, at):
        if rows.file is None:
            rows.file = path.open("rb")
        rows.file.seek(at)
        return rows.file.read(1)[0]

    lazy = Rows(read, file=None)
    assert (compared(lazy)[0], lazy.file) == ("verified", None)
    with path.open("rb") as file:
        file.read(3)
        assert compared(Rows(read, file=file), num_workers=1)[0] == "verified"
        assert file.read() == bytes(range(3, 12))


def test_rows_that_fetching_changes_are_left_alone(has_copy):
    def normalise(rows, at):
        rows.table[at] -= 1
        return rows.table[at].copy()

    def label(rows, at):
        return rows.records[at].pop("label")

    rows = Rows(normalise, table=np.ones((12, 2)))
    records = Rows(label, records=[{"label": at} for at in range(100)])
    for dataset, name in ((rows, "table"), (records, "records")):
        outcome, words = compared(dataset)
        assert outcome == ("verified" if has_copy else "same state")
        assert has_copy or f"fetching changes `{name}`" in words
    assert (rows.table.min(), records.records[0]) == (1, {"label": 0})


def test_nothing_is_written_twice(tmp_path):
    def log(rows, at):
        os.close(os.open(rows.path, os.O_CREAT | os.O_WRONLY))
        return at

    def insert(rows, at):
        rows.db.execute("insert into seen values (?)", (at,))
        return at

    outcome, words = compared(Rows(log, path=tmp_path / "log"))
    assert (outcome, "tried to write to a file" in words, list(tmp_path.iterdir())) == ("same state", True, [])
    db = sqlite3.connect(":memory:")
    db.execute("create table seen (at)")
    compared(Rows(insert, db=db))
    assert db.execute("select count(*) from seen").fetchone() == (0,)
    db.execute("insert into seen values (1)")


def part_of(numbers, info):
    return numbers if info is None else numbers[info.id :: info.num_workers]


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        (lambda info: part_of(range(7), info), "verified"),
        (lambda info: (n + random.random() for n in part_of(range(1000), info)), "verified"),
        (lambda _: range(1000), "different"),
        (lambda _: [5], "different"),
        (lambda _: ((n, random.random()) for n in range(1000)), "different"),
        (lambda _: iter(random.random, None), "verified"),
        (lambda _: random.sample(range(20), 20), "different"),
        (lambda _: random.sample(range(10**6), 1000), "same state"),
        (lambda info: part_of(random.sample(range(12), 12), info), "different"),
        (lambda info: range(11) if info is None else range(5 * info.id, 5 * info.id + 5), "different"),
    ],
    ids=[
        "split",
        "split and augmented",
        "twice",
        "one item twice",
        "twice and augmented",
        "endless noise",
        "twice and shuffled",
        "long and shuffled",
        "shuffled before the split",
        "loses the rest",
    ],
)
@pytest.mark.slow
def test_streams(items, expected):
    outcome, words = compared(Stream(items))
    assert outcome == expected, words


def test_an_item_may_say_which_worker_made_it():
    def tagged(_, at):
        info = get_worker_info()
        return at, os.getpid(), -1 if info is None else info.id

    outcome, words = compared(Rows(tagged), collate_fn=list)
    assert (outcome, "in each worker's place" in words) == ("verified", True)


def test_what_differs_by_itself_proves_nothing():
    outcome, words = compared(Rows(lambda _, at: {"at": at, "id": os.urandom(8)}))
    assert (outcome, "`item 0['id']`" in words, "would differ between two runs" in words) == ("same state", True, True)


class Resumed:
    """A sampler that goes on from where it was."""

    def __init__(self):
        self._left = (at for at in range(12))

    def __iter__(self):
        return self._left


def test_a_sampler_that_goes_on_loses_no_index(has_copy):
    sampler = Resumed()
    assert compared(Rows(lambda _, at: at), sampler=sampler)[0] == ("verified" if has_copy else "same state")
    assert list(sampler) == list(range(12))


def test_workers_that_read_on_in_one_file_are_seen_although_it_cannot_be_put_back(tmp_path):
    (path := tmp_path / "rows.csv").write_text("x\n" + "".join(f"{n}\n" for n in range(12)))
    with path.open() as file:
        next(file)
        assert compared(Rows(lambda rows, _: int(rows.file.readline()), file=file))[0] == "different"
        assert next(file) == "0\n"


class Shuffling:
    def __init__(self):
        self.order = np.arange(12)

    def __iter__(self):
        np.random.shuffle(self.order)
        return iter(self.order.tolist())


def test_what_is_shuffled_in_place_is_put_back_and_nothing_is_logged(tmp_path):
    def logged(_, at):
        logger.warning("item")
        return at

    logger, sampler, numbers = logging.Logger("rows"), Shuffling(), np.arange(6)
    logger.addHandler(handler := logging.FileHandler(tmp_path / "log"))
    assert compared(Rows(logged), sampler=sampler)[0] == "verified"
    handler.close()
    assert (sampler.order.tolist(), (tmp_path / "log").read_text()) == (list(range(12)), "")

    def items(info):
        if info is None:
            np.random.shuffle(numbers)
        return part_of(numbers, info)

    compared(Stream(items))
    assert numbers.tolist() == list(range(6))
