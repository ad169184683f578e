"""Lambdas, closures, local classes, bound methods and classes made by calls."""

from tests.repair.harness import prove


def test_one_click_sends_every_kind_by_value(kernel):
    """The other tests, and the examples, prove the edits that a script would get in its place."""
    text = """
    # %% file plugins/my-step.py
    def step():
        return "plugin"
    # %% file makers.py
    from collections import defaultdict
    class Plain:
        n = 4
    def doubled(base):
        class Doubled(base):
            def get(self):
                return 2 * self.n
        return Doubled
    def variant(name, n):
        return type(name, (Plain,), {"n": n})
    def six():
        return 6
    class Vocab:
        def __init__(self):
            self.ids = defaultdict(lambda: len(self.ids), a=0)
            self.pairs = defaultdict(lambda: defaultdict(lambda: -1))
        def use(self):
            return self.ids["z"], self.pairs["q"]["r"]
    def call_each(calls):
        return [call() for call in calls]
    # %%
    import enum, functools, importlib.util, makers
    from collections import namedtuple
    from functools import partial
    def clipper(limit, *, word="x"):
        import math
        def clip(n):
            return min(n, limit)
        def step(suffix=word):
            return f"{math.ceil(clip(9))}{suffix}"
        return step
    def compose(f, g):
        return lambda: g(f())
    def logged(function):
        def wrapper():
            return "got", function()
        return wrapper
    @logged
    def work():
        return 2
    def build(scale):
        class Base:
            first = 4
        class Scaled(Base):
            def get(self):
                return self.first * scale
        return Scaled()
    class Task:
        def __init__(self):
            self.level = enum.Enum("Level", "LOW HIGH").HIGH
        def name(self):
            return self.level.name
    Point = namedtuple("P", "x y")
    spec = importlib.util.spec_from_file_location("plugin", "plugins/my-step.py")
    plugin = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(plugin)
    calls = [lambda k=k: k for k in (2, 3)]
    calls += [clipper(2.5), compose(lambda: 2, lambda x: x * 10), work, build(3).get, Task().name]
    calls += [partial(sum, Point(1, 2)), makers.doubled(makers.Plain)().get, makers.Vocab().use, plugin.step]
    calls += [partial(getattr, makers.variant("Five", 5)(), "n"), functools.cache(makers.six)]
    # %%
    result = SPAWNED(makers.call_each, calls)
    """
    notebook = prove(kernel, text, [2, 3, "3x", 20, ("got", 2), 12, "HIGH", 3, 8, (1, -1), "plugin", 5, 6])
    assert "send-by-value" in notebook.reports[0].repair.fix_ids


def test_two_lambdas_on_one_line_with_a_default_and_a_global(kernel):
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
    prove(kernel, text, 12, fix="name-lambda")


def test_a_named_lambda_becomes_a_def(kernel):
    text = "double = lambda x: 2 * x\n# %%\nresult = SPAWNED(double, 4)"
    prove(kernel, text, 8, "safe", has="def double(x):", fix="name-lambda")


def test_a_closure_over_lambdas(kernel):
    text = """
    def compose(f, g):
        def both(x):
            return g(f(x))
        return both
    step = compose(lambda x: x + 1, lambda x: x * 10)
    # %%
    result = SPAWNED(step, 1)
    """
    prove(kernel, text, 20, fix="lift-definition")


def test_a_local_class_that_captures_a_value(kernel):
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
    prove(kernel, text, 12, fix="lift-definition", has="Scaled(rows, scale=scale)")


def test_a_bound_method_that_needs_nothing_of_its_owner(kernel):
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
    prove(kernel, text, 9, has="submit(_square, 3)")


def test_an_enum_from_a_factory(kernel):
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
    prove(kernel, text, True)
