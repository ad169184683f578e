"""Pools and processes, each judged by its own pickler."""

import multiprocessing.pool
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest

from ipython_pickleviz import PickleCheckError, watch
from tests.support.findings import gist, only
from tests.support.samples import Box, Span, take

FORK, SPAWN = multiprocessing.get_context("fork"), multiprocessing.get_context("spawn")
CALLS = {
    "map": lambda pool, function, item: pool.map(function, [item])[0],
    "starmap": lambda pool, function, item: pool.starmap(function, iter([(item,)]))[0],
    "imap": lambda pool, function, item: next(pool.imap(function, [item])),
    "apply": lambda pool, function, item: pool.apply(function, (item,)),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_pool_pickles_its_tasks_under_fork_too(call):
    job = Box(lock=threading.Lock())
    with watch(quiet=True), FORK.Pool(1) as pool:
        assert CALLS[call](pool, abs, -2) == 2
        with pytest.raises(PickleCheckError) as stopped:
            CALLS[call](pool, take, job)
        assert CALLS[call](pool, abs, -3) == 3
    assert only(stopped.value.report).path.endswith(".lock")


def test_a_spawned_pool_would_hang_on_a_function_of_a_cell(cell):
    square = cell("def square(n): return n * n").square
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True), SPAWN.Pool(1) as pool:
        pool.map(square, range(3))
    assert gist(stopped.value.report, "rule", "stage", "path") == {("notebook-definition", "load", "square")}


def test_a_forked_pool_knows_only_what_was_defined_before_it(cell):
    early = cell("def early(n): return n").early
    with watch(quiet=True), FORK.Pool(1) as pool:
        assert pool.map(early, [1]) == [1]
        late = cell("def late(n): return n").late
        with pytest.raises(PickleCheckError, match="cannot import"):
            pool.map(late, [1])


@pytest.mark.parametrize(
    "kind", [FORK.Pool, lambda workers: ProcessPoolExecutor(workers, FORK)], ids=["pool", "executor"]
)
def test_a_pool_from_before_the_check_is_asked_what_it_knows(cell, kind):
    main = cell("def early(n): return n")
    with kind(1) as pool:
        assert list(pool.map(abs, [-1])) == [1]
        cell("def late(n): return n")
        with watch(quiet=True):
            assert list(pool.map(main.early, [1])) == [1]
            with pytest.raises(PickleCheckError, match="cannot import"):
                pool.map(main.late, [1])


def test_an_executor_is_told_of_every_culprit_in_a_list():
    jobs = [1, threading.Lock(), 2, (n for n in ())]
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True), ProcessPoolExecutor(1, FORK) as executor:
        executor.map(take, jobs)
    assert gist(stopped.value.report) == {("concurrency", "jobs[1]"), ("generator", "jobs[3]")}


def test_an_initializer_goes_with_the_process():
    with watch(), FORK.Pool(1, lambda lock: None, (FORK.Lock(),)) as pool:
        assert pool.apply(abs, (-1,)) == 1
    with pytest.raises(PickleCheckError), watch(quiet=True):
        SPAWN.Pool(1, lambda: None)


def test_a_lock_of_multiprocessing_may_start_with_a_process_but_not_follow_it():
    lock = SPAWN.Lock()
    with watch(quiet=True):
        process = SPAWN.Process(target=take, args=(lock,))
        process.start()
        process.join()
        with FORK.Pool(1) as pool, pytest.raises(PickleCheckError, match="lock"):
            pool.apply(take, (lock,))
    assert process.exitcode == 0


def test_a_process_of_the_users_own_class():
    class Worker(SPAWN.Process):
        pass

    worker = Worker()
    worker.rows = (n for n in ())
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True):
        worker.start()
    assert gist(stopped.value.report) == {("local-definition", "worker"), ("generator", "worker.rows")}


def test_an_executor():
    job = Box(lock=threading.Lock())
    with watch(quiet=True), ProcessPoolExecutor(1, FORK) as executor:
        assert list(executor.map(abs, [-1, -2])) == [1, 2]
        with pytest.raises(PickleCheckError, match=r"job\.lock"):
            executor.submit(take, job)
        with pytest.raises(PickleCheckError, match="1 more"):
            executor.map(lambda n: n, [1])


def test_a_pool_of_threads_pickles_nothing():
    with watch() as watched, multiprocessing.pool.ThreadPool(1) as pool:
        assert pool.map(lambda n: n, [1]) == [1]
    assert watched.report.crossings == []


def test_joblib_takes_lambdas_but_no_locks():
    joblib = pytest.importorskip("joblib")
    lock = threading.Lock()
    with watch():
        assert joblib.Parallel(2)(joblib.delayed(lambda n: n + 1)(n) for n in range(3)) == [1, 2, 3]
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True):
        joblib.Parallel(2)(joblib.delayed(take)(lock) for _ in range(3))
    assert gist(stopped.value.report) == {("concurrency", "lock")}


def test_joblib_with_a_bad_last_task():
    joblib = pytest.importorskip("joblib")
    jobs = [*range(30), Box(lock=threading.Lock())]
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True):
        joblib.Parallel(2, batch_size=1)(joblib.delayed(bool)(job) for job in jobs)
    assert only(stopped.value.report).path.endswith(".lock")


def bad_result(n):
    return {"n": n, "rows": (n for n in ()) if n == 3 else []}


def unloadable_result(n):
    return [Span(n, n)]


class CodedError(Exception):
    def __init__(self, text, code):
        super().__init__(text)


def raises_unloadable(n):
    raise CodedError("failed", n)


def with_pool(function):
    with FORK.Pool(1) as pool:
        return pool.map(function, range(8))


def with_spawned_pool(function):
    with SPAWN.Pool(1) as pool:
        return pool.apply(function, (3,))


def with_executor(function):
    with ProcessPoolExecutor(1, FORK) as executor:
        return list(executor.map(function, range(8), chunksize=2))


def with_joblib(function):
    joblib = pytest.importorskip("joblib")
    return joblib.Parallel(2)(joblib.delayed(function)(n) for n in range(8))


@pytest.mark.parametrize("run", [with_pool, with_spawned_pool, with_executor, with_joblib])
def test_a_result_that_a_worker_cannot_send(run):
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True):
        run(bad_result)
    assert gist(stopped.value.report, "rule", "stage", "path") == {("generator", "return", "bad_result(…)['rows']")}


@pytest.mark.parametrize("run", [with_pool, with_executor])
@pytest.mark.parametrize(
    ("function", "path"),
    [(unloadable_result, "unloadable_result(…)[0]"), (raises_unloadable, "raises_unloadable(…)<raised>")],
)
def test_an_answer_that_the_parent_cannot_rebuild(run, function, path):
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True):
        run(function)
    assert gist(stopped.value.report, "rule", "stage", "path") == {("fails-to-rebuild", "return", path)}


@pytest.mark.parametrize("run", [with_pool, with_executor, with_joblib])
def test_a_tasks_own_error_stays_as_it_is(run):
    with pytest.raises(TypeError, match="has no len") as raised, watch():
        run(len)
    assert "pickleviz" not in str(raised.value.__cause__)
