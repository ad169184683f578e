"""The one comparison: do real workers give what this process gives? Apply, ``--compare`` and ``--fix`` all ask it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from ipython_pickleviz.proof import causes
from ipython_pickleviz.proof.differences import differences
from ipython_pickleviz.proof.sides import Question, Result, Side
from ipython_pickleviz.proof.state import Weight
from ipython_pickleviz.proof.throwaway import NoAnswerError
from ipython_pickleviz.report.model import Compared

Ask = Callable[[Question], Side]
"""Finds the call, and has it answer where that harms nothing."""
_EVERYTHING: tuple[Weight, ...] = ("data", "module", "detail")
_SHOWN = 3
_RUNS_AGAIN, _RUNS_BY_CHANCE = 2, 8
"""Chance may repeat a value, and a rare augmentation may not show for a while."""


@dataclass(frozen=True)
class Proof:
    """``text`` says what was equal, what differed and why, or why nothing could be compared."""

    outcome: Compared | Literal["different"]
    text: str


WORDS: dict[str, str] = {
    "not compared": "Not compared",
    "same state": "Same state, results not compared",
    "verified": "Verified",
}
"""For each outcome but a difference, the weakest first."""


def weakest(proofs: Iterable[Proof]) -> Compared | None:
    outcomes = {proof.outcome for proof in proofs}
    return next((outcome for outcome in get_args(Compared) if outcome in outcomes), None)


@dataclass
class _Match:
    """How the results of two sides stand to each other."""

    found: dict[str, str] = field(default_factory=dict)
    worker: int = 0
    """The one that gave the first result that differs."""
    unknown: list[str] = field(default_factory=list)
    reason: str = ""
    """Why they prove nothing."""


def compare(ask_workers: Ask, ask_here: Ask, *, new_functions: Collection[str] | None = None) -> Proof:
    """``new_functions`` are those that a repair has written; ``None`` where there is no repair."""
    try:
        workers = ask_workers(lambda call, terms: call.in_workers(terms))
    except NoAnswerError as error:
        return Proof("not compared", str(error))
    failure = workers.failure
    if failure is not None and failure.how == "unsent":
        if own := [name for name in failure.functions if name in (new_functions or ())]:
            return Proof("different", f"its new `{own[-1]}` raised {failure.text}")
        return Proof("not compared", f"the objects do not reach a worker yet ({failure.text})")
    return _Comparison(workers, ask_here, is_repair=new_functions is not None).proof()


class _Comparison:
    def __init__(self, workers: Side, ask_here: Ask, *, is_repair: bool) -> None:
        self.workers, self._ask_here, self._is_repair = workers, ask_here, is_repair
        self.here = self._ask(None)
        self._twins: dict[int | None, list[Side]] = {}

    def _ask(self, stand_in_for: int | None) -> Side:
        try:
            return self._ask_here(lambda call, terms: call.here(terms, self.workers, stand_in_for))
        except NoAnswerError as error:
            return Side(not_run=str(error))

    def _again(self, stand_in_for: int | None) -> Iterator[Side]:
        """What differs between two runs here proves nothing. What differs only between two workers is a fault."""
        twins = self._twins.setdefault(stand_in_for, [])
        for number in range(_RUNS_BY_CHANCE if self.here.draws_entropy else _RUNS_AGAIN):
            if number == len(twins):
                twins.append(self._ask(stand_in_for))
            yield twins[number]

    def proof(self) -> Proof:
        workers, here = self.workers, self.here
        if raised := self._raised():
            return Proof("different", raised)
        match, how = self._match(here, None), "this process"
        if match.found or match.reason:
            if workers.repeats and (workers.is_stream or workers.carried or here.carried):
                cause = causes.UNSPLIT if workers.is_stream else causes.likely_cause(here, workers, 1)
                return Proof("different", f"{workers.who} each gave the same items{_because(cause)}")
            if here.wrong_split:
                return Proof("different", f"{workers.who} {here.wrong_split}{_because(causes.WRONG_SPLIT)}")
            if workers.stand_ins and not (workers.not_run or workers.failure or here.not_run):
                match, how = self._match_each_worker(), "this process gives in each worker's place"
        is_equal = not (match.found or match.reason)
        state_differs, unread = self._state(results_are_equal=is_equal)
        if state_differs or match.found:
            return Proof("different", state_differs or self._in_words(match))
        if workers.lost_writes:
            return Proof("different", causes.lost_writes(workers.lost_writes))
        if is_equal:
            same = f"{workers.who} gave the same {self._amount()} as {how}{_apart(match.unknown)}"
            return Proof("verified", ". ".join([same, *workers.remarks, *causes.lacking_settings(here, workers)]))
        if self._is_repair and (doom := causes.near_certain_cause(here, workers)):
            return Proof("different", f"{doom}. The results themselves were not compared: {match.reason}")
        if unread is None:
            return Proof("not compared", match.reason)
        return Proof("same state", match.reason + _apart(unread))

    def _raised(self) -> str:
        failure, who = self.workers.failure, self.workers.who
        if failure is None or failure.how != "raised":
            return ""
        own = self.here.failure
        if own is None and not self.here.not_run:
            cause = causes.likely_cause(self.here, self.workers, 0)
            return f"{who} raised {failure.text}, and this process does not{_because(cause)}"
        if not self._is_repair:  # The program's own run is about to show it.
            return ""
        if own is None or own.error != failure.error:
            return f"{who} raised {failure.text}"
        if self.workers.noun == "task":  # A pool hands the error back as the task's result.
            return ""
        return f"{who} raised {failure.text}. The code does so without the repair too, so mend that first"

    def _match(self, here: Side, stand_in_for: int | None) -> _Match:
        workers = self.workers
        for side in (workers, here):
            if side.not_run or side.failure:
                failure = side.failure
                reason = failure and (f"it raised {failure.text}" if failure.how == "raised" else failure.text)
                return _Match(reason=side.not_run or str(reason))
        theirs = replace(workers, results=[it for it in workers.results if stand_in_for in (None, it.worker)])
        match = _differences(here, theirs)
        if match.found and not (workers.stand_ins and stand_in_for is None):
            for twin in self._again(stand_in_for):
                varying = list(_differences(here, twin).found)
                fields = tuple(_field(path) for path in varying if path)  # What varies in one result may in all.
                excused = [path for path in match.found if path in varying or _field(path).startswith(fields)]
                match.found = {path: how for path, how in match.found.items() if path not in excused}
                if not match.found:
                    match.reason = f"{_listed(varying)} would differ between two runs here too"
                    break
        if stand_in_for is None and not match.found and not any(map(_holds_something, workers.results)):
            match.reason = f"its {workers.noun}s give nothing that can be compared"
        return match

    def _match_each_worker(self) -> _Match:
        matches = [self._match(self._ask(worker), worker) for worker in range(self.workers.stand_ins)]
        worst = next((it for it in matches if it.found), None) or next((it for it in matches if it.reason), matches[0])
        if not worst.found and not any(map(_holds_something, self.workers.results)):
            worst.reason = "it gives nothing that can be compared"
        doubt, carried = self.workers.doubt, self.workers.carried or self.here.carried
        if carried and not self.workers.is_stream:
            doubt = f"its items depend on which worker makes them, and each has its own `{carried}`"
        return replace(worst, reason=worst.reason or ("" if worst.found else doubt))

    def _state(self, *, results_are_equal: bool) -> tuple[str, list[str] | None]:
        """Say how the objects differ in a worker, and list what could not be read; ``None`` if that is everything."""
        before, after = self.here.state, self.workers.state
        if before is None or after is None:
            return "", None
        counted: tuple[Weight, ...] = ("data", "module") if self._is_repair and not results_are_equal else ("data",)
        result = differences(before, after, counted)
        where = f"in {self.workers.who}"
        is_only_read = results_are_equal and self.workers.altered is not None and not self.workers.altered
        if result.unshared and not is_only_read and not self.workers.keeps_shared_memory:
            return (
                f"{where}, `{result.unshared[0]}` is a copy and not shared memory, so writes to it would be lost. "
                "Return the values, or open the file in each worker; if it is only read, open it with `mode='r'`"
            ), None
        if results_are_equal and not self._is_repair:
            return "", result.unknown
        twins = (twin.state for twin in self._again(None)) if result.found else ()
        varying = tuple(path for twin in twins if twin for path in differences(before, twin, counted).found)
        for path, how in result.found.items():
            if not path.startswith(varying):
                return f"{where}, `{path}` {how}{_because(causes.cause_in_state(path, how))}", None
        return "", [*result.unknown, *result.found]

    def _in_words(self, match: _Match) -> str:
        path, how = next(iter(match.found.items()))
        where = f"in {self.workers.who}, `{path}` {how}" if path else f"{self.workers.who} gave {how}"
        return where + _because(causes.likely_cause(self.here, self.workers, match.worker))

    def _amount(self) -> str:
        noun = self.workers.noun
        later = sum(result.is_later for result in self.workers.results)
        first = self.workers.count() - later
        what = f"first {noun}" if first == 1 else f"first {first} {noun}s"
        if later:
            what += f", and {later} from further on,"
        return f"results for the {what}" if noun == "task" else what


def _differences(here: Side, other: Side) -> _Match:
    match = _Match()
    for ours, theirs in zip(here.results, other.results, strict=False):
        result = differences(ours.state, theirs.state, _EVERYTHING)
        if result.found and not match.found:
            match.worker = theirs.worker
        match.found |= {ours.name + path: how for path, how in result.found.items()}
        match.unknown += [ours.name + path for path in result.unknown]
    if len(here.results) != len(other.results) and not match.found:
        match.found[""] = f"{other.count()} {here.noun}{'' if other.count() == 1 else 's'}, not {here.count()}"
    return match


def _holds_something(result: Result) -> bool:
    return any(part.kind != "NoneType" and part.form == "value" for part in result.state.parts[1:])


def _field(path: str) -> str:
    return re.sub(r"^(\w+) \d+", r"\1", path)


def _because(cause: str) -> str:
    return f". The likely cause: {cause}" if cause else ""


def _apart(unread: Sequence[str]) -> str:
    return f" ({_listed(unread)} could not be compared)" if unread else ""


def _listed(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _SHOWN} more" if len(paths) > _SHOWN else ""
    return ", ".join(f"`{path[:100]}`" if path else "their number" for path in paths[:_SHOWN]) + more
