"""An error of a pickler that has no hook is explained from its traceback, and repaired."""

import copy
import io
import pickle
import pickle as pkl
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
    job = Box(weights=torch.ones(3), first=(n for n in "ab"), inner=[Box(second=(n for n in "cd"))])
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
    assert "Verified" in kernel.ok("%picklecheck fix").stdout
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
