"""Watching through the command, the magics, Lightning and Accelerate."""

import shutil
import subprocess
import sys

import pytest

from tests.entry.conftest import command  # noqa: F401
from tests.support.kernel import Kernel
from tests.workers.loaders import needs_fork

DATASETS = """
%load_ext ipython_pickleviz
import os, time, torch
from torch.utils.data import DataLoader

class Clips:
    def __init__(self, decode):
        self.decode = decode
    def __len__(self):
        return 16
    def __getitem__(self, index):
        return self.decode() if index == 11 else torch.zeros(3)

def stuck():
    print("stuck", flush=True)
    time.sleep(100)

def load(decode, workers):
    return DataLoader(Clips(decode), 4, num_workers=workers, multiprocessing_context="fork" if workers else None)
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        kernel.ok(DATASETS)
        yield kernel


def here(run):
    return [finding for finding in run.report["findings"] if not finding["elsewhere"]]


@needs_fork
@pytest.mark.slow
def test_an_interrupt_says_where_each_worker_was(kernel):
    cell = """%%picklecheck
for number, _ in enumerate(load(stuck, 2)):
    if number == 1:
        __import__("threading").Timer(2, print, ["now"]).start()
"""
    run = kernel.run(cell, interrupt_on="now")
    [finding] = here(run)
    assert run.error.startswith("KeyboardInterrupt")
    assert (finding["rule"], finding["severity"]) == ("workers-wait", "warning")
    assert "Worker 0 is on item 11, in `stuck` (In [1], line 15)" in finding["message"]


@needs_fork
def test_the_cell_keeps_its_own_error_and_shows_no_frame_of_ours(kernel):
    run = kernel.run("%%picklecheck\nloader = load(lambda: 1 / 0, 2)\nlist(loader)")
    assert run.error.startswith("ZeroDivisionError: Caught ZeroDivisionError in DataLoader worker process 0")
    assert "ipython_pickleviz" not in run.traceback
    assert [(finding["rule"], finding["path"]) for finding in here(run)] == [("item-raised", "loader.dataset[11]")]


def test_the_line_magic_explains_what_the_traceback_still_holds(kernel):
    kernel.run("loader = load(lambda: torch.zeros(2), 0)\nlist(loader)")
    [finding] = here(kernel.ok("%picklecheck"))
    assert "item 11 is (2,) and the other 3 are (3,)" in finding["message"]
    kernel.run("loader = load(lambda: 1 / 0, 0)\nlist(loader)")
    assert [finding["path"] for finding in here(kernel.ok("%picklecheck"))] == ["loader.dataset[11]"]


@needs_fork
@pytest.mark.slow
def test_the_line_magic_says_what_only_a_watched_run_can_show(kernel):
    kernel.run("loader = load(lambda: os._exit(3), 2)\nlist(loader)")
    [finding] = here(kernel.ok("%picklecheck"))
    assert "Worker 0 ended with status 3." in finding["message"]
    assert "run the cell under `%%picklecheck`" in finding["message"]
    kernel.run("loader = load(lambda: 1 / 0, 2)\nlist(loader)")
    report = kernel.ok("%picklecheck").report
    assert not report["ok"]
    assert "put %%picklecheck on its cell" in report["unchecked"][0]["reason"]


@needs_fork
def test_persistent_workers_are_watched_from_one_cell_to_the_next(kernel):
    kernel.ok("""
class Sized(Clips):
    def __getitem__(self, index):
        return self.size

images = Sized(None)
images.size = 64
loader = DataLoader(images, num_workers=1, persistent_workers=True, multiprocessing_context="fork")
""")
    assert not here(kernel.ok("%%picklecheck\nlist(loader);"))
    run = kernel.ok("%%picklecheck\nimages.size = 128\nlist(loader);")
    assert [(finding["rule"], finding["path"]) for finding in here(run)] == [("stale-workers", "images.size")]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limit")
@pytest.mark.slow
def test_kept_batches_use_up_the_open_files(command):  # noqa: F811
    source = """
        import resource, torch
        if __name__ == "__main__":
            torch.multiprocessing.set_sharing_strategy("file_descriptor")
            resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
            kept = list(torch.utils.data.DataLoader(torch.zeros(300, 2), num_workers=1, timeout=60))
    """
    done = command(source, "script.py")
    assert done.returncode == 1
    assert "limit of 128 open files" in done.stderr


def has_a_private_mount():
    return bool(shutil.which("unshare")) and not subprocess.run(["unshare", "-rm", "true"], check=False).returncode


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ("fork", "Up to 5 batches of 8.0 MB are on their way at once, which need 40.0 MB. `/dev/shm` has 4.2 MB"),
        ("spawn", "they also get the dataset's own tensors that way. `/dev/shm` has 4.2 MB"),
    ],
)
@pytest.mark.slow
def test_tensors_that_do_not_fit_into_shared_memory(tmp_path, method, words):
    if not has_a_private_mount():
        pytest.skip("needs a mount namespace, to make a small /dev/shm")
    (tmp_path / "script.py").write_text(
        "from torch import zeros, utils\n"
        "if __name__ == '__main__':\n"
        f"    list(utils.data.DataLoader(zeros(32, 500_000), 4, num_workers=2, multiprocessing_context={method!r}))\n"
    )
    small = 'mount -t tmpfs -o size=4m tmpfs /dev/shm && exec "$0" -m ipython_pickleviz script.py'
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", small, sys.executable], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    said = " ".join(done.stderr.split())
    assert done.returncode == 1
    assert "1 problem" in said
    assert words in said


FRAMEWORK = """
import random, torch
from torch.utils.data import DataLoader, IterableDataset

class Lines(IterableDataset):
    def __iter__(self):
        return iter(torch.arange(8.0))

class Noisy:
    def __init__(self):
        self.rng = random.Random(0)
    def __len__(self):
        return 8
    def __getitem__(self, index):
        return torch.tensor(self.rng.random())
"""
LIGHTNING = """
import lightning

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
    def training_step(self, batch, _):
        return (self.weight * batch).sum()
    def validation_step(self, batch, _):
        pass
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
    def train_dataloader(self):
        return DataLoader(Noisy(), 2, num_workers=2)
    def val_dataloader(self):
        return DataLoader(Lines(), 2, num_workers=2, persistent_workers=True)

if __name__ == "__main__":
    lightning.seed_everything(0, workers=True)
    quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
    lightning.Trainer(accelerator="cpu", max_epochs=2, **quiet).fit(Model())
"""
ACCELERATE = """
import accelerate

if __name__ == "__main__":
    loaders = DataLoader(Noisy(), 2, shuffle=True, num_workers=2), DataLoader(Lines(), 2, num_workers=2)
    for loader in accelerate.Accelerator(cpu=True).prepare(*loaders):
        for epoch in range(2):
            list(loader)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "source"), [("lightning", LIGHTNING), ("accelerate", ACCELERATE)], ids=["lightning", "accelerate"]
)
def test_the_loaders_of_a_framework(command, library, source):  # noqa: F811
    pytest.importorskip(library)
    done = command(FRAMEWORK + source, "script.py")
    said = " ".join(done.stderr.split())
    assert done.returncode == 0, done.stderr
    assert "2 warnings" in said
    assert "the same random numbers in every worker, and again in every epoch" in said
    assert "its own copy of this `Lines`" in said


def test_batches_end_a_cell_quietly_and_leave_later_cells_alone(kernel):
    kernel.ok("loader, got = load(lambda: torch.zeros(3), 0), []")
    run = kernel.ok(
        "%%picklecheck --batches 1\nwhile True:\n    try:\n        got += loader\n    except:\n        pass"
    )
    assert "ended the program" in run.report["unchecked"][-1]["reason"]
    kernel.ok("assert (len(got), len(list(loader))) == (2, 4)")
