"""`%picklecheck` in a real kernel, and in a terminal."""

import os
import subprocess
import sys

import pytest

FAILS = "spawn.Process(target=print, args=(job,)).start()"


def paths(run):
    return [finding["path"] for finding in run.report["findings"]]


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("job", "job.lock"),
        ("--target pickle -o report [job]  # why?", "[job][0].lock"),
        ("job or 1", "(job or 1).lock"),
    ],
)
def test_an_expression(kernel, line, path):
    assert paths(kernel.ok(f"%picklecheck {line}")) == [path]


def test_a_healthy_object_shows_its_bytes_and_a_verdict_for_each_destination(kernel):
    report = kernel.ok("data = types.SimpleNamespace(text='x' * 50_000, n=1)\n%picklecheck data").report
    sizes = {node["path"]: node["size"] for node in report["graph"]["nodes"]}
    assert 50_000 <= sizes["data.text"] <= sizes["data"] < 50_200
    verdicts = {each["target"]: each["verdict"] for each in kernel.ok("%picklecheck job").report["destinations"]}
    assert verdicts == {"fork": "ok", "spawn": "fails", "forkserver": "fails", "datasets": "unchecked"}


def test_a_local_variable(kernel):
    assert paths(kernel.ok("def f(mine):\n    %picklecheck mine\nf(job)")) == ["mine.lock"]


def test_bad_expressions(kernel):
    assert "is not an expression" in kernel.run("%picklecheck x = 1").stderr
    assert kernel.run("%picklecheck missing").error.startswith("NameError")


@pytest.mark.parametrize(
    "cell",
    [
        FAILS,
        "pickle.dumps(job)",
        "import copy; copy.deepcopy(job)",
        "import dill; job.lock = (n for n in ()); dill.dumps(job)",
        "with fork.Pool(1) as pool: pool.apply(print, (job,))",
        f"try:\n    {FAILS}\nexcept TypeError as error:\n    raise RuntimeError('training failed') from error",
        f"%%picklecheck\n{FAILS}",
    ],
)
def test_the_last_error_is_explained_without_running_its_cell_again(kernel, cell):
    kernel.ok("runs = []")
    assert kernel.run(cell if cell.startswith("%%") else f"runs.append(1)\n{cell}").error
    assert paths(kernel.ok("%picklecheck")) == ["job.lock"]
    assert len(kernel.value("runs")) <= 1


def test_an_error_of_another_kind_is_left_alone(kernel):
    kernel.run("1 / 0")
    run = kernel.ok("%picklecheck")
    assert ("ZeroDivisionError" in run.stdout, run.reports) == (True, [])


def test_watching_speaks_only_when_something_is_wrong(kernel):
    kernel.ok("%picklecheck on")
    assert kernel.ok("with fork.Pool(1) as pool: pool.apply(abs, (1,))").displays == []
    assert kernel.ok("fork.Process(target=lambda: 0).start()").displays == []
    for cell in (FAILS, f"%%picklecheck\n{FAILS}"):
        run = kernel.run(cell)
        assert (paths(run), run.error.partition(":")[0]) == (["job.lock"], "PickleCheckError")
    kernel.ok("%picklecheck off")
    assert kernel.run(FAILS).error.startswith("TypeError")


@pytest.mark.slow
def test_a_dead_worker_and_a_failed_hash_are_explained(kernel):
    pytest.importorskip("torch")
    pytest.importorskip("datasets")
    kernel.ok("import datasets, torch\nclass Rows(list): pass\nrows = Rows([1])")
    run = kernel.run("list(torch.utils.data.DataLoader(rows, num_workers=1, multiprocessing_context='spawn'))")
    assert "exited unexpectedly" in run.error
    assert paths(kernel.ok("%picklecheck")) == ["rows"]
    assert kernel.run(
        "pending = (n for n in ())\ndef make(): yield from pending\ndatasets.Dataset.from_generator(make)"
    ).error
    assert paths(kernel.ok("%picklecheck")) == ["make.__globals__['pending']"]


def test_a_terminal_gets_a_text_tree(tmp_path):
    lines = "%load_ext ipython_pickleviz\nimport threading\njob = {'inner': [threading.Lock()]}\n%picklecheck job\n"
    command = [sys.executable, "-m", "IPython", "--simple-prompt", "--no-banner", "--no-confirm-exit"]
    environment = {**os.environ, "IPYTHONDIR": str(tmp_path)}
    output = subprocess.run(command, input=lines, capture_output=True, text=True, env=environment, check=True).stdout
    assert "job['inner'][0]" in output
    assert "└─" in output
    assert "<div" not in output
