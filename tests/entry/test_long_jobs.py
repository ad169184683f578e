"""The command on programs that would not end: `--batches`, findings as they are found, and SIGTERM."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import nbformat
import psutil
import pytest

needs_sigterm = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")

STREAM = """
import os, time
from torch.utils.data import DataLoader, IterableDataset

class Numbers(IterableDataset):
    def __iter__(self):
        return iter(range(10**9))

if __name__ == "__main__":
    for batch in DataLoader(Numbers(), 32, num_workers=2):
        time.sleep(0.05)
"""
POOL = """
import multiprocessing, os, pickle, signal, sys, threading, time

if __name__ == "__main__":
    pool = multiprocessing.get_context("fork").Pool(2)
    pool.apply_async(time.sleep, [1000])
    lock = threading.Lock()
    try:
        pool.apply(id, [lock])
    except Exception:
        pass
    try:
        print("waiting", file=sys.stderr, flush=True)
        time.sleep(1000)
    finally:
        open("finally", "w").close()
"""


def saved(folder):
    return json.loads((folder / "out.json").read_text())


def rules_in(report):
    return [finding["rule"] for finding in report["findings"] if not finding["elsewhere"]]


def reasons_in(report):
    return " ".join(item["reason"] for item in report["unchecked"])


def write_notebook(path, *sources):
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources))), path)


@contextmanager
def running(folder, *arguments, until, **environment):
    """The command, once it has printed a line that holds `until`, and the processes below it."""
    argv = [sys.executable, "-m", "ipython_pickleviz", "--json", "out.json", *arguments]
    options = {"cwd": folder, "env": {**os.environ, **environment}, "start_new_session": True}
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, **options) as job:
        try:
            assert any(until in line for line in job.stderr)
            yield job, psutil.Process(job.pid).children(recursive=True)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(job.pid, signal.SIGKILL)


def still_running(processes):
    left = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            is_a_server = any(word in " ".join(process.cmdline()) for word in ("resource_tracker", "forkserver"))
            if process.status() != psutil.STATUS_ZOMBIE and not is_a_server:  # Those end when their pipe closes.
                left.append(process)
    return left


@needs_sigterm
@pytest.mark.slow
def test_an_endless_epoch_gives_its_finding_and_a_scheduler_gets_the_report(tmp_path):
    (tmp_path / "script.py").write_text(STREAM)
    with running(tmp_path, "--html", "out.html", "script.py", until="found (warning): Workers yield") as (job, _):
        early = saved(tmp_path)
        assert (rules_in(early), early["ok"]) == (["repeated-stream"], False)
        assert "still running" in reasons_in(early)
        assert (tmp_path / "out.html").read_text().rstrip().endswith("</html>")
        os.killpg(job.pid, signal.SIGTERM)  # It reaches the workers too, and their death is no finding.
        assert job.wait() == -signal.SIGTERM
        assert "#1 warning: Workers yield" in job.stderr.read()
    assert rules_in(saved(tmp_path)) == ["repeated-stream"]
    assert "SIGTERM" in reasons_in(saved(tmp_path))
    assert not list(tmp_path.glob(".*.part"))


@needs_sigterm
@pytest.mark.parametrize(
    "arguments",
    [
        ["script.py"],
        pytest.param(["--diff", "script.py"], marks=pytest.mark.slow),
        pytest.param(["book.ipynb"], marks=pytest.mark.slow),
    ],
    ids=" ".join,
)
def test_sigterm_leaves_no_worker_and_runs_no_more_of_the_program(tmp_path, arguments):
    (tmp_path / "script.py").write_text(POOL)
    write_notebook(tmp_path / "book.ipynb", POOL)
    with running(tmp_path, *arguments, until="waiting", PICKLECHECK_IN_PROCESS="1") as (job, below):
        assert rules_in(saved(tmp_path)) == ["concurrency"]
        job.terminate()
        assert job.wait() == -signal.SIGTERM
        assert below
        assert still_running(below) == []
        assert job.stderr.read().count("#1 error: A lock") == 1
    assert "SIGTERM" in reasons_in(saved(tmp_path))
    assert not (tmp_path / "finally").exists()


@needs_sigterm
def test_the_programs_own_handler_gets_sigterm_after_the_report(command, tmp_path):
    source = """
    import multiprocessing, os, signal, time

    def save(number, frame):
        print("saved", flush=True)
        os._exit(7)

    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[1000])
    child.start(), child.terminate(), child.join()
    print(child.exitcode, signal.signal(signal.SIGTERM, save) is signal.SIG_DFL, signal.getsignal(15) is save)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(1000)
    """
    (tmp_path / "out.json").symlink_to("elsewhere.json")
    done = command(source, "--json", "out.json", "script.py")
    assert (done.returncode, done.stdout) == (7, "-15 True True\nsaved\n")
    assert "SIGTERM" in done.stderr
    assert "SIGTERM" in reasons_in(saved(tmp_path))
    assert (tmp_path / "out.json").is_symlink()


@needs_sigterm
@pytest.mark.slow
def test_a_handler_that_passes_sigterm_on_does_not_run_in_the_workers(command):
    source = """
    import multiprocessing, os, signal, time

    def save(number, frame):
        print("saved", flush=True)
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)

    signal.signal(signal.SIGTERM, save)
    pool = multiprocessing.get_context("fork").Pool(1)
    pool.apply(int)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(1000)
    """
    done = command(source, "script.py")  # It also waits for any worker that the pool starts in place of the idle one.
    assert (done.returncode, done.stdout) == (-signal.SIGTERM, "saved\n")


@needs_sigterm
def test_sigterm_takes_back_a_repair_that_has_not_had_its_run(tmp_path):
    source = """import multiprocessing, sys, time

if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.map(lambda number: number, [1])
    print("repaired", file=sys.stderr, flush=True)
    time.sleep(1000)
"""
    (tmp_path / "script.py").write_text(source)
    with running(tmp_path, "--fix", "script.py", until="repaired\n") as (job, _):
        job.terminate()
        assert job.wait() == -signal.SIGTERM
    assert (tmp_path / "script.py").read_text() == source
    assert rules_in(saved(tmp_path)) == ["lambda"]


EPOCHS = """
from torch.utils.data import DataLoader

if __name__ == "__main__":
    train = DataLoader(range(10**9))
    validation = DataLoader(range(10**9), collate_fn=lambda items: items[0])
    for epoch in range(100):
        print(len(list(train)), list(validation))
"""


def test_fix_takes_a_run_that_was_ended_for_one_that_ended_well(command, tmp_path):
    done = command(EPOCHS, "--batches", "2", "--target", "pickle", "--fix", "--json", "out.json", "script.py")
    assert (done.returncode, done.stdout) == (0, "2 [0, 1]\n" * 4), done.stderr
    assert done.stderr.count("checkpoints too") == 1
    assert "lambda" not in (tmp_path / "script.py").read_text()
    assert "ended the program at script.py:" in reasons_in(saved(tmp_path))


@pytest.mark.slow
def test_threads_and_processes_that_wait_for_the_end_of_training_are_ended(command, tmp_path):
    helpers = """
    import atexit, multiprocessing, threading, time
    threading.Thread(target=time.sleep, args=[1000]).start()
    multiprocessing.Process(target=time.sleep, args=[1000]).start()
    log = open("log.txt", "w")
    atexit.register(log.write, "ended")
"""
    done = command(EPOCHS.replace("\n    for epoch", f"{helpers}    for epoch"), "--batches", "1", "script.py")
    assert (done.returncode, done.stdout, (tmp_path / "log.txt").read_text()) == (0, "1 [0]\n" * 2, "ended")
    assert "that file may be incomplete" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["while True:\n    print(len(list(train)))", "it = iter(train)\nwhile True: next(it)"])
def test_a_notebook_ends_at_its_cell(command, tmp_path, loop):
    setup = "from torch.utils.data import DataLoader\ntrain = DataLoader(range(10**9))"
    write_notebook(tmp_path / "book.ipynb", setup, loop, "print('later')")
    done = command("", "--batches", "2", "--json", "out.json", "book.ipynb")
    assert (done.returncode, "later" in done.stdout, "failed" in done.stderr) == (0, False, False)
    assert "ended the program at cell 2, line 2" in reasons_in(saved(tmp_path)).lower()


LIGHTNING = """
import sys, lightning, torch
from torch.utils.data import DataLoader, TensorDataset

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def training_step(self, batch):
        print(f"train {self.current_epoch}\\n", end="", flush=True)
        return self.layer(batch[0]).sum()
    def validation_step(self, batch):
        print(f"validate {self.current_epoch}\\n", end="", flush=True)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

if __name__ == "__main__":
    train, validation = (DataLoader(TensorDataset(torch.ones(10**5, 1))) for _ in range(2))
    options = dict(logger=False, enable_progress_bar=False, enable_model_summary=False, num_sanity_val_steps=0)
    trainer = lightning.Trainer(max_epochs=100, accelerator="cpu", devices=2, strategy=sys.argv[1], **options)
    trainer.fit(Model(), train, validation)
    print("finished")
"""


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_lightning_validates_and_all_its_ranks_end(command, tmp_path, strategy):
    pytest.importorskip("lightning")
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    done = command(LIGHTNING, "--batches", "2", "--json", "out.json", "script.py", strategy, **loopback)
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == sorted(["train 0", "validate 0", "train 1", "validate 1"] * 4)
    assert reasons_in(saved(tmp_path)).count("ended the program") == 1


@pytest.mark.slow
@needs_sigterm
def test_a_ranks_finding_is_printed_and_saved_while_it_runs(tmp_path):
    ranks = STREAM.replace('if __name__ == "__main__":', "def train(rank):")
    ranks += "\nif __name__ == '__main__':\n    import torch\n    torch.multiprocessing.spawn(train, nprocs=1)\n"
    (tmp_path / "script.py").write_text(ranks)
    with running(tmp_path, "script.py", until="found on rank 0 (warning)") as (job, below):
        assert rules_in(saved(tmp_path)) == ["repeated-stream"]
        job.terminate()
        assert (job.wait(), still_running(below)) == (-signal.SIGTERM, [])
    assert rules_in(saved(tmp_path)) == ["repeated-stream"]
