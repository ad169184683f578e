"""The kernel's side of ``picklecheck notebook.ipynb``: one check around all the cells."""

from __future__ import annotations

from typing import Any

from ipython_pickleviz.command.outcome import Outcome
from ipython_pickleviz.notebook.history import History
from ipython_pickleviz.notebook.shell import running_shell
from ipython_pickleviz.report.codec import to_json
from ipython_pickleviz.session.options import Settings
from ipython_pickleviz.session.run import Run

_errors: list[BaseException | None] = [None]


def begin(details: dict[str, Any]) -> None:
    shell, given = running_shell(), details["settings"]
    History.of(shell).start()
    shell.run_line_magic("colors", "nocolor")
    run = Run(Settings(**given | {"ignore": tuple(given["ignore"])}), lambda: dict(shell.user_ns))
    Run.outer, run.safe_only = run, details["safe_only"]
    shell.events.register("post_run_cell", _after)
    run.start()


def _after(result: Any) -> None:
    _errors[:] = [error := result and (result.error_before_exec or result.error_in_exec)]
    if Run.outer is not None:
        Run.outer.account_for(error)


def end(details: dict[str, Any]) -> object:
    run, Run.outer = Run.outer, None
    run.finish()
    return to_json(Outcome.of(run, _errors[0] if details["status"] else None, details["status"]))
