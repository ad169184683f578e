"""Containers that another thread resizes while they are read in process."""

import random
import sys
import threading
from collections import OrderedDict, deque
from contextlib import contextmanager

import pytest

from ipython_pickleviz import check
from ipython_pickleviz.boundaries.core.memory import outline
from ipython_pickleviz.boundaries.core.naming import Scope
from ipython_pickleviz.diagnosis import proposals
from ipython_pickleviz.objects.links import among, links
from tests.support.findings import gist
from tests.support.samples import Box, Rows

KINDS = [dict, OrderedDict, list, Rows, set, deque]


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setenv("PICKLECHECK_IN_PROCESS", "1")


@pytest.fixture(autouse=True)
def without_fixes(monkeypatch):
    """Fixes read source and no live object, and under a profiler they would take most of the time."""
    monkeypatch.setattr(proposals, "_has_source", lambda *_: False)


def resize(busy, length):
    while len(busy) > length:
        (busy.popitem if isinstance(busy, dict) else busy.pop)()
    for n in range(len(busy), length):
        if isinstance(busy, dict):
            busy[n] = Box(n=[n])
        else:
            (busy.add if isinstance(busy, set) else busy.append)(Box(n=[n]))


@contextmanager
def resized_meanwhile(busy, seed, chance, least=0):
    """Python switches threads around calls. A profiler gets its turn there too, and can be made to repeat itself."""
    draw, before = random.Random(seed), sys.getprofile()

    def interrupt(*_):
        if draw.random() < chance:
            resize(busy, least + draw.choice([0, 1, 5, 30]))

    resize(busy, least + 30)
    sys.setprofile(interrupt)
    try:
        yield
    finally:
        sys.setprofile(before)


@pytest.mark.parametrize("target", ["pickle", "dill"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_a_culprit_beside_it_is_the_only_finding(kind, target):
    data = Box(source=(n for n in range(3)), busy=kind())
    for seed, chance in enumerate([0.001, 0.01, 0.05, 0.3] * 2):
        with resized_meanwhile(data.busy, seed, chance):
            report = check(data, target)
        assert gist(report, "path") == {("data.source",)}


@pytest.mark.parametrize("kind", KINDS)
def test_a_healthy_one_is_not_blamed(kind):
    data = Box(busy=kind())
    for seed, chance in enumerate([0.001, 0.01, 0.05, 0.3] * 2):
        with resized_meanwhile(data.busy, seed, chance):
            report = check(data, "pickle")
        assert report.findings == []
        assert report.ok or any("thread" in gap.reason for gap in report.unchecked)


@pytest.mark.parametrize("kind", [dict, list])
@pytest.mark.parametrize("least", [2, 3000])
def test_a_culprit_inside_it_keeps_its_path(kind, least):
    data = Box(other=[[1]], busy=kind())
    resize(data.busy, least)
    data.busy[1].lock = threading.Lock()
    for seed in range(4):
        with resized_meanwhile(data.busy, seed, 0.02, least):
            report = check(data, "pickle")
        assert gist(report, "path") == {("data.busy[1].lock",)}


@pytest.mark.parametrize("kind", KINDS)
def test_a_link_is_found_though_the_container_shrinks_under_the_reader(kind):
    busy = kind()
    resize(busy, 30)
    kept = list(busy.values() if isinstance(busy, dict) else busy)

    def choose(entries, length):
        chosen = list(among(set(map(id, kept)))(entries, length))
        resize(busy, 3)
        return chosen

    found = [link.target for link in links(busy, choose) if link.step.kind != "class"]
    assert found == list(busy.values() if isinstance(busy, dict) else busy)


@pytest.mark.parametrize("kind", KINDS)
def test_a_variable_that_is_not_checked_is_passed_over(kind):
    busy, loader = kind(), object()
    with resized_meanwhile(busy, 0, 0.3):
        for _ in range(20):
            outline([busy])
            scope = Scope({"busy": busy, "trainer": Box(loader=loader)})
            assert scope.expression(loader, "loader") == ("trainer.loader", True)


class Pruning(Box):
    def __getstate__(self):
        for name in vars(self):
            vars(self)[name + "_"] = None
        return vars(self)


@pytest.mark.parametrize("target", ["pickle", "dill"])
def test_a_hook_that_breaks_its_own_loop_is_still_blamed(target):
    data = [Pruning(a=1)]
    assert gist(check(data, target), "path") == {("data[0]",)}
