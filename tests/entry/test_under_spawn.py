"""Scripts that work under fork, and crash or read other data under spawn."""

import json
import subprocess
import sys
import textwrap

import pytest

from ipython_pickleviz import Report

POOL = """
import multiprocessing
{top}
def main():
    {set_up}
    with multiprocessing.get_context(METHOD).Pool(1{more}) as pool:
        print(pool.map(work, [{task}]))
METHOD = "fork"
if __name__ == "__main__":
    {guarded}
    main()
"""
SETTINGS = "WIDTH = 5\nTABLE = {}\nclass Settings:\n    width = 5\ndef load():\n    global MODEL\n    MODEL = 7\n"


def pooled(top, set_up="pass", guarded="pass", more="", task="1"):
    return POOL.format(top=textwrap.dedent(top), set_up=set_up, guarded=guarded, more=more, task=task)


@pytest.fixture
def checked(command, tmp_path):
    def run(source, *options):
        (tmp_path / "settings.py").write_text(SETTINGS)
        done = command(source, *options, "--json", "report.json", "script.py")
        return done, Report.from_dict(json.loads((tmp_path / "report.json").read_text()))

    return run


def repaired_under_spawn(report, folder, monkeypatch):
    monkeypatch.chdir(folder)
    Report.from_dict(report.to_dict()).repair.write_files(reload=False)
    script = folder / "script.py"
    script.write_text(script.read_text().replace('"fork"', '"spawn"'))
    return subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120, check=True).stdout


LACKING = {
    "set under the guard": (
        pooled("def work(n):\n    return n * scale", guarded="scale = 3"),
        "unset-global",
        "`scale`",
        3,
    ),
    "imported under the guard": (
        pooled("def work(n):\n    return math.isqrt(9)", guarded="import math"),
        "unset-global",
        "`math`",
        3,
    ),
    "defined under the guard": (
        pooled("def work(n):\n    return twice(n)", guarded="def twice(n): return 2 * n"),
        "unset-global",
        "`twice`",
        2,
    ),
    "set in main": (pooled("def work(n):\n    return args", "global args; args = 4"), "unset-global", "`args`", 4),
    "set by a module's function": (
        pooled("import settings\ndef work(n):\n    return settings.MODEL", "settings.load()"),
        "unset-global",
        "`settings.MODEL`",
        7,
    ),
    "a global": (pooled("K = None\ndef work(n):\n    return K", "global K; K = 2"), "stale-module-state", "`K`", 2),
    "a module's global": (
        pooled("import settings\ndef work(n):\n    return settings.WIDTH", "settings.WIDTH = 2"),
        "stale-module-state",
        "`settings.WIDTH`",
        2,
    ),
    "a class attribute": (
        pooled("from settings import Settings\ndef work(n):\n    return Settings.width", "Settings.width = 2"),
        "stale-module-state",
        "`settings.Settings.width`",
        2,
    ),
    "a registry": (
        pooled("STEPS = {}\ndef work(n):\n    return STEPS.get('a', int)(-n)", "STEPS['a'] = abs"),
        "stale-module-state",
        "`STEPS`",
        1,
    ),
    "an object's attribute": (
        pooled("import argparse\ncfg = argparse.Namespace(n=1)\ndef work(n):\n    return cfg.n", "cfg.n = 6"),
        "stale-module-state",
        "`cfg`",
        6,
    ),
    "one key of several": (
        pooled(
            "CFG = {'n': 1, 'k': 0}\ndef start():\n    CFG['k'] = 1\ndef work(n):\n    return CFG['n'] + CFG['k']",
            "CFG['n'] = 10",
            more=", initializer=start",
        ),
        "stale-module-state",
        "`CFG`",
        11,
    ),
    "read by __setstate__": (
        pooled(
            """
            import settings
            class Word:
                def __getstate__(self):
                    return "a"
                def __setstate__(self, text):
                    self.id = settings.TABLE[text]
            def work(word):
                return word.id
            """,
            "settings.TABLE['a'] = 8",
            task="Word()",
        ),
        "stale-module-state",
        "`settings.TABLE`",
        8,
    ),
}


@pytest.mark.parametrize(("source", "rule", "name", "value"), LACKING.values(), ids=LACKING)
def test_what_a_spawned_worker_lacks_is_named_and_repaired(checked, tmp_path, monkeypatch, source, rule, name, value):
    done, report = checked(source, "--target", "spawn")
    [finding] = report.findings
    assert (done.returncode, finding.rule, finding.severity) == (1, rule, "error")
    assert name in finding.message
    assert finding.defined_at
    assert repaired_under_spawn(report, tmp_path, monkeypatch) == f"[{value}]\n"


FINE = {
    "set by the initializer": pooled(
        "K = 0\ndef start(k):\n    global K\n    K = k\ndef work(n):\n    return K", "start(2)", more=", start, (2,)"
    ),
    "a cache": pooled(
        "SEEN = {}\ndef work(n):\n    if n not in SEEN:\n        SEEN[n] = n\n    return SEEN[n]", "work(5)"
    ),
    "a cache inside an object": pooled(
        """
        class Words:
            def __init__(self):
                self.seen = {}
            def __call__(self, word):
                return self.seen.setdefault(word, word)
        words = Words()
        def work(n):
            return words(n)
        """,
        "work(5)",
    ),
    "another key": pooled("CFG = {'n': 1, 'lr': 1}\ndef work(n):\n    return CFG['n']", "CFG['lr'] = 2"),
    "another attribute": pooled(
        "import types\nc = types.SimpleNamespace(n=1)\ndef work(n):\n    return c.n", "c.lr = 2"
    ),
    "set by name": pooled(
        "def start(c):\n    globals().update(c)\ndef work(n):\n    return K",
        guarded="K = 1",
        more=", start, ({'K': 1},)",
    ),
    "filled on import": pooled("STEPS = {}\nSTEPS['a'] = 1\ndef work(n):\n    return STEPS['a']"),
    "the time of the start": pooled("import time\nSTART = time.time()\ndef work(n):\n    return START > 0"),
    "read only by the parent": pooled(
        "class Job:\n    def show(self):\n        return args\ndef work(job):\n    return 1",
        guarded="args = 1",
        task="Job()",
    ),
    "an early exit for a guard": """
    import multiprocessing
    def main():
        if __name__ != "__main__":
            return
        multiprocessing.Pool(1).close()
    main()
    """,
}


@pytest.mark.parametrize("source", FINE.values(), ids=FINE)
@pytest.mark.slow
def test_what_a_spawned_worker_has_is_no_finding(checked, source):
    done, report = checked(source, "--target", "spawn")
    assert (done.returncode, report.ok, report.findings) == (0, True, [])


def test_other_data_under_a_real_spawn_is_a_warning_and_the_call_goes_on(checked):
    done, report = checked(LACKING["a global"][0].replace('"fork"', '"spawn"'))
    assert (done.returncode, done.stdout) == (0, "[None]\n")
    assert [(finding.rule, finding.severity) for finding in report.findings] == [("stale-module-state", "warning")]


UNGUARDED = """
import multiprocessing
with open("runs.txt", "a") as log:
    log.write("x")
def run(function):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.map(function, [-2])
first = run(abs)
SCALE = 3
def scaled(n):
    return n * SCALE
print(first, run(scaled))
"""


def test_a_missing_guard_is_found_without_running_the_script_again_and_is_added(checked, tmp_path, monkeypatch):
    done, report = checked(UNGUARDED, "--target", "spawn")
    [finding] = report.findings
    assert (done.returncode, finding.rule, finding.defined_at) == (1, "main-guard", "script.py:8")
    assert (tmp_path / "runs.txt").read_text() == "x"
    assert repaired_under_spawn(report, tmp_path, monkeypatch) == "[2] [-6]\n"


TRAINING_LOOP = """
import multiprocessing
def validate():
    multiprocessing.get_context("fork").Process(target=abs, args=(1,)).start()
total = 0
for epoch in range(2):
    for step in range(2):
        total += 1
        total *= 2
        total += step
        total += epoch
    multiprocessing.get_context("fork").Pool(1).close()
    validate()
print(total)
"""


def test_a_long_loop_goes_under_the_guard_whole_and_its_calls_are_one_finding(checked, tmp_path, monkeypatch):
    plain, _ = checked(TRAINING_LOOP)
    _, report = checked(TRAINING_LOOP, "--target", "spawn", "--keep-going")
    assert [finding.rule for finding in report.findings] == ["main-guard"]
    assert repaired_under_spawn(report, tmp_path, monkeypatch) == plain.stdout == "38\n"


def test_under_fork_a_missing_guard_is_one_line(checked):
    done, report = checked(UNGUARDED)
    assert (done.returncode, done.stdout, report.ok) == (0, "[2] [-6]\n", True)
    assert {(finding.rule, finding.elsewhere) for finding in report.findings} == {("main-guard", True)}


def test_under_fork_a_pools_missing_global_is_one_line(checked):
    done, report = checked(LACKING["set under the guard"][0])
    assert (done.returncode, done.stdout, report.ok) == (0, "[3]\n", True)
    assert [(finding.rule, finding.elsewhere) for finding in report.findings] == [("unset-global", True)]


def test_a_loader_gets_each_epochs_value_from_a_worker_init_fn(checked, tmp_path, monkeypatch):
    source = """
    from torch.utils.data import DataLoader
    class Rows:
        def __len__(self):
            return 2
        def __getitem__(self, at):
            return at * step
    step = 1
    if __name__ == "__main__":
        loader = DataLoader(Rows(), batch_size=None, num_workers=1, multiprocessing_context="fork")
        for step in (1, 4):
            print(list(loader))
    """
    done, report = checked(source)
    assert [(finding.rule, finding.elsewhere) for finding in report.findings] == [("stale-module-state", True)]
    assert repaired_under_spawn(report, tmp_path, monkeypatch) == done.stdout == "[0, 1]\n[0, 4]\n"


@pytest.mark.parametrize(
    "call",
    ["concurrent.futures.ProcessPoolExecutor(1).submit(os._exit, 1).result()", "raise pickle.PicklingError('mine')"],
)
def test_no_tick_stands_beside_an_error_that_was_not_explained(checked, call):
    done, report = checked(f"import concurrent.futures, os, pickle\nif __name__ == '__main__':\n    {call}")
    assert (done.returncode, report.ok, "✓" in done.stderr) == (1, False, False)
    assert "the check found no cause" in report.unchecked[0].reason


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("def late(): pass\n    mp.get_context('spawn').Pool(1).apply(late)", "above the guard"),
        (
            "pool = mp.get_context('fork').Pool(1)\n    def late(): pass\n    pool.apply(late)",
            "before the pool is made",
        ),
        ("mp.Pool(1).apply(id, [mp.Queue()])", "through `initargs`"),
        ("mp.Pool(1).apply(open, [__file__])", "return the data or its path"),
    ],
)
@pytest.mark.slow
def test_the_advice_fits_the_case(checked, body, advice):
    _, report = checked(f"import multiprocessing as mp\nif __name__ == '__main__':\n    {body}")
    assert advice in report.findings[0].advice
