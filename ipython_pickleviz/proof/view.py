"""What one process saw of the objects of a call, and how a new process is asked for that."""

from __future__ import annotations

import random
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.proof.state import State
from ipython_pickleviz.proof.throwaway import explanation, guarded
from ipython_pickleviz.trial.guards import guard

ITEMS = 16
_USERS = ("notebook", "script", "user")


@dataclass(frozen=True)
class Question:
    """``repaired`` asks for a real worker, started the target's way; otherwise a copy of the parent answers."""

    repaired: bool
    unsent: Collection[str] = ()
    items: int = 0
    """If not 0, so many single items are wanted in place of the state and the batches."""


@dataclass
class View:
    worker: str = ""
    """Who saw it, such as "a worker started by spawn"."""
    state: State | None = None
    items: State | None = None
    count: int = 0
    noun: str = "item"
    unsendable: str = ""
    """The error with which the objects failed to get there, or an item to get back."""
    raised: str = ""
    """The error that the user's code raised while it made the items."""
    failed_at: int = 0
    """The index of the item that it was making then."""
    refused: str = ""
    """Why it was not allowed to make them."""

    def take(self, items: Callable[[], Iterable[object]], name: str, unsent: Collection[str]) -> None:
        """Fetch the first items."""
        try:
            taken = list(islice(items(), ITEMS))
        except Exception as error:
            self.fail(error)
        else:
            self.count, self.items = len(taken), State({f"{name} {at}": item for at, item in enumerate(taken)}, unsent)

    def fail(self, error: BaseException) -> None:
        if refusal := guard.refusal(error):
            self.refused = refusal
        else:
            frames = traceback.extract_tb(error.__traceback__)
            self.raised = reflect.class_qualname(type(error)) + (f" in `{frames[-1].name}`" if frames else "")


Probe = Callable[[Question], View]


def seed() -> None:
    random.seed(0)
    if (numpy := sys.modules.get("numpy")) is not None:
        numpy.random.seed(0)
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.manual_seed(0)


def seed_globals() -> None:
    """Seed the generators that the user's modules hold, of which each import makes a new one."""
    own = (module for name, module in list(sys.modules.items()) if origins.module_origin(name) in _USERS)
    for value in (value for module in own for value in list(reflect.instance_dict(module).values())):
        names = reflect.lineage(type(value))
        if "numpy.random._generator.Generator" in names:
            value.bit_generator.state = type(value.bit_generator)(0).state
        elif "torch._C.Generator" in names:
            value.manual_seed(0)
        elif "random.Random" in names or "numpy.random.mtrand.RandomState" in names:
            value.seed(0)


def arrived(roots: Mapping[str, object], question: Question) -> View:
    """The objects alone. No task is run."""
    return View(state=State(roots, question.unsent))


def ask_process(
    context: Any,
    look: Callable[[Any, Question], View],
    question: Question,
    *,
    at_start: object = None,
    message: object = None,
    pickler: Any = None,
) -> View:
    """Start a process with some objects, or send it a message once it runs. It answers with ``look`` at them."""
    ours, theirs = context.Pipe()
    try:
        process = context.Process(target=_answer, args=(theirs, look, question, at_start, guard.confined()))
        process.start()
        theirs.close()
        ours.send_bytes(b"" if pickler is None else bytes(pickler.dumps(message)))
        view: View = ours.recv()
    except Exception as error:
        view = View(
            unsendable="it died as it started"
            if isinstance(error, (EOFError, BrokenPipeError, ConnectionResetError))
            else explanation(error)
        )
    return view


def _answer(
    pipe: Any, look: Callable[[Any, Question], View], question: Question, given: object, confined: bool
) -> None:
    from multiprocessing.reduction import ForkingPickler

    guard.inherit(confined=confined)
    with guarded():
        try:
            data = pipe.recv_bytes()
            given = ForkingPickler.loads(data) if data else given
        except Exception as error:
            view = View(refused=refusal) if (refusal := guard.refusal(error)) else View(unsendable=explanation(error))
        else:
            view = look(given, question)
    pipe.send(view)
