"""Dask and Spark for real, on loopback; Ray through its serializer; Lightning's ranks."""

import shutil
import subprocess
import sys

import pytest

from tests.support.kernel import Kernel

pytestmark = pytest.mark.slow

SETUP = """
%load_ext ipython_pickleviz
import threading
open("helpers.py", "w").write("def double(n):\\n    return n * 2\\n")
import helpers
lock = threading.Lock()

def guarded(n):
    with lock:
        return n + 1
"""
DASK = """
import dask, dask.bag
from distributed import Client
client = Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
"""
SPARK = """
from pyspark.sql import SparkSession
from pyspark.sql.functions import udf
builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
spark = builder.config("spark.driver.host", "127.0.0.1").config("spark.driver.bindAddress", "127.0.0.1").getOrCreate()
numbers = spark.sparkContext.parallelize([1, 2])
"""
RAY = """
import ray
from ray._common.serialization import pickle_dumps
from ray._private.serialization import SerializationContext
context = SerializationContext(ray._private.worker.global_worker)
def through(value):
    context.serialize(value)
    return ray.cloudpickle.loads(pickle_dumps(value, "it cannot be sent"))
"""
CALLS = {
    "dask": {
        "Client.submit": "[client.submit(F, client.submit(abs, n)).result() for n in (1, 2)]",
        "Client.map": "client.gather(client.map(F, [1, 2]))",
        "Client.compute": "list(dask.compute(*(dask.delayed(F)(n) for n in (1, 2))))",
        "Client.compute of a bag": "dask.bag.from_sequence([1, 2]).map(F).compute()",
    },
    "spark": {
        "RDD.collect": "numbers.map(F).collect()",
        "Spark UDF": "[row[0] for row in spark.range(1, 3).select(udf(F, 'int', useArrow=False)('id')).collect()]",
    },
    "ray": {"Ray": "list(map(through(F), [1, 2]))"},
}


@pytest.fixture(scope="module", params=CALLS)
def cluster(request, tmp_path_factory):
    if request.param == "spark" and not shutil.which("java"):
        pytest.fail("Spark needs Java on PATH")
    env = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    with Kernel(tmp_path_factory.mktemp(request.param), env) as kernel:
        kernel.ok(SETUP)
        kernel.ok({"dask": DASK, "spark": SPARK, "ray": RAY}[request.param])
        yield request.param, kernel
        kernel.ok(
            {"dask": "client.close()", "spark": "spark.stop()", "ray": "assert not ray.is_initialized()"}[request.param]
        )


def found(report):
    return [(finding["rule"], finding["severity"], finding["path"]) for finding in report["findings"]]


def calls(target, function):
    return [
        (name.removesuffix(" of a bag"), f"print({call.replace('(F', f'({function}')})")
        for name, call in CALLS[target].items()
    ]


def test_a_lambda_of_a_notebook_works(cluster):
    target, kernel = cluster
    for label, call in calls(target, "lambda n: n + 1"):
        run = kernel.ok(f"%%picklecheck\n{call}")
        assert (run.stdout, run.report["ok"], found(run.report)) == ("[2, 3]\n", True, [])
        assert {(crossing["label"], crossing["target"]) for crossing in run.report["crossings"]} == {(label, target)}


def test_a_lock_is_found_before_the_call_after_it_and_by_target(cluster):
    target, kernel = cluster
    culprit = [("concurrency", "error", "guarded.__globals__['lock']")]
    for _, call in calls(target, "guarded"):
        run = kernel.run(f"%%picklecheck\n{call}")
        assert (run.error.partition(":")[0], found(run.report)) == ("PickleCheckError", culprit)
        assert kernel.run(call).error
        assert found(kernel.ok("%picklecheck").report) == culprit
    assert found(kernel.ok(f"%picklecheck --target {target} guarded").report) == culprit


def test_a_module_of_the_driver_is_a_warning_until_it_is_shipped(cluster):
    target, kernel = cluster
    [(_, call), *_] = calls(target, "helpers.double")
    run = kernel.ok(f"%%picklecheck\n{call}")
    assert (run.stdout, {it[:2] for it in found(run.report)}) == ("[2, 4]\n", {("driver-only", "warning")})
    ship = {"dask": "client.upload_file('helpers.py')", "spark": "spark.sparkContext.addPyFile('helpers.py')"}
    if target in ship:
        assert found(kernel.ok(f"%%picklecheck\n{ship[target]}\n{call}").report) == []


REGISTERED = """
import cloudpickle, distributed
open("held.py", "w").write("import threading\\nlock = threading.Lock()\\ndef inc(n):\\n    with lock: return n + 1\\n")
import held
cloudpickle.register_pickle_by_value(held)
"""
COORDINATED = """
shared = [distributed.Queue(), distributed.Variable(), distributed.Event(), distributed.Lock(), distributed.Semaphore()]
print(client.submit(len, shared).result())
"""
PREPARED = """
class Word:
    def __init__(self):
        self.text = "a"
    def __setstate__(self, state):
        import builtins
        self.id = builtins.TABLE[state["text"]]
def prepare():
    import builtins
    builtins.TABLE = {"a": 1}
"""


def test_dask_calls_that_work_are_left_alone(tmp_path):
    with Kernel(tmp_path) as kernel:
        kernel.ok(SETUP + DASK + REGISTERED)
        # Dask sends the registered module by name, so its lock stays here and a worker needs the file.
        run = kernel.ok("%%picklecheck\nprint(client.submit(held.inc, 1).result())")
        assert (run.stdout, found(run.report)) == ("2\n", [("driver-only", "warning", "func")])
        # Beside a lambda it goes by value, and the real call fails too.
        call = "client.submit(held.inc, lambda: 1)"
        assert "cannot pickle" in kernel.ok(f"try: {call}\nexcept TypeError as e: print(e.__cause__)").stdout
        assert [it[:2] for it in found(kernel.run(f"%%picklecheck\n{call}").report)] == [("concurrency", "error")]

        run = kernel.ok(f"%%picklecheck\n{COORDINATED}")
        assert (run.stdout, run.report["ok"], found(run.report)) == ("5\n", True, [])

        kernel.ok(PREPARED + "word = Word()\nclient.run(prepare)")
        call = "%%picklecheck\nprint(client.submit(getattr, word, 'id', pure=False).result())"
        run = kernel.run(call)  # The scheduler, which runs in this kernel, loads it too.
        assert (run.error.partition(":")[0], [it[1:] for it in found(run.report)]) == (
            "PickleCheckError",
            [("error", "word")],
        )
        kernel.ok("client.close()")


LIGHTNING = """
import sys, threading
import lightning, torch
from torch.utils.data import DataLoader

class Rows(torch.utils.data.Dataset):
    def __len__(self): return 4
    def __getitem__(self, index): return torch.ones(1)

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def training_step(self, batch): return self.layer(batch).sum()
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.1)
    def train_dataloader(self):
        rows = Rows()
        if str(self.global_rank) in sys.argv[1:]:
            rows.lock = threading.Lock()
        return DataLoader(rows, num_workers=1)

if __name__ == "__main__":
    quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
    lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **quiet).fit(Model())
"""


@pytest.mark.parametrize("failing", [[], [1]], ids=["healthy", "the second rank"])
def test_the_ranks_of_lightnings_ddp_are_followed(tmp_path, failing, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (tmp_path / "train.py").write_text(LIGHTNING)
    command = [sys.executable, "-m", "ipython_pickleviz", "--target", "spawn", "train.py", *map(str, failing)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)
    assert bool(done.returncode) == bool(failing), done.stderr
    assert ("dataset.lock  (_thread.lock, while pickling, rank 1" if failing else "2 calls: DataLoader") in done.stderr
