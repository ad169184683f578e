"""Lambdas, closures, local classes, bound methods and classes made by calls."""

from tests.repair.harness import prove


def both(tmp_path, text, expected, label, fix, has=()):
    """Sending by value is the best fix, and the edit that a script would get is another."""
    for name, options in (("sent", {"label": label, "afresh": False}), ("edited", {"fix": fix, "has": has})):
        (tmp_path / name).mkdir()
        notebook = prove(tmp_path / name, text, expected, **options)
    return notebook


def test_two_lambdas_on_one_line_with_a_default_and_a_global(tmp_path):
    text = """
    # %% file chains.py
    def run(steps, x):
        for step in steps:
            x = step(x)
        return x
    # %%
    from chains import run
    import os
    base = len(os.sep)
    steps = [lambda x: x + base, *[lambda x, k=k: x * k for k in (2, 3)]]
    # %%
    result = SPAWNED(run, steps, 1)
    """
    both(tmp_path, text, 12, "review", "named function")


def test_a_named_lambda_becomes_a_def(tmp_path):
    text = "double = lambda x: 2 * x\n# %%\nresult = SPAWNED(double, 4)"
    prove(tmp_path, text, 8, "safe", has="def double(x):", fix="named function")


def test_defaultdicts_in_a_file(tmp_path):
    text = """
    # %% file vocab.py
    '''Words.'''
    from collections import defaultdict


    class Vocab:
        def __init__(self):
            self.ids = defaultdict(lambda: len(self.ids))
            self.pairs = defaultdict(lambda: defaultdict(lambda: -1))
            self.seen = defaultdict(lambda: [])
            self.pairs["a"]["b"] = self.ids["a"]

        def use(self):
            return self.ids["z"], self.pairs["a"]["b"], self.pairs["q"]["r"], self.seen[0]
    # %%
    from vocab import Vocab
    vocab = Vocab()
    # %%
    result = SPAWNED(vocab.use)
    """
    both(tmp_path, text, (1, 0, -1, []), "review", "own missing entries", "def __missing__")


def test_a_lambda_takes_only_the_attributes_that_it_reads(tmp_path):
    text = """
    import threading
    class Module:
        def __init__(self):
            self.pad, self.lock = 5, threading.Lock()
        def collate(self):
            return lambda row: [*row, self.pad]
    # %%
    result = SPAWNED(Module().collate(), [1])
    """
    prove(tmp_path, text, [1, 5], has="self.pad)", fix="named function")


def test_a_closure_with_a_local_helper_and_a_local_import(tmp_path):
    text = """
    def make(limit, *, word="x"):
        import math
        def clip(n):
            return min(n, limit)
        # Rounds up.
        def step(n, suffix=word):
            '''Clip, then spell.'''
            return f"{math.ceil(clip(n))}{suffix}"
        return step
    # %%
    result = SPAWNED(make(2.5), 9)
    """
    both(tmp_path, text, "3x", "safe", "top level", has="# Rounds up.\ndef _step(")


def test_a_closure_over_lambdas(tmp_path):
    text = """
    def compose(f, g):
        def both(x):
            return g(f(x))
        return both
    step = compose(lambda x: x + 1, lambda x: x * 10)
    # %%
    result = SPAWNED(step, 1)
    """
    both(tmp_path, text, 20, "safe", "top level")


def test_a_decorator_without_wraps(tmp_path):
    text = """
    def logged(function):
        def wrapper(*args):
            return "got", function(*args)
        return wrapper
    @logged
    def work(x):
        return x + 1
    # %%
    result = SPAWNED(work, 1)
    """
    both(tmp_path, text, ("got", 2), "safe", "wraps", has="@wraps(function)")


def test_a_local_class_that_captures_a_value(tmp_path):
    text = """
    def build(rows, scale):
        class Base:
            def first(self):
                return self.rows[0]
        class Scaled(Base):
            def __init__(self, rows):
                self.rows = rows
            def get(self):
                return self.first() * scale
        return Scaled(rows)
    data = build([4], 3)
    # %%
    result = SPAWNED(data.get)
    """
    both(tmp_path, text, 12, "safe", "top level", has="Scaled(rows, scale=scale)")


def test_a_class_whose_base_is_a_parameter(tmp_path):
    text = """
    # %% file mixins.py
    class Plain:
        def __init__(self, n):
            self.n = n
    def doubled(base):
        class Doubled(base):
            def get(self):
                return 2 * self.n
        return Doubled
    # %%
    from mixins import Plain, doubled
    item = doubled(Plain)(4)
    # %%
    result = SPAWNED(item.get)
    """
    both(tmp_path, text, 8, "review", "by calling")


def test_a_bound_method_takes_only_what_it_reads(tmp_path):
    text = """
    # %% file trainer.py
    import sqlite3
    class Trainer:
        def __init__(self, pad):
            self.pad = pad
            self.db = sqlite3.connect(":memory:")
            self.hooks = {"collate": self.collate}

        def collate(self, row, *, times=1):
            '''Pad a row.'''
            pad = times
            return row + [self.pad] * pad
    # %%
    from trainer import Trainer
    trainer = Trainer(0)
    # %%
    result = SPAWNED(trainer.collate, [7])
    result = result, trainer.collate([1], times=2)
    """
    prove(tmp_path, text, ([7, 0], [1, 0, 0]), has="partial(_collate, trainer.pad)", verified=False)


def test_a_bound_method_that_needs_nothing_of_its_owner(tmp_path):
    text = """
    class App:
        def __init__(self):
            self.events = (n for n in range(3))
        def square(self, x):
            return x * x
    app = App()
    # %%
    result = SPAWNED(app.square, 3)
    """
    prove(tmp_path, text, 9, has="submit(_square, 3)", verified=False)


def test_a_bound_method_that_calls_others_leaves_the_rest_behind(tmp_path):
    text = """
    # %% file app.py
    import socket, threading
    class App:
        def __init__(self):
            self.timer = threading.Timer(1, print)
            self.n = 2
        def factor(self):
            return self.n
        def scale(self, x):
            return x * self.factor()
    # %%
    from app import App
    app = App()
    # %%
    result = SPAWNED(app.scale, 3)
    """
    prove(tmp_path, text, 6, has='state["timer"] = None')


def test_a_named_tuple_under_another_name(tmp_path):
    text = """
    from collections import namedtuple
    Point = namedtuple("P", "x y")
    # %%
    result = SPAWNED(sum, Point(1, 2))
    """
    both(tmp_path, text, 3, "safe", "variable's name", has='namedtuple("Point", "x y")')


def test_an_enum_from_a_factory(tmp_path):
    text = """
    # %% file kinds.py
    from enum import Enum
    def choices(*names):
        return Enum("Choices", names)
    MODES = choices("fast", "slow")
    # %%
    from kinds import MODES
    options = {"mode": MODES.slow}
    # %%
    result = SPAWNED(dict, options)
    result = result["mode"] is MODES.slow
    """
    prove(tmp_path, text, True)


def test_an_enum_made_in_a_constructor(tmp_path):
    text = """
    import enum
    class Task:
        def __init__(self):
            Level = enum.Enum("Level", "LOW HIGH")
            self.level = Level.HIGH
        def name(self):
            return self.level.name
    task = Task()
    # %%
    result = SPAWNED(task.name)
    """
    both(tmp_path, text, "HIGH", "review", "at the top level")


def test_a_named_tuple_whose_fields_come_at_run_time(tmp_path):
    text = """
    # %% file tables.py
    import collections
    class Table:
        def __init__(self, header):
            self.Row = collections.namedtuple("Row", header.split(","))
        def row(self):
            return self.Row(1, 2)
    # %%
    from tables import Table
    table = Table("a,b")
    # %%
    result = SPAWNED(table.row)
    result = result.b
    """
    prove(tmp_path, text, 2, fix="fields and values")
