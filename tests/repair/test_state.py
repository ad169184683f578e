"""Attributes that come back in the worker: handles, locks, threads, iterators, modules."""

import sys

from tests.repair.harness import declined, prove


def test_a_connection_keeps_its_settings_and_its_table_is_not_made_again(kernel):
    text = """
    # %% file store.py
    import sqlite3
    class Base:
        def __init__(self, path):
            self.path = path
            db = sqlite3.connect(path)
            db.row_factory = sqlite3.Row
            db.executescript("drop table if exists t; create table t (n); insert into t values (5);")
            self.cursor = db.cursor()
    class Store(Base):
        def read(self):
            return [row["n"] for row in self.cursor.execute("select n from t")]
    # %%
    import store
    data = store.Store("a.db")
    data.cursor.executescript("insert into t values (6);")
    # %%
    result = SPAWNED(data.read)
    """
    prove(kernel, text, [5, 6])


def test_a_log_is_appended_to_and_not_emptied(kernel):
    text = """
    class Job:
        def __init__(self):
            self.log = open("log.txt", "w")
            print("parent", file=self.log, flush=True)
        def run(self):
            self.log.write("worker\\n")
    job = Job()
    # %%
    result = SPAWNED(job.run)
    result = open("log.txt").read().split()
    """
    prove(kernel, text, ["parent", "worker"], verified=False)


def test_handles_in_a_list_that_a_loop_fills(kernel):
    text = """
    for n in "ab":
        with open(n, "w") as out:
            out.write(n * 2)
    class Shards:
        def __init__(self, names):
            self.files = []
            for name in names:
                self.files.append(open(name, "rb"))
        def read(self):
            return [file.read() for file in self.files]
    shards = Shards(["a", "b"])
    # %%
    result = SPAWNED(shards.read)
    """
    prove(kernel, text, [b"aa", b"bb"])


def test_a_handle_that_opens_on_demand_behind_a_flag(kernel):
    text = """
    open("a", "w").write("text")
    class Lazy:
        def __init__(self):
            self.ready, self.file = False, None
        def _open(self):
            self.file = open("a")
            self.ready = True
        def read(self):
            if not self.ready:
                self._open()
            return self.file.read(2)
    lazy = Lazy()
    lazy.read()
    # %%
    result = SPAWNED(lazy.read)
    """
    prove(kernel, text, "xt")


def test_a_cached_property_and_a_cache_of_handles(kernel):
    text = """
    import functools, sqlite3
    open("a", "w").write("text")
    class Lazy:
        def __init__(self):
            self.files = {}
        @functools.cached_property
        def db(self):
            return sqlite3.connect("a.db")
        def read(self):
            if "a" not in self.files:
                self.files["a"] = open("a")
            self.files["a"].seek(0)
            return self.files["a"].read(), self.db.execute("select 1").fetchone()
    lazy = Lazy()
    lazy.read()
    # %%
    result = SPAWNED(lazy.read)
    """
    prove(kernel, text, ("text", (1,)))


def test_a_connection_that_is_passed_in_keeps_its_in_memory_data(kernel):
    text = """
    # %% file reader.py
    class Reader:
        def __init__(self, db):
            self.db = db
        def read(self):
            return self.db.execute("select n from t").fetchall()
    # %%
    import sqlite3
    from reader import Reader
    db = sqlite3.connect(":memory:")
    db.executescript("create table t (n); insert into t values (5);")
    reader = Reader(db)
    # %%
    result = SPAWNED(reader.read)
    """
    prove(kernel, text, [(5,)], remakes=True)


def test_locks_in_slots_dataclasses_and_private_names(kernel):
    text = """
    # %% file locked.py
    import threading
    from dataclasses import dataclass, field
    class Slotted:
        __slots__ = ("lock", "n")
        def __init__(self):
            self.lock, self.n = threading.Lock(), 1
        def get(self):
            with self.lock:
                return self.n
    @dataclass(frozen=True)
    class Frozen:
        n: int
        lock: object = field(default_factory=threading.RLock)
        def get(self):
            with self.lock:
                return self.n
    class Private:
        def __init__(self):
            self.__ready = threading.Condition()
            self.cache = {}
        def __getstate__(self):
            state = self.__dict__.copy()
            state["cache"] = {}
            return state
        def get(self):
            with self.__ready:
                return 3
    def each(items):
        return [item.get() for item in items]
    # %%
    from locked import *
    items = {"a": Slotted(), "b": Frozen(2), "c": Private()}
    items = list(items.values())
    # %%
    result = SPAWNED(each, items)
    """
    prove(kernel, text, [1, 2, 3])


def test_a_thread_and_its_queues_are_started_again(kernel):
    text = """
    import queue, threading
    class Echo:
        def __init__(self, size):
            self.inbox, self.outbox = queue.Queue(size), queue.Queue()
            self.thread = threading.Thread(target=self.serve)
            self.thread.daemon = True
            self.thread.start()
        def serve(self):
            while True:
                self.outbox.put(self.inbox.get() + 1)
        def ask(self, n):
            self.inbox.put(n)
            return self.outbox.get(timeout=10)
    echo = Echo(2)
    # %%
    result = SPAWNED(echo.ask, 1)
    """
    prove(kernel, text, 2, verified=False)


def test_modules_come_back_with_the_values_that_the_notebook_set(kernel):
    text = """
    # %% file conf.py
    gain = 1
    def apply(x):
        return x * gain
    # %%
    import conf, math
    conf.gain = 4
    class Step:
        def __init__(self, conf):
            self.conf, self.math = conf, math
        def run(self):
            return self.math.sqrt(self.conf.apply(4))
    step = Step(conf)
    # %%
    result = SPAWNED(step.run)
    """
    prove(kernel, text, 4.0)


def test_an_endless_generator_is_started_again(kernel):
    text = """
    import itertools
    class Ids:
        def __init__(self, start):
            self.ids = (f"id{n}" for n in itertools.count(start))
        def take(self):
            return next(self.ids)
    ids = Ids(7)
    # %%
    result = SPAWNED(ids.take)
    """
    prove(kernel, text, "id7")


def test_a_generator_in_a_plain_container(kernel):
    text = """
    from pathlib import Path
    Path("x.dat").touch()
    job = {"paths": Path().glob("*.dat"), "names": {"k": 1}.items()}
    def names(job):
        return [path.name for path in job["paths"]], list(job["names"])
    # %%
    result = SPAWNED(names, job)
    """
    prove(kernel, text, (["x.dat"], [("k", 1)]))


def test_classes_that_cannot_be_rebuilt(kernel):
    text = """
    # %% file odd.py
    class Proxy:
        def __init__(self, target):
            self._target = target
        def __getattr__(self, key): return getattr(self._target, key)
    class Options(dict):
        def __getattr__(self, key):
            return self[key]
    class Tag(str):
        def __new__(cls, word, weight):
            tag = super().__new__(cls, word)
            tag.weight = weight
            return tag
    class Failed(Exception):
        def __init__(self, code, where):
            super().__init__(f"{code} at {where}")
            self.code = code
    def look(proxy, options, tag, error):
        return proxy.upper(), options.n, str(tag), tag.weight, str(error), error.code
    # %%
    import odd
    things = odd.Proxy("a"), odd.Options(n=1), odd.Tag("t", 2), odd.Failed(3, "x")
    # %%
    result = SPAWNED(odd.look, *things)
    """
    # On Python 3.10 `Options` fails in the dump, and the load is tried only after that is repaired.
    prove(kernel, text, ("A", 1, "t", 2, "3 at x", 3), rounds=1 if sys.version_info >= (3, 11) else 2)


def test_attribute_dicts_whose_getattr_answers_for_pickles_hooks(kernel):
    """Python 3.10 fails on them in the dump, and later versions in the load."""
    text = """
    # %% file bags.py
    class Strict(dict):
        __getattr__ = dict.__getitem__
    class Lenient(dict):
        def __getattr__(self, key):
            return self.get(key)
    def look(*bags):
        return [(bag.n, bag.tag) for bag in bags]
    # %%
    import bags
    strict, lenient = bags.Strict(n=1), bags.Lenient(n=2)
    strict.tag, lenient.tag = "s", "l"
    # %%
    result = SPAWNED(bags.look, strict, lenient)
    """
    notebook = prove(kernel, text, [(1, "s"), (2, "l")])
    assert {finding.rule for finding in notebook.reports[0].findings} == {"fails-to-rebuild"}
    assert {fix.id for finding in notebook.reports[0].findings for fix in finding.fixes} == {"guard-getattr"}


def test_a_lock_for_a_pools_tasks_goes_through_a_manager(kernel):
    text = """
    import multiprocessing as mp
    def report(inbox):
        inbox.put(1)
    inbox = mp.Queue()
    # %%
    result = SPAWNED(report, inbox)
    result = inbox.get(timeout=60)
    """
    prove(kernel, text, 1, has="Manager().Queue()", remakes=True, verified=False)


def test_shared_values_are_made_in_the_workers_context(kernel):
    text = """
    # %% file count.py
    def bump(counter, done):
        counter.value += 1
        done.set()
    # %%
    import multiprocessing as mp
    from count import bump
    forking = mp.get_context("fork")
    counter, done = forking.Value("i", 1), mp.get_context("fork").Event()
    # %%
    worker = mp.get_context("spawn").Process(target=bump, args=(counter, done))
    worker.start()
    worker.join()
    result = counter.value, done.is_set()
    """
    prove(kernel, text, (2, True), verified=False)


def test_a_temporary_file_gets_advice(kernel):
    text = """
    import tempfile
    class Spool:
        def __init__(self):
            self.file = tempfile.TemporaryFile()
            self.file.write(b"data")
        def read(self):
            self.file.seek(0)
            return self.file.read()
    # %%
    result = SPAWNED(Spool().read)
    """
    assert "empty one" in declined(kernel, text)


def test_an_endless_generator_that_cannot_be_started_again_gets_advice(kernel):
    text = """
    def forever():
        while True:
            yield 1
    streams = [forever()]
    # %%
    result = SPAWNED(len, streams)
    """
    assert "never end" in declined(kernel, text)
