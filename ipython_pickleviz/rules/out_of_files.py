"""A process that has as many files open as it may."""

from __future__ import annotations

from collections.abc import Iterator

from ipython_pickleviz.recording.record import Record
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import OutOfFiles, Whereabouts
from ipython_pickleviz.rules.rule import STOPPED, Rule


def _ask(record: Record) -> Iterator[OutOfFiles]:
    failure = record.failure
    if failure is not None and failure.mentions("Too many open files", "received 0 items of ancdata"):
        raiser = failure.due if failure.how == "raised" else None
        error = next((stop.error for stop in failure.workers if "open files" in stop.error), failure.error)
        yield OutOfFiles(failure.file_limit, failure.batches, at=raiser.at if raiser else Whereabouts(), error=error)


def _is_in_own_code(problem: Problem) -> bool:
    seen = problem.observed(OutOfFiles)
    return bool(seen.at.item) and seen.at.phase == "fetching"


def _message(problem: Problem) -> str:
    seen = problem.observed(OutOfFiles)
    limit = "as many open files as the system allows" if seen.limit is None else f"its limit of {seen.limit} open files"
    if _is_in_own_code(problem):
        return f"The process that fetched {seen.at.item} has reached {limit}."
    return (
        f"A process has reached {limit}, after {seen.batches} batches. Each tensor that comes from a worker holds a "
        "file open for as long as it lives, so batches that are kept, in a list for example, use them up."
    )


def _advice(problem: Problem) -> str:
    if _is_in_own_code(problem):
        return "Close each file once its item is read, as `with open(...)` does, or raise the limit with `ulimit -n`."
    return ""


RULE = Rule(
    id="out-of-files",
    title="Too many open files",
    headline=STOPPED,
    explanation=(
        "A worker sends each tensor through shared memory, which the main process holds by a file descriptor. The "
        "usual limit is 256 on macOS and 1,024 on Linux. Keeping labels or predictions from each batch is enough to "
        "reach it."
    ),
    symptoms=(
        "Too many open files. Communication with the workers is no longer possible",
        "received 0 items of ancdata",
    ),
    advice=(
        "Keep `tensor.clone()` or `tensor.tolist()` in place of the batch's own tensors. Or raise the limit with "
        '`ulimit -n`, or call `torch.multiprocessing.set_sharing_strategy("file_system")`.'
    ),
    observes=OutOfFiles,
    ask=_ask,
    message=_message,
    special_advice=_advice,
)
