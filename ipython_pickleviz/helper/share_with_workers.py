"""Lets worker processes use the classes and functions that a notebook defines.

    share_with_workers()               # before a DataLoader, a pool or a process starts
    share_with_workers(enabled=False)  # switches it off again

Why:      Python sends a class or function to a worker by its name alone, and a spawned worker has none of the
          notebook's names. This file has the code itself sent, by cloudpickle.
Origin:   Written by a repair of ipython-pickleviz, which it does not need in order to run. That package offers to
          update this file for as long as you have not edited it.
Version:  2
Licence:  MIT (SPDX-License-Identifier: MIT). Copyright (c) 2026 The ipython-pickleviz contributors.
Needs:    Python 3.10 or later, and cloudpickle 3. `_check_versions` lists the private names that it uses.
Patches:  `multiprocessing.reduction.dump`, which pickles a process as it starts, and
          `multiprocessing.reduction.ForkingPickler.dumps`, which pickles tasks and batches. The call replaces both, in
          this process and in its workers. Importing the file changes nothing, and `pickle` itself is left alone.
"""

import collections
import contextlib
import copyreg
import enum
import functools
import io
import multiprocessing
import operator
import os
import pickle
import pkgutil
import sys
import types
import typing
import weakref
from collections.abc import Callable, Iterable
from multiprocessing import reduction
from typing import Any

import cloudpickle

if sys.version_info >= (3, 14):
    import annotationlib

_CachedFunction = type(functools.cache(len))
_ForkingPickler: Any = reduction.ForkingPickler


def share_with_workers(*names: str, setup: Callable[[], object] = dict, enabled: bool = True) -> None:
    """Give each new worker the notebook's classes and functions that it is sent, with the variables that they use.

    A worker gets them as they are when it starts, as a forked worker does. A later call replaces the earlier one.

    Args:
        names: What workers need although it is not sent as they start: the functions of a pool's tasks, variables
            that are looked up by string, and any "module.value" that you have changed.
        setup: Each worker calls this first.
        enabled: False puts back what was patched. Workers that are running keep what they have.
    """
    if not all(isinstance(name, str) for name in names):
        raise TypeError('share_with_workers takes names in quotes, as in share_with_workers("square")')
    if enabled:
        _check_versions()
        _patch(names, setup, os.getpid())
    else:
        reduction.dump, _ForkingPickler.dumps = _unpatched()


# The two patches


def _patch(names: tuple[str, ...], setup: Callable[[], object], notebook_pid: int) -> None:
    """Replace multiprocessing's two ways of pickling. This runs in the notebook, and again in each spawned worker."""

    def dump(obj: Any, file: Any, protocol: int | None = None) -> None:
        pickler = CodePickler(file, protocol)
        if isinstance(obj, multiprocessing.process.BaseProcess):
            values = _named_values(names) if os.getpid() == notebook_pid else _values_to_hand_down(names, obj)
            patch = _Call(pickle.loads, cloudpickle.dumps(_patch))
            obj = _in_order(
                _Call(operator.methodcaller("__call__", names, setup, notebook_pid), patch),  # for its own workers
                _Call(setup),
                [_Call(setattr, owner, name, value) for owner, name, value in values],
                result=obj,
                then=_BindNames(pickler),
            )
        pickler.dump(obj)

    def dumps(obj: Any, protocol: int | None = None) -> memoryview:
        """Tasks and batches travel by name as ever. Only what has no name, such as a lambda, is sent as code."""
        file = io.BytesIO()
        try:
            _ForkingPickler(file, protocol).dump(obj)
        except Exception:
            if os.getpid() != notebook_pid:  # A class that came back as code would overwrite the notebook's.
                raise
            file = io.BytesIO()
            CodePickler(file, protocol, starting=False).dump(obj)
        return file.getbuffer()

    # `unpatched` is for switching off. The rest lets %%picklecheck try the pickler that is really in use.
    vars(dump).update(unpatched=_unpatched(), Pickler=CodePickler, names=names, notebook_pid=notebook_pid)
    vars(reduction)["dump"], _ForkingPickler.dumps = dump, staticmethod(dumps)


def _unpatched() -> Any:
    return getattr(reduction.dump, "unpatched", (reduction.dump, vars(_ForkingPickler)["dumps"]))


def _check_versions() -> None:
    """Fail here, and not in a worker, if Python or cloudpickle has changed something private that this file uses."""
    versions = f"Python {sys.version.split()[0]} with cloudpickle {cloudpickle.__version__}"
    problem = f"share_with_workers.py does not work on {versions}"
    remedy = "Install cloudpickle 3, or get a newer file from ipython-pickleviz."
    for name in (
        "multiprocessing.reduction:dump",
        "multiprocessing.reduction:ForkingPickler._extra_reducers",
        "cloudpickle:Pickler._dispatch_table",
        "cloudpickle.cloudpickle:_get_or_create_tracker_id",
        "cloudpickle.cloudpickle:_lookup_class_or_track",
    ):
        try:
            pkgutil.resolve_name(name)
        except (AttributeError, ImportError):
            raise RuntimeError(f"{problem}: `{name.replace(':', '.')}` is missing. {remedy}") from None
    try:  # `CodePickler` also uses `Pickler.globals_ref`, and edits what cloudpickle makes of functions and classes.
        pickler = CodePickler(io.BytesIO(), starting=False)
        pickler.reducer_override(lambda: None)
        pickler.reducer_override(type("Sample", (), {"__slots__": ()}))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise RuntimeError(f"{problem}: cloudpickle's pickler has changed ({error}). {remedy}") from error


# What a worker does as it starts


class _Call:
    """A call that the worker makes while it unpickles this. Its result takes this object's place."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def __reduce__(self) -> Any:
        return self.function, self.arguments


def _in_order(*first: Any, result: Any, then: Any = None) -> _Call:
    """Unpickles as `result`, with the calls in `first` made before that is unpickled, and those in `then` after."""
    return _Call(operator.getitem, (first, result, then), 1)


class _BindNames:
    """Gives the definitions that were sent their names in the worker, so that tasks and results can go by name."""

    def __init__(self, pickler: "CodePickler", done: int = 0) -> None:
        self.pickler, self.done = pickler, done

    def __reduce__(self) -> Any:
        new = list(self.pickler.sent)[self.done :]
        if not new:
            return list, ()
        # A nested class brings its owner along, and pickling the owner may meet further definitions.
        values = {name: self._value_of(name) for name in dict.fromkeys(path.partition(".")[0] for path in new)}
        bind = _Call(dict.update, _Call(vars, sys.modules["__main__"]), values)
        return list, ([bind, _BindNames(self.pickler, self.done + len(new))],)

    def _value_of(self, name: str) -> Any:
        value = self.pickler.met[name]
        return value if name in self.pickler.sent or _can_be_sent(value) else self._stand_in(name)

    def _stand_in(self, path: str) -> Any:
        """In place of an owner that cannot be pickled, the worker gets a holder of what was sent from inside it."""
        if path in self.pickler.sent:
            return self.pickler.sent[path]
        inside = [other.removeprefix(f"{path}.") for other in self.pickler.sent if other.startswith(f"{path}.")]
        names = {other.partition(".")[0] for other in inside}
        return types.SimpleNamespace(**{name: self._stand_in(f"{path}.{name}") for name in names})


def _named_values(names: Iterable[str]) -> list[tuple[Any, str, Any]]:
    """Return the module or class that holds each name, the name there, and its value. Skip what is not yet defined."""
    values = []
    for dotted in names:
        path, _, name = dotted.rpartition(".")
        owner = pkgutil.resolve_name(path) if path else sys.modules["__main__"]
        if name in vars(owner):
            values.append((owner, name, getattr(owner, name)))
    return values


def _values_to_hand_down(names: tuple[str, ...], process: Any) -> list[tuple[Any, str, Any]]:
    """Return what a worker gives its own workers. A pool gets every definition, since any may become a task."""
    target = getattr(process, "_target", None)
    if getattr(target, "__module__", None) in ("multiprocessing.pool", "concurrent.futures.process"):
        everything = list(vars(sys.modules["__main__"]).items())
        names += tuple(name for name, value in everything if _is_definition(value) and value.__module__ == "__main__")
    values = _named_values(dict.fromkeys(names))
    # A function may use a variable that has since come to hold an open file, and the new worker may never call it.
    return [(owner, name, value) for owner, name, value in values if not _is_definition(value) or _can_be_sent(value)]


def _can_be_sent(value: Any) -> bool:
    class DryRun(CodePickler):
        def persistent_id(self, obj: Any) -> int | None:
            """Pass over queues, locks and tensors, since pickling those hands something to the new process."""
            kind = type(obj)
            is_shared = kind in _ForkingPickler._extra_reducers or str(kind.__module__).startswith("multiprocessing.")
            return 0 if is_shared else None

    try:
        with open(os.devnull, "wb") as nowhere:
            DryRun(nowhere).dump(value)
    except Exception:
        return False
    return True


# Classes and functions as code


class CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles as multiprocessing does, but sends the code of what a worker could not look up.

    `starting` is true for a process that starts, and false for a task, whose worker has the notebook's names already.
    """

    def __init__(self, file: Any, protocol: int | None = None, starting: bool = True) -> None:
        if __name__ != "__main__" and __name__ in sys.modules:
            # A worker may be unable to import this file, as after `%cd`, so the file's own code is sent too.
            cloudpickle.register_pickle_by_value(sys.modules[__name__])
        self.dispatch_table = collections.ChainMap(
            _ForkingPickler._extra_reducers, vars(copyreg)["dispatch_table"], _reducers_for_code()
        )
        super().__init__(file, protocol)
        self.starting = starting
        self.sent: dict[str, Any] = {}  # The notebook's definitions so far, under names such as "Config.Mode".
        self.met: dict[str, Any] = {}  # The globals in which those are found, such as "Config".
        self.cells: dict[int, Any] = {}  # For each variable that closures capture, the one that they get in the worker.

    def reducer_override(self, obj: Any) -> Any:
        if self.starting and _is_notebooks_class_method(obj):
            # multiprocessing would look it up on its class, which is still empty if it holds the method itself.
            return types.MethodType, (obj.__func__, obj.__self__)
        if not _is_definition(obj):
            return NotImplemented
        if obj is _make_enum or obj is _make_without_hooks:
            return super().reducer_override(obj)
        if _has_its_name(obj):
            if obj.__module__ != "__main__" or not self.starting:
                return NotImplemented
            self.sent[obj.__qualname__] = obj
            outermost = obj.__qualname__.partition(".")[0]
            self.met[outermost] = vars(sys.modules["__main__"])[outermost]
        if isinstance(obj, _CachedFunction):
            return _reduce_cached_function(obj)
        if isinstance(obj, types.FunctionType):
            return self._with_shared_cells(obj, self._reduce_function(obj))
        return self._reduce_class(obj)

    def _reduce_function(self, function: types.FunctionType) -> Any:
        """cloudpickle would give it private globals, where it could not see what a pool's initializer sets."""
        if sys.version_info >= (3, 14):
            function = _with_readable_annotations(function)
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        if getattr(module, "__dict__", None) is not function.__globals__:
            return super().reducer_override(function)
        self.globals_ref[id(function.__globals__)] = _Call(vars, module)
        reduced = super().reducer_override(function)
        _, members = reduced[2]
        if module is not sys.modules["__main__"] or not self.starting:
            # The worker has these variables already, and may have changed them.
            used = members["__globals__"].items()
            members["__globals__"] = {name: value for name, value in used if type(value) is types.ModuleType}
        return reduced

    def _with_shared_cells(self, function: types.FunctionType, reduced: Any) -> Any:
        """cloudpickle would give two closures a copy each of a variable that they share through `nonlocal`."""
        if reduced is NotImplemented or not function.__closure__:
            return reduced
        make, (*arguments, _), *rest = reduced
        cells = tuple(self.cells.setdefault(id(cell), types.CellType()) for cell in function.__closure__)
        return make, (*arguments, cells), *rest

    def _reduce_class(self, cls: type) -> Any:
        """cloudpickle makes an empty class and then sets its attributes. This adds what gets lost in that way."""
        reduced = super().reducer_override(cls)
        if reduced is NotImplemented or len(reduced) == 2:  # It is one of Python's own types.
            return reduced
        make, arguments, state, *rest = reduced
        attributes, _ = state
        if sys.version_info >= (3, 14):  # Annotations are computed on first use, by a function that cannot be sent.
            attributes.pop("__annotate_func__", None)
            attributes.pop("__annotations_cache__", None)
            if annotations := annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF):
                attributes["__annotations__"] = annotations
        if isinstance(cls, enum.EnumMeta):
            return _reduce_enum(cls, reduced)

        metaclass, name, bases, namespace, *identity = arguments
        namespace["__qualname__"] = cls.__qualname__  # A nested class needs it to be sent back by name.
        if "__slots__" in vars(cls):  # They have an effect only while the class is made.
            namespace["__slots__"] = vars(cls)["__slots__"]
        if tuple in cls.__bases__ and "_fields" in vars(cls) and "__orig_bases__" in vars(cls):
            # Inheriting from `typing.NamedTuple` again would make a tuple with no fields.
            namespace["__orig_bases__"], bases = bases, cls.__bases__
        arguments = metaclass, name, bases, namespace, *identity
        if hooks := _notebooks_hooks(cls):
            return _make_without_hooks, (hooks, make, arguments), state, *rest
        return make, arguments, state, *rest


def _notebooks_hooks(cls: type) -> list[tuple[type, str]]:
    """Return the notebook's methods that ran when this class was defined, such as those that fill a registry."""
    hooks = [(base, "__init_subclass__") for base in cls.__mro__[1:]]
    hooks += [(metaclass, name) for metaclass in type.mro(type(cls)) for name in ("__new__", "__init__")]
    return [(owner, name) for owner, name in hooks if owner.__module__ == "__main__" and name in vars(owner)]


def _make_without_hooks(hooks: list[tuple[type, str]], make: Any, arguments: Any) -> Any:
    """Make a class without running its hooks again. What they have done arrives with the variables and attributes."""
    present = [(owner, name, vars(owner)[name]) for owner, name in hooks if name in vars(owner)]
    for owner, name, _ in present:
        delattr(owner, name)
    try:
        return make(*arguments)
    finally:
        for owner, name, hook in present:
            setattr(owner, name, hook)


def _is_notebooks_class_method(obj: Any) -> bool:
    is_class_method = type(obj) is types.MethodType and issubclass(type(obj.__self__), type)
    return is_class_method and getattr(obj.__func__, "__module__", None) == "__main__"


def _is_definition(obj: Any) -> bool:
    return issubclass(type(obj), (type, types.FunctionType, _CachedFunction))


def _has_its_name(definition: Any) -> bool:
    found = sys.modules.get(definition.__module__)
    for name in definition.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is definition


def _reduce_cached_function(function: Any) -> Any:
    """The worker wraps the function again, and starts with an empty cache."""
    attributes: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        attributes["__annotations__"] = annotationlib.get_annotations(function, format=annotationlib.Format.FORWARDREF)
    return functools.lru_cache(**function.cache_parameters()), (function.__wrapped__,), attributes


def _reducers_for_code() -> dict[type, Any]:
    """Return how to pickle the things that classes and functions are made of."""
    reducers = dict(cloudpickle.Pickler._dispatch_table)
    reducers.pop(io.TextIOWrapper, None)  # cloudpickle would silently turn an open file into a copy of its text.
    reducers[functools.cached_property] = lambda it: (type(it), (it.func,), {"attrname": it.attrname})
    reducers[weakref.WeakKeyDictionary] = lambda it: (type(it), (dict(it),))  # `functools.singledispatch` has one.
    reducers[typing.NewType] = _reduce_new_type
    if sys.version_info >= (3, 14):
        reducers[annotationlib.ForwardRef] = _reduce_forward_reference
        reducers[typing.TypeAliasType] = functools.partial(_reduce_type_alias, begun=set())
    return reducers


# Annotations


def _reduce_new_type(new_type: Any) -> Any:
    if new_type.__module__ != "__main__":
        return new_type.__reduce__()
    return typing.NewType, (new_type.__name__, new_type.__supertype__), vars(new_type)


if sys.version_info >= (3, 14):  # Annotations are computed on first use, and may name what is not defined.

    def _with_readable_annotations(function: types.FunctionType) -> types.FunctionType:
        """cloudpickle reads a function's annotations, which fails for a name imported under `TYPE_CHECKING`."""
        with contextlib.suppress(Exception):
            annotationlib.get_annotations(function)
            return function
        copy = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
        for name in ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"):
            setattr(copy, name, getattr(function, name))
        vars(copy).update(vars(function))
        copy.__annotations__ = annotationlib.get_annotations(function, format=annotationlib.Format.FORWARDREF)
        return copy

    def _reduce_forward_reference(reference: Any) -> Any:
        """Send its text alone, since it holds on to all the notebook's variables."""
        make = functools.partial(annotationlib.ForwardRef, module=reference.__forward_module__)
        return make, (reference.evaluate(format=annotationlib.Format.STRING),)

    def _reduce_type_alias(alias: Any, begun: set[Any]) -> Any:
        if alias.__module__ != "__main__":
            return alias.__reduce__()
        make = functools.partial(typing.TypeAliasType, alias.__name__, type_params=alias.__type_params__)
        if alias in begun:  # It refers to itself, so only its text can be sent.
            return make, (annotationlib.call_evaluate_function(alias.evaluate_value, annotationlib.Format.STRING),)
        begun.add(alias)
        return make, (annotationlib.call_evaluate_function(alias.evaluate_value, annotationlib.Format.FORWARDREF),)


# Enums


def _reduce_enum(cls: Any, reduced: Any) -> Any:
    """cloudpickle keeps only the members' values. This keeps their aliases, and what `__new__` and `__init__` set."""
    make, arguments, state, *rest = reduced
    attributes, _ = state
    members, data_type = cls.__members__, cls._member_type_  # The data type is `str` in `class Split(str, Enum)`.
    for name in members:
        attributes.pop(name, None)

    fill_members = []
    for member in members.values():
        own = {name: value for name, value in vars(member).items() if not (name[0] == name[-1] == "_")}
        fill_members.append(_Call(dict.update, _Call(vars, member), own))

    get_data = getattr(data_type, "__getnewargs__", None)
    if members and (get_data or data_type.__new__ is object.__new__):
        rows = [(name, member._value_, get_data(member) if get_data else ()) for name, member in members.items()]
        made = _Call(_make_enum, type(cls), cls.__name__, cls.__qualname__, cls.__bases__, data_type, rows)
        # An enum that arrives a second time must be the same class, or its members would not be equal.
        make = cloudpickle.cloudpickle._lookup_class_or_track
        arguments = cloudpickle.cloudpickle._get_or_create_tracker_id(cls), made
    return make, arguments, _in_order(fill_members, result=state), *rest


def _make_enum(metaclass: Any, name: str, qualname: str, bases: Any, data_type: Any, rows: list[Any]) -> Any:
    """Make an enum without calling its own `__new__` or `__init__`, whose arguments are no longer known."""
    remaining = iter(rows)

    def next_member(cls: Any, *_: Any) -> Any:
        _, value, data = next(remaining)
        member = data_type.__new__(cls, *data)
        member._value_ = value
        return member

    namespace = metaclass.__prepare__(name, bases)
    namespace.update({"__qualname__": qualname, "__new__": next_member, "__init__": lambda *_: None})
    for member_name, value, _ in rows:
        # `Flag` looks at numbers here. Any other value is left to `next_member`, lest it be taken for a method.
        namespace[member_name] = value if isinstance(value, int) else member_name
    cls = metaclass.__new__(metaclass, name, bases, namespace)
    del cls.__init__, cls.__new_member__
    return cls
