"""Hashing, deep copies and `num_proc` workers, each against what the library really does."""

import functools
import sqlite3
import threading
from contextlib import nullcontext

import pytest

from ipython_pickleviz import PickleCheckError, check, watch
from tests.support.findings import gist, only
from tests.support.samples import Box, chain, take


class Locked:
    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self, batch):
        return batch


@pytest.fixture
def table(datasets):
    return datasets.Dataset.from_dict({"n": [1, 2, 3, 4]})


@pytest.mark.parametrize("kind", ["Dataset", "IterableDataset"])
def test_a_generator_that_cannot_be_hashed(datasets, kind):
    connection, pending = sqlite3.connect(":memory:"), (n for n in ())

    def rows(source):
        yield {"n": connection.execute("select 1").fetchone()[0]}

    def build():
        return getattr(datasets, kind).from_generator(rows, gen_kwargs={"source": pending})

    with pytest.raises(TypeError, match="pickle"):
        build()
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True):
        build()
    findings = stopped.value.report.findings
    assert {(each.stage, each.argument) for each in findings} == {("hash", "generator"), ("hash", "gen_kwargs")}
    assert eval(next(each.path for each in findings if each.argument == "generator")) is connection


def test_what_dill_accepts_passes(datasets):
    lock, double = threading.Lock(), lambda n: 2 * n

    def rows():
        with lock:
            yield {"n": double(1), "module": pytest.__name__}

    with watch() as watched:
        assert datasets.Dataset.from_generator(rows)[0]["n"] == 2
    assert (watched.ok, watched.findings) == (True, [])


@pytest.mark.parametrize("method", ["map", "filter", "with_transform", "set_transform"])
def test_elsewhere_a_failing_hash_only_costs_the_cache(table, method):
    connection = sqlite3.connect(":memory:")
    with watch(quiet=True) as watched:
        getattr(table, method)(lambda row: connection and row)
    assert watched.ok
    assert gist(watched.report, "rule", "stage", "severity") == {("open-handle", "hash", "warning")}


def test_a_given_fingerprint_skips_the_hash(table):
    connection = sqlite3.connect(":memory:")
    with watch() as watched:
        table.map(lambda row: connection and row, new_fingerprint="fixed")
    assert watched.findings == []


def test_workers_receive_what_the_hash_only_warned_of(table):
    options = {"fn_kwargs": {"pending": (n for n in ())}, "num_proc": 2}
    with pytest.raises(TypeError, match="pickle"):
        table.map(lambda row, pending: row, **options)
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True):
        table.map(lambda row, pending: row, **options)
    assert ("dump", "error", "fn_kwargs") in gist(stopped.value.report, "stage", "severity", "argument")


def test_forked_workers_inherit_globals_that_cannot_be_hashed(table, cell):
    main = cell("pending = (n for n in ())\ndef keep(row): return pending and row")
    with watch(quiet=True) as watched:
        assert len(table.map(main.keep, num_proc=2)) == 4
    assert gist(watched.report, "stage", "severity") == {("hash", "warning")}


def test_spawned_workers_lack_the_notebooks_globals(table, cell):
    main = cell("gain = 2\ndef scale(row): return {'n': row['n'] * gain}")
    with pytest.raises(PickleCheckError) as stopped, watch("spawn", quiet=True):
        table.map(main.scale, num_proc=2)
    assert only(stopped.value.report).rule == "missing-global"


def test_a_transform_is_deep_copied(table):
    transform = Locked()
    table.set_transform(transform)
    with pytest.raises(TypeError, match="pickle"):
        table.rename_column("n", "m")
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True):
        table.rename_column("n", "m")
    assert gist(stopped.value.report) == {("concurrency", "transform.lock")}


@pytest.mark.parametrize("length", [200, 2000])
@pytest.mark.slow
def test_a_deep_transform_is_blamed_only_if_the_real_copy_overflows(table, length):
    transform = functools.partial(take, chain(length, load=threading.Lock() if length > 1000 else None))
    table.set_transform(transform)
    really = pytest.raises(RecursionError) if length > 1000 else nullcontext()
    with watch(keep_going=True, quiet=True) as watched, really:
        table.rename_column("n", "m")
    copied = {finding.rule for finding in watched.findings if finding.severity == "error"}
    assert copied == ({"too-deep", "concurrency"} if length > 1000 else set())


def test_a_check_changes_no_fingerprint(table):
    def double(row):
        return {"n": 2 * row["n"]}

    plain = table.map(double)._fingerprint
    with watch():
        assert table.map(double)._fingerprint == plain


def test_a_bad_call_gets_the_librarys_own_error(table):
    with pytest.raises(TypeError, match="nonsense"), watch():
        table.map(len, nonsense=1)


def test_a_dataset_of_the_library_goes_to_a_worker_with_its_transform(table):
    assert check(table).ok
    shown = table.with_transform(lambda batch: batch)
    assert eval(only(check(shown)).path).__name__ == "<lambda>"


@pytest.mark.slow
def test_compiled_models_are_blamed_only_where_the_library_fails(datasets):
    torch = pytest.importorskip("torch")
    linear = torch.nn.Linear(1, 1)
    for model in (linear, torch.compile(linear, backend="eager"), torch.jit.script(linear)):
        held = Box(model=model)
        try:
            expected = bool(datasets.fingerprint.Hasher.hash(held)) and set()
        except Exception:
            expected = {("compiled-model", "held.model")}
        assert gist(check(held, "datasets")) == expected
