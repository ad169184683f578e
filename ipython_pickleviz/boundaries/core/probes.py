"""For each kind of call, what to compare after a repair. These run in a throwaway copy and its workers."""

from __future__ import annotations

import multiprocessing
from collections.abc import Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any

from ipython_pickleviz.proof.view import Question, View, arrived, ask_process


def started_by(method: str, view: View) -> View:
    view.worker = f"a worker started by {method}"
    return view


def process(method: str, roots: Mapping[str, object], question: Question) -> View:
    """Objects that go with a process as it starts."""
    if not question.repaired:
        return arrived(roots, question)
    return started_by(method, ask_process(multiprocessing.get_context(method), arrived, question, at_start=roots))


def task(
    context: Any,
    roots: Mapping[str, object],
    question: Question,
    initializer: object = None,
    pickler: Any = ForkingPickler,
) -> View:
    """A pool's task, which its worker is sent once it runs."""
    if not question.repaired:
        return arrived(roots, question)
    view = ask_process(context, arrived, question, at_start=initializer, message=roots, pickler=pickler)
    return started_by(context.get_start_method(), view)
