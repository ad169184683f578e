"""``picklecheck notebook.ipynb``."""

import json
import signal
import subprocess
import sys

import pytest

CELLS = [
    "%config InteractiveShell.cache_size = 5\n!echo from the shell\nimport multiprocessing",
    "def square(n):\n    return n * n  # größe",
    "%%time\nwith multiprocessing.get_context('spawn').Pool(1) as pool:\n    print(pool.map(square, [2, 3]))",
    "print('the end')",
]


def document(cells, kernel="python3", lines=True):
    """As nbformat 4.2 had it, without ids."""
    saved = [{"output_type": "stream", "name": "stdout", "text": ["kept\n"]}]
    code = [
        {"cell_type": "code", "execution_count": 7, "metadata": {}, "outputs": saved, "source": source}
        for source in (cell.splitlines(True) if lines else cell for cell in cells)
    ]
    title = {"cell_type": "markdown", "metadata": {}, "source": ["# Title"]}
    return {"cells": [title, *code], "metadata": {"kernelspec": {"name": kernel}}, "nbformat": 4, "nbformat_minor": 2}


def as_jupyter(cells):
    return (json.dumps(document(cells), indent=1, ensure_ascii=False) + "\n").encode()


def as_on_windows(cells):
    text = json.dumps(document([cell.replace("\n", "\r\n") for cell in cells], lines=False), indent=2)
    return ("\ufeff" + text).replace("\n", "\r\n").encode()


@pytest.mark.parametrize("save", [as_jupyter, as_on_windows])
def test_it_names_cells_and_a_fix_changes_only_their_sources(command, tmp_path, save):
    (folder := tmp_path / "work").mkdir()
    (file := folder / "train.ipynb").write_bytes(save(CELLS))
    done = command("", "work/train.ipynb", "--diff")
    assert (done.returncode, file.read_bytes()) == (1, save(CELLS))
    for text in ("from the shell", "in cell 4, cannot be sent", "Defined at: cell 3, line 1"):
        assert text in done.stderr
    assert "+++ b/work/share_with_workers.py" in done.stdout

    done = command("", "--fix", "work/train.ipynb")
    assert done.returncode == 0, done.stderr
    assert all(text in done.stdout + done.stderr for text in ("[4, 9]", "the end", "Verified"))
    edited = "".join(json.loads(file.read_bytes())["cells"][3]["source"]).replace("\r\n", "\n")
    assert "share_with_workers" in edited
    assert file.read_bytes() == save([*CELLS[:2], edited, CELLS[3]])


@pytest.mark.slow
def test_cells_with_the_magic_report_to_the_command_and_take_its_target(command, tmp_path):
    cells = ["%load_ext ipython_pickleviz", CELLS[0], CELLS[1], CELLS[2].replace("time", "picklecheck")]
    (tmp_path / "a.ipynb").write_bytes(as_jupyter([cell.replace("'spawn'", "'fork'") for cell in cells]))
    done = command("", "--target", "spawn", "--json", "report.json", "a.ipynb")
    [finding] = json.loads((tmp_path / "report.json").read_text())["findings"]
    assert (done.returncode, finding["path"], finding["defined_at"]) == (1, "square", "cell 4, line 1")


AT_EXIT = """\
import atexit
log = open("log.txt", "w")
def note(text):
    log.write(text)
note("first")
log.cycle = log
atexit.register(note, ", last")
atexit.register(print, "goodbye")"""


@pytest.mark.slow
def test_the_kernel_exits_as_a_script_does_whatever_formats_its_results(command, tmp_path):
    pytest.importorskip("rich")
    formatters = (
        "import rich.pretty\n"
        "get_ipython().display_formatter.formatters['text/plain'].for_type(str, lambda text, out, _: out.text(text))\n"
        "rich.pretty.install(max_string=20)"
    )
    (tmp_path / "a.ipynb").write_bytes(as_jupyter([formatters, AT_EXIT]))
    done = command("", "a.ipynb")
    assert (done.returncode, done.stdout) == (0, "goodbye\n"), done.stderr
    assert (tmp_path / "log.txt").read_text() == "first, last"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["threading.Thread", "multiprocessing.Process"])
def test_what_a_cell_leaves_running_does_not_keep_the_kernel_from_exiting(command, tmp_path, kind):
    endless = f"import multiprocessing, threading, time\n{kind}(target=time.sleep, args=[9999]).start()"
    (tmp_path / "a.ipynb").write_bytes(as_jupyter([AT_EXIT, endless]))
    done = command("", "a.ipynb")
    assert (done.returncode, "was killed" in done.stderr) == (0, False), done.stderr
    assert (tmp_path / "log.txt").read_text() == "first, last"


@pytest.mark.slow
def test_a_cell_that_fails_for_another_reason_is_shown_whole(command, tmp_path):
    fails = "raise ValueError('\\n'.join(['above', '-' * 18, 'below']))"
    (tmp_path / "a.ipynb").write_bytes(as_jupyter([AT_EXIT, fails, "print('the end')"]))
    done = command("", "a.ipynb")
    assert (done.returncode, done.stdout) == (1, "goodbye\n")
    assert "Cell 3 has failed" in done.stderr
    assert f"ValueError: above\n{'-' * 18}\nbelow" in done.stderr
    assert (tmp_path / "log.txt").read_text() == "first, last"


@pytest.mark.slow
def test_ctrl_c_lets_the_kernel_exit_too(tmp_path):
    (tmp_path / "a.ipynb").write_bytes(as_jupyter([AT_EXIT, "print('go', flush=True)\n__import__('time').sleep(9999)"]))
    argv = [sys.executable, "-m", "ipython_pickleviz", "a.ipynb"]
    with subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "go\n"
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=200)[0], process.returncode) == ("goodbye\n", 130)
    assert (tmp_path / "log.txt").read_text() == "first, last"


@pytest.mark.slow
def test_a_kernel_that_dies(command, tmp_path):
    (tmp_path / "a.ipynb").write_bytes(as_jupyter(["import os; os._exit(1)", "print('the end')"]))
    done = command("", "a.ipynb")
    assert (done.returncode, done.stdout, "died in cell 2" in done.stderr) == (1, "", True)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "it is empty"),
        (b"print(1)", "it is not JSON"),
        (b"[1]", "another shape"),
        (b'{"nbformat": 3, "worksheets": []}', "nbformat 3"),
        (b'{"nbformat": 4}', "it lacks 'cells'"),
        (b"{\n<<<<<<< HEAD\n", "merge conflict"),
        (json.dumps(document([], "gone")).encode(), "the kernel 'gone' is not installed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_no_notebook_or_no_kernel_is_one_line(command, tmp_path, data, said):
    (tmp_path / "a.ipynb").write_bytes(data)
    done = command("", "--fix", "a.ipynb")
    assert (done.returncode, done.stderr.count("\n"), said in done.stderr) == (2, 1, True), done.stderr
    assert (tmp_path / "a.ipynb").read_bytes() == data
