"""The `picklecheck` command on real scripts, and on distributed ranks."""

import json
import subprocess
import sys

import pytest

SENDS = """
import multiprocessing, sys, threading

class Job:
    def __init__(self):
        self.lock = threading.Lock()

if __name__ == "__main__":
    job = Job()
    process = multiprocessing.get_context(sys.argv[1]).Process(target=id, args=(job,))
    process.start()
    process.join()
"""


@pytest.mark.parametrize("program", [["script.py"], ["-m", "script"]])
def test_a_program_runs_unchanged(command, tmp_path, program):
    source = "import sys\nprint(__name__, __file__, sys.argv, sys.path[0], sorted(globals()))\nsys.exit(5)"
    checked = command(source, *program, "--json", "-h")
    plain = subprocess.run(
        [sys.executable, *program, "--json", "-h"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert (checked.returncode, checked.stdout) == (5, plain.stdout)


def test_a_programs_own_error(command):
    done = command("raise KeyError('own')", "script.py")
    assert (done.returncode, "KeyError: 'own'" in done.stderr, "pickleviz" in done.stderr) == (1, True, False)


def test_an_error_finding_with_its_diff_and_files(command, tmp_path):
    done = command(
        SENDS, "--json", "out.json", "--html", "out.html", "--verbose", "script.py", "spawn", FORCE_COLOR="1"
    )
    assert done.returncode == 1
    assert all(text in done.stderr for text in ("job.lock", "+++ ", "\x1b["))
    assert "Traceback" not in done.stderr
    assert [edit["path"] for edit in json.loads((tmp_path / "out.json").read_text())["repair"]["files"]] == [
        "script.py"
    ]
    assert "image/svg+xml" in (tmp_path / "out.html").read_text()
    assert (tmp_path / "script.py").read_text() == SENDS


def test_a_target_catches_what_would_break_on_a_mac(command):
    assert command(SENDS, "script.py", "fork").returncode == 0
    assert command(SENDS, "--target", "spawn", "script.py", "fork").returncode == 1


@pytest.mark.parametrize(("indent", "status"), [("", 0), ("    ", 1)])
def test_a_spawned_worker_finds_what_is_outside_the_main_guard(command, indent, status):
    definition = f"{indent}def work(): print('worked')\n"
    guard = "if __name__ == '__main__':\n"
    start = "    process = multiprocessing.get_context('spawn').Process(target=work); process.start(); process.join()"
    done = command(
        f"import multiprocessing\n{guard + definition if indent else definition + guard}{start}", "script.py"
    )
    assert (done.returncode, done.stdout) == (status, "" if status else "worked\n")


@pytest.mark.parametrize(
    "arguments",
    [[], ["missing.py"], ["-m", "missing"], ["--target", "x", "script.py"], ["--json", "script.py", "script.py"]],
    ids=str,
)
def test_bad_usage(command, arguments):
    done = command("print('ran')", *arguments)
    assert (done.returncode, done.stdout, "error:" in done.stderr) == (2, "", True)


RANKS = """
import os, sys, threading
import torch, torch.distributed as dist

class Rows(torch.utils.data.Dataset):
    def __init__(self, rank):
        self.lock = threading.Lock() if str(rank) in os.environ["BAD_RANKS"] else None
    def __len__(self):
        return 2
    def __getitem__(self, index):
        return index

def train(rank, method):
    dist.init_process_group("gloo", method, rank=rank, world_size=2)
    rows = Rows(rank)
    dist.barrier()
    try:
        if rows.lock:
            list(torch.utils.data.DataLoader(rows, num_workers=1, multiprocessing_context="spawn"))
    finally:
        if os.environ["BAD_RANKS"] == "01":
            dist.barrier()
    dist.barrier()

if __name__ == "__main__":
    if "RANK" in os.environ:
        train(int(os.environ["RANK"]), "env://")
    else:
        torch.multiprocessing.spawn(train, (f"file://{os.getcwd()}/store",), nprocs=2)
"""


@pytest.mark.parametrize(("bad", "ranks"), [("1", [1]), ("01", [0, 1])])
@pytest.mark.slow
def test_ranks_of_one_parent_are_followed_and_merged(command, tmp_path, bad, ranks):
    pytest.importorskip("torch")
    done = command(RANKS, "--json", "out.json", "script.py", BAD_RANKS=bad, GLOO_SOCKET_IFNAME="lo")
    report = json.loads((tmp_path / "out.json").read_text())
    found = [(each["path"], each["ranks"]) for each in report["findings"]]
    assert (done.returncode, found) == (1, [("rows.lock", ranks)])
    assert {node["status"] for node in report["graph"]["nodes"] if node["path"] == "rows.lock"} == {"culprit"}


@pytest.mark.slow
def test_under_torchrun_each_rank_writes_its_own_file(command, tmp_path):
    pytest.importorskip("torch")
    launcher = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--rdzv_backend=c10d"]
    launcher += ["--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
    done = command(RANKS, "--json", "out.json", "script.py", launcher=launcher, BAD_RANKS="1", GLOO_SOCKET_IFNAME="lo")
    findings = json.loads((tmp_path / "out.rank1.json").read_text())["findings"]
    assert done.returncode != 0
    assert [(each["path"], each["ranks"]) for each in findings] == [("rows.lock", [1])]
    assert not (tmp_path / "out.json").exists()
