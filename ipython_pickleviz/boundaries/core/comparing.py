"""What a check keeps for comparisons: those that ``--compare`` has made, and the calls that Apply will need."""

from __future__ import annotations

import os
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ipython_pickleviz.boundaries.core.listener import Listener
from ipython_pickleviz.boundaries.core.log import TrialLog
from ipython_pickleviz.boundaries.core.observing import with_observation
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof.comparison import WORDS, Proof, compare, weakest
from ipython_pickleviz.proof.sides import Call, Question, Side, Terms
from ipython_pickleviz.proof.throwaway import in_copy
from ipython_pickleviz.report.facts import Prospect, Site
from ipython_pickleviz.report.model import Compared, Unchecked
from ipython_pickleviz.report.observations import DifferentItems
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.loading.script import unguarded
from ipython_pickleviz.trial.locating.describe import Describer, shown
from ipython_pickleviz.trial.run import forks

Describe = Callable[[], Call]
"""It is called only if the call is to be compared."""
_TIMEOUTS = 4
"""A side may take so many times the time limit, since a worker has to start."""
_CALLS_OF_A_LINE = _HELD = 3

held_calls: weakref.WeakValueDictionary[str, Call] = weakref.WeakValueDictionary()
"""Without fork, Apply cannot run a cell again to reach a call. It finds the calls that have failed here."""


class Comparisons:
    def __init__(self, log: TrialLog, listener: Listener, items: int, timeout: float) -> None:
        self.proofs: dict[tuple[str, Proof], None] = {}
        """With the name of what each is about."""
        self.held: list[Call] = []
        """The error that ends the cell takes these over, as the library's own traceback would keep them."""
        self.suggests_spawn = True
        self._log, self._listener = log, listener
        self._terms = Terms(items, _TIMEOUTS * timeout, call_follows=True)
        self._hint: list[str] = []
        self._turns = Counter[int]()

    def prepare_for_apply(self, numbers: Sequence[int], describe: Describe, batches: int) -> None:
        """For a call that has findings."""
        call, token = describe(), ""
        if not forks() and any(self._log.trials[number].fails for number in numbers):
            token = os.urandom(8).hex()
            held_calls[token], self.held = call, [*self.held[1 - _HELD :], call]
        prospect = Prospect(call.caveat(in_copy=forks()), token, batches)
        for number in numbers:
            self._log.update(number, lambda trial: replace(trial, site=replace(trial.site, prospect=prospect)))

    def summary(self) -> tuple[Compared | None, str]:
        """The weakest outcome, and a sentence for each call. A difference is a finding instead."""
        proofs = [(name, proof) for name, proof in self.proofs if proof.outcome != "different"]
        sentences = (f"{WORDS[proof.outcome]}: `{name}`: {proof.text}." for name, proof in proofs)
        outcome = weakest(proof for _, proof in proofs)
        is_all = len(proofs) == len(self.proofs)
        return outcome if is_all else None, " ".join([*sentences, *self._hint])

    @property
    def has_compared(self) -> bool:
        return any(proof.outcome != "not compared" for _, proof in self.proofs)

    def compare(self, number: int, describe: Describe, subject: Argument) -> None:
        """For ``--compare``, once the trials of a call have found no error."""
        site, name = self._log.trials[number].site, _name_of(subject)
        self._turns[number] += 1
        if self._turns[number] > _CALLS_OF_A_LINE:
            reason = f"only the first {_CALLS_OF_A_LINE} calls from each line of code were compared"
            return self._log.note(Unchecked(subject.path, reason))
        call = describe()
        proof = self._proof(site, call)
        if proof.outcome == "different":
            chain = Describer(self._listener.variables()).chain(subject, [])
            seen = DifferentItems(proof.text, severity="error")
            self._log.update(number, partial(with_observation, observation=seen, chain=chain))
        elif proof.outcome == "not compared":
            self._log.note(Unchecked(subject.path, f"it was not compared: {proof.text}"))
        elif call.start_method == "fork" and self.suggests_spawn:
            self._hint = ["Add `--target spawn` to compare with spawned workers."]
        self.proofs[name, proof] = None
        return None

    def _proof(self, site: Site, call: Call) -> Proof:
        if call.start_method in ("spawn", "forkserver") and unguarded(site.stack) is not None:
            return Proof("not compared", "the script has no main guard, so a spawned worker would run all of it")

        def ask(question: Question) -> Side:
            if not forks():
                return question(call, self._terms)
            terms, tick = replace(self._terms, in_copy=True), partial(self._listener.show_progress, "compare")
            side: Side = in_copy(lambda _: question(call, terms), 2 * terms.seconds, tick)
            return side

        return compare(ask, ask)


def _name_of(subject: Argument) -> str:
    value = shown(subject)
    return reflect.class_qualname(type(value)) if reflect.is_data(value) and not callable(value) else subject.path
