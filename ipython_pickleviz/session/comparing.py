"""Apply's comparison: find each repaired call again, and have it answer with the repair and without.

On Linux that happens in throwaway copies of the kernel. Elsewhere the repair is made, tried and undone in the kernel.
"""

from __future__ import annotations

import ast
import asyncio
import inspect
import multiprocessing
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ipython_pickleviz.boundaries import hooks
from ipython_pickleviz.boundaries.core.comparing import Describe, held_calls
from ipython_pickleviz.boundaries.core.listener import Listener
from ipython_pickleviz.boundaries.core.runner import unwatched
from ipython_pickleviz.boundaries.core.shortening import Shortening
from ipython_pickleviz.boundaries.core.watcher import Options, Watcher, watchers
from ipython_pickleviz.boundaries.torch.batches import call_for
from ipython_pickleviz.children import unnoticed_children
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof.comparison import Proof, compare, weakest
from ipython_pickleviz.proof.sides import Call, Question, Side, Terms
from ipython_pickleviz.proof.state import State
from ipython_pickleviz.proof.tasks import Tasks
from ipython_pickleviz.proof.throwaway import Answer, NoAnswerError, in_copy
from ipython_pickleviz.recording.randomness import seed
from ipython_pickleviz.repair.live.journal import Journal
from ipython_pickleviz.repair.live.patching import evaluate
from ipython_pickleviz.repair.syntax.document import Document
from ipython_pickleviz.repair.wording import listed
from ipython_pickleviz.report.errors import RepairConflictError
from ipython_pickleviz.report.facts import FILE, START_METHODS
from ipython_pickleviz.report.model import Comparison, Live
from ipython_pickleviz.trial.guards import guard
from ipython_pickleviz.trial.run import forks

ITEMS, SECONDS, MAX_CALLS = 16, 120, 3
_PICKLERS = ("dill", "cloudpickle", "pickle")


@dataclass
class Comparer(Listener):
    shell: Any
    live: Live
    before: Mapping[str, str]
    after: Mapping[str, str]
    """The source of each cell that may have to run."""
    repair: Callable[[Journal], None]
    """Brings the kernel, or a copy of it, up to date."""
    tick: Callable[[], None]

    def compare(self, new_functions: Collection[str]) -> Proof:
        live = self.live
        if reason := live.why_not_compared(can_fork=forks()):
            return Proof("not compared", reason)
        proofs = []
        for wanted in (*([None] if live.resets else []), *live.comparisons[:MAX_CALLS]):
            ask = partial(self._in_copy if forks() else self._in_kernel, wanted)
            proof = compare(
                partial(ask, is_repaired=True), partial(ask, is_repaired=False), new_functions=new_functions
            )
            if proof.outcome == "different":
                return proof
            if wanted is not None:
                proofs.append(proof)
        if len(live.comparisons) > MAX_CALLS:
            proofs.append(
                Proof("not compared", f"only the first {MAX_CALLS} of {len(live.comparisons)} calls were tried")
            )
        outcome = weakest(proofs) or "not compared"
        text = "; ".join(dict.fromkeys(proof.text for proof in proofs if proof.outcome == outcome))
        if outcome == "verified":
            text = text.replace("as this process", "as the unrepaired code")
        if outcome == "same state" and live.unsent:
            text += f". Workers are not sent {listed(live.unsent)}"
        return Proof(outcome, text)

    def _in_kernel(self, wanted: Comparison | None, question: Question, *, is_repaired: bool) -> Side:
        assert wanted is not None
        journal = Journal()
        try:
            with unwatched(), unnoticed_children():
                self._prepare(journal, is_repaired=is_repaired)
                call = self._named(wanted) or held_calls.get(wanted.held)
                if call is None:
                    raise NoAnswerError("the objects of the call are gone; run the check again to have them compared")
                self.tick()
                return question(call, Terms(ITEMS, SECONDS, self.live.unsent))
        finally:
            journal.undo()

    def _in_copy(self, wanted: Comparison | None, question: Question, *, is_repaired: bool) -> Side:
        """With no call, it is about the variables that the repair resets."""
        terms = Terms(ITEMS, SECONDS, self.live.unsent, in_copy=True)

        def work(answer: Answer) -> Side | RepairConflictError:
            watchers.clear()
            try:
                self._prepare(Journal(), is_repaired=is_repaired)
            except RepairConflictError as error:
                return error
            checked = {call.cell for call in self.live.comparisons}
            for key in self.live.rerun if is_repaired and self.live.remakes else ():
                if key not in checked:
                    self._run(self.after, key)
            if wanted is None:
                return question(_Variables(self.shell.user_ns, self.live.resets), terms)
            if (call := self._named(wanted)) is not None:
                return question(call, terms)
            replay = _Replay(Options(wanted.target if wanted.target in START_METHODS else None), self)
            replay.wanted, replay.answer = wanted, lambda call: answer(question(call, terms))
            replay.shortening = Shortening(wanted.batches) if wanted.batches else None
            hooks.open_watcher(replay)
            seed()
            self._run(self.after if is_repaired else self.before, wanted.cell)
            raise NoAnswerError("the cell did not make the call again")

        side: Side | RepairConflictError = in_copy(work, 2 * SECONDS, self.tick)
        if isinstance(side, RepairConflictError):
            raise side
        return side

    def _prepare(self, journal: Journal, *, is_repaired: bool) -> None:
        evaluate(self.shell, self.live.prepare, journal)
        try:
            if is_repaired:
                self.repair(journal)
        except Exception as error:
            if guard.refusal(error):
                raise
            reason = f"it does not fit the kernel any more ({reflect.error_text(error)}); run the check again"
            raise RepairConflictError(reason) from error

    def _named(self, wanted: Comparison) -> Call | None:
        """The call for a loader or an object that a variable leads to. A cell that writes a file is never run."""
        is_dumped = wanted.target in (FILE, *_PICKLERS)
        if not is_dumped and not (wanted.expression and wanted.target in START_METHODS):
            return None
        try:
            obj = eval(wanted.expression, self.shell.user_global_ns, self.shell.user_ns)
        except (NameError, SyntaxError):  # It was local to a function.
            if is_dumped:
                raise NoAnswerError("only its cell can make the object again") from None
            return None
        if not is_dumped:
            return call_for(wanted.expression, obj, wanted.target)
        pickler = next(it for it in _PICKLERS if it in (wanted.target, wanted.label.split(".")[0], "pickle"))
        context = multiprocessing.get_context("fork" if forks() else "spawn")
        return Tasks({wanted.expression: obj}, context, pickler, not_run="it is only saved and loaded")

    def _run(self, sources: Mapping[str, str], key: str) -> None:
        if key not in sources:
            raise NoAnswerError("its cell is gone")
        cell, shell = Document(key, "cell", sources[key]), self.shell
        python = shell.transform_cell(cell.body)
        filename = shell.compile.cache(python, 0, raw_code=f"#compared\n{python}")
        code = compile(python, filename, "exec", shell.compile.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
        result = eval(code, shell.user_global_ns, shell.user_ns)
        if code.co_flags & inspect.CO_COROUTINE:
            asyncio._set_running_loop(None)
            asyncio.run(result)

    def variables(self) -> Mapping[str, object]:
        return dict(self.shell.user_ns)

    def error_to_stop_with(self) -> Any:
        raise NoAnswerError("an earlier call of the cell fails")


@dataclass
class _Variables(Call):
    namespace: Mapping[str, object]
    names: Collection[str]

    def in_workers(self, terms: Terms) -> Side:
        state = State(
            {name: self.namespace[name] for name in self.names if name in self.namespace}, terms.unsent, read_on=True
        )
        return Side("the kernel, once the earlier cells have run again", state=state, not_run="they are variables")

    def here(self, terms: Terms, workers: Side, stand_in_for: int | None = None) -> Side:
        return self.in_workers(terms)


class _Replay(Watcher):
    """Lets a cell run up to one call, and judges nothing on the way."""

    wanted: Comparison
    answer: Callable[[Call], object]

    def count_call(self, label: str, call: Describe) -> Describe:
        wanted = self.wanted
        fits = label == wanted.label and self.calls[label] == wanted.turn
        if fits or (wanted.turn < 0 and label.split(".")[0] == wanted.label.split(".")[0]):
            watchers.clear()
            self.answer(call())
        return super().count_call(label, call)

    def run(self, *_: object) -> list[int]:
        return []

    def cross(self, *_: object, **__: object) -> list[int]:
        return []
