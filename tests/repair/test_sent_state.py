"""What an object has read or gained since it was made reaches the worker, or there is no edit."""

import pytest

from tests.repair.harness import Variant, afresh_in, declined, prove_variant, variants

pytestmark = pytest.mark.slow

LINES = """
            import bz2, csv, gzip
            from torch.utils.data import DataLoader, IterableDataset
            text = "é1\\r\\né2\\r\\n" + "".join(f"{{n}}\\r\\n" for n in range(5000))
            for name, opener in (("t.txt", open), ("t.gz", gzip.open)):
                with opener(name, "wb") as out:
                    out.write(text.encode())
            class Lines(IterableDataset):
                def __init__(self, path, skip):
                    self.rows = {opened}
                    for _ in range(skip):
                        next(self.rows)
                def __iter__(self):
                    return (row for row, _ in zip(self.rows, range(2)))
            lines = Lines("{name}", 2)
            next(lines.rows)
            # %%
            loader = DataLoader(lines, batch_size=None, num_workers=1, multiprocessing_context="{method}")
            result = [*loader, *loader]
            """


def lines(opened, first, name="t.txt", method="spawn"):
    return Variant(LINES.format(opened=opened, name=name, method=method), first * 2)


KEPT = {
    "a position": (
        "again in each worker",
        lines('open(path, encoding="utf-8")', ["1\n", "2\n"]),
        lines('open(path, encoding="utf-8")', ["1\n", "2\n"], method="fork"),
        lines('open(path, "rb")', [b"1\r\n", b"2\r\n"]),
        lines('gzip.open(path, "rt", encoding="utf-8", newline="")', ["1\r\n", "2\r\n"], "t.gz"),
        lines('csv.reader(open(path, encoding="utf-8"))', [["1"], ["2"]]),
    ),
    "gains": (
        "again in each worker",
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
            verified=False,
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
            verified=False,
        ),
    ),
    "two of a kind": (
        "again in each worker",
        Variant(
            """
            # %% file site-packages/engines.py
            import threading
            class Engine:
                def __init__(self, url):
                    self._url, self._lock, self.echo = url, threading.Lock(), False
            def create_engine(url):
                return Engine(url)
            def describe(*engines):
                return [(engine._url, engine.echo) for engine in engines]
            # %%
            import os, sys
            sys.path.append(os.path.abspath("site-packages"))
            from engines import create_engine, describe
            shop = create_engine("shop")
            depot = create_engine("depot")
            for engine in [depot]:
                engine.echo = True
            # %%
            result = SPAWNED(describe, shop, depot)
            """,
            [("shop", False), ("depot", True)],
        ),
    ),
    "a class made at run time": (
        "again in each worker",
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
        "Import `logger`",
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
            verified=False,
        ),
    ),
    "several iterators": (
        "into a tuple",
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
        "slots|__setstate__|plain `str`",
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
        Variant(
            """
            # %% file scaled.py
            class Scaled:
                def __init__(self, n, factor):
                    self._set(n, factor)
                def _set(self, n, factor):
                    self.n, self.value = n, n * factor
                def __getstate__(self):
                    return self.n
                def __setstate__(self, state):
                    self._set(state)
            # %%
            from scaled import Scaled
            scaled = Scaled(2, 5)
            # %%
            result = SPAWNED(getattr, scaled, "value")
            """,
            10,
        ),
        Variant(
            """
            from bs4 import BeautifulSoup
            page = BeautifulSoup("<p>line</p>" * 5000, "html.parser")
            rows = [{"text": page.p.string}]
            # %%
            result = SPAWNED(list, rows)
            """,
            [{"text": "line"}],
        ),
    ),
}


@variants(KEPT)
def test_the_worker_gets_it(shared_kernel, title, variant):
    prove_variant(shared_kernel, title, variant)


@pytest.mark.parametrize("compiler", ["torch.jit.script(torch.nn.Linear(1, 1, bias=False))", "torch.jit.script(net)"])
def test_only_the_compiling_moves_so_a_later_checkpoint_counts(shared_kernel, compiler):
    text = f"""
    import datasets, torch
    net = torch.nn.Linear(1, 1, bias=False)
    model = {compiler}
    # %%
    model.load_state_dict({{"weight": torch.tensor([[2.0]])}})
    # %%
    def rows():
        yield {{"y": model(torch.ones(1)).item()}}
    # %%
    result = datasets.Dataset.from_generator(rows)[0]["y"], model.weight.item()
    """
    notebook = afresh_in(shared_kernel, text)
    notebook.repair_all("review")
    assert shared_kernel.value("result") == [2.0, 2.0]
    assert notebook.text.count("load_state_dict") == 1
    _, loading, _, check = notebook.cells
    notebook.cells[loading] = notebook.cells[loading].replace("2.0", "5.0")
    notebook.run(loading, check)
    assert shared_kernel.value("result") == [5.0, 5.0]


def test_no_fix_empties_a_vocabulary(shared_kernel):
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
    fixes = [fix for finding in afresh_in(shared_kernel, text).report.findings for fix in finding.fixes]
    assert [fix.title for fix in fixes if "lambda" in fix.title]
    assert not [fix.title for fix in fixes if "again" in fix.title]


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
def test_where_state_can_be_neither_sent_nor_made_there_is_advice(tmp_path, reason):
    assert reason in declined(tmp_path, REFUSED[reason])
