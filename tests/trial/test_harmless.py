"""A check changes nothing and keeps nothing."""

import ctypes
import gc
import multiprocessing
import os
import pickle
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import warnings
import weakref
from pathlib import Path

import dill
import pytest

from ipython_pickleviz import check, watch
from tests.support import samples
from tests.support.findings import gist
from tests.support.samples import Box, OnDump, OnLoad

TARGETS = ["spawn", "fork", "pickle", "dill", "cloudpickle"]


@pytest.mark.parametrize("target", TARGETS)
def test_no_iterator_is_consumed_and_no_random_number_drawn(target, isolation):
    data = Box(rows=(n for n in range(3)), more=iter([1, 2]), hook=OnDump(random.random))
    state = random.getstate()
    check(data, target)
    assert (list(data.rows), list(data.more)) == ([0, 1, 2], [1, 2])
    assert random.getstate() == state


@pytest.mark.parametrize("hidden", [False, True])
def test_a_file_is_neither_truncated_nor_doubled(tmp_path, hidden, isolation):
    class Sealed(Box):
        def __reduce__(self):
            return dill.loads, (dill.dumps(self.log),)

    with (tmp_path / "log").open("w") as log:
        log.write("flushed ")
        log.flush()
        log.write("pending")
        report = check(Sealed(log=log)) if hidden else check(log, "dill")
    assert (tmp_path / "log").read_text() == "flushed pending"
    assert report.ok
    assert "write to a file" in report.unchecked[0].reason
    assert gist(report, "rule") == (set() if hidden else {("truncated-file",)})


def test_a_file_keeps_its_position(tmp_path):
    (tmp_path / "data").write_bytes(b"0123456789")
    with (tmp_path / "data").open("r+b", buffering=0) as file:
        file.read(2)
        assert check(OnDump(lambda: (file.read(3), file.write(b"xx")))).ok
        assert file.read() == b"23456789"


ATTACKS = {
    "overwrite": lambda path: path.write_text("lost"),
    "append": lambda path: os.open(path, os.O_WRONLY | os.O_APPEND),
    "truncate": lambda path: os.truncate(path, 0),
    "delete": lambda path: path.unlink(),
    "rename": lambda path: path.rename(path.with_name("other")),
    "create": lambda path: path.with_name("other").mkdir(),
    "program": lambda path: subprocess.run(["rm", path], check=True, capture_output=True),
}


@pytest.mark.parametrize("action", ATTACKS)
def test_a_load_may_not_change_files(tmp_path, action, isolation):
    path = tmp_path / "precious"
    path.write_text("kept")
    data = [OnLoad(lambda: ATTACKS[action](path))]
    report = check(data)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("precious", "kept")]
    assert (report.ok, report.findings, [item.path for item in report.unchecked]) == (True, [], ["data[0]"])


def test_a_dump_may_not_change_files_but_may_use_temporary_ones(tmp_path, isolation):
    def scratch():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "weights").write_text("x")

    report = check([OnDump(scratch), OnLoad(scratch)])
    assert (report.ok, report.unchecked) == (True, [])
    report = check(OnDump(lambda: (tmp_path / "log").write_text("pickled")))
    assert (report.ok, list(tmp_path.iterdir())) == (True, [])
    assert report.unchecked


@pytest.mark.skipif(ctypes.CDLL(None).syscall(444, None, ctypes.c_long(0), ctypes.c_long(1)) < 3, reason="no Landlock")
def test_native_code_may_not_change_files_either(tmp_path):
    path = tmp_path / "precious"
    path.write_text("kept")
    check(OnLoad(lambda: ctypes.CDLL(None).open(bytes(path), os.O_WRONLY | os.O_TRUNC)))
    assert path.read_text() == "kept"


def test_a_hook_says_nothing_on_the_parents_connections():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        report = check(OnDump(lambda: ours.send(b"request")))
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.recv(10)
    assert report.ok
    assert report.unchecked


def test_hooks_print_and_warn_nothing(capfd, isolation):
    def noise():
        print("out")
        print("err", file=sys.stderr)
        warnings.warn("warning", stacklevel=1)

    assert check([OnDump(noise), OnLoad(noise)]).ok
    assert capfd.readouterr() == ("", "")


def test_a_hook_that_mutates_is_contained():
    data = Box(handle="open")
    data.hook = OnDump(lambda: setattr(data, "handle", "closed"))
    assert check(data).ok
    assert data.handle == "open"


def test_no_code_runs_that_the_pickler_would_not_run(isolation, tmp_path):
    reader, writer = multiprocessing.RawValue("i", 0), []

    def trap(*_):
        reader.value += 1
        writer.append(1)
        raise RuntimeError

    hostile = dict.fromkeys(("__repr__", "__str__", "__len__", "__iter__", "__bool__", "__eq__", "__dir__"), trap)
    cls = type(
        "Hostile",
        (),
        {**hostile, "size": property(trap), "__hash__": lambda _: 1, "__reduce__": lambda self: (Box, (), vars(self))},
    )
    obj = cls()
    obj.lock = threading.Lock()
    data = {"plain": obj, "keyed": {cls(): 1}}
    for target in ("spawn", "fork"):
        assert [finding.path for finding in check(data, target).findings] == ["data['plain'].lock"]
    assert (reader.value, writer) == (0, [])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.slow
def test_nothing_is_kept_alive(target, isolation):
    gc.collect()
    gc.disable()
    try:
        data = Box(inner=Box(rows=(n for n in ())))
        references = [weakref.ref(data), weakref.ref(data.inner)]
        report = check(data, target)
        del data
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()
    assert report.findings


def test_a_refused_buffer_is_not_kept_alive(isolation):
    gc.disable()
    try:
        data = [pickle.PickleBuffer(memoryview(b"data")[::2])]
        reference = weakref.ref(data[0])
        assert not check(data, "pickle").ok
        del data
        assert reference() is None
    finally:
        gc.enable()


def test_no_start_method_is_fixed_and_no_library_imported():
    program = """
import sys, multiprocessing, ipython_pickleviz as viz
with viz.watch():
    [viz.check([lambda: 0], target) for target in ("spawn", "forkserver", "fork")]
print(multiprocessing.get_start_method(allow_none=True), {"torch", "datasets", "numpy"} & set(sys.modules))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True, stderr=subprocess.DEVNULL) == "None set()\n"
    )


def test_the_interpreter_is_left_as_it_was(isolation):
    def state():
        limits = sys.getrecursionlimit(), gc.isenabled(), signal.getsignal(signal.SIGALRM), tempfile.tempdir
        return *limits, list(sys.meta_path), dict(os.environ), multiprocessing.Process.start, sys.stdout

    tempfile.gettempdir()
    before = state()
    with watch(quiet=True):
        check(samples.chain(20), "dill")
        check(samples.chain(5000))
    assert state() == before


@pytest.mark.slow
def test_200_checks_leave_nothing_behind(isolation, tmp_path, monkeypatch):
    def leftovers():
        gc.collect()
        children = [Path(task, "children").read_text() for task in Path("/proc/self/task").iterdir()]
        shared = Path("/proc/self/maps").read_text().count("/dev/zero")
        return (
            sorted(os.listdir("/proc/self/fd")),
            "".join(children),
            shared,
            threading.active_count(),
            os.listdir(tmp_path),
        )

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with socket.socket() as connection:
        subjects = [[connection, multiprocessing.Pipe()], {"n": 1}, [weakref.ref(Box)], [1, "text"]]
        for subject in subjects:
            check(subject)
        before = leftovers()
        for number in range(200):
            check(subjects[number % 4])
        assert leftovers() == before
