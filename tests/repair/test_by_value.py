"""Functions that travel as code, to `datasets` and joblib. Each notebook holds several ways of writing one kind."""

import inspect
from importlib.metadata import version

import datasets
import pytest

from tests.repair.harness import prove, repair_each

OLD_DATASETS = version("datasets").startswith("2.11.")
"""It sorts no set."""
MODEL = """
    import torch
    from datasets import Dataset
    torch.manual_seed(0)
    def build():
        return torch.nn.Sequential(torch.nn.Linear(1, 1)).requires_grad_(False)
"""


def test_a_scripted_model_is_made_inside_the_generator(kernel):
    text = f"""{MODEL}
    net = build()
    net.append(torch.nn.Dropout(1.0))
    wanted = net.eval()(torch.ones(1)).item()
    # %%
    net = torch.jit.script(net.eval())
    def rows():
        '''One row.'''
        yield {{"y": net(torch.ones(1)).item()}}
    # %%
    result = Dataset.from_generator(rows)[0]["y"] == wanted
    """
    notebook = prove(kernel, text, True, has="    compiled_net = torch.jit.script(uncompiled_net)\n")
    assert kernel.value("[type(net).__name__, len(net.save_to_buffer()) > 0]") == ["RecursiveScriptModule", True]
    first = notebook.reports[0]
    assert first.repair.rerun == ("c0", "c1", "c2")  # by hand, `net` must be the plain model again
    assert "fingerprint" not in first.repair.diff
    skipping = [fix.safety for fix in first.findings[0].fixes if fix.id == "fixed-fingerprint"]
    assert skipping == ["review"] * ("fingerprint" in inspect.signature(datasets.Dataset.from_generator).parameters)

    notebook.run("c1", "c2")
    notebook.require_healthy()

    assert "ran after the repair" in notebook.undo(first.repair)
    assert kernel.value("[type(net).__name__, next(rows())['y'] == wanted]") == ["RecursiveScriptModule", True]


def test_the_function_follows_the_mode_and_the_name_of_its_model(kernel):
    text = f"""{MODEL}
    net = build().append(torch.nn.Dropout(1.0))
    model = torch.jit.script(net)
    model.eval()
    net.train()
    # %%
    def score(row):
        return {{"y": model(torch.ones(1)).item()}}
    # %%
    result = Dataset.from_dict({{"x": [1]}}).map(score)[0]["y"] == model(torch.ones(1)).item() != 0
    """
    notebook = prove(kernel, text, True, afresh=False)
    notebook.run("c0", "c2")
    assert kernel.value("[result, net.training]") == [True, True]
    assert not notebook.report.findings

    for number, later in enumerate(["model = torch.jit.script(build())", "model.eval()", "model = build()"]):
        notebook.cells |= {f"later{number}": later, f"check{number}": notebook.cells["c2"]}
        notebook.run(f"later{number}", f"check{number}")
        assert [finding.rule for finding in notebook.report.findings] == ["stale-model"]
        notebook.apply(notebook.report.repair)
        notebook.require_healthy()
        assert kernel.value("result")


def test_a_traced_model_keeps_its_weights_and_its_other_users(kernel):
    text = f"""{MODEL}
    net = torch.jit.trace(build(), torch.randn(1))
    net.eval()
    def predict(x):
        return net(torch.tensor([x])).item()
    wanted = [predict(1.0), predict(2.0)]
    state = torch.get_rng_state()
    # %%
    mapped = Dataset.from_dict({{"x": [1.0, 2.0]}}).map(lambda row: {{"y": predict(row["x"])}}, num_proc=2)
    result = list(mapped["y"]) == wanted, "def forward" in net.code
    """
    prove(kernel, text, (True, True), has="uncompiled_net = build()\nexample = torch.randn(1)\n")
    assert kernel.value("torch.equal(state, torch.get_rng_state())")


def test_a_scripted_model_in_gen_kwargs_and_a_scripted_function(kernel):
    text = f"""{MODEL}
    @torch.jit.script
    def double(x):
        return x * 2
    scripted = torch.jit.script(build())
    def rows(model, n):
        yield {{"y": double(model(torch.ones(n))).item()}}
    # %%
    data = Dataset.from_generator(rows, gen_kwargs={{"model": scripted, "n": 1}})
    result = data[0]["y"] == 2 * scripted(torch.ones(1)).item()
    """
    prove(kernel, text, True)


def test_a_connection_is_made_once_in_each_process_of_a_map(kernel):
    text = """
    import sqlite3
    from datasets import Dataset
    def connect():
        with open("opened.txt", "a") as log:
            log.write("x")
        return sqlite3.connect("a.db")
    db = connect()
    db.executescript("drop table if exists t; create table t (n); insert into t values (10);")
    cursor = db.cursor()
    def add(row):
        return {"n": row["n"] + cursor.execute("select n from t").fetchone()[0]}
    # %%
    open("opened.txt", "w").close()
    result = list(Dataset.from_dict({"n": range(6)}).map(add, num_proc=2)["n"]), len(open("opened.txt").read()) <= 2
    """
    prove(kernel, text, ([10, 11, 12, 13, 14, 15], True), verified=False)


@pytest.mark.parametrize(
    "text",
    [
        """
        import sqlite3, threading
        from joblib import Parallel, delayed
        db = sqlite3.connect("a.db")
        def ask(n):
            return db.execute("select ?", [n]).fetchone()[0]
        # %%
        result = Parallel(2)(delayed(ask)(n) for n in (1, 2))
        """,
        """
        import os, sqlite3
        from joblib import Parallel, delayed
        path = os.path.abspath("a.db")
        db = sqlite3.connect(path)
        # %%
        result = Parallel(2)(delayed(lambda n: db.execute("select ?", [n]).fetchone()[0])(n) for n in (1, 2))
        """,
    ],
    ids=["constant path", "run-time path"],
)
def test_a_global_connection_under_joblib(kernel, text):
    prove(kernel, text, [1, 2])


def test_an_in_memory_database_travels_as_a_copy(kernel):
    text = """
    import sqlite3
    from joblib import Parallel, delayed
    db = sqlite3.connect(":memory:")
    def ask(n):
        return db.execute("select ?", [n]).fetchone()[0]
    # %%
    result = Parallel(2)(delayed(ask)(n) for n in (1, 2))
    """
    prove(kernel, text, [1, 2], has="iterdump", remakes=True)


def test_generators_given_in_place_of_their_functions(kernel):
    prelude = "from datasets import Dataset\ndef count(ns, by=1):\n    for n in ns:\n        yield {'n': int(n) * by}"
    cells = [
        ("result = list(Dataset.from_generator(count('12', by=2))['n'])", [2, 4], "partial(count"),
        ("rows = count([1, 2])\n# %%\nresult = list(Dataset.from_generator(generator=rows)['n'])", [1, 2], "partial("),
        ("result = list(Dataset.from_generator({'n': n} for n in range(2))['n'])", [0, 1], "yield from"),
    ]
    repair_each(kernel, prelude, cells)


def test_unstable_fingerprints(kernel):
    prelude = "import numpy as np\nfrom datasets import Dataset\ndata = Dataset.from_dict({'w': ['b']})"
    cells = [
        ("def f(r):\n    return {'v': r['w'] in {'a', 'b', 'c'}}\nresult = data.map(f)[0]['v']", True, "in ('a', 'b'"),
        (
            "import string\nids = {w: n for n, w in enumerate(set(string.ascii_lowercase))}\n"
            "result = data.map(lambda r: {'v': ids[r['w']]})[0]['v']",
            1,
            "sorted(set(",
        ),
        ("rng = np.random.default_rng()\nresult = data.map(lambda r: {'v': rng.random() < 2})[0]['v']", True, "rng(0)"),
    ]
    if not OLD_DATASETS:
        frozen = "STOP = frozenset(['a', 'b', 'c'])\nresult = data.map(lambda r: {'v': r['w'] in STOP})[0]['v']"
        cells.append((frozen, True, "= set(["))
    repair_each(kernel, prelude, cells)


def test_globals_that_stay_behind_under_spawn(kernel):
    prelude = (
        "import math, multiprocess\nfrom datasets import Dataset\nmultiprocess.set_start_method('spawn', force=True)\n"
        "data = Dataset.from_dict({'n': [4]})"
    )
    cells = [
        (
            "K = 3\ndef root(n):\n    return math.sqrt(n) * K\ndef f(r):\n    return {'v': root(r['n'])}\n"
            "# %%\nresult = data.map(f, num_proc=1)[0]['v']",
            6.0,
            "root=root",
        ),
        (
            "def g(r):\n    return {'v': r['n'] + late}\nlate = 1\n# %%\nresult = data.map(g, num_proc=1)[0]['v']",
            5,
            "partial(",
        ),
        ("result = data.map(lambda r: {'v': math.floor(r['n'] / K)}, num_proc=1)[0]['v']", 1, "K=K"),
    ]
    repair_each(kernel, prelude, cells)
