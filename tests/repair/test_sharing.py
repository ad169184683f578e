"""A notebook's code stays where it is, and workers get it with the values that the kernel holds."""

import ast
import re

import pytest

from tests.repair.harness import Variant, declined, opened, prove, prove_variant, run_afresh, variants

SPAWN = 'batch_size=None, num_workers=1, multiprocessing_context="spawn"'


def pooled(text, call, expected, **options):
    return Variant(f"{text}\n# %%\nresult = SPAWNED({call})", expected, **options)


SENT = {
    "alone": (
        "send-by-value",
        pooled("def f(x):\n    return x + 1", "f, 1", 2, has='share_with_workers("f")', label="safe"),
        pooled("import enum\nMode = enum.Enum('Choices', 'A B')", "str, Mode.B", "Choices.B", label="safe"),
        pooled("from math import *\n# %%\nfrom cmath import *\ndef f(x):\n    return sqrt(x)", "f, 4", 2 + 0j),
        pooled(
            "def f(x):\n    return x + 1\nold = f\n# %%\ndef f(x):\n    return old(x) * 10", "f, 1", 20, label="safe"
        ),
        pooled(
            "import enum\nclass Split(enum.Enum):\n    A = 1, 8\n    def __init__(self, _, n):\n        self.n = n",
            "getattr, Split.A, 'n'",
            8,
            label="safe",
        ),
        pooled("def make():\n    def f():\n        return late\n    late = 3\n    return f", "make()", 3, label="safe"),
    ),
    "changed since": (
        "send-by-value",
        pooled("SCALE = 1\ndef f(x):\n    return x * SCALE\n# %%\nglobals().update(SCALE=7)", "f, 2", 14),
        pooled(
            "T = {'a': [1]}\ndef f():\n    return T\n# %%\nfor v in T.values():\n    v.append(0)", "f", {"a": [1, 0]}
        ),
        pooled(
            "class CFG:\n    a = b = 0\ndef f():\n    return CFG.a, CFG.b\n"
            "# %%\nfor k in 'ab':\n    setattr(CFG, k, k * 2)",
            "f",
            ("aa", "bb"),
            label="safe",
        ),
        pooled(
            "from collections import defaultdict\nids = defaultdict(lambda: len(ids))\nids['a'], ids['b']",
            "ids.__getitem__, 'new'",
            2,
        ),
    ),
    "looked up by string": (
        "send-by-value",
        pooled("def double(x):\n    return 2 * x\ndef f(name):\n    return globals()[name](2)", "f, 'double'", 4),
        pooled("LIMIT = 3\ndef f():\n    return eval('LIMIT + 1')", "f", 4, has='"f", "LIMIT"'),
    ),
    "set elsewhere": (
        "send-by-value",
        Variant(
            "# %% file conf.py\nTABLE = {}\n# %%\nimport conf\nconf.TABLE['a'] = 1\n"
            "def f():\n    return conf.TABLE\n# %%\nresult = SPAWNED(f)",
            {"a": 1},
            '"conf.TABLE"',
        ),
        Variant(
            "# %% file conf.py\nimport enum\nclass Split(enum.IntEnum):\n    A, B = 1, 2\n    C = enum.auto()\n"
            "SIZES = {Split.C: 5}\n# %%\nimport conf\nfrom conf import Split\n"
            "def f():\n    return conf.SIZES[Split.C] + conf.Split.B\n# %%\nresult = SPAWNED(f)",
            7,
        ),
        pooled(
            "import csv\nfrom decimal import Decimal, getcontext\ncsv.field_size_limit(500)\n"
            "context = getcontext()\ncontext.prec = 3\n"
            "def f():\n    return csv.field_size_limit(), str(Decimal(1) / 3)",
            "f",
            (500, "0.333"),
            has="setup=",
        ),
    ),
    "a pool": (
        "send-by-value",
        Variant(
            """
            import dataclasses, enum, multiprocessing
            UNIT = "m"
            class Kind(enum.Enum):
                LONG = 1
            @dataclasses.dataclass
            class Length:
                value: int
                kind: Kind = Kind.LONG
                def label(self):
                    return f"{self.value} {UNIT}"
            # %%
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                (length,) = pool.map(Length, [1])
            UNIT = "km"
            result = length.label(), type(length) is Length, length.kind is Kind.LONG
            """,
            ("1 km", True, True),
        ),
        Variant(
            """
            import multiprocessing
            def run(counter):
                counter.value += 1
            counter = multiprocessing.get_context("spawn").Value("i", 1)
            # %%
            worker = multiprocessing.get_context("spawn").Process(target=run, args=(counter,))
            worker.start()
            worker.join()
            result = counter.value
            """,
            2,
            verified=False,
        ),
    ),
}


@variants(SENT)
def test_one_click_sends_it(kernel, fix_id, variant):
    prove_variant(kernel, fix_id, variant)


def test_the_helper_stands_alone_a_later_repair_adds_a_name_and_an_edit_takes_effect(kernel):
    text = "def f(x):\n    return x + 1\n# %%\nresult = SPAWNED(f, 1)"
    notebook = opened(kernel, text)
    notebook.repair_all("safe")
    assert "and loaded it again" in notebook.reports[0].repair.notes[0]
    assert notebook.cells["c0"] == "def f(x):\n    return x + 1"
    (helper,) = notebook.sources().values()
    assert "ipython_pickleviz" not in helper

    notebook.cells["c0"] = "def f(x):\n    return x + 100"
    notebook.run("c0", "c1")
    assert (kernel.value("result"), notebook.report.repair) == (101, None)

    notebook.cells["c2"] = "def g(x):\n    return -x"
    notebook.cells["c3"] = notebook.reports[0].repair.cells[0].before.replace("(f,", "(g,")
    notebook.run("c2", "c3")
    repair = notebook.report.repair
    assert repair.files == ()
    assert re.findall(r"^[+-](?![+-]).*\)", repair.diff, re.M) == [
        '-share_with_workers("f")',
        '+share_with_workers("f", "g")',
    ]
    notebook.repair_all("safe")
    assert kernel.value("result") == -1


def test_copy_gives_one_cell_that_needs_no_file(kernel):
    notebook = opened(kernel, "K = 5\ndef f(x):\n    return x * K\n# %%\nresult = SPAWNED(f, 2)")
    snippet = notebook.fix("send-by-value").snippet
    assert ast.unparse(ast.parse(snippet).body[-1]) == "share_with_workers('f')"
    first, last = notebook.cells.values()
    assert run_afresh([first, snippet, last], files={}) == "10"


def test_a_trained_model_and_a_random_split_stay_as_they_are(kernel):
    text = f"""
    import torch
    from torch.utils.data import DataLoader, Dataset, random_split
    class CFG:
        fold = 0
    class Rows(Dataset):
        def __len__(self):
            return 20
        def __getitem__(self, at):
            return torch.tensor([at + 100.0 * CFG.fold]), torch.rand(1)
    train, valid = random_split(Rows(), [16, 4])
    model = torch.nn.Linear(1, 1)
    # %%
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for x, _ in DataLoader(train, batch_size=4):
        model(x).sum().backward()
        optimizer.step()
    weight, shared = model.weight.detach().clone(), valid
    # %%
    result = []
    for CFG.fold in (1, 2):
        result.append([x.item() for x, _ in DataLoader(valid, {SPAWN})] == [x.item() for x, _ in valid])
    result = result, torch.equal(weight, model.weight), shared is valid
    """
    notebook = prove(kernel, text, ([True, True], True, True))
    assert "the same first 4 items" in notebook.report.compared


def test_after_cd_the_helper_lies_beside_the_notebook_and_no_path_is_written(kernel):
    text = """
    import os
    os.makedirs("data", exist_ok=True)
    open("t.txt", "w").write("a\\nb\\n")
    class Lines:
        def __init__(self, path):
            self.file = open(path)
            next(self.file)
        def read(self):
            return self.file.read()
    lines = Lines("t.txt")
    %cd -q data
    # %%
    result = SPAWNED(lines.read)
    """
    notebook = prove(kernel, text, "b\n")
    assert list(notebook.sources()) == ["share_with_workers.py"]
    assert str(kernel.folder) not in notebook.text


@pytest.mark.parametrize(
    "call", ["mode = 'raise'\nnp.seterr(all=mode)", "def set_up():\n    np.seterr(all='raise')\nset_up()", ""]
)
def test_a_library_setting_that_workers_lack_is_named(kernel, call):
    text = f"import numpy as np\n{call}\n# %%\ndef work():\n    return np.float32(1)\n# %%\nresult = SPAWNED(work)"
    repair = opened(kernel, text).report.repair
    assert repair.safety == "review"
    assert "Workers import `numpy` anew" in " ".join(repair.notes)
    assert ("`numpy.seterr`" in " ".join(repair.notes)) == bool(call)


@pytest.mark.parametrize("change", ["factor = n", "CFG.lr = n", "step(n)"])
def test_a_variable_that_changes_while_a_pool_runs_gets_advice(kernel, change):
    text = f"""
    import multiprocessing
    class CFG:
        lr = 1
    factor = 1
    def step(n):
        global factor
        factor = n
    def scaled(x):
        return x * factor * CFG.lr
    # %%
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for n in (1, 2):
            {change}
            result = pool.map(scaled, [1])
    """
    assert "pass it with each task" in declined(kernel, text)
