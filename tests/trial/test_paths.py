import datetime
import json
import pickle
import sqlite3
import threading
import weakref

import pytest

from ipython_pickleviz import PickleCheckError, Report, assert_picklable, check
from tests.support import samples
from tests.support.findings import gist, only
from tests.support.samples import Box


def test_a_path_starts_at_the_callers_variable():
    dataset = Box(files={"train": [1, threading.Lock()]})
    finding = only(check(dataset))
    assert (finding.path, finding.exact, finding.type) == ("dataset.files['train'][1]", True, "_thread.lock")


def test_an_object_with_no_name_has_no_exact_path():
    finding = only(check(Box(lock=threading.Lock())))
    assert (finding.path, finding.exact) == ("obj.lock", False)


def test_a_set_member_has_no_exact_path():
    tags = {1, threading.Lock()}
    assert gist(check(tags), "path", "exact") == {("tags{…}", False)}


def test_a_temporary_of_a_hook_has_no_exact_path():
    class Maker(Box):
        def __reduce__(self):
            return Box, (), {"made": threading.Lock()}

    maker = Maker()
    assert gist(check(maker), "path", "exact") == {("maker.<state>['made']", False)}


def test_closures_defaults_and_globals_are_followed_where_functions_travel_by_value(cell):
    main = cell("""
        import sqlite3
        db = sqlite3.connect(":memory:")
        def make(captured):
            def read(row, rows=(n for n in ()), *, cursor=db.cursor()):
                return db, captured
            return read
        read = make(n for n in ())
    """)
    read = main.read
    paths = {path for (path,) in gist(check(read, "cloudpickle"), "path")}
    assert paths == {
        "read.__globals__['db']",
        "read.__closure__[0].cell_contents",
        "read.__defaults__[0]",
        "read.__kwdefaults__['cursor']",
    }


def test_a_shadowed_attribute_is_read_around_its_property():
    class Shadowed:
        lock = property(lambda self: 1 / 0)

    shadowed = Shadowed()
    lock = vars(shadowed)["lock"] = threading.Lock()
    finding = next(finding for finding in check(shadowed).findings if finding.type == "_thread.lock")
    assert eval(finding.path) is lock


def test_repeats_are_one_finding():
    rows = [{"n": n, "lock": threading.Lock()} for n in range(10_000)]
    finding = only(check(rows))
    assert (finding.count, len(finding.more_paths)) == (10_000, 20)


@pytest.mark.slow
def test_repeats_beyond_those_that_are_located_are_counted_and_hide_nothing():
    data = Box(rows=[Box(lock=threading.Lock()) for _ in range(25_000)], last=[[[sqlite3.connect(":memory:")]]])
    assert gist(check(data), "type", "count") == {("_thread.lock", 25_000), ("sqlite3.Connection", 1)}


def test_a_culprit_is_found_in_the_middle_of_a_long_list():
    rows = [{"n": n, "tags": ["a", n]} for n in range(50_000)]
    rows[31_337]["tags"].append(threading.Lock())
    assert only(check(rows)).path == "rows[31337]['tags'][2]"


@pytest.mark.parametrize("sequence", [list, tuple, type("Rows", (list,), {"__reduce__": lambda s: (list, (s[:],))})])
def test_each_culprit_of_nested_long_sequences_gets_its_index(sequence):
    inner, outer = [0] * 40_000, [None] * 3_000
    inner[0], inner[1_024], inner[39_999] = (threading.Lock() for _ in range(3))
    outer[2_047] = sequence(inner)
    rows = sequence(outer)
    finding = only(check(rows))
    assert {finding.path, *finding.more_paths} == {f"rows[2047][{index}]" for index in (0, 1_024, 39_999)}


def test_a_shared_culprit_is_one_finding_and_one_node():
    lock = threading.Lock()
    data = Box(one=lock, two=Box(again=lock))
    data.itself = data
    report = check(data)
    finding = only(report)
    assert (finding.path, finding.count) == ("data.one", 1)
    assert [edge.shared for edge in report.graph.edges if edge.target == finding.node] == [False, True]


def test_a_doubling_structure_is_searched_once():
    pair = (threading.Lock(),)
    for _ in range(60):
        pair = (pair, pair)
    assert only(check(pair)).count == 1


def test_the_graph_opens_the_way_and_folds_the_rest():
    data = Box(rows=[f"row {n}" for n in range(100_000)], inner=Box(lock=threading.Lock()))
    graph = check(data).graph
    status = {node.path: node.status for node in graph.nodes if node.status != "more"}
    assert [status[path] for path in ("data", "data.inner", "data.inner.lock", "data.rows")] == [
        "path",
        "path",
        "culprit",
        "ok",
    ]
    rows = next(node for node in graph.nodes if node.path == "data.rows")
    children = [graph.nodes[edge.target] for edge in graph.edges if edge.source == rows.id]
    assert children[-1].status == "more"
    assert len(children) - 1 + children[-1].length == rows.length == 100_000
    assert rows.size == pytest.approx(graph.nodes[0].size, rel=0.2)


def test_the_graph_is_bounded():
    wide = {f"k{a}": {f"k{b}": list(range(30)) for b in range(30)} for a in range(30)}
    assert len(check(wide).graph.nodes) <= 420


def test_what_a_hook_leaves_behind_is_not_in_the_graph():
    data = samples.Dropping([1], threading.Lock())
    report = check(data)
    assert report.ok
    assert {node.path for node in report.graph.nodes} == {"", "data", "data.kept", "data.kept[0]"}


def test_a_report_holds_no_values():
    data = Box(
        password="hunter2-secret", number=987654321, keyed={"k" * 30 + "tail-of-a-long-key" * 5: threading.Lock()}
    )
    saved = json.dumps([(finding.path, finding.message) for finding in check(data).findings])
    saved += json.dumps(check(data).to_dict()["graph"])
    assert "password" in saved
    for value in ("hunter2", "987654321", "tail-of-a-long-key"):
        assert value not in saved


def test_a_report_survives_json():
    report = check(Box(lock=threading.Lock()))
    again = Report.from_dict(json.loads(json.dumps(report.to_dict())))
    assert (again.to_dict(), str(again)) == (report.to_dict(), str(report))


def test_assert_picklable():
    assert assert_picklable([1]).ok
    data = Box(lock=threading.Lock())
    with pytest.raises(PickleCheckError, match=r"data\.lock") as caught:
        assert_picklable(data)
    assert not caught.value.report.ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "spwan"}, "Did you mean 'spawn'"),
        ({"timeout": 0}, "positive number"),
        ({"timeout": "3"}, "positive number"),
        ({"timeout": float("nan")}, "positive number"),
        ({"sample": -1}, "0 or more"),
    ],
)
def test_bad_options_get_a_clear_error(options, message):
    with pytest.raises(ValueError, match=message):
        check(1, **options)


@pytest.mark.parametrize("value", [None, 0, "", (), len, int])
def test_trivial_objects_pass(value):
    assert check(value).ok


def test_a_pickle_buffer_is_judged_by_the_protocol(isolation):
    buffer = pickle.PickleBuffer(b"data")
    data = [Box(), {"buffer": buffer, "again": buffer}, threading.Lock()]
    expected = {("data[2]",)} if pickle.DEFAULT_PROTOCOL >= 5 else {("data[2]",), ("data[1]['buffer']",)}
    assert gist(check(data, "pickle"), "path") == expected
    data[1] = {"buffer": pickle.PickleBuffer(memoryview(b"data")[::2])}
    assert gist(check(data, "pickle"), "path") == {("data[2]",), ("data[1]['buffer']",)}


def test_a_weak_proxy_travels_as_its_target(isolation):
    parent = Box(n=1)
    data = {"parent": weakref.proxy(parent)}
    assert check(data, "pickle").ok
    assert check(data, "dill").ok
    del parent
    finding = only(check(data, "pickle"))
    assert (finding.path, finding.rule) == ("data['parent']", "unknown")


def test_a_culprit_in_the_time_zone_of_a_later_date():
    zone = type("Zone", (datetime.tzinfo,), {"__reduce__": lambda self: (Box, (), vars(self))})()
    zone.lock = threading.Lock()
    times = [datetime.datetime(2020, 1, 1, tzinfo=tzinfo) for tzinfo in (None, None, zone)]
    path = only(check(times)).path
    assert path.startswith("times[2].")
    assert path.endswith(".lock")
