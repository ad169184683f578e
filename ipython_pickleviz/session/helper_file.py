"""Notice a ``share_with_workers.py`` that is missing or outdated, and a call of it that stands too far down."""

from __future__ import annotations

import ast
import os
import traceback
from collections.abc import Iterator
from functools import partial

from ipython_pickleviz import helper
from ipython_pickleviz.boundaries.adapters import shared
from ipython_pickleviz.boundaries.core.naming import Scope
from ipython_pickleviz.boundaries.core.observing import with_observation
from ipython_pickleviz.boundaries.core.watcher import Watcher
from ipython_pickleviz.notebook.history import History
from ipython_pickleviz.notebook.shell import home, running_shell
from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.repair.edits import share
from ipython_pickleviz.repair.syntax.document import Document
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import function_of
from ipython_pickleviz.report.facts import Behaviour, Definition, Outcome, Site, Step, Thing, Trial
from ipython_pickleviz.report.observations import HelperMissing, HelperOutdated, Observation, SharedTooLate

_HELPER = Thing(
    Step("root", helper.NAME, helper.NAME),
    path=helper.NAME,
    exact=False,
    identity=hash(helper.NAME),
    kind="module",
    type="module",
    bases=("module", "object"),
    definition=Definition(helper.NAME, helper.NAME, "user"),
)


def explain(error: BaseException, watcher: Watcher) -> list[int]:
    """If a notebook has failed to import the file, record that, and return the number of the trial."""
    if not isinstance(error, ModuleNotFoundError) or error.name != helper.NAME or running_shell() is None:
        return []
    stack = Scope.here({}, list(traceback.walk_tb(error.__traceback__))[::-1]).stack
    site = Site(Behaviour(), helper.NAME, "none", "spawn", stack=stack, started=False)
    missing = HelperMissing(severity="error", error=reflect.error_text(error))
    return [watcher.record(with_observation(Trial(site, Outcome()), missing, (_HELPER,)))]


def review(watcher: Watcher) -> None:
    """Add what is wrong with the file, or with the place of its call, to the first trial that it served."""
    shell = running_shell()
    if shell is None or shared.pickler(starting=True) is None:
        return
    served = [number for number, trial in enumerate(watcher.trials) if trial.outcome.provided]
    if not served:
        return

    def add(number: int, observation: Observation) -> None:
        watcher.log.update(number, partial(with_observation, observation=observation, chain=(_HELPER,)))

    imported = origins.module_file(helper.NAME)
    if imported and os.path.realpath(imported) == os.path.realpath(home(shell) / helper.FILE):
        copy = share.copy_in(home(shell))
        if copy in ("missing", "outdated"):
            add(served[0], HelperMissing() if copy == "missing" else HelperOutdated())
    sent = [number for number in served if watcher.trials[number].site.action == "send"]
    if sent and (late := _call_further_down(History.of(shell), watcher.trials[sent[0]].site)):
        add(sent[0], late)


def _call_further_down(history: History, site: Site) -> SharedTooLate | None:
    """Return what is in force now and would not be if the notebook ran from top to bottom."""
    placed = [(call, is_below) for call, is_below in _calls(history, site) if not share.may_switch_off(call)]
    above, below = [call for call, is_below in placed if not is_below], [call for call, is_below in placed if is_below]
    in_force = list(shared.names_in_force())
    if any(None in _names_in(call) for call in above):
        return None
    lacking = set(in_force).difference(*map(_names_in, above))
    source = next((call for call in below if _names_in(call) == in_force), None)
    if source is None or (above and not lacking):
        return None
    return SharedTooLate(tuple(in_force), tuple(share.setup_of(source)))


def _names_in(call: ast.Call) -> list[object]:
    """A name that is not written out is given as ``None``."""
    return [node.value if isinstance(node, ast.Constant) else None for node in call.args]


def _calls(history: History, site: Site) -> Iterator[tuple[ast.Call, bool]]:
    """Yield each call in the notebook, and whether it is known to stand below the line that starts the workers."""
    workspace = history.workspace()
    sources = {cell.id: cell.source for cell in workspace.cells}
    running = next(reversed(sources), "")
    order = list(history.screen) if running in history.screen else list(sources)
    sources = {**history.screen, **sources}
    mentions = [key for key in order if helper.NAME in sources[key]]
    for key in mentions:
        line = _line_of(site, Program(workspace), running) if key == running else 0
        for call in share.calls_in(Document(key, "cell", sources[key])):
            if key == running:
                yield call, 0 < line < call.lineno and function_of(call) is None
            else:
                yield call, order.index(key) > order.index(running)


def _line_of(site: Site, program: Program, cell: str) -> int:
    """Return the line of this cell during which the workers started; 0 if that is not known."""
    located = (program.locate(place) for place in reversed(site.stack))
    return next((line for document, line in located if document and document.key == cell and line), 0)
