"""A global that stays behind when its function is sent by value."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import arguments, share
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, caused_by


def _message(problem: Problem) -> str:
    function = problem.culprit.chain[max(problem.index - 1, 0)].definition.qualname
    return (
        f"`{function}` uses the global `{problem.culprit.details.variable}`, which is not sent with it, so a spawned "
        "worker raises `NameError`."
    )


RULE = Rule(
    id="missing-global",
    title="A global variable is not sent with its function",
    headline=PICKLING_FAILS,
    explanation=(
        "`datasets` sends a notebook's function to `num_proc` workers as code, but without the globals that it uses. "
        "Forked workers have them anyway. Spawned ones, as on Windows, do not."
    ),
    symptoms=("NameError: name 'tokenizer' is not defined",),
    advice="Pass the value through `fn_kwargs` or `gen_kwargs`, and import modules inside the function.",
    recognise=caused_by("missing-global"),
    message=_message,
    fixes=(share.share_value, arguments.pass_globals),
)
