"""A worker that was killed, has crashed, or has ended itself."""

from __future__ import annotations

import signal
from collections.abc import Iterator

from ipython_pickleviz.recording.record import Record
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import WorkerDied
from ipython_pickleviz.report.sizes import size_text
from ipython_pickleviz.rules.lanes import lanes_at_stop
from ipython_pickleviz.rules.rule import STOPPED, Rule, worker_of

_KILLED = -9
"""The status after SIGKILL, for which Windows has no name."""
_MEANINGS = {
    "SIGKILL": "That is usually the system ending it because memory has run out.",
    "SIGSEGV": "That is a crash in native code, such as a decoder that was given a damaged file.",
    "SIGBUS": "That usually means that shared memory is full, or that a memory-mapped file was cut short.",
    "SIGABRT": "Native code has given up, and has usually printed why.",
    "SIGFPE": "That is a division by zero in native code.",
    "SIGILL": "Native code has used an instruction that this processor lacks.",
    "SIGTERM": "Another process, such as a job scheduler, has told it to end.",
}
_WINDOWS_MEANINGS = {
    0xC0000005: "That is an access violation: a crash in native code, such as a decoder that was given a damaged file.",
    0xC00000FD: "That is a stack overflow in native code.",
    0xC0000409: "Native code has given up, and has usually printed why.",
}


def _ask(record: Record) -> Iterator[WorkerDied]:
    failure = record.failure
    if failure is None or failure.how == "interrupt":
        return
    # One that never began has failed to load its objects. The check of their pickling says why.
    for stop in failure.workers:
        if stop.status and stop.status != -signal.SIGINT and (stop.at.phase != "starting" or stop.at.memory):
            yield WorkerDied(stop.status, at=stop.at, error=failure.error, lanes=lanes_at_stop(record, stop))


def _how(status: int | None) -> tuple[str, str]:
    """What has happened, and what that usually means."""
    if status is None:
        return "died", ""
    if status < 0:
        name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
        return f"was killed by {name}", _MEANINGS.get(name, "")
    if status >= 0xC0000000:
        return f"crashed with status 0x{status:X}", _WINDOWS_MEANINGS.get(status, "That is a crash in native code.")
    return f"ended with status {status}", "Something in it has called `exit`, as native libraries do on bad input."


def _message(problem: Problem) -> str:
    died = problem.observed(WorkerDied)
    at, (happened, meaning) = died.at, _how(died.status)
    when = {
        "starting": " while it was starting",
        "idle": " between two batches" if problem.site.does.fetches_items else " between two tasks",
        "fetching": f" while it worked on {at.item}" if at.item else "",
        "collating": f" while it collated {at.item}",
    }[at.phase]
    sentences = [f"{worker_of(at)} {happened}{when}.", meaning]
    if at.memory and died.status == _KILLED:
        sentences.append(f"It last had {size_text(at.memory)} in memory.")
    if at.phase == "fetching" and not at.item:
        sentences.append("To see the item, run the cell under `%%picklecheck`.")
    return " ".join(filter(None, sentences))


def _advice(problem: Problem) -> str:
    if problem.site.does.fetches_items:
        alone = "Load that item by itself, in a new process. If it dies there too, repair the item or leave it out."
        less = "fewer workers, a smaller batch or a smaller `prefetch_factor`"
    else:
        alone = (
            "Call the function on that input by itself, in a new process. If it dies there too, repair the input or "
            "leave it out."
        )
        less = "fewer workers"
    may_be_killed = problem.observed(WorkerDied).status in (_KILLED, None)
    return f"{alone} If it does not, memory has probably run out: use {less}." if may_be_killed else alone


RULE = Rule(
    id="worker-died",
    title="A worker died",
    headline=STOPPED,
    explanation=(
        "A worker that is killed, or crashes in native code, cannot raise an exception, so the error names only its "
        "process. Each worker keeps the index that it works on in shared memory, where it outlives the worker."
    ),
    symptoms=(
        "DataLoader worker (pid(s) 1234) exited unexpectedly",
        "DataLoader worker (pid 1234) is killed by signal: Killed",
        "One of the subprocesses has abruptly died during map operation",
        "A process in the process pool was terminated abruptly",
    ),
    advice=(
        "Load that item by itself, in a new process. If it dies there too, repair the item or leave it out. If it does "
        "not, and the signal was SIGKILL, memory has probably run out: use fewer workers, a smaller batch or a "
        "smaller `prefetch_factor`."
    ),
    observes=WorkerDied,
    ask=_ask,
    message=_message,
    special_advice=_advice,
)
