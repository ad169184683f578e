"""A forked worker that uses CUDA after the main process has."""

from __future__ import annotations

from collections.abc import Iterator

from ipython_pickleviz.recording.record import Record
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import CudaAfterFork, Whereabouts
from ipython_pickleviz.rules.rule import STOPPED, Rule, worker_of

_SIGNS = ("Cannot re-initialize CUDA in forked subprocess", "CUDA error: initialization error")


def _ask(record: Record) -> Iterator[CudaAfterFork]:
    failure = record.failure
    if failure is not None and record.is_forked and failure.workers and failure.mentions(*_SIGNS):
        yield CudaAfterFork(at=failure.due.at if failure.due else Whereabouts(), error=failure.error)


def _message(problem: Problem) -> str:
    at = problem.observed(CudaAfterFork).at
    on_item = f" on {at.item}" if at.item else ""
    return (
        f"{worker_of(at)} used the GPU{on_item}. The main process had started CUDA before it forked the worker, and "
        "CUDA does not work in a forked copy."
    )


RULE = Rule(
    id="cuda-after-fork",
    title="A forked worker uses CUDA",
    headline=STOPPED,
    explanation=(
        "Once a process has started CUDA, its forked children cannot use it. A `.cuda()`, a `.to(device)` or a model "
        "inside `__getitem__` or `collate_fn` is enough."
    ),
    symptoms=_SIGNS,
    advice=(
        "Return tensors on the CPU, and move each batch to the GPU in the training loop. If the workers must use the "
        'GPU, start them with `multiprocessing_context="spawn"`.'
    ),
    observes=CudaAfterFork,
    ask=_ask,
    message=_message,
)
