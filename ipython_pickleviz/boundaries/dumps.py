"""A pickler or ``deepcopy`` that was called directly. These have no hook: they are explained once they have failed."""

from __future__ import annotations

import ast
import pickle
import sys
from functools import partial
from multiprocessing.reduction import ForkingPickler
from types import FrameType
from typing import Any, NamedTuple

from ipython_pickleviz.boundaries.core import jobs
from ipython_pickleviz.boundaries.core.expressions import Reader
from ipython_pickleviz.boundaries.core.naming import Scope, is_users, locals_of
from ipython_pickleviz.boundaries.core.tracebacks import Frames, calls_at, where
from ipython_pickleviz.boundaries.core.watcher import Plan, Watcher
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.report.facts import FILE, Behaviour, Outcome, Site
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.job import Engine
from ipython_pickleviz.trial.picklers.copying import CopyEngine
from ipython_pickleviz.trial.picklers.native import NativeEngine
from ipython_pickleviz.trial.picklers.pure import PureEngine

_CLOUDPICKLE = {"dump": ("cloudpickle.dump", "obj"), "dumps": ("cloudpickle.dumps", "obj")}
_IN_PYTHON = {
    "copy": {"deepcopy": ("copy.deepcopy", "x")},
    "torch.serialization": {"save": ("torch.save", "obj")},
    "joblib.numpy_pickle": {"dump": ("joblib.dump", "value")},
    "dill._dill": {"dump": ("dill.dump", "obj"), "dumps": ("dill.dumps", "obj")},
    "cloudpickle.cloudpickle": _CLOUDPICKLE,
    "cloudpickle.cloudpickle_fast": _CLOUDPICKLE,
}
"""By module and function: the call as users write it, and the parameter that holds the object."""
ASK = "without running your code again; name it with `%picklecheck --target pickle EXPRESSION`, or give it a variable"


class _Dump(NamedTuple):
    label: str
    pickler: str
    engine: Engine
    arguments: list[Argument]
    whole: bool = True
    """False if the arguments are only parts of what was pickled."""


def explain(error: BaseException, frames: Frames, watcher: Watcher) -> list[int]:
    """Run the trial of the outermost such call. Nobody was about to load the objects, so that is not rehearsed."""
    scope = watcher.scope()
    for number, (frame, line) in enumerate(frames):
        below = frames[number + 1 :]
        dumps = _in_python(frame, below, scope) or ([] if _goes_inside(frame, below) else _in_c(frame, line, scope))
        if not dumps:
            continue
        numbers = watcher.run([_plan(dump, scope) for dump in dumps if dump.arguments], partial(_fits, error))
        for dump in () if numbers else dumps:
            if not dump.whole:
                watcher.note("", f"the object that `{dump.label}` was given cannot be found {ASK}", limit=True)
        return numbers
    return []


def _fits(error: BaseException, outcome: Outcome) -> bool:
    """Otherwise the error has another cause, such as the file, or the variable has been given another object since."""
    kinds = [type(link).__name__ for link in (error, error.__cause__ or error.__context__) if link is not None]
    fitting = (it.cause != "raised" or any(kind in it.error for kind in kinds) for it in outcome.culprits)
    return any(fitting) or any(item.limit for item in outcome.unchecked)


def _goes_inside(frame: FrameType, below: Frames) -> bool:
    """Whether the next frame is a comprehension or a lambda of this very code, whose variables count."""
    return bool(below) and below[0][0].f_code in frame.f_code.co_consts and below[0][0].f_code.co_name.startswith("<")


def _plan(dump: _Dump, scope: Scope) -> Plan:
    copies, first = dump.pickler == "deepcopy", dump.arguments[0]
    site = Site(
        Behaviour(supposed=True),
        dump.label,
        "copy" if copies else "send",
        FILE if dump.label.endswith((".dump", ".save")) else dump.pickler,
        dump.pickler,
        owner=first.path,
        exact_owner=first.exact and len(dump.arguments) == 1,
        stack=scope.stack,
    )
    return site, jobs.make_job(site.label, dump.arguments, scope, dump.engine)


def _in_python(frame: FrameType, below: Frames, scope: Scope) -> list[_Dump]:
    module, function = where(frame)
    label, parameter = _IN_PYTHON.get(module, {}).get(function, ("", ""))
    if parameter not in (given := locals_of(frame) if label else {}):
        return []
    library = given.get("pickle_module") or sys.modules[label.partition(".")[0]]
    name = str(getattr(library, "__name__", ""))
    protocol = given.get("pickle_protocol", given.get("protocol"))
    engine: Engine
    if name == "copy":
        name, engine = "deepcopy", CopyEngine()
    elif name == "dill":
        picklers = (locals_of(inner).get("self") for inner, _ in below if where(inner) == ("dill._dill", "dump"))
        options = reflect.instance_dict(next(filter(None, picklers), None))
        settings = {key: options[f"_{key}"] for key in ("recurse", "byref") if f"_{key}" in options}
        engine = PureEngine(sys.modules[name].Pickler, options=settings)
    elif name == "cloudpickle":
        engine = NativeEngine(sys.modules[name].CloudPickler, pickle.HIGHEST_PROTOCOL)
    elif name == "joblib":  # its pickler is the one written in Python, to whose table dill adds its own types
        table = {"dispatch": sys.modules["joblib.numpy_pickle"].NumpyPickler.dispatch}
        name, engine = "pickle", PureEngine(type("Pickler", (pickle._Pickler,), table))
    else:
        name, engine = "pickle", _native(pickle.Pickler, protocol)
    return [_Dump(label, name, engine, [scope.argument("obj", given[parameter])])]


def _in_c(frame: FrameType, line: int, scope: Scope) -> list[_Dump]:
    """The C pickler leaves no frame, so the line that called it is read."""
    reader, found = Reader(frame), []
    for call in calls_at(frame, line):
        label, pickler = _callee(call.func, reader)
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        if pickler is None or (subject := next(iter(call.args), keywords.get("obj"))) is None:
            continue
        by_position = call.args[2 if label == "pickle.dump" else 1 :]
        protocol = reader.value(next(iter(by_position), keywords.get("protocol")))
        parts, whole = reader.parts(subject)
        arguments = [_argument(value, text, frame, scope) for text, value in parts]
        found.append(_Dump(label, "pickle", _native(pickler, protocol), arguments, whole))
    return found


def _callee(function: ast.expr, reader: Reader) -> tuple[str, Any]:
    """The label and the pickler's class, if this names a way into the C pickler."""
    callee = reader.value(function)
    if callee is pickle.dump or callee is pickle.dumps:
        return "pickle.dump" if callee is pickle.dump else "pickle.dumps", pickle.Pickler
    if isinstance(function, ast.Attribute) and function.attr == "dump":
        owner = function.value
        cls = reader.value(owner.func) if isinstance(owner, ast.Call) else type(reader.value(owner))
        if cls is ForkingPickler:
            return "ForkingPickler.dumps", cls
        if cls is pickle.Pickler:
            return "Pickler.dump", cls
    return "", None


def _native(pickler: type[Any], protocol: object) -> Engine:
    if type(protocol) is not int:
        return NativeEngine(pickler)
    return NativeEngine(pickler, pickle.HIGHEST_PROTOCOL if protocol < 0 else protocol)


def _argument(value: object, text: str, frame: FrameType, scope: Scope) -> Argument:
    """It goes by the words of the call, if those are the user's."""
    exact = frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__"
    return scope.argument("obj", value, (text, exact) if is_users(frame) else None)
