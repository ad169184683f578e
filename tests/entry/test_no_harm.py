"""A program that works runs the same when it is watched."""

import gc
import json
import multiprocessing
import signal
import subprocess
import sys
import threading
import time
import types
import warnings
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from unittest import mock

import pytest

from ipython_pickleviz import PickleCheckError, check, watch
from ipython_pickleviz.boundaries.core import budget, runner
from ipython_pickleviz.boundaries.core.patching import Patches
from tests.support import samples
from tests.support.samples import OnDump

FORK = multiprocessing.get_context("fork")
POOL = """
import multiprocessing, os, sys, tempfile, types
if __name__ == "__main__":
    {before}
    with multiprocessing.Pool(1) as pool:
        print(pool.map({function}, [-1]))
"""


@pytest.mark.parametrize(
    "before",
    [
        "sys.stderr = None",
        "sys.stderr.close()",
        "sys.stderr = types.SimpleNamespace(write=len, flush=int)",
        "os.chdir(folder := tempfile.mkdtemp()); os.rmdir(folder)",
    ],
)
@pytest.mark.slow
def test_the_report_comes_whatever_the_program_does_to_its_surroundings(command, before):
    done = command(POOL.format(before=before, function="abs"), "script.py")
    assert (done.returncode, done.stdout, "Pickles fine" in done.stderr) == (0, "[1]\n", True)
    done = command(POOL.format(before=before, function="lambda n: n"), "script.py")
    assert (done.returncode, "Turn the lambda into a named function" in done.stderr) == (1, True), done.stderr


def test_a_programs_own_modules_are_what_it_imports(command, tmp_path):
    names = ["html", "platform", "datasets", "joblib", "resource", "difflib", "textwrap"]
    for name in names:
        (tmp_path / f"{name}.py").write_text("mine = 1")
    before = f"print([__import__(name).mine for name in {names}])"
    done = command(
        POOL.format(before=before, function="lambda n: n"), "--html", "r.html", "--json", "r.json", "script.py"
    )
    report = json.loads((tmp_path / "r.json").read_text())
    assert done.stdout == f"{[1] * len(names)}\n"
    assert report["repair"]
    assert not [item for item in report["unchecked"] if item["limit"]]
    assert "<img" in (tmp_path / "r.html").read_text()


def test_a_program_handles_the_error_and_frees_its_objects_at_exit(command):
    source = """
    import json, multiprocessing, sys
    class Log:
        def __del__(self):
            print(json.dumps(self.error))
    if __name__ == "__main__":
        log, pool = Log(), multiprocessing.Pool(1)
        try:
            pool.map(lambda n: n, [1])
        except Exception as error:
            log.error = type(error).__name__
        sys.exit(int(sys.argv[1]))
    """
    for status in (0, 3):
        done = command(source, "--exit-zero", "script.py", str(status))
        assert (done.returncode, done.stdout, "#1 error" in done.stderr) == (status, '"PicklingError"\n', True)
        assert "Exception ignored" not in done.stderr


def test_a_call_that_sends_nothing_is_not_stopped():
    with watch(quiet=True) as watched, FORK.Pool(1) as pool:
        assert [pool.map(lambda n: n, []), pool.starmap(lambda n: n, iter(())), list(pool.imap(lambda n: n, ()))] == [
            []
        ] * 3
    assert watched.ok


INITIALIZED = """
import multiprocessing
def start():
    global TABLE
    TABLE = {"a": 1}
class Word:
    def __init__(self, text):
        self.text = text
    def __setstate__(self, state):
        self.id = TABLE[state["text"]]
if __name__ == "__main__":
    with multiprocessing.Pool(1, start) as pool:
        print(pool.apply(getattr, (Word(__import__("sys").argv[1]), "id")))
"""


def test_a_load_may_need_the_initializer_and_may_fail_in_spite_of_it(command):
    assert command(INITIALIZED, "script.py", "a").stdout == "1\n"
    done = command(INITIALIZED, "script.py", "a", PICKLECHECK_IN_PROCESS="1")
    assert (done.stdout, "1 unchecked" in done.stderr) == ("1\n", True)
    assert "KeyError" in command(INITIALIZED, "script.py", "b").stderr


def test_repeated_calls_are_let_go_but_new_kinds_and_failures_are_not(monkeypatch):
    trials = mock.Mock(wraps=runner.run_trial)
    monkeypatch.setattr(runner, "run_trial", trials)
    with watch(quiet=True) as watched, FORK.Pool(1) as pool:
        for value in (1, "a", None, [2.5], {"a": 1}):
            pool.map(bool, [value])
        assert trials.call_count == 1
        with pytest.raises(PickleCheckError):
            pool.map(bool, [samples.Span(1, 2)])
    assert [finding.stage for finding in watched.findings] == ["load"]


@pytest.mark.parametrize("make", [FORK.Pool, lambda workers: ProcessPoolExecutor(workers, FORK)])
def test_a_later_task_that_does_not_load_is_explained_and_does_not_hang(make):
    def run():
        with watch(quiet=True), make(1) as pool:
            for inner in (1, samples.Span(1, 2)):
                list(pool.map(len, [[[[[[[[inner]]]]]]]]))

    with pytest.raises(PickleCheckError) as stop:
        run()
    assert [finding.stage for finding in stop.value.report.findings] == ["load"]


def test_a_call_that_was_let_go_is_examined_when_it_fails(monkeypatch):
    monkeypatch.setattr(budget.TimeBudget, "is_spent", True)

    def run():
        with watch(quiet=True), FORK.Pool(1) as pool:
            for inner in (1, threading.Lock()):
                pool.map(len, [[[[[[[[inner]]]]]]]])

    with pytest.raises(PickleCheckError) as stop:
        run()
    assert [finding.rule for finding in stop.value.report.findings] == ["concurrency"]
    assert isinstance(stop.value.__cause__, TypeError)


@pytest.mark.slow
def test_a_prediction_past_its_budget_says_how_to_get_the_full_check():
    class Slow:
        def __reduce__(self):
            time.sleep(1.5)
            return int, ()

    def start(target):
        with watch(target, quiet=True, keep_going=True) as watched:
            process = FORK.Process(target=id, args=([Slow(), threading.Lock()],))
            process.start()
            process.join()
        return watched.report

    report = start(None)
    assert (report.ok, report.findings) == (True, [])
    assert "`--target spawn`" in report.unchecked[0].reason
    assert [finding.rule for finding in start("spawn").findings] == ["concurrency"]


def test_no_dataset_is_kept_alive():
    loader = pytest.importorskip("torch.utils.data").DataLoader
    with watch(quiet=True) as watched:
        references = []
        for iterated in (True, False):
            dataset = type("Rows", (), {"__len__": lambda _: 1, "__getitem__": lambda _, at: at})()
            references.append(weakref.ref(dataset))
            list(loader(dataset, num_workers=1, multiprocessing_context=FORK)) if iterated else loader(
                dataset, num_workers=1
            )
        del dataset
        gc.collect()
        assert [reference() for reference in references] == [None, None]
    assert "deleted before it was used" in watched.report.unchecked[0].reason


@pytest.mark.slow
def test_a_sigchld_handler_hears_only_of_the_programs_own_children():
    heard = []
    before = signal.signal(signal.SIGCHLD, lambda *_: heard.append(1))
    try:
        check([threading.Lock()]).to_html()
        assert not heard
        child = subprocess.Popen([sys.executable, "-c", ""])
        check(OnDump(lambda: time.sleep(1)), "pickle")
        child.wait()
        assert heard
    finally:
        signal.signal(signal.SIGCHLD, before)


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


@pytest.mark.slow
def test_a_sigchld_handler_does_not_hear_of_the_trial_of_a_batch():
    from torch.utils.data import DataLoader

    heard = []
    loader = DataLoader([0], num_workers=1, collate_fn=lambda _: Unloadable(), multiprocessing_context=FORK)
    with watch(quiet=True, keep_going=True) as watched:
        batches = iter(loader)
        before = signal.signal(signal.SIGCHLD, lambda *_: heard.append(1))
        try:
            with pytest.raises(ValueError, match="no number"):
                next(batches)
        finally:
            signal.signal(signal.SIGCHLD, before)
    assert (heard, watched.findings[0].stage) == ([], "return")


def test_a_warning_from_a_wrapped_call_names_the_users_line_and_shows_once():
    library = types.SimpleNamespace(call=lambda: warnings.warn("old", stacklevel=2))
    patches = Patches({}, print)
    patches.start()
    patches.wrap(library, "call", lambda original: original())
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("default")
        with FORK.Pool(1) as pool, watch(quiet=True):
            for _ in range(2):
                library.call()
                pool.map(abs, [1])
    patches.stop()
    assert [item.filename for item in shown if str(item.message) == "old"] == [__file__]


def test_the_time_limit_ends_a_wait_off_the_main_thread(monkeypatch):
    monkeypatch.setenv("PICKLECHECK_IN_PROCESS", "1")
    with ThreadPoolExecutor(1) as threads:
        report = threads.submit(check, OnDump(threading.Event().wait), "pickle", 0.5).result(60)
    assert not report.ok
    assert "time limit" in report.unchecked[0].reason


def test_a_saved_report_names_no_healthy_key_that_is_data():
    users = {f"user{n}@example.org": [n] for n in range(40)} | {"broken@example.org": threading.Lock()}
    data = {
        "users": users,
        "ids": {900_100_200: [1]},
        "sizes": {"big file.bin": bytes(100_000), "small file.bin": b"1"},
    }
    report = check(data)
    saved = json.dumps(report.to_dict()) + report.to_html() + str(report)
    assert [key in saved for key in ("user1@", "900100200", "small file", "broken@", "big file")] == [False] * 3 + [
        True
    ] * 2
    nodes = [node for node in report.graph.nodes if node.exact and node.type == "list"]
    assert len({id(eval(node.path, {"data": data, "users": users})) for node in nodes}) == len(nodes) > 3
