"""Names that workers cannot look up. As a last resort, definitions move into a module with all that they need."""

import pytest

from tests.repair.harness import opened, prove, start, without_helper


def move(kernel, text, expected):
    notebook = prove(kernel, without_helper(text), expected, fix="move-definition")
    assert "share_with_workers" not in notebook.text
    return notebook


def test_imports_helpers_and_constants_go_along(kernel):
    text = """
    import math as m
    from fractions import Fraction
    # How much larger.
    SCALE = 3  # keep it odd
    OTHER = 9
    # %%
    def helper(x):
        return m.floor(Fraction(x) * SCALE)
    # %%
    # The job.
    class Job:
        def run(self, x):
            return helper(x)  # scaled
    job = Job()
    # %%
    result = SPAWNED(job.run, OTHER)
    """
    notebook = move(kernel, text, 27)
    module = notebook.sources()["job_defs.py"]
    assert "# How much larger.\nSCALE = 3  # keep it odd\n" in module
    assert "# The job.\nclass Job:" in module
    assert "OTHER" not in module
    assert notebook.report.verified == (notebook.reports[0].findings[0].fixes[0].title,)


@pytest.mark.parametrize("line", ['API_KEY = "abcd-1234"', 'URL = "postgres://me:pw@db/x"'])
def test_nothing_that_may_be_a_secret_moves(kernel, line):
    name = line.split()[0]
    notebook = opened(kernel, without_helper(f"{line}\ndef f():\n    return len({name})\n# %%\nresult = SPAWNED(f)"))
    assert [fix.id for fix in notebook.report.findings[0].fixes] == ["no-edit"]


def test_nothing_moves_where_it_can_be_sent_by_value(kernel):
    notebook = opened(kernel, "def f():\n    return 1\n# %%\nresult = SPAWNED(f)")
    assert [fix.id for fix in notebook.report.findings[0].fixes] == ["send-by-value"]


@pytest.mark.parametrize("line", ["table = os.urandom(4)", "table = []\ntable.append(1)"])
def test_no_module_computes_a_variable_again(kernel, line):
    text = f"import os\n{line}\ndef f():\n    return table\n# %%\nresult = SPAWNED(f)"
    assert [fix.id for fix in opened(kernel, without_helper(text)).report.findings[0].fixes] == ["no-edit"]


def test_no_module_is_named_like_a_test_and_undo_frees_its_name(kernel):
    notebook = opened(kernel, without_helper("def test_split():\n    return 1\n# %%\nresult = SPAWNED(test_split)"))
    for _ in range(2):
        fix = notebook.fix("move-definition")
        assert [edit.path for edit in fix.files] == ["defs_test_split.py"]
        notebook.apply(fix)
        assert (kernel.value("result"), notebook.report.verified) == (1, (fix.title,))
        notebook.undo(fix)
        notebook.run(*fix.live.rerun)


def test_base_classes_dataclasses_enums_and_registries(kernel):
    text = """
    from __future__ import annotations
    import enum
    from dataclasses import dataclass
    try:
        import ujson_that_is_missing as json
    except ImportError:
        import json
    class Side(enum.Enum):
        LEFT = 1
    # %%
    def dump(x):
        return json.dumps(x)
    class Base:
        def run(self):
            return dump([self.side.name])
    @dataclass
    class Task(Base):
        side: Side = Side.LEFT
    # %%
    result = SPAWNED(Task().run)
    """
    move(kernel, text, '["LEFT"]')


# From Python 3.12, IPython refuses a lone quote under its own cell magics.
@pytest.mark.parametrize(("head", "shell"), [("%%time", "!echo a b"), ("# no magic", "!echo don't")])
def test_magics_shell_lines_await_tabs_crlf_and_other_alphabets_survive(kernel, head, shell):
    cell = (
        f"{head}\r\n{shell}\r\nimport asyncio\r\nfiles = !echo a\r\n%time größe = 2\r\n"
        "class Maß:\r\n\tdef __init__(self, n):\r\n\t\tself.ü = 'é'; self.f = lambda x: x * n\r\n"
        "%env A=1\r\nmaß = Maß(größe)"
    )
    text = f"{cell}\n# %%\nawait asyncio.sleep(0)\nresult = SPAWNED(maß.f, 4)"
    notebook = prove(kernel, text, 8, fix="name-lambda")
    edited = notebook.cells["c0"]
    assert edited.startswith(f"{head}\r\n")
    assert edited.count("\n") == edited.count("\r\n")
    for line in (shell, "files = !echo a", "%time größe = 2", "%env A=1"):
        assert f"{line}\r\n" in edited


def test_editing_the_module_and_running_the_cell_again_takes_effect(kernel):
    text = "def f(x):\n    return x + 1\n# %%\nresult = SPAWNED(f, 1)\nresult = result, f(1)"
    notebook = opened(kernel, without_helper(text))
    notebook.apply(notebook.fix("move-definition"))
    module = kernel.folder / "f_defs.py"
    module.write_text(module.read_text().replace("x + 1", "x + 100"))
    notebook.run("c0", "c1")
    assert kernel.value("result") == [101, 101]
    assert notebook.report.repair is None

    notebook.cells["c0"] = "def f(x):\n    return -x"
    notebook.run("c0", "c1")
    notebook.apply(notebook.fix("move-definition"))
    assert kernel.value("result") == [-1, -1]
    assert "x + 100" in module.read_text()


def test_cells_that_ran_before_the_extension_was_loaded(tmp_path):
    with start(tmp_path) as kernel:
        source = "def twice(x):\n    return 2 * x\nsteps = [abs, lambda x: twice(x)]"
        kernel.ok(source)
        repair = opened(kernel, "result = SPAWNED(steps[1], 4)").fix("name-lambda")
    early = next(edit for edit in repair.cells if edit.before == source)
    assert early.id.startswith("sha256:")
    assert repair.rerun == (early.id, "c0")
    assert "lambda" not in early.after


def test_an_object_keeps_the_definition_that_it_was_made_from(kernel):
    text = """
    class A:
        def n(self): return 1
    a = A()
    # %%
    class A:
        def n(self): return 2
    # %%
    result = SPAWNED(a.n)
    """
    prove(kernel, text, 1, "safe")


def test_a_function_whose_name_was_taken_by_its_partial(kernel):
    text = """
    from functools import partial
    def scale(x, by):
        return x * by
    scale = partial(scale, by=3)
    # %%
    result = SPAWNED(scale, 2)
    """
    prove(kernel, text, 6, "safe")


def test_a_writefile_cell_is_edited_with_its_file(kernel):
    text = """
    %%writefile made.py
    class Box:
        def __init__(self):
            self.names = {"a": 1}.keys()
    # %%
    from made import Box
    box = Box()
    # %%
    result = SPAWNED(getattr, box, "names")
    """
    assert "list(" in prove(kernel, text, ["a"]).cells["c0"]
