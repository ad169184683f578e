"""Run a notebook as after a restart: in a new folder, and in a process that has never seen it or the extension.

Importing torch or datasets takes seconds. So this file runs as a server that imports them once and forks for each
notebook. It reads one line of JSON for each, and answers with its exit status.
"""

import atexit
import functools
import importlib
import json
import multiprocessing.process
import os
import subprocess
import sys
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config


def libraries_of(text):
    """The libraries that this code mentions, of those that are slow to import."""
    return [name for name in ("torch", "datasets") if name in text]


def run_in(folder, cells):
    """Run the cells in this folder, and return the `repr` of their `result`."""
    server = _server(*libraries_of("\n".join(cells)))
    try:
        print(json.dumps([str(folder), cells]), file=server.stdin, flush=True)
        status = server.stdout.readline()
    except BaseException:  # such as a timeout, after which its answer would go to the next test
        server.kill()
        _server.cache_clear()
        raise
    assert status == "0\n", (folder / ".output").read_text("utf-8")
    return (folder / ".result").read_text("utf-8")


@functools.cache
def _server(*libraries):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen([sys.executable, __file__, *libraries], text=True, **pipes)
    atexit.register(server.kill)
    return server


def _serve(libraries):
    sys.path[0] = ""  # as in a kernel
    for name in libraries:
        importlib.import_module(name)
    for line in sys.stdin:
        folder, cells = json.loads(line)
        if child := os.fork():
            print(os.waitpid(child, 0)[1], flush=True)
        else:
            _run(Path(folder), cells)
            return


def _run(folder, cells):
    os.chdir(folder)
    multiprocessing.process.ORIGINAL_DIR = str(folder)  # where spawned workers import from
    with open(".output", "w") as output, open(os.devnull) as nothing:
        for file, stream in ((nothing, sys.stdin), (output, sys.stdout), (output, sys.stderr)):
            os.dup2(file.fileno(), stream.fileno())
    os.environ.update(HF_DATASETS_CACHE=str(folder / ".hf"), IPYTHONDIR=str(folder / ".ipy"))
    if datasets := sys.modules.get("datasets"):
        datasets.config.HF_DATASETS_CACHE = folder / ".hf"
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    for cell in cells:
        shell.run_cell(cell, store_history=True).raise_error()
    assert "ipython_pickleviz" not in sys.modules
    (folder / ".result").write_text(repr(shell.user_ns["result"]), "utf-8")


if __name__ == "__main__":
    _serve(sys.argv[1:])
