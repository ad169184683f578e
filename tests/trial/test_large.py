"""Very large data: its exact size, estimates of repeated objects, and culprits among many records."""

import os
import pickle
import random
import threading

import pytest

from ipython_pickleviz import check
from ipython_pickleviz.trial.guards.limits import TimeUp
from ipython_pickleviz.trial.loading.stepwise import CarefulLoader
from tests.support.findings import gist, only
from tests.support.samples import Box, CodedError, OnDump, OnLoad, Record, Reduced, Slotted


class Once(Reduced):
    def __reduce__(self):
        return Reduced, (vars(self).pop("held"),)


def records(count=60_000):
    return [{"id": n + 1000, "text": f"row {n}"} for n in range(count)]


def crossing(report):
    return report.to_dict()["crossings"][0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: records(10_000) * 100,
        lambda: [0.5] * 3_000_000,
        lambda: random.Random(0).choices([f"word{n}" for n in range(50_000)], k=3_000_000),
    ],
    ids=["oversampled", "one float", "words"],
)
@pytest.mark.slow
def test_repeats_are_not_millions_of_objects(make):
    assert check(make()).findings == []


@pytest.mark.parametrize(
    "hold",
    [
        list,
        lambda rows: rows * 2,
        lambda rows: Box(rows=rows, index={row["id"]: row for row in rows[::-1]}),
        lambda rows: [{"image": row, "caption": n} for row in rows[:20_000] for n in range(5)],
        lambda rows: [[rows[(n * 7 + k) % 50_000]["text"] for k in range(0, 900, 90)] for n in range(150_000)],
    ],
    ids=["plain", "oversampled", "indexed", "shared parts", "words"],
)
def test_the_size_is_exact(hold):
    data = hold(records())
    found = crossing(check(data, "pickle"))
    assert found["size"] == pytest.approx(len(pickle.dumps(data)), abs=20)


def test_every_culprit_is_found_and_counted_once():
    rows, lock = records(), threading.Lock()
    rows[20_001]["lock"] = rows[40_001]["lock"] = lock
    rows[30_001]["next"] = (n for n in rows)
    rows[-1]["box"] = Box(lock=threading.RLock())
    report = check(rows)
    assert gist(report, "path", "count") == {
        ("rows[20001]['lock']", 1),
        ("rows[30001]['next']", 1),
        ("rows[59999]['box'].lock", 1),
    }


@pytest.mark.parametrize("kind", [Record, Slotted])
def test_instances_without_hooks(kind):
    rows = [kind(f"row {n}") for n in range(60_000)]
    rows[-2] = kind(threading.Lock())
    report = check(rows)
    assert only(report).path == f"rows[59998].{'value' if kind is Record else 'first'}"


def test_instances_of_a_class_that_workers_cannot_import(cell):
    rows = cell("class Row: pass\nrows = [Row() for _ in range(200_000)]").rows
    report = check(rows)
    assert gist(report, "rule", "count") == {("notebook-definition", 200_000)}


def test_instances_that_know_their_owner():
    owner = Box()
    owner.rows = [Record(f"row {n}", owner) for n in range(60_000)]
    report = check(owner)
    assert report.ok


def test_an_object_with_hooks_among_the_records_stays_shared():
    rows = records()
    rows[30_001]["once"] = rows[50_001]["once"] = Once(0)
    report = check(rows)
    assert report.ok


def test_a_cycle_is_pickled_as_it_really_is():
    rows = records()
    rows[-2]["self"] = rows[-2]
    report = check(rows)
    assert (report.ok, report.findings) == (True, [])


def test_shared_branches_do_not_multiply_without_end():
    rows, tree = records(), ["leaf"]
    for _ in range(40):
        tree = [tree, tree]
    rows[-2]["tree"] = tree
    report = check(rows)
    assert (report.ok, report.unchecked) == (True, [])
    assert crossing(report)["size"] < 1.5 * len(pickle.dumps(rows))


def test_too_deep():
    rows, chain = records(), []
    for _ in range(50_000):
        chain = [chain]
    rows[-2]["chain"] = chain
    assert gist(check(rows)) == {("too-deep", "rows[59998]['chain']")}


def test_a_large_value_that_a_few_records_share_counts_once():
    rows, blank = records(), bytes(50_000)
    for row in rows[30_007::997]:
        row["image"] = blank
    found = crossing(check(rows, "pickle"))
    assert found["size"] == pytest.approx(len(pickle.dumps(rows)), abs=20)


@pytest.mark.parametrize("make", [lambda: CodedError(1, "text"), lambda: OnLoad(pickle.loads)], ids=["made", "filled"])
def test_a_load_error_is_reported_though_time_runs_out_in_the_search_for_others(isolation, monkeypatch, make):
    def out_of_time(_):
        raise TimeUp

    monkeypatch.setattr(CarefulLoader, "load", out_of_time)
    rows = [Record(n) for n in range(100)]
    rows[70].other = make()
    report = check(rows)
    assert gist(report, "path", "stage", "severity") == {("rows[70].other", "load", "error")}
    assert [item.limit for item in report.unchecked] == [True]


def test_a_hook_around_the_records_runs_once():
    data = Once(records())
    report = check([data, data])
    assert (report.ok, report.findings) == (True, [])


class Twins(Box):
    def __setstate__(self, state):
        if state["rows"][-2]["tags"] is not state["rows"][-3]["tags"]:
            raise ValueError("they were one list")


def test_a_load_that_needs_a_list_to_stay_shared():
    rows = records()
    rows[-2]["tags"] = rows[-3]["tags"] = ["a"]
    report = check(Twins(rows=rows))
    assert (report.ok, report.findings) == (True, [])


@pytest.mark.parametrize("hook", [OnDump, OnLoad])
@pytest.mark.parametrize("fault", [os.abort, pickle.loads], ids=["crashes", "raises"])
@pytest.mark.slow
def test_a_bad_hook_behind_the_records(hook, fault):
    rows = records()
    rows[-2]["bad"] = hook(fault)
    report = check(rows)
    assert gist(report, "path", "stage") == {("rows[59998]['bad']", "dump" if hook is OnDump else "load")}
