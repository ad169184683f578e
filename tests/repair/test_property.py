"""Small random notebooks: a repaired run under spawn gives what the same kernel gives on threads."""

import random

import pytest

from tests.repair.harness import MAGIC, Notebook, opened

FIRST = """\
import random, threading
from collections import defaultdict
K, TABLE = 1, {"a": [0]}
class CFG:
    size = 1
class Holder:
    def __init__(self):
        self.lock, self.seen = threading.Lock(), []
    def __call__(self, x):
        with self.lock:
            return [x, K, CFG.size, list(self.seen)]
def f(x):
    return [x, K, CFG.size, TABLE]
holder, counts, alias = Holder(), defaultdict(lambda: K), f"""
STEPS = [
    "K = {n}",
    "K += {n}",
    "CFG.size *= {n}",
    "setattr(CFG, 'size', random.randrange(10**6))",
    "TABLE['a'].append({n})",
    "same = TABLE\nsame['k{n}'] = random.random()",
    "holder.seen.append(random.random())",
    "counts['w{n}'] += {n}",
    "alias = f",
    "def f(x, earlier=f):\n    return [earlier(x), K + {n}]",
    "f = (lambda inner: lambda x: [inner(x), {n}])(f)",
    "class CFG:\n    size = {n}",
]
CHECK = """\
import multiprocessing
from multiprocessing.pool import ThreadPool
with {pool} as pool:
    result = pool.map(work, [(f, alias, holder, counts)])"""
WORK = "def work(parts):\n    return [[call(3) for call in parts[:3]], dict(parts[3]), parts[3].default_factory()]"


@pytest.mark.parametrize("seed", range(10))
def test_the_repaired_notebook_gives_what_threads_give(kernel, seed):
    rng = random.Random(seed)
    notebook = Notebook(kernel, dict(list(opened(kernel, f"{FIRST}\n# %%\n{WORK}\n# %%\npass").cells.items())[:2]))
    own = []
    for number in range(8):
        action = rng.choice(["add", "add", "add", "rerun", "edit", "delete"]) if own else "add"
        key = f"s{seed}-{number}" if action == "add" else rng.choice(own)
        if action == "delete":
            own.remove(key)
            del notebook.cells[key]
            continue
        own += [key] * (action == "add")
        if action != "rerun":
            notebook.cells[key] = rng.choice(STEPS).format(n=rng.randrange(2, 9))
        notebook.run(key)
    kernel.ok(CHECK.format(pool="ThreadPool(1)"))
    expected = kernel.value("result")
    kernel.ok("del result")

    notebook.cells[f"check{seed}"] = MAGIC + CHECK.format(pool='multiprocessing.get_context("spawn").Pool(1)')
    kernel.ask("screen", cells=list(notebook.cells.items()))
    notebook.run(f"check{seed}")
    notebook.repair_all("review")
    assert kernel.value("result") == expected, notebook.cells
