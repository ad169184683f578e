"""Work out what a failing class or function depends on, and whether it could be pickled by value."""

from __future__ import annotations

import io
import pickle
import re
import sys
import types
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from ipython_pickleviz.helper.share_with_workers import CodePickler
from ipython_pickleviz.objects import bytecode, origins, reflect
from ipython_pickleviz.objects.links import leading, links
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.loading import rehearsal
from ipython_pickleviz.trial.loading.digests import digest
from ipython_pickleviz.trial.loading.literals import literals
from ipython_pickleviz.trial.loading.worker_code import WorkerCode
from ipython_pickleviz.trial.locating.describe import is_user_name
from ipython_pickleviz.trial.record import OverrunError, Sink

_MAX_DEFINITIONS = 40
_MAX_OBJECTS = 5000
_MAX_BYTES = 4 << 20
"""A larger dump is too much for a check that only informs the fixes."""
_EVALUATES = frozenset({"eval", "exec", "query", "globals", "__main__"})
_LOOKS_UP = frozenset({"eval", "exec", "globals", "__main__", "modules", "__subclasses__"})


def annotate(visit: Visit) -> None:
    """Add to the details of each class or function that fails."""
    known: dict[int, dict[str, Any]] = {}
    # The user's own come first, since a library's object may hold enough failing functions to reach the limit.
    for failure in sorted(visit.failures, key=lambda failure: failure.cause != "main-name"):
        obj = failure.obj
        is_code = reflect.is_a(obj, type, types.FunctionType) or failure.cause == "main-name"
        if is_code and failure.is_direct and failure.stage in ("dump", "load", "return"):
            if id(obj) not in known and len(known) < _MAX_DEFINITIONS:
                known[id(obj)] = _Dependencies(obj).details(visit)
            failure.details = replace(failure.details, **known.get(id(obj), {}))


class _Dependencies:
    def __init__(self, start: object) -> None:
        self.start, self.namespace = start, reflect.instance_dict(sys.modules["__main__"])
        self.variables: dict[str, None] = {}
        self.functions: list[types.FunctionType] = []
        self.libraries: dict[str, None] = {}
        pending, seen = [start], {id(start)}
        for obj in pending:
            for target in self._references(obj):
                if id(target) not in seen and len(seen) < _MAX_OBJECTS and not reflect.is_scalar(target):
                    seen.add(id(target))
                    pending.append(target)

    def _references(self, obj: Any) -> Iterator[object]:
        if reflect.is_a(obj, types.ModuleType, types.CodeType):
            return
        if reflect.is_a(obj, type, types.FunctionType) and not origins.is_users(obj) and obj is not self.start:
            yield reflect.instance_dict(obj).get("__wrapped__")
            return
        if type(obj) is types.FunctionType and origins.is_users(obj):
            self.functions.append(obj)
        for link in links(obj, leading(20)):
            if link.step.kind == "global" and not origins.is_users(obj):
                continue
            if link.step.kind == "global" and obj.__globals__ is self.namespace and reflect.is_data(link.target):
                self.variables[str(link.step.key)] = None
            if link.step.kind == "global" and not reflect.is_data(link.target) and not origins.is_users(link.target):
                self.libraries[_package(link.target)] = None
            yield link.target
            if (
                link.step.kind == "global"
                and reflect.is_a(link.target, types.ModuleType)
                and origins.is_users(link.target)
            ):
                members = reflect.instance_dict(link.target)
                yield from (members.get(name) for _, name in bytecode.global_attributes(obj.__code__))

    def details(self, visit: Visit) -> dict[str, Any]:
        own = [function.__code__ for function in self.functions if function.__globals__ is self.namespace]
        codes = [inner for code in own for inner in bytecode.nested_codes(code)]
        names = {name for code in codes for name in code.co_names}
        texts = [value for code in codes for value in code.co_consts if type(value) is str]
        asks = names | ({"__main__"} & set(texts))
        words = (word for text in texts if not _EVALUATES.isdisjoint(asks) for word in re.findall(r"\w+", text))
        globals_ = (name for code in own for name in bytecode.global_names(code))
        modules = (self.namespace.get(name) for name in names)
        return {
            "variables": tuple(self.variables),
            "globals": tuple(filter(self._is_value, dict.fromkeys(globals_))),
            "by_string": tuple(filter(self._is_value, dict.fromkeys(words))),
            "looks_up": not _LOOKS_UP.isdisjoint(asks),
            "module_state": tuple(self._module_state()),
            "user_modules": any(origins.definition_of(item).origin == "user" for item in self.functions)
            or any(reflect.is_a(module, types.ModuleType) and origins.is_users(module) for module in modules),
            "libraries": tuple(filter(None, dict.fromkeys([*self.libraries, *self._imported()]))),
            "by_value": self._try_by_value(visit),
        }

    def _imported(self) -> Iterator[str]:
        return (name.partition(".")[0] for item in self.functions for name in bytecode.imported_names(item.__code__))

    def _is_value(self, name: str) -> bool:
        present = is_user_name(name) and name in self.namespace and not name.startswith("__")
        return present and not reflect.is_a(self.namespace[name], types.ModuleType)

    def _module_state(self) -> dict[str, None]:
        found: dict[str, None] = {}
        in_file = cache(literals)
        for read in WorkerCode([*self.functions]).reads():
            if origins.module_origin(read.module) != "user" or not reflect.is_data(read.value):
                continue
            if read.is_enum_member:
                continue
            if digest(in_file(read.module).get(read.name, ...)) != digest(read.value) and _is_plain(read.value):
                found[f"{read.module}.{read.name}"] = None
        return found

    def _try_by_value(self, visit: Visit) -> str:
        """Try to send the definition by value, leaving out the variables that it reads, since they may be large."""
        if origins.module_file("__main__") or visit.job.stage == "return":
            return ""
        left_out = {id(self.namespace[name]) for name in self.variables if not reflect.is_scalar(self.namespace[name])}
        sink = Sink(keep=True, limit=_MAX_BYTES)
        try:
            _pickler_without(CodePickler, left_out)(sink).dump(self.start)
            if not visit.job.rehearse or not visit.isolated:
                return "dumps"
            unpickler = type("Unpickler", (pickle.Unpickler,), {"persistent_load": lambda *_: None})
            with rehearsal.new_interpreter({}):
                unpickler(io.BytesIO(b"".join(sink.chunks or ()))).load()
        except OverrunError:
            return ""
        except Exception:
            return "fails"
        return "loads"


def _package(obj: object) -> str:
    is_native = type(obj) is types.BuiltinFunctionType
    module = reflect.text(obj.__module__) if is_native else origins.definition_of(obj).module
    return module.partition(".")[0].replace("_thread", "threading").lstrip("_")


def _is_plain(value: object) -> bool:
    """Whether it is data of the user's own, as opposed to a library's logger or client, and pickles."""
    if origins.definition_of(value).origin == "installed" and not _is_bulk(value):
        return False
    try:
        _pickler_without(pickle.Pickler, set())(Sink(keep=False, limit=_MAX_BYTES)).dump(value)
    except OverrunError:
        return True
    except Exception:
        return False
    return reflect.class_module(type(value)) not in ("logging", "re", "typing") and type(value) is not object


def _is_bulk(obj: object) -> bool:
    return not {"torch.Tensor", "numpy.ndarray"}.isdisjoint(reflect.lineage(type(obj)))


def _pickler_without(base: type, left_out: set[int]) -> Any:
    """A pickler that leaves out arrays, tensors and the objects with these identities."""

    def persistent_id(_: object, obj: object) -> int | None:
        builtin = reflect.is_scalar(obj) or reflect.is_container(obj)
        return 0 if id(obj) in left_out or (not builtin and _is_bulk(obj)) else None

    return type("Pickler", (base,), {"persistent_id": persistent_id})
