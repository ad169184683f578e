"""Failures that only show in the worker. Where it is cheap, a real spawned process confirms the verdict."""

import importlib.util
import multiprocessing
import pickle
import sqlite3
import sys
import threading

import pytest

from ipython_pickleviz import check
from tests.support import samples
from tests.support.findings import gist, only
from tests.support.samples import Box


def really_arrives(obj):
    process = multiprocessing.get_context("spawn").Process(target=id, args=(obj,))
    process.start()
    process.join()
    return process.exitcode == 0


def test_definitions_in_cells(cell, isolation):
    main = cell("class Rows: pass\ndef collate(rows): pass\ndata = [Rows(), Rows(), collate]")
    data = main.data
    assert pickle.loads(pickle.dumps(data))
    assert not really_arrives(data)
    assert gist(check(data), "rule", "stage", "path", "name", "count") == {
        ("notebook-definition", "load", "data[0]", "Rows", 2),
        ("notebook-definition", "load", "data[2]", "collate", 1),
    }
    assert check(data, "pickle").ok
    assert sys.modules["__main__"] is main


def test_under_fork_they_are_warnings_for_elsewhere(cell):
    data = cell("class Rows: pass\ndata = [Rows(), lambda: 0]").data
    report = check(data, "fork")
    assert report.ok
    assert [(finding.severity, finding.elsewhere) for finding in report.findings] == [("warning", True)] * 2
    assert "macOS" in report.findings[0].message


def test_load_failures_are_predicted_beside_a_failed_dump(cell):
    data = cell("import threading\nclass Rows: pass\ndata = Rows(); data.lock = threading.Lock()").data
    assert gist(check(data), "stage", "path") == {("dump", "data.lock"), ("load", "data")}


def test_a_cells_function_hidden_in_a_hooks_own_pickle(cell, make_module):
    module = make_module("""
        import pickle
        class Sealed:
            def __init__(self, held): self.held = held
            def __getstate__(self): return pickle.dumps(self.held)
            def __setstate__(self, state): self.held = pickle.loads(state)
    """)
    data = module.Sealed(cell("def hidden(): pass").hidden)
    assert not really_arrives(data)
    finding = only(check(data))
    assert (finding.rule, finding.path) == ("notebook-definition", "data")
    assert "`hidden`" in finding.message


@pytest.mark.parametrize(
    "make", [lambda: samples.Span(1, 2), lambda: samples.CodedError(1, "x"), lambda: samples.Forwarding([])]
)
def test_objects_that_cannot_be_rebuilt(make, isolation):
    data = Box(fine=[1], held=samples.Reduced([make(), make()]))
    assert not really_arrives(data)
    finding = only(check(data))
    assert (finding.rule, finding.stage, finding.path, finding.count) == (
        "fails-to-rebuild",
        "load",
        "data.held.held[0]",
        2,
    )


def test_independent_load_failures_are_all_found(cell):
    own = cell("class Own: pass").Own()
    data = [samples.Span(1, 2), own, samples.OnLoad(lambda: 1 / 0), samples.CodedError(1, "x")]
    assert gist(check(data), "path") == {(f"data[{at}]",) for at in range(4)}


class DotDict(dict):
    __getattr__ = dict.get


def test_a_getattr_that_answers_none_for_pickles_hooks(isolation):
    options = DotDict(n=1)
    options.tag = "t"
    with pytest.raises(TypeError, match="not callable"):
        pickle.loads(pickle.dumps(options))
    data = [1, options]
    assert gist(check(data)) == {("fails-to-rebuild", "data[1]")}


def test_a_cycle_through_a_hash_that_needs_state():
    first, second = samples.HashedByName("a"), samples.HashedByName("b")
    first.peers.add(second)
    second.peers.add(first)
    assert not really_arrives(first)
    assert only(check(first)).rule == "fails-to-rebuild"


def test_a_module_loaded_by_its_path(tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text("class Rows: pass")
    spec = importlib.util.spec_from_file_location("plugin_by_path", tmp_path / "plugin.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    spec.loader.exec_module(module)
    rows = module.Rows()
    assert not really_arrives(rows)
    assert gist(check(rows)) == {("not-importable", "rows")}
    rows.lock = threading.Lock()  # from the dump alone
    assert ("not-importable", "rows") in gist(check(rows))


def test_a_name_added_to_a_module_at_run_time(make_module, isolation):
    module = make_module("")
    module.Late = type("Late", (), {"__module__": module.__name__})
    late = module.Late()
    assert not really_arrives(late)
    assert gist(check(late)) == {("not-importable", "late")}


def test_a_file_that_has_been_broken_since_and_then_mended(make_module, cell):
    module = make_module("class Rows: pass")
    rows = module.Rows()
    assert check(rows).ok
    for source, ok in (("class Rows pass", False), ("class Rows:  pass", True)):
        with open(module.__file__, "w") as file:
            file.write(source)
        assert check(rows).ok == ok


def test_looking_a_module_up_does_not_let_it_write(make_module, tmp_path):
    module = make_module("open('imported.log', 'a').write('once')\nclass Rows: pass")
    report = check(module.Rows())
    assert (tmp_path / "imported.log").read_text() == "once"
    assert report.ok
    assert "write" in report.unchecked[0].reason


def test_reopening_a_database_on_load_passes(make_module):
    module = make_module("""
        import sqlite3
        class Rows:
            def __getstate__(self): return "rows.db"
            def __setstate__(self, path): self.count = sqlite3.connect(path).execute("select * from t").fetchall()
    """)
    sqlite3.connect("rows.db").executescript("create table t (n)")
    assert check(module.Rows()).ok


SETTINGS = """
    import time
    GAIN, UNUSED, STARTED = 2, 1, time.time()
    OPTIONS = {"size": 1}
    _CACHE, _READY = {}, False

    class Rows:
        offset = 0

        def __getitem__(self, index):
            global _READY
            _READY = _CACHE[index] = _READY or True
            return index * GAIN + OPTIONS["size"] + self.offset + STARTED
"""


def test_module_state_that_a_worker_will_not_see(make_module, cell):
    module = make_module(SETTINGS)
    rows = module.Rows()
    rows[0]
    module.UNUSED = 9
    assert check(rows).findings == []
    module.GAIN, module.OPTIONS["size"], module.Rows.offset = 5, 2, 3
    report = check(rows)
    assert report.ok
    assert gist(report, "rule", "severity") == {("stale-module-state", "warning")}
    assert [eval(finding.path, {"rows": rows}) for finding in report.findings] == [5, {"size": 2}, 3]


def test_module_state_read_through_the_module(make_module, cell):
    settings = make_module("gain = 2", "run_settings")
    module = make_module("import run_settings\ndef scale(n): return n * run_settings.gain")
    settings.gain = 3
    assert "`run_settings.gain`" in only(check(module.scale)).message


def test_module_state_that_importing_sets_anyway(make_module):
    module = make_module("MODE = 'a'\ndef choose():\n    globals()['MODE'] = 'b'\nchoose()\ndef read(): return MODE")
    assert check(module.read).findings == []
