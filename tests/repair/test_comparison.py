"""What Apply compares for a pool, what it takes back, and the three words for the rest."""

import pytest

from ipython_pickleviz.proof.tasks import Mapped, Tasks
from ipython_pickleviz.report.codec import to_json
from tests.repair.harness import opened

MAP = """
# %%
import multiprocessing
with multiprocessing.get_context("spawn").Pool(1) as pool:
    result = pool.map(task, [0, 1])
"""
MAP_IN_TWO = MAP.replace("Pool(1)", "Pool(2)")


@pytest.fixture(params=["in a copy", "without fork"])
def has_copy(request, kernel):
    if request.param == "without fork":
        kernel.ok("%env PICKLECHECK_IN_PROCESS=1")
    return request.param == "in a copy"


def pool(kernel, *lines):
    return opened(kernel, "\n".join(lines) + MAP)


def refusal(notebook):
    reply = notebook.kernel.ask("repair", edits=to_json(notebook.report.repair))
    assert "was taken back" in reply.get("error", ""), reply
    assert (notebook.sources(), notebook.kernel.value("'share_with_workers' in globals()")) == ({}, False)
    return reply["error"]


CHANGED_ANYWHERE = {
    "`task` calls `hash()`": ["def task(n):", "    return hash(str(n))"],
    "`func → counts.unit` is missing": [
        "import collections",
        "counts = collections.Counter('aab')",
        "counts.unit = 10",
        "def task(n):",
        "    return counts['a'] * getattr(counts, 'unit', 1)",
    ],
    "has that result in its cache": [
        "import functools, os",
        "@functools.cache",
        "def salt():",
        "    return os.urandom(8)",
        "salt()",
        "def task(n):",
        "    return salt()",
    ],
    "`func → out` is a copy and not shared memory": [
        "import multiprocessing, numpy",
        "out = numpy.frombuffer(multiprocessing.RawArray('d', 2))",
        "def task(n):",
        "    out[n] = 1",
    ],
    "the tasks change `rng`": ["import random", "rng = random.Random(0)", "def task(n):", "    return rng.random()"],
    "write to `skipped`": ["skipped = []", "def task(n):", "    skipped.append(n)"],
}


@pytest.mark.parametrize("words", CHANGED_ANYWHERE)
def test_without_fork_a_task_that_is_not_run_is_taken_back_by_its_state(kernel, words):
    kernel.ok("%env PICKLECHECK_IN_PROCESS=1")
    lines = "\n".join(CHANGED_ANYWHERE[words]).replace("def task(n):", "def task(n):\n    import threading")
    assert words in refusal(opened(kernel, lines + MAP_IN_TWO))


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["TAGS = set('abcdefghijkl')", "def task(n):", "    return list(TAGS)"], "`TAGS` is a set"),
        (["import json", "json.codes = [7, 8]", "def task(n):", "    return vars(json).get('cod' + 'es')"], None),
        (["import sys", "vars(sys)['rows'] = [7, 8]", "def task(n):", "    return sys.rows[n]"], "AttributeError"),
    ],
    ids=["set", "a change that is sent", "raises"],
)
def test_the_first_results_are_compared(kernel, lines, words):
    notebook = pool(kernel, *lines)
    if words is None:
        notebook.repair_all("review")
        assert "the same results for the first 2 tasks" in notebook.report.compared
        assert (notebook.report.comparison, kernel.value("result")) == ("verified", [[7, 8], [7, 8]])
    else:
        error = refusal(notebook)
        assert (words in error, "hash()" in error) == (True, False), error


def test_a_map_is_verified_up_to_its_last_task_and_safe_only_in_a_copy(kernel, has_copy):
    text = """
    import concurrent.futures, multiprocessing
    class Row:
        seen = 0
    rows = [Row() for _ in range(40)]
    def task(n, row):
        row.seen += 1
        return n + row.seen
    # %%
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = list(pool.map(task, range(40), rows))
    """
    notebook = opened(kernel, text)
    warned = [note for note in notebook.report.repair.notes if note.startswith("Results may not be compared")]
    notebook.repair_all("safe" if has_copy else "review")
    assert bool(warned) != has_copy
    assert "from further on, as the unrepaired code" in notebook.report.compared
    assert kernel.value("[result, sum(row.seen for row in rows)]") == [list(range(1, 41)), 0]


def test_a_task_that_writes_does_so_once(kernel):
    notebook = pool(kernel, "def task(n):", "    with open('log.txt', 'a') as log:", "        return log.write('x')")
    assert "`task` seems to write files" in notebook.report.repair.notes[-1]
    notebook.repair_all("review", verified=False)
    assert (notebook.report.comparison, (kernel.folder / "log.txt").read_text()) == ("same state", "xx")


def test_without_fork_code_that_is_behind_a_long_list_is_not_run():
    class Page:
        def export(self):
            return 1

    def task(n):
        return pages[n].export()

    pages = [Page() for _ in range(50)]
    assert "Page` may write" in Tasks({"func": task}, None, tasks=Mapped(task, [range(2)])).caveat(in_copy=False)


def test_a_task_does_not_fill_a_managers_list_twice(kernel):
    made = "import multiprocessing\nmanager = multiprocessing.Manager()\nseen = manager.list()"
    notebook = pool(kernel, made, "def task(n):", "    seen.append(n)", "    return n")
    notebook.repair_all("review", verified=False)
    assert kernel.value("[list(seen), manager.shutdown()][0]") == [0, 1]


def test_without_fork_a_generators_rows_are_compared_and_its_file_stays_where_it_was(kernel):
    kernel.ok("%env PICKLECHECK_IN_PROCESS=1")
    text = """
    import datasets, sqlite3
    db, words = sqlite3.connect("a.db"), open("words.txt")
    def rows():
        for (n,) in db.execute("select 1 union select 2"):
            yield {"n": n, "word": words.readline()}
    # %% file words.txt
    one
    two
    # %%
    result = datasets.Dataset.from_generator(rows).to_dict()
    """
    notebook = opened(kernel, text)
    notebook.repair_all("review")
    assert kernel.value("result") == {"n": [1, 2], "word": ["one\n", "two\n"]}


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["ids = {}", "def task(n):", "    return ids.setdefault(n, len(ids))"], "the tasks change `ids`"),
        (["import random", "rng = random.Random(0)", "def task(n):", "    return rng.random()"], "change `rng`"),
        (["import numpy", "out = numpy.zeros(2)", "def task(n):", "    out[n] = 1", "    return n"], "write to `out`"),
        (["bad = []", "def task(n):", "    bad.append(n)", "    return n"], "write to `bad`"),
    ],
    ids=["numbering", "generator", "array", "list"],
)
def test_what_each_of_two_workers_copies_is_seen(kernel, lines, words):
    assert words in refusal(opened(kernel, "\n".join(lines) + MAP_IN_TWO))


def test_without_fork_a_cache_is_put_back_and_the_order_of_a_dict_is_no_difference(kernel):
    kernel.ok("%env PICKLECHECK_IN_PROCESS=1")
    lines = "seen = {}", "def task(n):", "    return seen.setdefault(n, dict.fromkeys(set('abcdefghij'), n))"
    notebook = opened(kernel, "\n".join(lines) + MAP_IN_TWO)
    notebook.repair_all("review")
    assert kernel.value("seen") == {}
    assert "change in `seen` stays in the workers" in notebook.report.compared
