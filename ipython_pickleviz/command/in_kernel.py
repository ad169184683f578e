"""The kernel's side of ``picklecheck notebook.ipynb``: one check around all the cells."""

from __future__ import annotations

import atexit
from pathlib import Path
from typing import Any

from ipython_pickleviz.command.following import Follower
from ipython_pickleviz.command.outcome import Outcome
from ipython_pickleviz.command.output import ReportFiles
from ipython_pickleviz.command.termination import Termination
from ipython_pickleviz.notebook.history import History
from ipython_pickleviz.notebook.shell import running_shell
from ipython_pickleviz.report.codec import to_json
from ipython_pickleviz.session import stragglers
from ipython_pickleviz.session.options import Settings
from ipython_pickleviz.session.run import Run

_errors: list[BaseException | None] = [None]
_terminations: list[Termination] = []


def begin(details: dict[str, Any]) -> None:
    shell, given = running_shell(), details["settings"]
    History.of(shell).start()
    shell.run_line_magic("colors", "nocolor")
    run = Run(Settings(**given | {"ignore": tuple(given["ignore"])}), lambda: dict(shell.user_ns))
    Run.outer, run.safe_only = run, details["safe_only"]
    shell.events.register("post_run_cell", _after)
    atexit.register(stragglers.flush_files)  # it runs after the notebook's own `atexit` functions
    files = ReportFiles(*(name and Path(name) for name in details.get("files", ())))
    run.follower = Follower(files)
    _terminations[:] = [Termination(run, files)]
    _terminations[0].start()
    run.start()


def _after(result: Any) -> None:
    _errors[:] = [error := result and (result.error_before_exec or result.error_in_exec)]
    if Run.outer is not None:
        Run.outer.account_for(error)


def end(details: dict[str, Any]) -> object:
    run, Run.outer = Run.outer, None
    error, status = (_errors[0], details["status"]) if details["status"] else (None, 0)
    with _terminations.pop().ending():
        if run.has_ended_program(error):
            error, status = None, 0
        run.finish()
        return to_json(Outcome.of(run, error, status))


def leave() -> None:
    """End the kernel as Python ends a script, so that ``atexit`` functions run and open files are written out.

    Jupyter's own request to shut down first spends 14 seconds on multiprocessing's tracker, which ignores SIGTERM.
    """
    shell = running_shell()
    if not shell.exit_now:
        stragglers.leave_stragglers_behind(0)  # Jupyter never waits for what a cell has left running.
        shell.exit_now = True
