"""Compare what workers get under a repair with what the kernel holds. All of it happens in throwaway copies."""

from __future__ import annotations

import ast
import asyncio
import importlib
import inspect
import multiprocessing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ipython_pickleviz.boundaries import hooks
from ipython_pickleviz.boundaries.core.listener import Listener
from ipython_pickleviz.boundaries.core.probes import task
from ipython_pickleviz.boundaries.core.watcher import Options, Watcher, watchers
from ipython_pickleviz.boundaries.torch import probes, sent
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof.throwaway import Answer, NoAnswerError, in_copy
from ipython_pickleviz.proof.verdict import Proof, judge
from ipython_pickleviz.proof.view import Probe, Question, View, arrived, seed
from ipython_pickleviz.repair.live.journal import Journal
from ipython_pickleviz.repair.live.patching import evaluate
from ipython_pickleviz.repair.syntax.document import Document
from ipython_pickleviz.repair.wording import listed
from ipython_pickleviz.report.errors import RepairConflictError
from ipython_pickleviz.report.facts import FILE, START_METHODS
from ipython_pickleviz.report.model import Comparison, Live
from ipython_pickleviz.trial.guards import guard
from ipython_pickleviz.trial.run import forks

SECONDS = 120
MAX_CALLS = 3
_PICKLERS = ("dill", "cloudpickle", "pickle")
_Look = Callable[[Question, Answer], View]


@dataclass
class Comparer(Listener):
    shell: Any
    live: Live
    before: Mapping[str, str]
    after: Mapping[str, str]
    """The source of each cell that may have to run."""
    repair: Callable[[], None]
    """Brings a copy of the kernel up to date."""
    tick: Callable[[], None]

    def compare(self) -> Proof:
        live = self.live
        if live.caveat or not live.comparisons:
            return Proof("unknown", live.caveat or "the call cannot be found again")
        if not forks():
            return Proof("unknown", "that takes a throwaway copy of the kernel, which can only be made on Linux")
        if live.resets and (proof := self._judge(self._variables)).outcome == "different":
            return proof
        proofs = []
        for call in live.comparisons[:MAX_CALLS]:
            proofs.append(self._judge(partial(self._call, call)))
            if proofs[-1].outcome == "different":
                return proofs[-1]
        if len(live.comparisons) > MAX_CALLS:
            proofs.append(Proof("unknown", f"only the first {MAX_CALLS} of {len(live.comparisons)} calls were tried"))
        unknown = [proof for proof in proofs if proof.outcome == "unknown"]
        left = f", apart from {listed(live.unsent)}, which it is not sent" if live.unsent else ""
        return unknown[0] if unknown else Proof("same", "; ".join(dict.fromkeys(proof.text for proof in proofs)) + left)

    def _judge(self, look: _Look) -> Proof:
        def view(*, repaired: bool) -> View:
            def work(answer: Answer) -> View | RepairConflictError:
                watchers.clear()
                evaluate(self.shell, self.live.prepare, Journal())
                if repaired:
                    try:
                        self.repair()
                    except Exception as error:
                        if guard.refusal(error):
                            raise
                        return RepairConflictError(
                            f"it does not fit the kernel any more ({reflect.error_text(error)}); run the check again"
                        )
                return look(Question(repaired, self.live.unsent), answer)

            seen: View | RepairConflictError = in_copy(work, SECONDS, self.tick)
            if isinstance(seen, RepairConflictError):
                raise seen
            return seen

        try:
            before, after = view(repaired=False), view(repaired=True)
            proof = judge(before, before, after)
            return judge(before, view(repaired=False), after) if proof.outcome == "different" else proof
        except NoAnswerError as error:
            return Proof("unknown", str(error))

    def _earlier_cells(self, question: Question) -> None:
        checked = {call.cell for call in self.live.comparisons}
        for key in self.live.rerun if question.repaired and self.live.remakes else ():
            if key not in checked:
                self._run(self.after, key)

    def _variables(self, question: Question, _: Answer) -> View:
        self._earlier_cells(question)
        namespace = self.shell.user_ns
        view = arrived({name: namespace[name] for name in self.live.resets if name in namespace}, question)
        view.worker = "the kernel, once the earlier cells have run again"
        return view

    def _call(self, call: Comparison, question: Question, answer: Answer) -> View:
        self._earlier_cells(question)
        if call.expression and call.target in START_METHODS:
            try:
                obj = eval(call.expression, self.shell.user_global_ns, self.shell.user_ns)
            except NameError:  # it was local to a function
                pass
            else:
                if sent.is_loader(obj):
                    return probes.loader(call.target, obj, question)
                return probes.obj(call.target, call.expression, obj, question)
        if call.target in (FILE, *_PICKLERS):
            return self._round_trip(call, question)
        replay = _Replay(Options(call.target if call.target in START_METHODS else None), self)
        replay.wanted, replay.answer = call, lambda probe: answer(probe(question))
        hooks.open_watcher(replay)
        seed()
        self._run(self.after if question.repaired else self.before, call.cell)
        raise NoAnswerError("the cell did not make the call again")

    def _round_trip(self, call: Comparison, question: Question) -> View:
        """The cell is not run for this, since it may write the file."""
        try:
            obj = eval(call.expression, self.shell.user_global_ns, self.shell.user_ns)
        except (NameError, SyntaxError):
            raise NoAnswerError("only its cell can make the object again") from None
        pickler = importlib.import_module(
            next(it for it in _PICKLERS if it in (call.target, call.label.split(".")[0], "pickle"))
        )
        return task(multiprocessing.get_context("fork"), {call.expression: obj}, question, pickler=pickler)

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


class _Replay(Watcher):
    """Lets a cell run up to one call, and judges nothing on the way."""

    wanted: Comparison
    answer: Callable[[Probe], object]

    def count_call(self, label: str, probe: Probe) -> None:
        wanted = self.wanted
        fits = label == wanted.label and self.calls[label] == wanted.turn
        if fits or (wanted.turn < 0 and label.split(".")[0] == wanted.label.split(".")[0]):
            watchers.clear()
            self.answer(probe)
        super().count_call(label, probe)

    def run(self, *_: object) -> list[int]:
        return []

    def cross(self, *_: object, **__: object) -> list[int]:
        return []
