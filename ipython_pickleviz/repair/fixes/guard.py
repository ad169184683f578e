"""Put all that a script runs under a main guard. Imports, definitions and constants stay outside."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Guard
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference import settings
from ipython_pickleviz.repair.inference.outline import Outline
from ipython_pickleviz.repair.inference.workers import run_by_workers
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import Document, end, outermost, start
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import (
    Definition,
    global_names,
)
from ipython_pickleviz.repair.wording import listed


@fixer("add-main-guard")
def add_guard(request: Request) -> Change | None:
    script = request.tracer.main
    places = (item.culprit.definition for item in request.siblings if item.rule == request.problem.rule)
    lines = [item.place.line for item in places if item and item.place]
    if script is None or script.kind != "script" or not lines:
        return None
    starters = [item for item in script.tree.body if any(start(item)[0] <= line <= end(item)[0] for line in lines)]
    if any(isinstance(item, (Definition, ast.Import, ast.ImportFrom)) for item in starters):
        raise CannotFixError("the workers are started by an import or a definition; start them in a function instead")
    change = under_guard(request.program, script, starters)
    reported = {item.culprit.details.variable for item in request.siblings}
    if lacking := sorted(_left_to_hand_over(request.program, script, change) - reported):
        change.notes.insert(
            0,
            f"This edit alone is not enough if spawned workers read {listed(lacking)}, which it puts under the guard. "
            "A second check, after this edit, hands workers what they lack; `--fix --review` makes both steps.",
        )
    return change


def _left_to_hand_over(program: Program, script: Document, change: Change) -> set[str]:
    """Return the globals that a worker's code reads, and that statements under the new guard set."""
    guarded = {edit.node for edit in change.edits}
    uses = (use for definition in run_by_workers(program, script) for use in global_names(definition))
    bindings = {use.id: program.bindings(use.id, use) for use in uses if not classes.in_constructor(use)}
    return {name for name, nodes in bindings.items() if any(outermost(node) in guarded for node in nodes)}


def under_guard(program: Program, script: Document, starters: list[ast.stmt]) -> Change:
    """Return the change that guards these statements, which start processes, and all else that runs."""
    outline = Outline(program, script, starters)
    running = [item for item in script.tree.body if item not in outline.outside]
    last_early = outline.last_that_waits()
    change = Change('Put the work of the script under `if __name__ == "__main__":`')
    change.edits += [Guard(item, at_end=start(item)[0] > last_early) for item in running]
    change.notes.append("Workers, and code that imports the script, no longer run what is under the guard.")
    if outline.pinned:
        change.notes.append(f"Each worker still computes {listed(sorted(outline.pinned))}, which a definition needs.")
    if outline.options:
        change.notes.append(f"Each worker still computes {listed(sorted(outline.options))}, to set up a library.")
    if lost := dict.fromkeys(name for item in running for name in settings.settings_in(program, item)):
        change.notes.append(
            f"Spawned workers do not get the setting made with {listed(list(lost))}. "
            "If their results depend on it, repeat it in a `worker_init_fn` or a pool's `initializer`."
        )
    return change
