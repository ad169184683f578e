"""A real thread that keeps adding to a container while it is checked."""

import itertools
import pickle
import threading
import time
from collections import OrderedDict, deque
from contextlib import contextmanager

import pytest

from ipython_pickleviz import check
from tests.support.samples import Box


class Slow(Box):
    def __getstate__(self):
        time.sleep(0.005)
        return vars(self)


class Copying(Box):
    def __getstate__(self):
        return {"busy": self.busy.copy()}


def add(busy, n, value):
    if isinstance(busy, dict):
        busy[n] = value
    else:
        (busy.add if isinstance(busy, set) else busy.append)(value)


@contextmanager
def growing(busy, first):
    add(busy, 0, first)
    done = threading.Event()

    def grow():
        for n in itertools.count(1):
            add(busy, n, n)
            if done.wait(0.0002):
                return

    thread = threading.Thread(target=grow)
    thread.start()
    try:
        yield busy
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("kind", [dict, set, OrderedDict, deque])
def test_one_whose_real_dump_fails_is_named(isolation, kind):
    busy = kind()
    for n in range(1, 2000):  # more than the pickler takes in one batch
        add(busy, -n, Slow(n=n) if n % 200 == 0 else -n)
    data = Box(other={"a": 1}, busy=busy)
    with growing(busy, 0):
        with pytest.raises(RuntimeError, match="during iteration"):
            pickle.dumps(data)
        report = check(data, "pickle")
    assert (report.ok, report.findings) == (False, [])
    assert [gap.path for gap in report.unchecked if "pause that thread" in gap.reason] == ["data.busy"]


def test_a_list_is_judged_as_this_python_judges_it(isolation):
    with growing([Slow(n=n) for n in range(10)], 0) as busy:
        try:
            works = bool(pickle.dumps(busy))
        except RuntimeError:
            works = False
        assert check(Box(busy=busy), "pickle").ok == works


@pytest.mark.parametrize(("holder", "first"), [(Box, Box(n=[0])), (Copying, Slow(n=0))])
def test_one_whose_real_dump_works_is_ok_in_a_forked_check(holder, first):
    with growing({}, first) as busy:
        data = holder(busy=busy)
        pickle.dumps(Box(n=0))  # the first dump of a class runs Python code
        assert pickle.dumps(data)
        assert check(data, "pickle").ok
