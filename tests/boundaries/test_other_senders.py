"""multiprocess, pathos, joblib's multiprocessing backend, and the builders of datasets."""

import threading

import datasets
import multiprocess
import pytest
from joblib import Parallel, delayed
from pathos.multiprocessing import ProcessPool

from ipython_pickleviz import PickleCheckError, watch
from ipython_pickleviz.session.options import Settings
from ipython_pickleviz.session.run import Run
from tests.support.findings import gist
from tests.support.samples import Box


class Convert(Box):
    def __call__(self, text):
        return int(text) * 2


def by_multiprocess(function, values, _):
    with multiprocess.Pool(1) as pool:
        return pool.map(function, values)


def by_pathos(function, values, _):
    pool = ProcessPool(1)
    try:
        return pool.map(function, values)
    finally:
        pool.clear()


def by_joblib(function, values, _):
    return Parallel(2, backend="multiprocessing")(delayed(function)(value) for value in values)


def write(values, folder):
    for number, value in enumerate(values):
        (folder / f"{number}.csv").write_text(f"x\n{value}\n")
    return sorted(map(str, folder.glob("*.csv")))


def by_from_csv(function, values, folder):
    return list(datasets.Dataset.from_csv(write(values, folder), cache_dir=folder, converters={"x": function})["x"])


def by_load_dataset(function, values, folder):
    options = {"cache_dir": str(folder), "converters": {"x": function}, "num_proc": 2, "split": "train"}
    return list(datasets.load_dataset("csv", data_files=write(values, folder), **options)["x"])


SENDERS = {
    "multiprocess.Pool.map": by_multiprocess,
    "ProcessPool.map": by_pathos,
    "joblib.Parallel": by_joblib,
    "Dataset.from_csv": by_from_csv,
    "load_dataset": by_load_dataset,
}
each = pytest.mark.parametrize("label", SENDERS)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


@each
def test_a_healthy_call_is_seen_and_gives_the_same(label, tmp_path):
    with watch(quiet=True) as watched:
        assert SENDERS[label](Convert(), ["1", "2"], tmp_path) == [2, 4]
    assert (watched.ok, {crossing.label for crossing in watched.report.crossings}) == (True, {label})


@each
@pytest.mark.slow
def test_a_failure_is_stopped_and_explained_afterwards(label, tmp_path):
    convert = Convert(pending=(n for n in "ab"))
    culprit = {("generator", "converters['x'].pending" if "ataset" in label else "convert.pending")}
    with pytest.raises(PickleCheckError) as stopped, watch(quiet=True):
        SENDERS[label](convert, ["1", "2"], tmp_path)
    assert gist(stopped.value.report) == culprit

    with pytest.raises(TypeError, match="generator") as real:
        SENDERS[label](convert, ["1", "2"], tmp_path)
    run = Run(Settings(), lambda: {"convert": convert})
    run.finish(real.value)
    assert gist(run.report()) == culprit


def test_dill_takes_a_lambda_and_a_lock_which_joblibs_pool_does_not():
    lock = threading.Lock()
    with watch(quiet=True) as watched:
        assert by_pathos(lambda n: n + lock.locked(), [1], None) == by_multiprocess(lambda n: n, [1], None) == [1]
    assert watched.ok
    with pytest.raises(PickleCheckError, match="lambda"), watch(quiet=True):
        by_joblib(lambda n: n, [1], None)


def test_plain_options_cost_no_trial(tmp_path):
    with watch(quiet=True) as watched:
        datasets.Dataset.from_csv(write([1], tmp_path), cache_dir=tmp_path, usecols=["x"])
    assert watched.report.crossings == []
