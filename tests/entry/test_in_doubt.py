"""Where a check cannot be sure, the library decides: a call that works goes on, and one that fails is explained."""

import concurrent.futures
import multiprocessing
import textwrap

import pytest

from ipython_pickleviz import PickleCheckError, watch

pytestmark = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
LATE = """
def by_statement():
    global Late
    class Late: pass

def by_string():
    globals()["Late"] = type("Late", (), {"__module__": "__main__"})

def makes_nothing():
    pass

def kind(value):
    return type(value).__name__
"""
SPILLS = """
import sqlite3, threading

class KeepsItsLock:
    def __init__(self, path):
        self.path, self.lock = path, threading.Lock()
    def __getstate__(self):
        try:
            self.write()
        except Exception:
            return vars(self)
        return {"path": self.path}
    def write(self):
        with open(self.path, "w") as file:
            file.write("6")

class WritesInC(KeepsItsLock):
    def write(self):
        sqlite3.connect(self.path + ".db").execute("create table if not exists rows (n)")

class ReadsItBack(KeepsItsLock):
    def __getstate__(self):
        try:
            self.write()
        except OSError:
            pass
        return {"path": self.path}
    def __setstate__(self, state):
        open(state["path"]).close()

class FailsAnyway(KeepsItsLock):
    def __getstate__(self):
        super().__getstate__()
        return vars(self)
"""


def found_here(watched):
    return [(finding.stage, finding.severity) for finding in watched.findings if not finding.elsewhere]


def send(sender, function, value, initializer=None, meanwhile=lambda: None):
    """``value`` is called for what to send, once the workers have started."""
    fork = multiprocessing.get_context("fork")
    if sender == "pool":
        with fork.Pool(1, initializer) as pool:
            meanwhile()
            return pool.apply(function, (value(),))
    with concurrent.futures.ProcessPoolExecutor(1, fork, initializer) as executor:
        executor.submit(int).result()
        meanwhile()
        return executor.submit(function, value()).result()


@pytest.mark.parametrize("sender", ["pool", "executor"])
@pytest.mark.parametrize("name", ["by_statement", "by_string"])
def test_a_class_that_the_initializer_makes(cell, sender, name):
    main = cell(LATE)
    with watch(quiet=True) as watched:
        assert send(sender, main.kind, lambda: main.Late(), getattr(main, name), getattr(main, name)) == "Late"
    assert (watched.ok, found_here(watched)) == (True, [])


@pytest.mark.parametrize("sender", ["pool", "executor"])
def test_a_class_that_it_does_not_make(cell, sender):
    main = cell(LATE)
    with pytest.raises(PickleCheckError), watch(quiet=True) as watched:
        send(sender, main.kind, lambda: main.Late(), main.makes_nothing, main.by_statement)
    assert found_here(watched) == [("load", "error")]


@pytest.mark.parametrize("name", ["KeepsItsLock", "WritesInC", "ReadsItBack"])
def test_a_hook_that_catches_the_refusal_to_write(make_module, tmp_path, isolation, name):
    value = getattr(make_module(SPILLS), name)(str(tmp_path / "spilled"))
    with watch(quiet=True) as watched:
        assert send("pool", bool, lambda: value)
    assert (watched.ok, watched.findings, bool(watched.report.unchecked)) == (True, [], True)


@pytest.mark.parametrize("sender", ["pool", "executor"])
def test_such_a_hook_that_fails_anyway(make_module, tmp_path, isolation, sender):
    value = make_module(SPILLS).FailsAnyway(str(tmp_path / "spilled"))
    with pytest.raises(PickleCheckError), watch(quiet=True) as watched:
        send(sender, bool, lambda: value)
    assert [finding.path for finding in watched.findings] == ["value.lock"]


HANDLES = """
import concurrent.futures, contextlib, multiprocessing, pickle, threading
fork = multiprocessing.get_context("fork")

class DoesNotLoad:
    def __reduce__(self):
        return int, ("x",)

class Refuses:
    def __getstate__(self):
        raise ValueError("not now")

def program():
    with {maker} as pool:
{body}
"""
POOL, EXECUTOR = "fork.Pool(1)", "concurrent.futures.ProcessPoolExecutor(1, fork)"


def program_of(make_module, maker, body):
    return make_module(HANDLES.format(maker=maker, body=textwrap.indent(body, " " * 8))).program


@pytest.mark.parametrize(
    ("maker", "body"),
    [
        (POOL, "try: pool.map(lambda n: n, [1])\nexcept (pickle.PicklingError, AttributeError) as e: return type(e)"),
        (POOL, "job = pool.apply_async(id, [threading.Lock()])\ntry: job.get()\nexcept TypeError as e: return str(e)"),
        (POOL, "with contextlib.suppress(ValueError): pool.map(id, [Refuses()])\nreturn pool.map(abs, [-1])"),
        (EXECUTOR, "return str(pool.submit(id, threading.Lock()).exception())"),
        (EXECUTOR, "ids = pool.map(id, [DoesNotLoad()])\ntry: list(ids)\nexcept RuntimeError as e: return type(e)"),
    ],
)
def test_a_program_that_handles_the_error_runs_the_same(make_module, isolation, maker, body):
    program = program_of(make_module, maker, body)
    with watch(quiet=True) as watched:
        result = program()
    assert result == program()
    is_left_to_the_pool = isolation == "in process" and ("Refuses" in body or "DoesNotLoad" in body)
    assert watched.ok == is_left_to_the_pool


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("try: pool.map(id, [threading.Lock()])\nexcept (KeyboardInterrupt, OSError): pass", type(None)),
        ("try: pool.map(id, [DoesNotLoad()])\nexcept RuntimeError: pass", type(None)),
        ("try: pool.map(id, [Refuses()])\nexcept pickle.PicklingError: pass", ValueError),
    ],
)
def test_a_handler_that_does_not_get_the_error(make_module, body, cause):
    with pytest.raises(PickleCheckError) as raised, watch(quiet=True):
        program_of(make_module, POOL, body)()
    assert type(raised.value.__cause__) is cause
