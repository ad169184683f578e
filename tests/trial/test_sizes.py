"""Where the bytes are, and what they cost a worker."""

import os
import pickle
import sys
import tracemalloc

import datasets
import numpy as np
import pyarrow as pa
import pytest
import torch

from ipython_pickleviz import check
from ipython_pickleviz.session.inspection import check_object, destinations
from ipython_pickleviz.session.options import Settings
from ipython_pickleviz.session.run import Run
from ipython_pickleviz.trial.usage import measure_allocations
from tests.support.samples import Box, Lookup


def sizes(report):
    return {node.path: node.size for node in report.graph.nodes if node.status != "more"}


def real(obj):
    return pytest.approx(len(pickle.dumps(obj)), rel=0.05)


def costs(obj):
    return {cost.method: cost for cost in check(obj).costs}


@pytest.mark.parametrize(
    "make",
    [
        lambda: [f"{n}" + "語" * 60 for n in range(20_000)],
        lambda: [f"{n}" + "x" * (n % 2 * 400) for n in range(20_000)],
        lambda: [{"id": n, "text": f"{n}" + "x" * (n % 5003 == 4000) * 900_000} for n in range(20_000)],
        lambda: {f"key{n}": f"{n}" + "x" * (n == 12_345) * 2_000_000 for n in range(20_000)},
    ],
    ids=["not ASCII", "alternating", "a few huge rows", "one heavy key"],
)
def test_every_attribute_is_within_five_percent(make):
    data = Box(rows=make(), names=[f"name {n}" for n in range(30_000)], scale=[n / 7 for n in range(9000)])
    report = check(data)
    assert {name: sizes(report)[f"data.{name}"] for name in vars(data)} == {
        name: real(value) for name, value in vars(data).items()
    }
    assert sum(share.percent or 0 for share in report.shares) == 100


def test_a_heavy_entry_is_named_however_far_down_it_lies():
    data = Box(rows=[{"text": f"row {n}"} for n in range(50_000)], index={f"key{n}": n for n in range(20_000)})
    data.rows[41_234]["text"], data.index["key17777"] = "x" * 300_000, bytes(100_000)
    report = check(data)
    shares = {share.path: share.size for share in report.shares}
    assert shares["data.rows[41234]['text']"] == real(data.rows[41_234])
    assert sizes(report)["data.rows[41234]['text']"] == real(data.rows[41_234])
    assert shares["data.index['key17777']"] == real(data.index["key17777"])


def test_every_heavy_entry_stands_under_its_attribute():
    data = Box(rows=[bytes([n]) * 50_000 for n in range(15)], few=list(range(40)), name="a")
    shares = check(data).shares
    assert [share.path for share in shares if not share.nested][:2] == ["data.rows", "data.few"]
    assert {share.path for share in shares if share.nested and not share.rest} == {f"data.rows[{n}]" for n in range(15)}


def test_views_of_one_tensor_are_shared_and_a_culprit_is_not():
    table = torch.ones(10_000, 10)
    data = Box(inputs=table[:, :-1], labels=table[:, -1], own=torch.ones(9000), scale=lambda n: n)
    nodes = check(data).graph.nodes
    assert [node.path for node in nodes if "part of a larger tensor" in node.detail] == ["data.inputs"]
    assert [node.path for node in nodes if node.shared] == ["data.labels"]


def test_an_object_with_two_holders_counts_once_and_is_marked():
    words = [f"word {n}" for n in range(30_000)]
    data = Box(train=Box(words=words), test=Box(words=words), labels=list(range(40_000)))
    report = check(data)
    assert [(node.size, node.shared) for node in report.graph.nodes if node.length == 30_000] == [(real(words), True)]
    assert sum(share.size for share in report.shares if share.percent is not None) == real(data)


def test_the_table_opens_a_sole_holder_down_to_where_the_bytes_divide():
    data = Box(inner=Box(base=Box(texts=[f"text {n}" for n in range(9000)], labels=list(range(9000)))))
    assert [share.path for share in check(data).shares[:2]] == ["data.inner.base.texts", "data.inner.base.labels"]


def test_arrays_are_sized_and_not_copied(monkeypatch):
    monkeypatch.setenv("PICKLECHECK_IN_PROCESS", "1")
    data = Box(pixels=np.ones((1000, 5000)), weights=torch.ones(1000, 2500))
    check(Box(pixels=np.ones(3), weights=torch.ones(3)))
    tracemalloc.start()
    report = check(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [(share.path, share.percent) for share in report.shares[:2]] == [("data.pixels", 80), ("data.weights", 20)]
    assert peak < 10_000_000


@pytest.mark.parametrize("in_process", ["", "1"])
def test_a_spawned_worker_costs_the_loaded_objects_and_not_their_pickle(monkeypatch, in_process):
    monkeypatch.setenv("PICKLECHECK_IN_PROCESS", in_process)
    rows = [{"id": n + 1000, "text": f"row {n}"} for n in range(100_000)]
    held = sum(sys.getsizeof(part) for row in rows for part in (row, *row.values()))
    assert held > 5 * len(pickle.dumps(rows))
    run = Run(Settings(), dict)
    check_object(rows, run.watcher, ("rows", True))  # as the magic does
    assert 0.8 < run.report().costs[0].memory / held < 1.5  # a heap keeps some of what the load has freed


@pytest.mark.skipif(not os.path.exists("/proc/self/smaps_rollup"), reason="pages cannot be counted here")
def test_a_forked_worker_copies_objects_and_not_buffers():
    rows = [{"id": n + 1000, "text": f"row {n}"} for n in range(200_000)]
    assert costs(rows)["fork"].memory > 20_000_000
    assert costs(np.ones(10_000_000))["fork"].memory < 10_000_000


def test_a_tensor_is_held_once_and_an_array_by_each_spawned_worker():
    tensor, array = costs(torch.ones(10_000_000))["spawn"], costs(np.ones(5_000_000))["spawn"]
    assert (tensor.shared, array.shared) == (40_000_000, 0)
    assert tensor.memory < 10_000_000 < 39_000_000 < array.memory < 50_000_000


def test_a_list_of_objects_is_told_what_it_would_take_in_buffers():
    data = Box(rows=[{"id": n, "text": f"row {n}" * (n % 7)} for n in range(40_000)], boxes=[])
    saving = check(data).to_dict()["saving"]
    assert (saving["path"], saving["form"]) == ("data.rows", "table")
    assert saving["size"] == pytest.approx(pa.Table.from_pylist(data.rows).nbytes, rel=0.1)
    _, loaded = measure_allocations(lambda: pickle.loads(pickle.dumps(data.rows)))
    assert saving["memory"] == pytest.approx(loaded, rel=0.15)

    data = Box(boxes=[[n / 3, n / 5, n / 7] for n in range(40_000)])
    saving = check(data).to_dict()["saving"]
    assert (saving["form"], saving["size"]) == ("array", np.array(data.boxes).nbytes)


def test_numbers_get_none_of_the_references_of_their_neighbours_and_the_table_agrees_with_the_graph():
    data = Box(names=[f"name {n}" for n in range(1000)], rows=[{"id": n, "kind": n % 3} for n in range(9000)])
    data.labels, data.spans = [n % 10 for n in range(9000)], [{"start": n} for n in range(5000)]
    report = check(data)
    assert sizes(report)["data.labels"] == pytest.approx(len(pickle.dumps(data.labels)), rel=0.01)
    assert sum(share.size for share in report.shares) == report.crossings[0].size
    assert all(share.size == sizes(report)[share.path] for share in report.shares if not share.rest)


def test_rows_in_two_containers_count_under_the_first():
    rows = [{"text": f"{n}" * 200} for n in range(3000)]
    data = Box(rows=rows, train=rows[500:], by_id=dict(enumerate(rows)), labels=["cat", "dog"] * 1500)
    report = check(data)
    assert sizes(report)["data.rows"] == pytest.approx(len(pickle.dumps(rows)), rel=0.005)
    assert sizes(report)["data.train"] == pytest.approx(5 * 2500, rel=0.05)
    assert {share.path for share in report.shares if share.shared} == {"data.train", "data.by_id"}


def test_views_of_one_array_are_copies_under_spawn_and_one_array_under_fork():
    series = np.arange(100_000.0)
    data = Box(series=series, windows=np.lib.stride_tricks.sliding_window_view(series, 20), backwards=series[::-1])
    report = check(data)
    assert report.crossings[0].size == real(data)
    assert {node.path for node in report.graph.nodes if "view" in node.detail} == {"data.windows", "data.backwards"}
    assert all(cost.shared == series.nbytes for cost in report.costs if cost.method == "fork")
    assert "adds 16.8 MB" in report.to_dict()["remarks"][0]
    assert "adds 1.6 MB" in check([series[start : start + 1000] for start in range(300)]).to_dict()["remarks"][0]


def test_a_name_has_plain_steps_where_the_path_needs_a_call():
    data = Lookup(train=list(range(9000)), test=list(range(3000)))
    assert [(share.name, share.type) for share in check(data).shares[:2]] == [
        ("data['train']", "list"),
        ("data['test']", "list"),
    ]


def test_a_split_carries_its_table_unless_that_is_memory_mapped(tmp_path):
    whole = datasets.Dataset.from_dict({"text": [f"{n:01000}" for n in range(20_000)]})
    splits = datasets.DatasetDict(head=whole.select(range(10)), small=whole.select(range(10)).flatten_indices())
    report = check(splits)
    assert sizes(report)["splits['head']['text']"] == real(whole)
    [remark] = report.to_dict()["remarks"]
    assert remark.startswith("`splits['head']` uses 10 of the rows, but carries the whole table (20.1 MB)")
    assert all(cost.memory < 28_000_000 for cost in report.costs)  # While it loads, a worker holds the table twice.

    subset = torch.utils.data.Subset(whole, [1, 2])
    assert "`subset` uses 2 of the rows, but carries the whole dataset" in check(subset).to_dict()["remarks"][0]

    whole.save_to_disk(tmp_path)
    report = check(torch.utils.data.Subset(datasets.load_from_disk(tmp_path), [1, 2]))
    assert not report.to_dict()["remarks"]
    assert "20.1 MB memory-mapped" in str(report)
    assert all(cost.mapped == pytest.approx(whole.data.nbytes, rel=0.01) for cost in report.costs)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux sends a tensor as a file descriptor")
def test_a_model_that_a_fork_server_refuses_gets_no_green_headline():
    model = Box(layers=torch.nn.ModuleList(torch.nn.Linear(2, 2) for _ in range(130)), rows=[[n] for n in range(900)])
    run = Run(Settings(), dict)
    run.inspection = True
    check_object(model, run.watcher, ("model", True))
    run.destinations, run.costs = destinations(model, run.watcher, ("model", True))
    report = run.report()
    assert str(report).startswith("! Fails with forkserver, but works with fork, spawn")
    [failing] = [place for place in report.destinations if place.advice]
    assert failing.summary.endswith("`model.layers`")
    assert "set_sharing_strategy" in failing.advice
