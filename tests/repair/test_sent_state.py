"""What an object has read or gained since it was made reaches the worker, or there is no edit."""

import pytest

from tests.repair.harness import Variant, declined, opened, prove_variant, variants

LINES = """
import csv, gzip
text = "é1\\r\\né2\\r\\n" + "".join(f"{{n}}\\r\\n" for n in range(5000))
for name, opener in (("t.txt", open), ("t.gz", gzip.open)):
    with opener(name, "wb") as out:
        out.write(text.encode())
class Lines({base}):
    def __init__(self, path, skip):
        self.rows = {opened}
        for _ in range(skip):
            next(self.rows)
    def __iter__(self):
        return (row for row, _ in zip(self.rows, range(2)))
lines = Lines("{name}", 2)
next(lines.rows)
# %%
"""
TWO_EPOCHS = """\
loader = torch.utils.data.DataLoader(lines, batch_size=None, num_workers=1, multiprocessing_context="{method}")
result = [*loader, *loader]
"""
TWO_TASKS = """\
import multiprocessing
with multiprocessing.get_context("spawn").Pool(1) as pool:
    result = pool.apply(list, [lines]) + pool.apply(list, [lines])
"""


def in_a_loader(method):
    text = LINES.format(base="torch.utils.data.IterableDataset", opened='open(path, encoding="utf-8")', name="t.txt")
    return Variant("import torch" + text + TWO_EPOCHS.format(method=method), ["1\n", "2\n"] * 2)


def in_a_pool(opened, first, name="t.txt"):
    return Variant(LINES.format(base="object", opened=opened, name=name) + TWO_TASKS, first * 2)


KEPT = {
    "a position": (
        "rebuild-attribute",
        in_a_loader("spawn"),
        in_a_loader("fork"),
        in_a_pool('open(path, "rb")', [b"1\r\n", b"2\r\n"]),
        in_a_pool('gzip.open(path, "rt", encoding="utf-8", newline="")', ["1\r\n", "2\r\n"], "t.gz"),
        in_a_pool('csv.reader(open(path, encoding="utf-8"))', [["1"], ["2"]]),
    ),
    "gains": (
        "rebuild-attribute",
        Variant(
            """
            import queue, threading
            class Jobs:
                def __init__(self):
                    self.todo, self.ready = queue.Queue(), threading.Event()
                def look(self):
                    return self.todo.get_nowait(), self.ready.is_set()
            jobs = Jobs()
            # %%
            jobs.todo.put(7), jobs.ready.set()
            # %%
            result = SPAWNED(Jobs.look, jobs)
            """,
            (7, True),
        ),
        Variant(
            """
            from openai import OpenAI
            class Asker:
                def __init__(self, key):
                    self.client = OpenAI(api_key=key, base_url="http://127.0.0.1:9")
                def retries(self):
                    return self.client.max_retries  # no request is made
            asker = Asker("unused")
            # %%
            for each in [asker]:
                each.client.max_retries = 9
            # %%
            result = SPAWNED(asker.retries)
            """,
            9,
        ),
        Variant(
            """
            # %% file words.py
            from tokenizers import Tokenizer, models, pre_tokenizers
            class Dashes:
                def pre_tokenize(self, text):
                    text.split(lambda _, piece: piece.split("-", "removed"))
            class Encoder:
                def __init__(self):
                    self.tokenizer = Tokenizer(models.WordLevel({"?": 0, "red": 1}, unk_token="?"))
                    self.tokenizer.pre_tokenizer = pre_tokenizers.PreTokenizer.custom(Dashes())
                def ids(self, text):
                    return self.tokenizer.encode(text).ids
            # %%
            from words import Encoder
            encoder = Encoder()
            added = encoder.tokenizer.add_tokens(["fox"])
            # %%
            result = SPAWNED(encoder.ids, "red-fox")
            """,
            [1, 2],
        ),
    ),
    "a class made at run time": (
        "rebuild-attribute",
        Variant(
            """
            # %% file site-packages/cloud.py
            import threading, weakref
            class Base:
                def __init__(self, region):
                    self._region, self._lock, self._me = region, threading.Lock(), weakref.proxy(self)
            def client(service, region):
                return type(service.upper(), (Base,), {})(region)
            # %%
            import os, sys
            sys.path.append(os.path.abspath("site-packages"))
            import cloud
            class Objects:
                def __init__(self, region):
                    self.client = cloud.client("s3", region)
                def where(self):
                    return type(self.client).__name__, self.client._region
            objects = Objects("north")
            # %%
            result = SPAWNED(objects.where)
            """,
            ("S3", "north"),
        ),
    ),
    "a logger's sinks": (
        "make-inside-function",
        Variant(
            """
            # %% file site-packages/logs.py
            import threading
            class Logger:
                def __init__(self):
                    self._lock, self._sinks = threading.Lock(), []
                def add(self, sink):
                    self._sinks.append(sink)
            logger = Logger()
            # %%
            import os, sys
            from joblib import Parallel, delayed
            from joblib.externals.loky import get_reusable_executor
            sys.path.append(os.path.abspath("site-packages"))
            get_reusable_executor().shutdown()
            from logs import logger
            logger.add("run.log")
            def sinks(_):
                return logger._sinks
            # %%
            result = Parallel(2)(delayed(sinks)(n) for n in range(3)), sinks(0)
            """,
            ([["run.log"]] * 3, ["run.log"]),
        ),
    ),
    "several iterators": (
        "list-iterator",
        Variant(
            """
            import datasets
            def rows(left, right):
                yield from ({"n": n} for n in (*left, *right))
            left, right = (n for n in range(2)), (n for n in range(3))
            # %%
            result = list(datasets.Dataset.from_generator(rows, gen_kwargs={"left": left, "right": right})["n"])
            """,
            [0, 1, 0, 1, 2],
        ),
    ),
    "a load that fails": (
        "bypass-setattr",
        Variant(
            """
            # %% file frozen.py
            from dataclasses import dataclass
            @dataclass(frozen=True)
            class Span:
                __slots__ = ("start",)
                start: int
            def make():
                return Span(3)
            # %%
            from frozen import make
            # %%
            result = SPAWNED(make)
            result = result.start
            """,
            3,
        ),
    ),
}


@variants(KEPT)
def test_the_worker_gets_it(kernel, fix_id, variant):
    prove_variant(kernel, fix_id, variant)


def test_only_the_compiling_moves_so_a_later_checkpoint_counts(kernel):
    text = """
    import datasets, torch
    model = torch.jit.script(torch.nn.Linear(1, 1, bias=False))
    # %%
    model.load_state_dict({"weight": torch.tensor([[2.0]])})
    # %%
    def rows():
        yield {"y": model(torch.ones(1)).item()}
    # %%
    result = datasets.Dataset.from_generator(rows)[0]["y"], model.weight.item()
    """
    notebook = opened(kernel, text)
    notebook.repair_all("review")
    assert kernel.value("result") == [2.0, 2.0]
    assert notebook.text.count("load_state_dict") == 1
    _, loading, _, check = notebook.cells
    notebook.cells[loading] = notebook.cells[loading].replace("2.0", "5.0")
    notebook.run(loading, check)
    assert kernel.value("result") == [5.0, 5.0]


def test_no_fix_empties_a_vocabulary(kernel):
    text = """
    from collections import defaultdict
    class Words:
        def __init__(self):
            self.ids = defaultdict(lambda: -1)
    words = Words()
    list(map(words.ids.__getitem__, "ab"))
    # %%
    result = SPAWNED(getattr, words, "ids")
    """
    offered = {fix.id for finding in opened(kernel, text).report.findings for fix in finding.fixes}
    assert "name-lambda" in offered
    assert "rebuild-attribute" not in offered


REFUSED = {
    "points into this process's memory": """
        import ctypes
        class Readings:
            def __init__(self):
                self.start = ctypes.cast(ctypes.create_string_buffer(8), ctypes.POINTER(ctypes.c_int))
            def first(self):
                return self.start[0]
        # %%
        result = SPAWNED(Readings().first)
        """,
    "commit them first": """
        import sqlite3
        class Rows:
            def __init__(self, path):
                self.db = sqlite3.connect(path)
            def read(self):
                return self.db.execute("select n from t").fetchall()
        rows = Rows("a.db")
        rows.db.execute("create table t (n)")
        rows.db.execute("insert into t values (1)")
        # %%
        result = SPAWNED(rows.read)
        """,
    "may never end": """
        import itertools
        class Ids:
            def __init__(self):
                self.ids = (n for n in itertools.count())
            def take(self):
                return next(self.ids)
        ids = Ids()
        ids.take()
        # %%
        result = SPAWNED(ids.take)
        """,
}


@pytest.mark.parametrize("reason", REFUSED)
def test_where_state_can_be_neither_sent_nor_made_there_is_advice(kernel, reason):
    assert reason in declined(kernel, REFUSED[reason])
