"""An error of a pickler that has no hook is explained from its traceback, and repaired."""

import copy
import io
import pickle
import pickle as pkl
import re
import subprocess
import sys
import threading
from multiprocessing import Pipe
from pickle import dumps as freeze

import cloudpickle
import dill
import joblib
import pandas as pd
import pytest
import torch

from ipython_pickleviz import watch
from tests.support.findings import gist
from tests.support.samples import Box


def explained(call, job, *more, error=TypeError):
    """The program gets its own error, as without a check."""
    with pytest.raises(error), watch(quiet=True) as watched:
        call(job, *more)
    return watched.report


CALLS = {
    "pickle.dumps": lambda job, file: pickle.dumps(job),
    "pickle.dump": lambda job, file: pkl.dump(job, io.BytesIO(), -1),
    "pickle.dumps by another name": lambda job, file: len(freeze(obj=job, protocol=pickle.HIGHEST_PROTOCOL)),
    "pickle.dumps of a display": lambda job, file: pickle.dumps({"epoch": len("a"), "parts": [job]}),
    "pickle.dumps in a comprehension": lambda job, file: [pickle.dumps(job) for job in [job]],
    "Pickler.dump": lambda job, file: pickle.Pickler(io.BytesIO()).dump(job),
    "pickle.dump in a library": lambda job, file: pd.to_pickle(job, file),
    "ForkingPickler.dumps": lambda job, file: Pipe()[0].send(job),
    "torch.save": lambda job, file: torch.save(job, file),
    "joblib.dump": lambda job, file: joblib.dump(job, file),
    "copy.deepcopy": lambda job, file: copy.deepcopy(job),
    "dill.dumps": lambda job, file: dill.dumps(job),
    "cloudpickle.dumps": lambda job, file: cloudpickle.dumps(job),
}


@pytest.mark.parametrize("name", CALLS)
def test_every_culprit_is_named_and_the_file_is_left_as_the_call_left_it(name, tmp_path):
    job = Box(
        table=pd.DataFrame({"a": [1.5]}),
        weights=torch.ones(3),
        first=(n for n in "ab"),
        inner=[Box(second=(n for n in "cd"))],
    )
    report = explained(CALLS[name], job, tmp_path / "watched")
    assert gist(report) == {("generator", "job.first"), ("generator", "job.inner[0].second")}
    assert [crossing.label for crossing in report.crossings] == [name.split()[0]]
    with pytest.raises(TypeError):
        CALLS[name](job, tmp_path / "plainly")
    assert len({path.stat().st_size for path in tmp_path.iterdir()}) <= 1


def test_each_is_judged_by_its_own_pickler():
    job = Box(scale=lambda n: n, rows=(n for n in "ab"))
    assert gist(explained(CALLS["cloudpickle.dumps"], job, None)) == {("generator", "job.rows")}
    assert ("lambda", "job.scale") in gist(explained(CALLS["pickle.dumps"], job, None, error=Exception))


def test_joblib_is_judged_with_what_dill_has_added_to_it(command):
    source = """
    import dill, joblib, threading
    job = dict(lock=threading.Lock(), rows=(n for n in "ab"))
    joblib.dump(job, "saved")
    """
    assert re.findall(r"^   (job\S+)", command(source, "script.py").stderr, re.M) == ["job['rows']"]


def test_an_error_of_the_file_gets_no_tick_and_a_variable_that_was_reused_no_blame():
    assert explained(lambda job: pickle.dump(job, io.StringIO()), [1]).crossings == []

    def reuse(job):
        try:
            pickle.dumps(job)
        finally:
            job = threading.Lock()

    report = explained(reuse, CALLS["torch.save"], error=pickle.PicklingError)
    assert (report.ok, report.findings) == (False, [])


def test_under_the_time_magic(kernel):
    assert kernel.run("%%time\nrows = 1\npickle.dumps(job)").error
    assert [finding["path"] for finding in kernel.ok("%picklecheck").report["findings"]] == ["job.lock"]


class Refusing:
    def __deepcopy__(self, memo):
        raise NotImplementedError

    __getstate__ = __reduce_ex__ = __deepcopy__


@pytest.mark.parametrize("name", ["pickle.dumps", "copy.deepcopy"])
def test_an_error_that_does_not_mention_pickling(name):
    report = explained(CALLS[name], Box(part=Refusing()), None, error=NotImplementedError)
    assert [finding.path for finding in report.findings] == ["job.part"]


class Counted:
    calls = 0

    @property
    def state(self):
        type(self).calls += 1
        return (n for n in "ab")


@pytest.mark.parametrize(
    "call", [lambda job: pickle.dumps(job.state), lambda job: pickle.dumps(getattr(job, "sta" + "te"))]
)
def test_an_object_that_only_running_code_gives_is_asked_for_and_nothing_else_is_blamed(call):
    job, Counted.calls = Counted(), 0
    job.lock = threading.Lock()
    report = explained(call, job)
    assert (Counted.calls, report.ok, report.findings) == (1, False, [])
    assert "%picklecheck --target pickle EXPRESSION" in report.unchecked[0].reason


def test_a_healthy_call_and_other_errors_cost_no_trial(tmp_path):
    with watch(quiet=True) as watched:
        pickle.dumps(copy.deepcopy([1]))
    assert watched.report.crossings == []
    assert explained(CALLS["joblib.dump"], 1, tmp_path / "no/such", error=OSError).crossings == []
    assert explained(lambda job: pickle.loads(pickle.dumps(job)) / 0, 1, error=ZeroDivisionError).ok


def load_in_a_new_process(folder, expression):
    code = f"import pickle; saved = pickle.load(open('saved.pkl', 'rb')); print({expression})"
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, check=True).stdout


def test_what_a_notebook_saves_after_the_repair_loads_in_a_new_process(kernel):
    kernel.ok("config = types.SimpleNamespace(scale=lambda value: value * 3)")
    save = "with open('saved.pkl', 'wb') as file:\n    pickle.dump(config, file)"
    run = kernel.run(f"%%picklecheck\n{save}")
    assert run.error.startswith("PicklingError")
    assert [finding["path"] for finding in run.report["findings"]] == ["config.scale"]
    assert kernel.run("%picklecheck").report["findings"][0]["path"] == "config.scale"
    assert "Same state" in kernel.ok("%picklecheck fix").stdout
    kernel.ok(save)
    assert load_in_a_new_process(kernel.folder, "saved.scale(2)") == "6\n"


def test_what_a_script_saves_after_the_repair_loads_in_another_program(command, tmp_path):
    source = """
    import pickle, types
    FACTOR = 3
    if __name__ == "__main__":
        config = types.SimpleNamespace(scale=lambda value: value * FACTOR)
        with open("saved.pkl", "wb") as file:
            pickle.dump(config, file)
    """
    done = command(source, "--fix", "--review", "script.py")
    assert done.returncode == 0, done.stderr
    assert load_in_a_new_process(tmp_path, "saved.scale(2)") == "6\n"


CHANGING = {
    "a global that is set again": """
    threshold = 0.5
    rule = {"keep": lambda p: p > threshold}
    print(rule["keep"](0.6))
    threshold = 0.9
    """,
    "a setting that is changed": """
    settings = {"threshold": 0.5}
    rule = {"keep": lambda p: p > settings["threshold"]}
    print(rule["keep"](0.6))
    settings["threshold"] = 0.9
    """,
}


@pytest.mark.parametrize("name", CHANGING)
def test_a_fix_moves_no_change_ahead_of_a_use(command, name):
    source = f"\n    import pickle{CHANGING[name]}print(rule['keep'](0.6))\n    pickle.dump(rule, open('saved', 'wb'))"
    done = command(source, "--fix", "--review", "script.py")
    assert (done.returncode, done.stdout) == (0, "True\nFalse\n" * 2), done.stderr
    assert ("A program that loads the file needs" in done.stderr) == ("set again" in name)


def test_a_local_class_whose_attributes_change_is_not_saved_without_them(command):
    source = """
    import pickle
    def main():
        class Config:
            rate = 0.1
        Config.rate = 0.5
        config = Config()
        pickle.dump(config, open("saved", "wb"))
    main()
    """
    done = command(source, "--fix", "--review", "script.py")
    assert (done.returncode, "has attributes that change" in done.stderr) == (1, True)
