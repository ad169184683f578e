"""Each kind of culprit that needs no library, and its neighbour that is fine."""

import collections
import csv
import ctypes
import enum
import functools
import gc
import http.client
import importlib
import io
import itertools
import logging
import mmap
import multiprocessing
import pickle
import queue
import random
import socket
import sqlite3
import ssl
import sys
import threading
import types
import weakref
import zipfile
from concurrent.futures import ThreadPoolExecutor

import dill
import pytest

from ipython_pickleviz import check
from ipython_pickleviz.rules.registry import RULES
from tests.support import samples
from tests.support.findings import gist, only
from tests.support.samples import Box


def local_function():
    def inner():
        pass

    return inner


def local_instance():
    class Inner:
        pass

    return Inner()


KINDS = [
    ("lambda", "", lambda: lambda: 0),
    ("lambda", ".default_factory", lambda: collections.defaultdict(lambda: 0)),
    ("lambda", ".func", lambda: functools.partial(lambda a: a, 1)),
    ("local-definition", "", local_function),
    ("local-definition", "", local_instance),
    ("dynamic-class", "", lambda: enum.Enum("Choices", "a b").a),
    ("dynamic-class", "", lambda: collections.namedtuple("Row", "x")(1)),
    ("generator", "", lambda: (n for n in ())),
    ("generator", "", lambda: map(str, (n for n in ()))),
    ("dict-view", "", lambda: {}.values()),
    ("dict-view", "", lambda: collections.OrderedDict().items()),
    ("dict-view", "", lambda: types.MappingProxyType({})),
    ("module", "", lambda: random),
    ("open-handle", "", lambda: open(__file__)),  # noqa: SIM115
    ("open-handle", "", lambda: mmap.mmap(-1, 10)),
    ("open-handle", "", lambda: sqlite3.connect(":memory:").cursor()),
    ("open-handle", "", lambda: zipfile.ZipFile(io.BytesIO(), "w")),
    ("open-handle", "", lambda: csv.DictReader([])),
    ("concurrency", "", threading.RLock),
    ("concurrency", "", threading.Event),
    ("concurrency", "", threading.local),
    ("concurrency", "", queue.Queue),
    ("concurrency", "", ThreadPoolExecutor),
    ("concurrency", "", lambda: threading.Thread(target=lambda: 0)),
    ("network-client", "", ssl.create_default_context),
    ("network-client", "", lambda: http.client.HTTPSConnection("localhost")),
    ("too-deep", "", lambda: samples.chain(50_000)),
    ("unknown", "", lambda: weakref.ref(Box)),
    ("unknown", "", lambda: ctypes.pointer(ctypes.c_int())),
]


@pytest.mark.parametrize(("rule", "below", "make"), KINDS, ids=[f"{at}-{kind[0]}" for at, kind in enumerate(KINDS)])
def test_the_object_that_the_user_would_recognise_is_blamed_once(rule, below, make):
    data = Box(held=make())
    with pytest.raises(Exception):  # noqa: B017, PT011 - whatever the real pickler raises
        pickle.dumps(data)
    finding = only(check(data))
    assert (finding.rule, finding.path, finding.stage, finding.severity) == (rule, f"data.held{below}", "dump", "error")
    assert finding.detail
    assert finding.fixes


def test_the_deepest_object_is_kept_as_detail():
    data = Box(jobs=queue.Queue())
    finding = only(check(data))
    assert (finding.type, finding.deepest_type, finding.deepest_path) == (
        "queue.Queue",
        "_thread.lock",
        "data.jobs.mutex",
    )
    assert "cannot pickle '_thread.lock' object" in finding.detail


@pytest.mark.parametrize(
    "make",
    [
        lambda: logging.getLogger("fine"),
        lambda: iter([1]),
        random.Random,
        io.BytesIO,
        socket.socket,
        multiprocessing.Pipe,
    ],
)
def test_what_only_looks_unpicklable_passes(make):
    assert gist(check(Box(held=make()))) == set()


def test_importing_dill_does_not_change_the_verdict():
    assert dill.dumps(threading.Lock())
    assert not check(threading.Lock()).ok
    assert check(threading.Lock(), "dill").ok


def test_primitives_of_the_workers_own_context_pass(isolation):
    spawn = multiprocessing.get_context("spawn")
    data = Box(lock=spawn.Lock(), value=spawn.Value("i", 3), queue=spawn.Queue(), raw=spawn.RawArray("d", 4))
    report = check(data)
    assert report.findings == []
    assert report.ok
    assert gist(check(data, "pickle"), "rule") >= {("concurrency",)}


@pytest.mark.parametrize("make", [lambda fork: fork.Value("i", 0), lambda fork: fork.Queue()])
def test_a_primitive_of_the_fork_context_is_blamed_whole(isolation, make):
    data = Box(count=make(multiprocessing.get_context("fork")))
    report = check(data)
    assert gist(report) == {("wrong-context", "data.count")}
    severity = "error" if sys.version_info >= (3, 11, 5) else "warning"  # older ones crash only if it is used
    assert [(finding.severity, finding.count) for finding in report.findings] == [(severity, 1)]
    assert check(data, "fork").findings == []  # where spawn is the default, the value is made for it too


def test_a_lock_of_the_fork_context_works_after_its_check(isolation):
    lock = multiprocessing.get_context("fork").Lock()
    assert gist(check(Box(lock=lock)), "rule") == {("wrong-context",)}
    gc.collect()
    assert lock.acquire(block=False)


def test_a_class_that_was_defined_again(make_module):
    module = make_module("class Rows: pass")
    rows = module.Rows()
    importlib.reload(module)
    finding = only(check(rows))
    assert (finding.rule, finding.name) == ("stale-name", "Rows")
    assert "defined again" in finding.message


def test_a_function_that_a_decorator_has_replaced(make_module):
    module = make_module("""
        class Timed:
            def __init__(self, function):
                self.function = function

        @Timed
        def collate(rows):
            return rows
    """)
    collate = module.collate
    finding = only(check(collate))
    assert (finding.rule, finding.path) == ("stale-name", "collate.function")
    assert "wrapper" in finding.message


def test_instances_of_one_failing_class_are_counted():
    row = collections.namedtuple("Row", "x")
    rows = [row(n) for n in range(500)]
    finding = only(check(rows))
    assert (finding.path, finding.count, finding.name) == ("rows[0]", 500, "Row")


def test_a_method_that_does_not_use_the_culprit_is_the_cause():
    trainer = samples.Trainer(2, threading.Lock())
    assert gist(check(trainer.collate)) == {("bound-method", "trainer.collate.__self__.baggage")}
    assert gist(check(trainer.report)) == {("concurrency", "trainer.report.__self__.baggage")}


@pytest.mark.parametrize("target", ["spawn", "dill"])
@pytest.mark.slow
def test_a_chain_too_deep_hides_neither_its_end_nor_its_neighbours(target, isolation):
    data = Box(first=samples.chain(30_000, load=(n for n in ())), second=sqlite3.connect(":memory:"))
    found = gist(check(data, target))
    assert found > {("too-deep", "data.first"), ("open-handle", "data.second")}
    assert {rule for rule, _ in found} == {"too-deep", "open-handle", "generator"}


def test_depth_is_judged_within_a_few_levels_of_the_real_pickler():
    def passes(length):
        try:
            pickle.dumps(samples.chain(length))
        except RecursionError:
            return False
        return True

    most = next(length for length in itertools.count(100, 10) if not passes(length))
    assert check(samples.chain(most - 30), "pickle").ok
    assert not check(samples.chain(most + 10), "pickle").ok


@pytest.mark.parametrize("library", [pickle, dill])
def test_a_hook_that_runs_a_pickler_of_its_own_is_looked_into(library):
    class Nested(Box):
        def __reduce__(self):
            return library.loads, (library.dumps(vars(self)),)

    data = Nested(rows=(n for n in ()), more=[(n for n in ())], fine=1)
    assert gist(check(data)) == {("generator", "data.rows"), ("generator", "data.more[0]")}


def test_under_a_hooks_own_dill_a_lambda_is_no_culprit():
    class Nested(Box):
        def __reduce__(self):
            return dill.loads, (dill.dumps(vars(self)),)

    data = Nested(rows=(n for n in ()), function=lambda: 0)
    assert gist(check(data)) == {("generator", "data.rows")}


@pytest.mark.parametrize(
    "value", [None, 5, (len,), (1, ()), (list, [], None), (dict, (), None, None, iter([1])), "nowhere"]
)
def test_a_malformed_reduce_value_blames_its_object_and_hides_nothing(value):
    class Malformed:
        def __reduce__(self):
            return (
                tuple(iter([1]) if hasattr(part, "__next__") else part for part in value)
                if type(value) is tuple
                else value
            )

    data = [Malformed(), threading.Lock(), Malformed()]
    found = {path for finding in check(data).findings for path in (finding.path, *finding.more_paths)}
    assert found == {"data[0]", "data[1]", "data[2]"}


def test_costs():
    rows = [{"id": n + 1000, "text": f"row {n}"} for n in range(800_000)]
    data = Box(name="x", rows=rows)
    report = check(data, "fork")
    assert gist(report, "rule", "path", "stage", "severity") == {("many-objects", "data.rows", "cost", "warning")}
    assert report.ok


def test_a_cost_is_laid_on_a_container_and_not_on_its_pickled_items():
    data = Box(rows=collections.deque(range(2_100_000)))
    assert gist(check(data, "fork")) == {("many-objects", "data.rows")}


def test_every_rule_is_documented():
    for rule in RULES.values():
        assert all([rule.title, rule.explanation, rule.symptoms, rule.advice]), rule.id
