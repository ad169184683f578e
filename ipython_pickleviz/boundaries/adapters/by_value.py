"""dill: what goes wrong in the worker although the dump succeeds."""

from __future__ import annotations

import builtins
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

from ipython_pickleviz.objects import bytecode, reflect
from ipython_pickleviz.objects.links import leading, links
from ipython_pickleviz.report.facts import Details
from ipython_pickleviz.trial.job import Adapter, Visit
from ipython_pickleviz.trial.loading import names
from ipython_pickleviz.trial.locating.describe import file_traits, raw_file


class ByValue(Adapter):
    def inspect(self, visit: Visit) -> None:
        worker = visit.job.worker
        if worker is None:
            return
        for file in visit.instances("_io.TextIOWrapper", "_io.BufferedWriter", "_io.BufferedRandom", "_io.FileIO"):
            raw = raw_file(file)
            if raw is not None and "w" in file_traits(file).mode and not str(raw.name).startswith("<"):
                visit.fail(file, "truncates", stage="load", certain=False)
        if worker.fresh:
            missing_globals(visit, names.main_names(worker))


def missing_globals(visit: Visit, present: set[str]) -> None:
    """A function of ``__main__`` travels without its globals, and the worker's ``__main__`` is a new one."""
    namespace = reflect.instance_dict(sys.modules["__main__"])
    by_name = {id(entry[0]) for entry in visit.named}
    called = {id(function) for function in _called(visit.payload[0])}
    reported: set[str] = set()
    functions = [obj for obj in visit.objects if type(obj) is types.FunctionType and id(obj) not in by_name]
    for function in sorted(functions, key=lambda function: id(function) not in called):
        if function.__globals__ is not namespace:
            continue
        known = present | reported | bytecode.assigned_names(function.__code__)
        for link in links(function, leading(0)):
            name = str(link.step.key)
            if link.step.kind == "global" and name not in known and not name.startswith("__"):
                reported.add(name)
                error, certain = f"NameError: name {name!r} is not defined", id(function) in called
                # A global that shadows a builtin is missed without an error.
                certain = certain and not hasattr(builtins, name)
                visit.fail(
                    function,
                    "missing-global",
                    error,
                    stage="load",
                    onward=(link,),
                    certain=certain,
                    details=Details(variable=name),
                )


def _called(callee: Any) -> Iterator[types.FunctionType]:
    """The function that runs first when the object is called."""
    for _ in range(10):
        if type(callee) is types.FunctionType:
            yield callee
            return
        if type(callee) is functools.partial:
            callee = callee.func
        elif type(callee) is types.MethodType:
            callee = callee.__func__
        else:
            callee = reflect.class_attribute(type(callee), "__call__")
