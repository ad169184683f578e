"""What the expressions in ``Live.code`` can do to the objects that exist. Saved reports call these by name."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ipython_pickleviz.known.types import known
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.recording import randomness
from ipython_pickleviz.repair.live import helper
from ipython_pickleviz.repair.live.journal import Journal, instances


class Objects:
    def __init__(self, namespace: dict[str, Any], journal: Journal) -> None:
        self._namespace, self._journal = namespace, journal

    def bind(self, name: str, value: object) -> None:
        """Give a variable the value that its new assignment would have given it."""
        with self._journal.running(self._namespace):
            self._namespace[name] = value

    def replace(self, old: object, new: object) -> None:
        """Put another object wherever this one is."""
        self._journal.repoint(old, new)

    def listed(self, old: Iterator[object], kind: Callable[[list[object]], object]) -> None:
        """Put what an iterator has yet to give in its place, as a ``list``, a ``tuple`` or an ``iter``."""
        items = list(old)
        self._journal.on_undo(Journal().repoint, old, (item for item in items))  # the old one is spent
        self._journal.repoint(old, kind(items.copy()))

    def renew_helper(self) -> None:
        helper.renew(self._journal)

    def set(self, owner: object, name: str, value: object) -> None:
        self._journal.set(owner, name, value)

    def drop(self, owner: object, name: str) -> None:
        self._journal.drop(owner, name)

    def put(self, container: object, key: object, value: object) -> None:
        self._journal.put(container, key, value)

    def give(self, owner: str, name: str, value: Callable[[Any], object]) -> None:
        """Give each object of a class, ``module:name``, an attribute that its constructor now sets."""
        for obj in instances(owner):
            with suppress(AttributeError, ValueError, OSError):  # it is half built, or closed
                self._journal.set(obj, name, value(obj))

    def path(self, handle: Any) -> str:
        """Return the full path of an open file or database, even if the working directory has changed since."""
        find = known(reflect.lineage(type(handle))).path
        if find is None:  # another object of the class holds something else
            raise ValueError("it has no path")
        return find(handle)

    def rewind(self, file: Any, offset: int) -> None:
        """Forked workers have moved a file's position under this process. Put it back to where the check found it."""
        os.lseek(file.fileno(), offset, os.SEEK_SET)

    def shared(self, old: Any, new: Any) -> None:
        """Put a lock, event, value or array of another context in place of one, with the same contents."""
        if hasattr(old, "value"):
            new.value = old.value
        elif hasattr(old, "__setitem__"):
            new[:] = old[:]
        elif hasattr(old, "is_set") and old.is_set():
            new.set()
        self._journal.repoint(old, new)

    def extend_path(self, folder: str) -> None:
        with self._journal.running(self._namespace):
            sys.path.append(folder)

    def adopt(self, module: str, *names: str) -> None:
        """Let the classes and functions that have moved into a module go by their names there."""
        home = vars(importlib.import_module(module))
        for name in names:
            if name in self._namespace and getattr(home[name], "__module__", None) == module:
                self._journal.put(home, name, ours := self._namespace[name])
                if callable(ours) and ours.__module__ == "__main__":
                    for inner in (ours, *(item for item in vars(ours).values() if _is_nested(item, ours))):
                        self._journal.set(inner, "__module__", module)
            elif name not in self._namespace:
                self.bind(name, home[name])

    def made(self, statements: list[str], expression: str) -> Any:
        """Return the value of an expression after these statements, which bind no variable of the notebook."""
        namespace = dict(self._namespace)
        for statement in statements:
            exec(statement, namespace)
        return eval(expression, namespace)

    def without_draws(self, expression: str, names: list[str]) -> Any:
        """Return the value of an expression that reads these variables, and leave all random generators as they are."""
        torch = sys.modules["torch"]
        roots = {name: self._namespace[name] for name in names if name in self._namespace}
        draws = randomness.draws_of(roots)
        try:
            with torch.random.fork_rng(range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
                return self.made([], expression)
        finally:
            randomness.set_draws(roots, draws)

    def eager(self, compiled: Any, make: Callable[[], Any] | None) -> Any:
        """Return the model or function behind a compiled one. TorchScript keeps none, so ``make`` gives its layers."""
        for name in ("_orig_mod", "_torchdynamo_orig_callable"):
            if (original := getattr(compiled, name, None)) is not None:
                return original
        assert make is not None
        torch = sys.modules["torch"]
        with torch.random.fork_rng(devices=[]):
            model = make()
        if not isinstance(model, torch.nn.Module):
            return model
        if not hasattr(compiled, "training"):  # it is frozen, and has neither layers nor weights to show
            return _with_state_of(model, model).eval()
        return _with_state_of(compiled, model)


def _with_state_of(compiled: Any, model: Any) -> Any:
    """Return a copy of a plain model that has the very weights of a compiled one, and its modes and settings."""
    kind = getattr(compiled, "original_name", type(model).__name__)
    layers = {name: layer for name, layer in model._modules.items() if layer is not None}
    if kind != type(model).__name__ or set(layers) != {
        name for name, layer in compiled._modules.items() if layer is not None
    }:
        raise ValueError(f"the cells no longer make the layers of the compiled {kind}")
    twin = object.__new__(type(model))
    for name, value in vars(model).items():
        if type(value) in (bool, int, float, str):
            vars(twin)[name] = getattr(compiled, name, value)
        else:
            vars(twin)[name] = value.copy() if isinstance(value, (dict, set)) else value
    twin._parameters.update(compiled._parameters.items())
    twin._buffers.update(compiled._buffers.items())
    twin._modules.update({name: _with_state_of(compiled._modules[name], layer) for name, layer in layers.items()})
    return twin


def _is_nested(item: object, outer: Any) -> bool:
    return isinstance(item, type) and item.__qualname__.startswith(f"{outer.__qualname__}.")
