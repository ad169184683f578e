"""Without fork, the user's own pickling hooks run as often as they do without a check, and culprits are still found."""

import concurrent.futures
import copyreg
import gc
import multiprocessing
import threading
import weakref

import pytest

from ipython_pickleviz import PickleCheckError, watch

SPAWN = multiprocessing.get_context("spawn")
HOOKED = """
import copyreg
runs = []

class Reads:
    def __init__(self, *extra):
        self.lines, self.extra = iter([1, 2, 3]), extra
    def __getstate__(self):
        runs.append("getstate")
        return {"lines": list(self.lines), "extra": self.extra}

class Inherits(Reads):
    pass

class Pops:
    def __init__(self):
        self.waiting = [[0], [6]]
    def __reduce__(self):
        runs.append("reduce")
        return rebuild, (self.waiting.pop(),)

class Registered:
    def __init__(self):
        self.lines = iter([1, 2, 3])

class Nests:
    def __init__(self):
        self.inner = Reads()
    def __getstate__(self):
        return {"inner": self.inner}
    @property
    def lines(self):
        return self.inner.lines

class Notes:
    lines = [6]
    def __init__(self):
        self.number = 1
    def __setstate__(self, state):
        runs.append("setstate")

class Breaks(Reads):
    def __setstate__(self, state):
        raise ValueError("no way back")

def rebuild(lines):
    source = Registered()
    source.lines = lines
    return source

def reduce_registered(source):
    runs.append("registered")
    return rebuild, (list(source.lines),)

copyreg.pickle(Registered, reduce_registered)

def total(source):
    return sum(source.lines)

def exit_with_total(*sources):
    raise SystemExit(sum(map(total, sources)))

def keep(source):
    global KEPT
    KEPT = source

def kept_total():
    return total(KEPT)

class Rows(Reads):
    def __len__(self):
        return 1
    def __getitem__(self, index):
        return sum(self.lines)

class Adds(Reads):
    def __call__(self, row):
        return row
"""


@pytest.fixture
def own(make_module, monkeypatch):
    monkeypatch.setenv("PICKLECHECK_IN_PROCESS", "1")
    before = dict(copyreg.dispatch_table)
    module = make_module(HOOKED)
    yield module
    assert copyreg.dispatch_table.pop(module.Registered) is module.reduce_registered
    assert all(cls.__module__ != module.__name__ for cls in copyreg.dispatch_table.keys() - before.keys())


def paths(watched):
    return sorted(finding.path for finding in watched.report.findings)


def test_the_tasks_of_pools_and_executors(own):
    kinds = own.Reads, own.Inherits, own.Pops, own.Registered, own.Nests, own.Notes
    with watch(quiet=True) as watched:
        with SPAWN.Pool(1) as pool:
            assert pool.map(own.total, [kind() for kind in kinds]) == [6] * 6
            assert list(pool.imap(own.total, [own.Reads()])) == [6]
            assert pool.apply(own.total, (own.Notes(),)) == 6
        with concurrent.futures.ProcessPoolExecutor(1, SPAWN) as executor:
            assert list(executor.map(own.total, [own.Reads(), own.Pops()])) == [6, 6]
            assert executor.submit(own.total, own.Reads()).result() == 6
    assert sorted(own.runs) == ["getstate"] * 6 + ["reduce"] * 2 + ["registered"]
    assert watched.ok
    assert "the check does not call it" in watched.report.unchecked[0].reason


def test_what_goes_with_a_process_is_checked_in_full_and_not_kept(own):
    with watch(quiet=True) as watched:
        source = own.Nests()
        process = SPAWN.Process(target=own.exit_with_total, args=(source, own.Pops(), own.Registered()))
        process.start()
        process.join()
        with SPAWN.Pool(1, own.keep, (own.Reads(),)) as pool:
            assert pool.apply(own.kept_total) == 6
        reference = weakref.ref(source)
        del source
        gc.collect()
        assert reference() is None
    assert (process.exitcode, own.runs) == (18, ["getstate", "reduce", "registered", "getstate"])
    assert (watched.ok, watched.report.unchecked) == (True, [])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_process_pickles_nothing(own):
    with watch(quiet=True):
        process = multiprocessing.get_context("fork").Process(target=own.exit_with_total, args=(own.Reads(),))
        process.start()
        process.join()
    assert (process.exitcode, own.runs) == (6, [])


SENDERS = {
    "map": lambda own, sources: _in_pool(lambda pool: pool.map(own.total, sources, 1)),
    "imap": lambda own, sources: _in_pool(lambda pool: list(pool.imap(own.total, sources))),
    "executor": lambda own, sources: _in_executor(lambda pool: list(pool.map(own.total, sources))),
    "process": lambda own, sources: SPAWN.Process(target=own.total, args=(sources,)).start(),
    "initializer": lambda own, sources: SPAWN.Pool(1, own.keep, (sources,)),
}


def _in_pool(call):
    with SPAWN.Pool(1) as pool:
        call(pool)


def _in_executor(call):
    with concurrent.futures.ProcessPoolExecutor(1, SPAWN) as pool:
        call(pool)


@pytest.mark.parametrize("sender", ["map", "executor", "process"])
def test_every_culprit_behind_a_hook_is_found(own, sender):
    sources = [own.Reads(threading.Lock()), own.Inherits(number for number in ())]
    with pytest.raises(PickleCheckError), watch(quiet=True) as watched:
        SENDERS[sender](own, sources)
    assert paths(watched) == ["sources[0].extra[0]", "sources[1].extra[0]"]


def test_a_call_that_is_stopped_anyway_shows_what_is_behind_its_hooks(own):
    sources = [own.Reads(threading.Lock()), (number for number in ())]
    with pytest.raises(PickleCheckError), watch(quiet=True) as watched:
        SENDERS["process"](own, sources)
    assert (paths(watched), own.runs) == (["sources[0].extra[0]", "sources[1]"], ["getstate"])


@pytest.mark.parametrize("sender", SENDERS)
def test_a_load_that_fails_is_stopped_and_does_not_hang(own, sender):
    sources = [own.Breaks(), bytes(1_000_000)]  # More than a pipe holds, so that a start would wait for ever.
    with pytest.raises(PickleCheckError), watch(quiet=True) as watched:
        SENDERS[sender](own, sources)
    assert [(finding.stage, finding.path) for finding in watched.report.findings] == [("load", "sources[0]")]


def test_a_program_that_handles_the_error_keeps_its_other_objects(own):
    sources = [own.Reads(threading.Lock()), own.Reads()]
    with watch(quiet=True), SPAWN.Pool(1) as pool:
        results = pool.imap(own.total, sources)
        with pytest.raises(TypeError, match="cannot pickle"):
            next(results)
        assert next(results) == 6
    assert own.runs == ["getstate"] * 2


def test_a_fingerprint_is_the_same_and_its_culprits_are_found(own, datasets):
    rows = datasets.Dataset.from_dict({"n": [1]})
    plain = rows.map(own.Adds())._fingerprint
    runs = len(own.runs)
    with watch(quiet=True) as watched:
        assert rows.map(own.Adds())._fingerprint == plain
        assert len(own.runs) == 2 * runs
        function = own.Adds(number for number in ())
        rows.map(function)
    assert paths(watched) == ["function.extra[0]"]


@pytest.mark.slow
def test_loaders_and_joblib(own):
    data, joblib = pytest.importorskip("torch.utils.data"), pytest.importorskip("joblib")
    options = {"num_workers": 1, "batch_size": None, "multiprocessing_context": SPAWN}
    with watch(quiet=True):
        loader = data.DataLoader(own.Rows(), **options)
    with watch(quiet=True) as watched:
        assert list(loader) == [6]
        assert joblib.Parallel(2)([joblib.delayed(own.total)(own.Reads())]) == [6]
    assert (watched.ok, own.runs) == (True, ["getstate"] * 2)
    rows = own.Rows(threading.Lock())
    with pytest.raises(PickleCheckError), watch(quiet=True) as watched:
        list(data.DataLoader(rows, **options))
    assert paths(watched) == ["rows.extra[0]"]
