"""A cell that works only because a call further down has run before it."""

from ipython_pickleviz.repair.fixes import share
from ipython_pickleviz.report.observations import SharedTooLate
from ipython_pickleviz.rules.rule import Rule

RULE = Rule(
    id="shared-too-late",
    title="share_with_workers() is called too late",
    headline="Not the same after a restart",
    explanation=(
        "A call of `share_with_workers` lasts until the kernel restarts, so it also serves the cells above it, if you "
        "run them afterwards. From top to bottom, they come before it. This is found within one cell, and between "
        "cells where the JupyterLab extension tells their order."
    ),
    symptoms=("A DataLoader works, and its workers die after Restart and Run All",),
    advice="Call `share_with_workers` before the first workers start.",
    observes=SharedTooLate,
    message=lambda _: (
        "These workers got the notebook's code from a call of `share_with_workers` further down, so after a restart "
        "they will start without it."
    ),
    fixes=(share.share_earlier,),
)
