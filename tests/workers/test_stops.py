"""A worker dies, raises, waits or runs out of something."""

import asyncio
import copy
import ctypes
import multiprocessing
import os
import queue
import re
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset, random_split

import ipython_pickleviz as pv
from tests.support.findings import gist, only
from tests.workers.loaders import METHODS, QUICKEST, failing, loader_of, needs_fork

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")


@pytest.fixture(autouse=True)
def _impatient_shutdown(monkeypatch):
    """torch would wait five seconds for each worker that hangs."""
    monkeypatch.setattr(torch.utils.data._utils, "MP_STATUS_CHECK_INTERVAL", 1.0)


class Clips(Dataset):
    """The item with this index goes through `decode`."""

    def __init__(self, decode, bad=37, length=60, **attributes):
        vars(self).update(attributes, decode=decode, bad=bad, length=length)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.decode(self) if index == self.bad else {"label": 0, "pixels": torch.zeros(3, 4, 4)}


class ClipStream(IterableDataset):
    def __init__(self, decode):
        self.clips = Clips(decode, bad=7)

    def __iter__(self):
        return (self.clips[index] for index in range(20))


def killed(_):
    os.kill(os.getpid(), signal.SIGKILL)


def exits(_):
    os._exit(3)


def crashes(_):
    ctypes.string_at(0)


def truncated(_):
    raise OSError("image file is truncated")


def ends(_):
    return next(iter(()))


def hangs(_):
    time.sleep(600)


# A worker dies


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_a_worker_that_exits_on_one_item(method, monkeypatch):
    if method != "fork":
        monkeypatch.setenv("PICKLECHECK_IN_PROCESS", "1")
    report, error = failing(Clips(exits), RuntimeError, method=method, batch_size=8, shuffle=True)
    finding = only(report)
    assert (finding.rule, finding.severity, finding.path) == ("worker-died", "error", "dataset[37]")
    assert "status 3 while it worked on item 37" in finding.message
    assert "The line on which it died is unknown" in finding.message
    assert "memory" not in finding.message + finding.advice
    assert [lane.last_item for lane in finding.lanes if lane.end == "died"] == ["item 37"]
    assert report.graph.nodes[finding.node].status == "culprit"
    assert "exited unexpectedly" in str(error)
    assert not report.ok


@posix
def test_a_killed_worker_and_its_memory():
    message = only(failing(Clips(killed), RuntimeError)[0]).message
    assert re.search(r"killed by SIGKILL .* item 37\. .*memory has run out\. It last had [\d.]+ [MG]B", message)


@posix
def test_a_crashed_worker_leaves_its_stack():
    message = only(failing(Clips(crashes), RuntimeError)[0]).message
    assert "SIGSEGV" in message
    assert re.search(r"`crashes` \(.*test_stops\.py:\d+\), called from `__getitem__`", message)


@needs_fork
def test_a_worker_that_dies_while_the_program_is_in_its_training_step():
    def train():
        for _ in loader:
            time.sleep(20)

    loader = loader_of(Clips(lambda _: time.sleep(0.5) or killed(_), bad=4))
    with pytest.raises(RuntimeError, match="killed by signal"), pv.watch(quiet=True) as watch:
        train()
    assert gist(watch.report, "rule", "severity") == {("worker-died", "error")}
    assert "item 4" in only(watch.report).message
    assert not any(item.limit for item in watch.report.unchecked)


@needs_fork
@pytest.mark.parametrize("decode", [killed, truncated])
def test_the_item_is_followed_through_subsets_to_an_expression(decode):
    whole = ConcatDataset([Clips(None, bad=None), Clips(decode)])
    dataset = Subset(random_split(whole, [120])[0], torch.arange(119, -1, -1))
    finding = only(failing(dataset, batch_size=8, shuffle=True)[0])
    assert (finding.path, finding.exact) == ("dataset.dataset.dataset.datasets[1][37]", True)
    index = int(re.search(r"item (\d+)", finding.message)[1])
    assert dataset.dataset.indices[dataset.indices[index]] == 60 + 37


@needs_fork
def test_a_dataset_that_fetches_whole_batches_gets_a_plain_list_and_no_item_is_guessed():
    class Batched(Clips):
        def __getitems__(self, indices):
            assert type(indices) is list
            return [self[index] for index in indices]

    assert "one of the items 36, 37, 38, 39" in only(failing(Batched(killed), RuntimeError, batch_size=4)[0]).message


# An exception


@pytest.mark.parametrize("workers", [0, 2])
def test_an_exception_gets_its_index_and_propagates_unchanged(workers):
    report, error = failing(Clips(truncated), OSError, num_workers=workers, batch_size=8)
    finding = only(report)
    assert (finding.rule, finding.path) == ("item-raised", "dataset[37]")
    assert finding.detail == "OSError: image file is truncated"
    with pytest.raises(OSError, match="truncated") as plain:
        list(loader_of(Clips(truncated), num_workers=workers, batch_size=8))
    assert (type(error), str(error)) == (type(plain.value), str(plain.value))


@needs_fork
@pytest.mark.parametrize("workers", [0, 1])
def test_an_exception_in_a_stream(workers):
    assert "item 7 of its stream" in only(failing(ClipStream(truncated), OSError, num_workers=workers)[0]).message


@needs_fork
@pytest.mark.slow
def test_no_item_is_blamed_where_a_shared_file_can_be_the_cause():
    with open(__file__, "rb") as file:
        report, _ = failing(Clips(lambda clips: clips.file.read() and truncated(clips), file=file), OSError)
    assert gist(report) == {("item-raised", "dataset"), ("shared-handle", "dataset.file")}
    assert "is truncated.\nThe item itself may be fine" in report.findings[0].message


@needs_fork
def test_an_exception_in_worker_init_fn():
    finding = only(failing(Clips(None), OSError, worker_init_fn=truncated)[0])
    assert "while it was starting" in finding.message
    assert "`truncated`" in finding.message


@needs_fork
def test_errors_that_the_program_handles_are_warnings():
    batches = 0
    with pv.watch(quiet=True) as watch:
        iterator = iter(loader_of(Clips(truncated)))
        for _ in range(30):
            try:
                batches += bool(next(iterator))
            except OSError:
                continue
    assert (batches, watch.ok, gist(watch.report, "rule", "severity")) == (29, True, {("item-raised", "warning")})


def test_an_item_that_fails_to_copy_something_gets_that_culprit_too():
    report, _ = failing(Clips(copy.deepcopy, guard=threading.Lock()), TypeError, num_workers=0)
    assert gist(report) == {("item-raised", "dataset[37]"), ("concurrency", "dataset.guard")}


def test_no_tick_where_the_sampler_raises():
    report, _ = failing(Clips(None), ZeroDivisionError, num_workers=0, sampler=(1 // n for n in (1, 0)))
    assert not report.ok


@needs_fork
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("item", "words"),
    [
        (
            {"label": 0, "pixels": torch.zeros(1, 4, 4)},
            "item 37, `['pixels']` is (1, 4, 4) and the other 7 are (3, 4, 4)",
        ),
        ({"label": None, "pixels": torch.zeros(3, 4, 4)}, "item 37, `['label']` is None and the other 7 are a number"),
        ({"label": 0}, "item 37, `['pixels']` is missing and the other 7 are (3, 4, 4)"),
        (None, "item 37 is None and the other 7 are of type dict"),
    ],
)
def test_the_item_and_the_field_that_cannot_be_collated(workers, item, words):
    finding = only(failing(Clips(lambda _: item), num_workers=workers, batch_size=8)[0])
    assert (finding.rule, finding.path) == ("collate-raised", "dataset[37]")
    assert words in finding.message


@pytest.mark.slow
def test_no_item_is_blamed_where_no_shape_is_the_usual_one():
    finding = only(failing([{"ids": torch.zeros(n)} for n in (4, 2, 3, 1)], num_workers=0, batch_size=4)[0])
    assert "item 1, `['ids']` is (2,) and that of item 0 is (4,)" in finding.message
    assert finding.path == "dataset"


def test_a_wrong_type_counts_before_a_length():
    items = [(torch.zeros(5 if index == 1 else 2), "cat" if index == 2 else 0) for index in range(4)]
    finding = only(failing(items, num_workers=0, batch_size=4, collate_fn=truncated)[0])
    assert "item 2, `[1]` is of type str and the other 3 are a number" in finding.message


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stop_iteration_from_an_item_ends_the_epoch_silently(workers):
    with pv.watch(quiet=True) as watch:
        batches = list(loader_of(Clips(ends, bad=4), num_workers=workers))
    assert (len(batches), gist(watch.report, "rule", "severity")) == (2, {("item-raised", "warning")})
    assert "on item 4" in only(watch.report).message


def test_a_collate_function_that_pads_is_not_blamed_on_the_lengths():
    finding = only(failing([torch.zeros(n) for n in range(8)], num_workers=0, batch_size=8, collate_fn=truncated)[0])
    assert finding.argument == "collate_fn"
    assert "None of its items stands out" in finding.message


# Waiting


def test_the_loaders_own_timeout():
    def train():
        batches = iter(loader_of(dataset))
        next(batches), next(batches)
        batches._timeout = 2  # It is set only now, because spawned workers take a while to start.
        next(batches)

    dataset = Clips(hangs, bad=5)
    with pytest.raises(RuntimeError, match="timed out"), pv.watch(timeout=600, quiet=True) as watch:
        train()
    finding = only(watch.report)
    assert (finding.rule, finding.severity, finding.path) == ("workers-wait", "error", "dataset[5]")
    assert re.search(r"Worker 0 is on item 5, in `hangs` \(.*test_stops\.py:\d+\)", finding.message)


@needs_fork
@pytest.mark.slow
def test_a_worker_that_hangs_in_native_code_with_the_gil():
    finding = only(failing(Clips(lambda _: sum(range(10**10)), bad=5), RuntimeError, timeout=2)[0])
    assert re.search(r"Worker 0 is on item 5, in `<lambda>` \(.*test_stops\.py", finding.message)


@needs_fork
def test_a_slow_item_is_said_at_once_and_is_no_fault(capfd):
    loader = loader_of(Clips(lambda clips: time.sleep(3) or clips[0], bad=5))
    with pv.watch(timeout=1) as watch:
        assert len(list(loader)) == 30
    said = capfd.readouterr().err
    assert "goes on waiting" in said
    assert "Worker 0 is on item 5, in `<lambda>`" in said
    assert not gist(watch.report)


@needs_fork
def test_a_stateful_loader_that_waits_for_its_workers_to_start(capfd):
    kind = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
    with pv.watch(timeout=1):
        iter(loader_of(Clips(None), kind=kind, worker_init_fn=lambda _: time.sleep(3)))
    assert "Worker 1 is still starting, in `<lambda>`" in capfd.readouterr().err


@needs_fork
def test_a_lock_that_was_held_at_the_fork():
    def guarded(clips):
        with clips.guard:
            return 0

    dataset = Clips(guarded, bad=0, guard=threading.Lock(), other=threading.Lock())
    with dataset.guard, dataset.other:
        report, _ = failing(dataset, RuntimeError, timeout=2)
    assert gist(report) == {("lost-in-fork", "dataset.guard")}


@needs_fork
def test_a_thread_pool_that_the_fork_lost():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        report, _ = failing(Clips(lambda clips: clips.pool.submit(int).result(), bad=0, pool=pool), timeout=2)
    assert ("lost-in-fork", "dataset.pool") in gist(report)


@needs_fork
@pytest.mark.slow
def test_an_event_loop_that_the_fork_lost():
    def fetch(clips):
        return asyncio.run_coroutine_threadsafe(asyncio.sleep(0), clips.loop).result()

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="downloads")
    thread.start()
    try:
        finding = only(failing(Clips(fetch, bad=0, loop=loop), timeout=2)[0])
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
    assert (finding.rule, finding.path) == ("lost-in-fork", "dataset.loop")
    assert "event loop that runs in the thread 'downloads'" in finding.message


@needs_fork
def test_a_queue_whose_thread_the_fork_lost():
    done = threading.Event()
    dataset = Clips(lambda clips: clips.ready.get(), bad=0, ready=queue.Queue())
    threading.Thread(target=lambda _: done.wait(), args=[dataset.ready]).start()
    try:
        report, _ = failing(dataset, timeout=2)
    finally:
        done.set()
    assert gist(report) == {("lost-in-fork", "dataset.ready")}


# Running out


def with_pool(_):
    multiprocessing.get_context(QUICKEST).Pool(1)


def with_cuda(_):
    """torch raises this for any use of CUDA once the flag is set, which a fork does if the parent has used it."""
    torch.cuda._is_in_bad_fork = lambda: True
    torch.cuda._initialized = False
    torch.cuda._lazy_init()


def test_a_pool_inside_a_worker():
    finding = only(failing(Clips(with_pool), AssertionError)[0])
    assert (finding.rule, finding.path) == ("child-of-daemon", "dataset[37]")


@needs_fork
def test_cuda_after_a_fork():
    finding = only(failing(Clips(with_cuda), RuntimeError)[0])
    assert (finding.rule, finding.path) == ("cuda-after-fork", "dataset[37]")
