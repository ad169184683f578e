"""Where a notebook has called ``share_with_workers``, its pickler is the real one, and trials use that."""

from __future__ import annotations

import os
import pkgutil
import sys
import types
from multiprocessing import reduction
from typing import Any

from ipython_pickleviz.boundaries.adapters.by_value import missing_globals
from ipython_pickleviz.objects import bytecode, reflect
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.job import Adapter, Visit
from ipython_pickleviz.trial.loading import names


def pickler(*, starting: bool) -> type[Any] | None:
    """For a process that starts, or else for the tasks that this process sends."""
    base = getattr(reduction.dump, "Pickler", None)
    if base is None or starting:
        return base
    if "ForTasks" not in vars(base):

        def init(self: Any, file: Any) -> None:
            base.__init__(self, file, starting=False)

        base.ForTasks = type("ForTasks", (base,), {"__init__": init})
    return base.ForTasks  # type: ignore[no-any-return]


def names_in_force() -> tuple[str, ...]:
    """The arguments of the last call."""
    return tuple(getattr(reduction.dump, "names", ()))


def handed_down() -> frozenset[str]:
    """The notebook's definitions, if this is a worker, which gives them all to a pool of its own."""
    if getattr(reduction.dump, "notebook_pid", os.getpid()) == os.getpid():
        return frozenset()
    namespace = list(reflect.instance_dict(sys.modules["__main__"]).items())
    return frozenset(name for name, value in namespace if callable(value))


def arguments() -> list[Argument]:
    """What the call names, which goes with every process that starts."""
    found = []
    for name in names_in_force():
        owner, _, member = name.rpartition(".")
        holder = pkgutil.resolve_name(owner) if owner else sys.modules["__main__"]
        if member in vars(holder):
            found.append(Argument(name, vars(holder)[member], name, exact=not owner))
    return found


class Starting(Adapter):
    """Notes which globals a new worker gets."""

    def inspect(self, visit: Visit) -> None:
        sent = _sent_functions(visit)
        visit.provided = {
            *visit.pickler.met,
            *(argument.name for argument in arguments()),
            *(name for function in sent for name in bytecode.global_names(function.__code__)),
            *_nameless(sent),
        }


class Tasks(Adapter):
    """A lambda in a task travels without its globals, but for modules."""

    def inspect(self, visit: Visit) -> None:
        if (worker := visit.job.worker) is not None:
            namespace = reflect.instance_dict(sys.modules["__main__"])
            modules = {name for name, value in list(namespace.items()) if type(value) is types.ModuleType}
            missing_globals(visit, names.main_names(worker) | modules)
        visit.provided |= _nameless(_sent_functions(visit))


def _sent_functions(visit: Visit) -> list[types.FunctionType]:
    namespace = reflect.instance_dict(sys.modules["__main__"])
    return [obj for obj in visit.objects if type(obj) is types.FunctionType and obj.__globals__ is namespace]


def _nameless(functions: list[types.FunctionType]) -> set[str]:
    """Lambdas and closures bind no global, but they too would not arrive without the helper."""
    return {function.__qualname__ for function in functions if "<" in function.__qualname__}
