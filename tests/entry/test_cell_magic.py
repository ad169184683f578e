"""`%%picklecheck` in a real kernel."""

import re

import IPython
import pytest

FAILS = "spawn.Process(target=print, args=(job,)).start()"


def test_a_failing_cell_gets_a_report_and_one_short_error(kernel):
    run = kernel.run(f"%%picklecheck -o report\nbefore = 1\n{FAILS}\nafter = 1")
    assert [(each["rule"], each["path"]) for each in run.report["findings"]] == [("concurrency", "job.lock")]
    assert run.error == "PickleCheckError: A lock, thread, queue or process cannot be pickled: job.lock"
    assert (run.traceback.strip(), run.stderr) == (run.error, "")
    assert kernel.value("[report.ok, 'before' in globals(), 'after' in globals()]") == [False, True, False]
    assert {"text/html", "text/plain"} < set(run.displays[-1])


def test_keep_going_shows_the_report_and_the_real_error(kernel):
    run = kernel.run(f"%%picklecheck --keep-going\n{FAILS}")
    assert run.error.startswith("TypeError: cannot pickle")
    assert not run.report["ok"]


def test_a_cell_that_catches_the_stop_still_gets_its_report(kernel):
    run = kernel.ok(f"%%picklecheck\ntry:\n    {FAILS}\nexcept Exception:\n    pass")
    assert not run.report["ok"]


def test_a_cell_that_sends_nothing_says_so(kernel):
    run = kernel.ok("%%picklecheck\nx = 1")
    assert run.report["crossings"] == []
    assert re.fullmatch(r".*No object was sent to a worker.*", run.displays[0]["text/plain"].strip())


def test_a_healthy_loop_gets_one_quiet_report(kernel):
    run = kernel.ok(
        "%%picklecheck\nwith fork.Pool(1) as pool:\n    for n in range(100):\n        pool.apply(abs, (n,))"
    )
    assert (run.report["ok"], [each["times"] for each in run.report["crossings"]]) == (True, [100])
    assert len(run.displays[0]["text/plain"].strip().splitlines()) == 1


BODIES = [
    "x = 20\nx + 1",
    "x = 20\nx + 1;",
    "import asyncio\nawait asyncio.sleep(0)\nprint('awaited')\n7",
    "%xmode Context\n!echo shell\nvalue = !echo captured\nvalue",
    "%%capture held\nprint('hidden')",
    "def f():\n    return later\nlater = 'global'\n[f() for _ in range(2)], __name__",
    "from __future__ import annotations\ndef f(a: missing): pass\nf.__annotations__",
    "print('{job} $job', \"it's\", '\\n')",
    "  x = 'indented'\n  x",
    "# only a comment",
]


@pytest.mark.parametrize("body", BODIES)
def test_the_cell_behaves_as_without_the_magic(kernel, body):
    plain, checked = kernel.ok(body), kernel.ok(f"%%picklecheck\n{body}")
    assert (checked.stdout, checked.stderr, checked.results) == (plain.stdout, plain.stderr, plain.results)


@pytest.mark.parametrize("wait", ["", "await __import__('asyncio').sleep(0)"])
def test_a_traceback_has_the_editors_lines_and_none_of_ours(kernel, wait):
    run = kernel.run(f"%%picklecheck\n\ndef divide():\n    return 1 / 0\n{wait}\ndivide()")
    assert (run.error, run.status) == ("ZeroDivisionError: division by zero", "error")
    assert re.findall(r"-> +(\d+) ", run.traceback) == ["6", "4"]
    assert "pickleviz" not in run.traceback


@pytest.mark.parametrize(
    "line", ["x = (", "  y = 2", "return", "x = 'open", "await x; 1 +", "await x; return", "exec('1 +')"]
)
def test_a_syntax_error_has_the_editors_line_and_no_frame_of_ours(kernel, line):
    run = kernel.run(f"%%picklecheck\nx = 1\n{line}")
    assert run.error.startswith(("SyntaxError", "IndentationError", "_IncompleteInputError"))
    assert re.search(r"(line |:)3\b", run.traceback), run.traceback
    assert not re.search(r"pickleviz|run_cell_magic|interactiveshell", run.traceback), run.traceback


@pytest.mark.parametrize("wait", ["time.sleep(600)", "spawn.Process(target=print, args=(Slow(),)).start()"])
def test_an_interrupt_ends_the_cell_and_removes_the_hooks(kernel, wait):
    kernel.ok("import time\nstart = spawn.Process.start\nclass Slow:\n    def __reduce__(self): time.sleep(600)")
    run = kernel.run(f"%%picklecheck --timeout 600\nprint('go', flush=True)\n{wait}", interrupt_on="go")
    assert run.error.startswith("KeyboardInterrupt")
    assert kernel.value("spawn.Process.start is start")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("--target spwan", "Did you mean 'spawn'"),
        ("--timeout -1", "positive number"),
        ("--timeout soon", "invalid float"),
        ("-o 1st", "name of a variable"),
        ("--loud", "unrecognized"),
        ("-o 'open", "quotation"),
    ],
)
def test_a_bad_option_runs_nothing(kernel, options, says):
    run = kernel.run(f"%%picklecheck {options}\nprint('ran')")
    assert says in run.stderr
    assert (run.status, run.stdout) == ("error", "")


def test_a_fault_of_ours_does_not_break_the_cell(kernel):
    kernel.ok("import ipython_pickleviz.session.run as ours\nreal, ours.assemble = ours.assemble, None")
    run = kernel.ok("%%picklecheck\n6 * 7")
    kernel.ok("ours.assemble = real")
    assert run.results == [{"text/plain": "42"}]
    assert "could not make its report" in run.stderr


def test_unloading_leaves_nothing_behind(kernel):
    state = "[len(each) for each in (*get_ipython().events.callbacks.values(), get_ipython().input_transformers_post)]"
    kernel.ok("%unload_ext ipython_pickleviz")
    before = kernel.value(state)
    kernel.ok("%load_ext ipython_pickleviz\n%reload_ext ipython_pickleviz\n%picklecheck on")
    kernel.ok("%unload_ext ipython_pickleviz")
    assert kernel.value(state) == before
    assert "not found" in kernel.run("%%picklecheck\n1").stderr


def test_a_library_that_is_first_imported_in_the_cell(kernel):
    pytest.importorskip("torch")
    assert kernel.value("[name in __import__('sys').modules for name in ('torch', 'datasets')]") == [False, False]
    run = kernel.run("""%%picklecheck
from torch.utils.data import DataLoader
class Rows(list): pass
list(DataLoader(Rows([1]), num_workers=1, multiprocessing_context="spawn"))""")
    assert [(each["rule"], each["stage"]) for each in run.report["findings"]] == [("notebook-definition", "load")]
    assert kernel.ok("import gc; gc.collect();").stderr == run.stderr == ""


def test_a_model_that_loads_only_where_its_class_exists_is_stopped_before_joblib_breaks(kernel):
    pytest.importorskip("pydantic")
    kernel.ok(
        "import joblib, pydantic\n"
        "class Row(pydantic.BaseModel):\n    n: int\n    @pydantic.field_validator('n')\n    @classmethod\n"
        "    def same(cls, n):\n        return n"
    )
    run = kernel.run("%%picklecheck\njoblib.Parallel(2)([joblib.delayed(repr)(Row(n=1))])")
    assert run.error.startswith("PickleCheckError")
    stage = "load" if IPython.version_info >= (8,) else "dump"  # there the class drags the shell's `quit` along
    assert {finding["stage"] for finding in run.report["findings"]} == {stage}
    assert kernel.value("type(__import__('sys').last_value.__context__).__name__") != "BrokenProcessPool"
