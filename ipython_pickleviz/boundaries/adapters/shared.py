"""Where a notebook has called ``share_with_workers``, its pickler is the real one, and trials use that."""

from __future__ import annotations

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


def arguments() -> list[Argument]:
    """What the call names, which goes with every process that starts."""
    found = []
    for name in getattr(reduction.dump, "names", ()):
        owner, _, member = name.rpartition(".")
        holder = pkgutil.resolve_name(owner) if owner else sys.modules["__main__"]
        if member in vars(holder):
            found.append(Argument(name, vars(holder)[member], name, exact=not owner))
    return found


class Starting(Adapter):
    """Notes which globals a new worker gets."""

    def inspect(self, visit: Visit) -> None:
        namespace = reflect.instance_dict(sys.modules["__main__"])
        sent = (obj for obj in visit.objects if type(obj) is types.FunctionType and obj.__globals__ is namespace)
        visit.provided = {
            *visit.pickler.met,
            *(argument.name for argument in arguments()),
            *(name for function in sent for name in bytecode.global_names(function.__code__)),
        }


class Tasks(Adapter):
    """A lambda in a task travels without its globals, but for modules."""

    def inspect(self, visit: Visit) -> None:
        if (worker := visit.job.worker) is not None:
            namespace = reflect.instance_dict(sys.modules["__main__"])
            modules = {name for name, value in list(namespace.items()) if type(value) is types.ModuleType}
            missing_globals(visit, names.main_names(worker) | modules)
