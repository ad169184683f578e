"""Whatever an object does, it costs a finding and never the process."""

import ctypes
import itertools
import mmap
import os
import pickle
import signal
import threading
import time

import psutil
import pytest

from ipython_pickleviz import check
from ipython_pickleviz.trial.picklers import native
from tests.support import samples
from tests.support.findings import gist, only
from tests.support.samples import Box, OnDump, OnLoad

HOOKS = pytest.mark.parametrize(("hook", "stage"), [(OnDump, "dump"), (OnLoad, "load")])


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError


def throw(error):
    raise error


@HOOKS
@pytest.mark.parametrize(
    "error",
    [SystemExit(3), GeneratorExit(), StopIteration(), UnprintableError(), RecursionError()],
    ids=lambda error: type(error).__name__,
)
def test_a_hook_that_raises_anything(hook, stage, error, isolation):
    data = [hook(lambda: throw(error)), samples.Span(1, 2) if stage == "load" else threading.Lock()]
    assert gist(check(data), "stage", "path") == {(stage, "data[0]"), (stage, "data[1]")}


def test_a_hooks_own_keyboard_interrupt_is_a_finding():
    assert not check(OnDump(lambda: throw(KeyboardInterrupt()))).ok


@HOOKS
@pytest.mark.parametrize(
    "crash", [lambda: ctypes.string_at(0), os.abort, lambda: os._exit(0)], ids=["segv", "abort", "exit"]
)
def test_a_hook_that_crashes_the_interpreter(hook, stage, crash):
    data = [Box(), hook(crash), samples.Span(1, 2) if stage == "load" else threading.Lock()]
    report = check(data)
    assert gist(report, "stage", "path") == {(stage, "data[1]"), (stage, "data[2]")}
    assert "crashed Python" in next(finding.message for finding in report.findings if finding.rule == "bad-hook")


def spin():
    while True:
        pass


def swallow():
    while True:
        try:
            time.sleep(10)
        except BaseException:
            continue


@HOOKS
@pytest.mark.parametrize("stall", [spin, lambda: time.sleep(1000)], ids=["loop", "sleep"])
@pytest.mark.slow
def test_a_hook_that_never_returns(hook, stage, stall, isolation):
    data = [threading.Lock() if stage == "dump" else 1, hook(stall)]
    report = check(data, "pickle", timeout=1)
    assert not report.ok
    assert ("bad-hook", stage, "data[1]") in gist(report, "rule", "stage", "path")
    assert len(report.findings) == (2 if stage == "dump" else 1)
    assert any(item.limit and "time limit of 1 s" in item.reason for item in report.unchecked)


@pytest.mark.parametrize("stall", [swallow, lambda: sum(itertools.repeat(1))], ids=["swallowing", "native"])
@pytest.mark.slow
def test_a_hook_that_cannot_be_interrupted(stall):
    data = [OnDump(stall), threading.Lock()]
    report = check(data, "pickle", timeout=0.5)
    assert gist(report) == {("bad-hook", "data[0]"), ("concurrency", "data[1]")}
    assert not check(data[0], "pickle", timeout=0.5).ok


def test_the_time_limit_holds_in_a_thread_too(isolation):
    reports = []
    thread = threading.Thread(target=lambda: reports.append(check(OnDump(spin), "pickle", timeout=0.5)))
    thread.start()
    thread.join()
    assert gist(reports[0], "rule") == {("bad-hook",)}


def test_a_hook_that_allocates_without_end(monkeypatch):
    def hoard():
        held = []
        while True:
            held.append(bytearray(1 << 20))

    monkeypatch.setenv("PICKLECHECK_MEMORY_MB", "200")
    data = [OnDump(hoard), threading.Lock()]
    report = check(data)
    assert gist(report) == {("concurrency", "data[1]")}
    assert (report.unchecked[0].path, report.unchecked[0].limit) == ("data[0]", True)
    assert "memory limit" in report.unchecked[0].reason


@pytest.mark.slow
def test_an_endless_reduce_iterator(isolation, monkeypatch):
    class Endless:
        def __reduce__(self):
            return list, (), None, itertools.count()

    monkeypatch.setattr(native, "MAX_YIELDED", 100_000)
    data = [Endless(), threading.Lock()]
    assert gist(check(data)) == {("bad-hook", "data[0]"), ("concurrency", "data[1]")}


@pytest.mark.slow
def test_an_endless_reduce_chain(isolation):
    class Endless:
        def __reduce__(self):
            return list, ([Endless()],)

    data = [Endless(), threading.Lock()]
    report = check(data, timeout=120)
    assert gist(report) == {("too-deep", "data[0]"), ("concurrency", "data[1]")}
    assert any(item.limit and "levels" in item.reason for item in report.unchecked)


def too_deep(link):
    """A length at which a chain of these overflows this Python's pickler twice over."""
    data, length = None, 0
    with pytest.raises(RecursionError):  # noqa: PT012
        while pickle.dumps(data):
            for _ in range(500):
                data, length = link(data), length + 1
    return 2 * length


@pytest.mark.parametrize(
    ("link", "target"), [(samples.Repacked, "spawn"), (samples.Reduced, "spawn"), (samples.Node, "cloudpickle")]
)
@pytest.mark.slow
def test_what_lies_below_a_deep_chain_is_found_wherever_the_stack_runs_out(link, target):
    data = (n for n in ())
    for _ in range(too_deep(link)):
        data = link(data)
    for _ in range(3):
        data = (data,)
        assert gist(check(data, target=target), "rule", "count") == {("too-deep", 1), ("generator", 1)}


@pytest.mark.parametrize("target", ["spawn", "dill"])
@pytest.mark.slow
def test_a_culprit_in_every_link_of_a_deep_chain(target):
    data, length = None, max(5000, too_deep(samples.Node))
    for _ in range(length):
        data = Box(rows=(n for n in ()), after=data)
    assert gist(check(data, target=target), "rule", "count") == {("too-deep", 1), ("generator", length)}


def test_a_hook_that_changes_the_dict_being_pickled():
    data = {"a": 1}
    data |= {"hook": OnDump(lambda: data.update({len(data): 0})), "b": 2, "lock": threading.Lock()}
    assert gist(check(data), "path") == {("data['hook']",), ("data['lock']",)}


def test_huge_keys_and_names_stay_short(isolation):
    locks = [threading.Lock(), (n for n in ()), {}.keys()]
    data = Box(keyed={"k" * 10_000_000: locks[0], 10**5000: locks[1]}, **{"a" * 100_000: locks[2]})
    report = check(data)
    assert {id(eval(finding.path, {"data": data})) for finding in report.findings} == set(map(id, locks))
    assert len(str(report.to_dict()["graph"])) < 10_000


def test_objects_that_lie(isolation):
    class Meta(type):
        def __eq__(cls, other):
            return True

        def __hash__(cls):
            return hash(int)

    class Liar(metaclass=Meta):
        __class__ = dict
        __eq__ = lambda self, other: True
        __hash__ = lambda self: 0

        def __reduce__(self):
            return Box, (), {"lock": self.lock}

    liars = [Liar(), Liar()]
    for liar in liars:
        liar.lock = threading.Lock()
    finding = only(check(liars))
    assert (finding.path, finding.more_paths) == ("liars[0].lock", ("liars[1].lock",))


def test_a_lock_that_another_thread_holds_at_the_fork():
    lock, held = threading.Lock(), threading.Event()

    def hold():
        with lock:
            held.set()
            time.sleep(0.7)

    def use():
        with lock:
            pass

    thread = threading.Thread(target=hold)
    thread.start()
    held.wait()
    report = check(OnDump(use), "pickle")
    thread.join()
    assert (report.ok, report.findings) == (True, [])


@pytest.mark.slow
def test_another_thread_that_keeps_changing_the_object(isolation):
    data = Box(lock=threading.Lock(), cache={n: Box(n=n) for n in range(20_000)})
    done = threading.Event()

    def churn():
        for n in itertools.count(20_000):
            data.cache[n] = data.cache.pop(n - 20_000)
            if done.is_set():
                return

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        reports = [check(data) for _ in range(3)]
    finally:
        done.set()
        thread.join()
    for report in reports:
        assert not report.ok
        assert gist(report) == {("concurrency", "data.lock")}


@pytest.mark.slow
def test_ctrl_c_ends_the_check_and_its_child(isolation):
    has_begun = mmap.mmap(-1, 1)  # A forked child shares it.

    def hang():
        has_begun[0] = 1
        while True:
            time.sleep(0.01)

    def interrupt():
        while not has_begun[0]:
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = set(psutil.Process().children())
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        check(OnDump(hang), timeout=1000)
    assert set(psutil.Process().children()) <= before  # What earlier tests have left may end meanwhile.
