"""Make a call's results in this process. Without fork, those are the user's own objects, and are put back."""

from __future__ import annotations

import logging
import tempfile
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.proof import causes, databases, hazards
from ipython_pickleviz.proof.put_back import putting_back, used_up_by_reading
from ipython_pickleviz.proof.sides import Failure, Side, Terms
from ipython_pickleviz.proof.state import PICKLING_HOOKS
from ipython_pickleviz.proof.throwaway import NoAnswerError
from ipython_pickleviz.proof.workers import one_thread
from ipython_pickleviz.recording.reach import Reach
from ipython_pickleviz.recording.record import name_in
from ipython_pickleviz.trial.guards import guard
from ipython_pickleviz.trial.guards.limits import TimeUp
from ipython_pickleviz.trial.runners.inprocess import in_this_process

WITHOUT_FORK = "this system cannot make a throwaway copy of a process"


def cannot_be_put_back(name: str) -> str:
    return f"`{name}` could not be put back as it is, and {WITHOUT_FORK}"


def why_not_run(roots: Mapping[str, object], terms: Terms) -> str:
    """Why the code that these objects reach must not run once more, on either side."""
    return hazards.side_effect(Reach(roots), in_copy=terms.in_copy, is_confined=guard.confined())


def refuse_to_run_hooks_twice(roots: Mapping[str, object], terms: Terms) -> None:
    """Sending the objects runs the user's ``__getstate__``, which may read an iterator to its end."""
    if terms.call_follows and not terms.in_copy:
        reach = Reach(roots, also=PICKLING_HOOKS)
        has_hook = any(function.__name__ in PICKLING_HOOKS for function in reach.users_functions)
        if has_hook and (name := used_up_by_reading(reach)):
            raise NoAnswerError(cannot_be_put_back(name))


def run_here(side: Side, roots: Mapping[str, object], terms: Terms, work: Callable[[], None]) -> Side:
    """``work`` adds results to the side, which says why if it may not run, or fails."""
    reach = Reach(roots)
    side.settings, side.draws_entropy = causes.settings(), causes.draws_entropy(reach)
    side.fault_in_code, side.suspects = causes.fault_in_code(reach), causes.suspects(reach)
    side.not_run = side.not_run or why_not_run(roots, terms)
    try:
        with ExitStack() as stack:
            if not terms.in_copy and not side.not_run:
                side.carried = stack.enter_context(_on_own_objects(reach, roots, terms))
                side.not_run = side.carried and cannot_be_put_back(side.carried)
            if not side.not_run:
                stack.enter_context(one_thread())
                guard.clear_refusal()
                work()
                if refusal := guard.take_refusal():  # The code has caught it, and may have gone another way.
                    side.failure = Failure("refused", refusal)
    except TimeUp:
        side.failure = Failure("refused", f"it took longer than {terms.seconds:g} s")
    return side


@contextmanager
def _on_own_objects(reach: Reach, roots: Mapping[str, object], terms: Terms) -> Iterator[str]:
    """Yields the name of an object that could not be put back, if there is one."""
    with ExitStack() as stack:
        stack.enter_context(putting_back(roots, terms, arrays=True))
        fleeting = used_up_by_reading(reach) or _librarys_generator(roots)
        for route, reached in reach.found.items():
            if hazards.is_shared_memory(reached.obj) and "numpy.memmap" in reflect.lineage(type(reached.obj)):
                fleeting = name_in(route)
            elif "sqlite3.Connection" in reflect.lineage(type(reached.obj)):
                try:
                    stack.enter_context(databases.read_only(reached.obj))
                except Exception:  # It is closed, or belongs to another thread.
                    fleeting = name_in(route)
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="picklecheck-", ignore_cleanup_errors=True))
        stack.enter_context(in_this_process(terms.seconds, scratch))
        stack.enter_context(databases.opening_read_only())
        stack.enter_context(_no_logging())
        stack.enter_context(guard.refusing(scratch))
        yield fleeting


@contextmanager
def _no_logging() -> Iterator[None]:
    """A log file is open already, so no guard would keep this thread from writing to it."""
    handle, thread = logging.Logger.handle, threading.get_ident()

    def handle_for_others(logger: logging.Logger, record: logging.LogRecord) -> None:
        if threading.get_ident() != thread:
            handle(logger, record)

    logging.Logger.handle = handle_for_others  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        logging.Logger.handle = handle  # type: ignore[method-assign]


def _librarys_generator(roots: Mapping[str, object]) -> str:
    """One that a library's object keeps to itself, and may read on in."""
    for route, reached in Reach(roots, everything=True).found.items():
        is_running = type(reached.obj) is types.GeneratorType and reached.obj.gi_frame is not None
        if is_running and reached.holder is not None and not origins.is_users(reached.holder.obj):
            return name_in(route)
    return ""
