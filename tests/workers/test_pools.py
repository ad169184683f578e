"""Which task or row a pool's worker was on when it died, raised or took too long."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from concurrent import futures
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress

import psutil
import pytest

from ipython_pickleviz import watch
from tests.support.findings import gist, only
from tests.support.kernel import Kernel

pytestmark = pytest.mark.slow

FORK = multiprocessing.get_context("fork")
TASKS = """
import ctypes, multiprocessing, os, signal, time

def work(item, *_):
    if item == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if item == "crash":
        ctypes.string_at(0)
    if item == "exit":
        os._exit(7)
    if item == "raise":
        raise ValueError("damaged")
    if item == "sleep":
        time.sleep(3)
    if item == "pool":
        multiprocessing.Pool(1)
    if item == "loader":
        import torch
        list(torch.utils.data.DataLoader([0], num_workers=1))
    return item

def on_row(row):
    return {"seen": work(row["clip"])}

def on_batch(batch):
    return {"seen": [work(clip) for clip in batch["clip"]]}
"""


@pytest.fixture
def tasks(make_module):
    return make_module(TASKS)


def items_with(odd, at=13, length=20):
    return [odd if position == at else "fine" for position in range(length)]


def wait_until_replaced(pool, start):
    """A pool never answers for a task that has killed its worker."""
    first = {worker.pid for worker in pool._pool}
    start()
    while {worker.pid for worker in list(pool._pool)} <= first:
        time.sleep(0.01)


POOL_CALLS = {
    "map": lambda pool, work, items: pool.map_async(work, items),
    "starmap": lambda pool, work, items: pool.starmap_async(work, ([item, 0] for item in items), chunksize=5),
    "imap": lambda pool, work, items: pool.imap(work, iter(items)),
    "imap in chunks": lambda pool, work, items: pool.imap_unordered(work, items, chunksize=4),
    "apply": lambda pool, work, items: [pool.apply_async(work, (item,)) for item in items],
}


@pytest.mark.parametrize("call", POOL_CALLS)
def test_the_task_that_kills_a_pools_worker(tasks, call):
    items = items_with("kill")
    with watch(quiet=True) as watched, FORK.Pool(2) as pool:
        wait_until_replaced(pool, lambda: POOL_CALLS[call](pool, tasks.work, items))
    finding = only(watched.report)
    assert finding.rule == "worker-died"
    assert "SIGKILL while it worked on task 13." in finding.message
    assert (finding.path == "items[13]") == (call in ("map", "imap in chunks"))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_task_that_breaks_an_executor(tasks, method, isolation):
    items, context = items_with("exit"), multiprocessing.get_context(method)
    with pytest.raises(BrokenProcessPool), watch(quiet=True) as watched, ProcessPoolExecutor(2, context) as executor:
        list(executor.map(tasks.work, items, chunksize=4))
    assert gist(watched.report, "rule", "severity", "path") == {("worker-died", "error", "items[13]")}
    assert "status 7" in only(watched.report).message


def test_a_crash_leaves_its_line(tasks):
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with pytest.raises(BrokenProcessPool), watch(quiet=True) as watched, executor:
        [executor.submit(tasks.work, item) for item in items_with("crash", 3, 4)][3].result()
    message = only(watched.report).message
    assert "SIGSEGV while it worked on task 3." in message
    assert "`work`" in message


def test_a_crash_in_a_notebooks_forked_worker_leaves_its_line(tmp_path):
    with Kernel(tmp_path) as kernel:
        kernel.ok(f"%load_ext ipython_pickleviz\n{TASKS}\nfrom concurrent.futures import ProcessPoolExecutor")
        run = kernel.run(
            "%%picklecheck\nitems = ['fine', 'crash']\n"
            "with ProcessPoolExecutor(1, multiprocessing.get_context('fork')) as pool: list(pool.map(work, items))"
        )
    (finding,) = run.report["findings"]
    assert run.error.startswith("BrokenProcessPool")
    assert finding["path"] == "items[1]"
    assert "`work`" in finding["message"]


def test_a_pool_that_hangs_says_so_at_once_and_reports_on_an_interrupt(tasks, tmp_path):
    """Python's own pool can hang on Ctrl-C in two ways, which the test avoids.

    The thread that is forking a new worker may take the signal, so that the main thread sleeps on. And of two idle
    workers, one may get the queue's lock just as it is interrupted, and never release it.
    """
    (tmp_path / "script.py").write_text(
        f"import multiprocessing\nfrom {tasks.__name__} import work\nif __name__ == '__main__':\n"
        f"    items = {items_with('kill', 3, 8)}\n    with multiprocessing.Pool(1) as pool: pool.map(work, items)\n"
    )
    argv = [sys.executable, "-m", "ipython_pickleviz", "script.py"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, start_new_session=True) as program:
        try:
            said = next(line for line in program.stderr if "has died" in line)
            while [child.status() for child in psutil.Process(program.pid).children()] != [psutil.STATUS_SLEEPING]:
                time.sleep(0.01)
            os.killpg(program.pid, signal.SIGINT)
            report = program.communicate(timeout=120)[1]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(program.pid, signal.SIGKILL)
    assert "has died on task 3 (`items[3]`)" in said
    assert report.count("A worker died") == 1
    assert "SIGKILL while it worked on task 3." in report


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_the_task_that_raises_under_joblib(tasks, backend):
    joblib = pytest.importorskip("joblib")
    with pytest.raises(ValueError, match="damaged"), watch(quiet=True) as watched:
        joblib.Parallel(2, backend, batch_size=2)(joblib.delayed(tasks.work)(item) for item in items_with("raise"))
    assert "ValueError was raised on task 13: " in only(watched.report).message


def test_the_task_that_kills_a_worker_of_joblib(tasks):
    joblib = pytest.importorskip("joblib")
    with pytest.raises(BrokenProcessPool), watch(quiet=True) as watched:
        joblib.Parallel(2, batch_size=3)(joblib.delayed(tasks.work)(item) for item in items_with("kill"))
    assert "SIGKILL while it worked on task 13." in only(watched.report).message


def test_the_task_that_kills_a_worker_of_multiprocess(tasks):
    items = items_with("kill")
    with watch(quiet=True) as watched, pytest.importorskip("multiprocess").Pool(2) as pool:
        wait_until_replaced(pool, lambda: pool.map_async(tasks.work, items))
    assert gist(watched.report) == {("worker-died", "items[13]")}


def test_the_task_that_raises_under_pathos(tasks):
    items, pool = items_with("raise"), pytest.importorskip("pathos.pools").ProcessPool(2)
    with pytest.raises(ValueError, match="damaged"), watch(quiet=True) as watched:
        pool.map(tasks.work, items, range(20))
    pool.clear()
    assert gist(watched.report) == {("item-raised", "items[13]")}


@pytest.mark.parametrize(
    ("method", "options", "path"),
    [
        ("map", {}, "clips[27]"),
        ("filter", {}, "clips[27]"),
        ("map", {"batched": True, "batch_size": 5}, "clips[25:30]"),
        ("map", {"batched": True}, "clips[20:40]"),
    ],
)
@pytest.mark.parametrize(
    ("odd", "error", "rule"), [("kill", RuntimeError, "worker-died"), ("raise", ValueError, "item-raised")]
)
def test_the_row_of_a_dataset(tasks, datasets, method, options, path, odd, error, rule):
    clips = datasets.Dataset.from_dict({"clip": items_with(odd, 27, 60)})
    with pytest.raises(error), watch(quiet=True) as watched:
        getattr(clips, method)(tasks.on_batch if options else tasks.on_row, num_proc=3, **options)
    assert gist(watched.report, "rule", "severity", "path") == {(rule, "error", path)}


def test_a_dataset_keeps_its_rows_and_its_fingerprint(tasks, datasets):
    clips = datasets.Dataset.from_dict({"clip": [str(row) for row in range(20)]})

    def run():
        result = clips.map(tasks.on_row, num_proc=2).filter(lambda _, row: row % 3, with_indices=True, num_proc=2)
        return result._fingerprint, result.to_dict()

    with watch(quiet=True) as watched:
        checked = run()
    assert checked == run()
    assert gist(watched.report) == set()


@pytest.mark.parametrize(
    "kind", [FORK.Pool, lambda workers: ProcessPoolExecutor(workers, FORK)], ids=["pool", "executor"]
)
def test_the_task_whose_error_ends_the_program(tasks, kind):
    items = items_with("raise")
    with pytest.raises(ValueError, match="damaged") as plain, kind(2) as pool:
        list(pool.map(tasks.work, items, chunksize=4))
    with pytest.raises(ValueError, match="damaged") as raised, watch(quiet=True) as watched, kind(2) as pool:
        list(pool.map(tasks.work, items, chunksize=4))
    assert gist(watched.report, "rule", "severity", "path") == {("item-raised", "error", "items[13]")}
    assert vars(raised.value) == {}
    assert str(raised.value.__cause__) == str(plain.value.__cause__)


def test_errors_that_the_program_handles_are_no_finding(tasks):
    errors = []
    with watch(quiet=True) as watched:
        with ProcessPoolExecutor(1, FORK) as executor:
            errors.append(executor.submit(tasks.work, "raise").exception())
        with FORK.Pool(1) as pool:
            pool.apply_async(tasks.work, ("raise",), error_callback=errors.append).wait()
            with pytest.raises(multiprocessing.TimeoutError):
                pool.apply_async(tasks.work, ("sleep",)).get(0.1)
    assert [type(error) for error in errors] == [ValueError, ValueError]
    assert watched.report.ok
    assert gist(watched.report) == set()


def test_of_equal_errors_the_one_that_is_not_handled_is_named(tasks):
    executor = ProcessPoolExecutor(1, FORK)
    with pytest.raises(ValueError, match="damaged"), watch(quiet=True) as watched, executor:
        [executor.submit(tasks.work, "raise") for _ in range(3)][1].result()
    assert "on task 1:" in only(watched.report).message


@pytest.mark.parametrize("inside", ["pool", "loader"])
def test_workers_inside_a_pools_worker(tasks, inside):
    if inside == "loader":
        pytest.importorskip("torch")
    items = items_with(inside)
    with pytest.raises(AssertionError, match="daemonic"), watch(quiet=True) as watched, FORK.Pool(2) as pool:
        pool.map(tasks.work, items)
    assert gist(watched.report) == {("child-of-daemon", "items[13]")}


def test_the_task_on_which_a_pool_times_out(tasks):
    items = items_with("sleep")
    with pytest.raises(multiprocessing.TimeoutError), watch(quiet=True) as watched, FORK.Pool(2) as pool:
        pool.map_async(tasks.work, items).get(1)
    assert gist(watched.report, "rule", "severity", "path") == {("workers-wait", "error", "items[13]")}
    assert "is on task 13, in `work`" in only(watched.report).message


def test_the_task_on_which_an_executor_times_out(tasks):
    items = items_with("sleep")
    with pytest.raises(futures.TimeoutError), watch(quiet=True) as watched, ProcessPoolExecutor(2, FORK) as executor:
        list(executor.map(tasks.work, items, timeout=1))
    assert gist(watched.report) == {("workers-wait", "items[13]")}


def test_workers_that_end_on_purpose_are_no_finding(tasks):
    with watch(quiet=True) as watched:
        with FORK.Pool(2, maxtasksperchild=1) as pool:
            assert pool.map(tasks.work, list(range(10)), chunksize=1) == list(range(10))
            pool.map_async(tasks.work, ["sleep"] * 2).wait(0.2)
        with ProcessPoolExecutor(1, FORK) as executor:
            future = executor.submit(tasks.work, "sleep")
            futures.wait([future], 0.2)
            for worker in executor._processes.values():
                worker.terminate()
            assert type(future.exception()) is BrokenProcessPool
    assert watched.report.ok
    assert gist(watched.report) == set()


def test_the_record_is_bounded_and_leaves_nothing_behind(tasks, tmp_path, monkeypatch):
    class Item(str):
        def __reduce__(self):
            return str, ("fine",)

    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    gc.collect()
    descriptors, items = os.listdir("/dev/fd"), [Item() for _ in range(30)]
    with watch(quiet=True), FORK.Pool(1, maxtasksperchild=1) as pool:
        pool.map(tasks.work, items, chunksize=1)
        assert len(list(temporary.glob("*/*.slot"))) <= 1
        first = weakref.ref(items[0])
        del items
        gc.collect()
        assert first() is None
    assert list(temporary.iterdir()) == []
    del pool
    gc.collect()
    assert len(os.listdir("/dev/fd")) <= len(descriptors)


def test_a_pool_that_outlives_one_check_is_followed_in_the_next(tasks):
    items = items_with("crash")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        with watch(quiet=True):
            assert executor.submit(tasks.work, "fine").result() == "fine"
        with pytest.raises(BrokenProcessPool), watch(quiet=True) as watched:
            list(executor.map(tasks.work, items))
    assert only(watched.report).path == "items[13]"
    assert "`work`" in only(watched.report).message
