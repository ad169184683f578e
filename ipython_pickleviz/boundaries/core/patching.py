"""Replace methods for a while, also in modules that have yet to be imported."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

from ipython_pickleviz.objects import origins, reflect

Hook = Callable[..., Any]
"""Is given the original function, and then the call's own arguments."""
Installer = Callable[[ModuleType, "Patches"], None]
_INHERITED = object()
_PASSED_OVER = " (as importlib._bootstrap)"
_retired: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()
"""Our wrappers that someone had patched over when we stopped, and may put back. Each with what it had replaced."""


class Patches:
    """A set of replaced methods that can all be put back."""

    def __init__(
        self,
        installers: Mapping[str, Sequence[Installer]],
        on_fault: Callable[[str, Exception], None],
        on_replaced: Callable[[str], None] = lambda _: None,
    ) -> None:
        """``on_replaced`` is told the name of a method that is left alone, since the program has replaced it."""
        self._waiting = dict(installers)
        self._on_fault, self._on_replaced = on_fault, on_replaced
        self._applied: list[tuple[Any, str, object, object]] = []
        self._finder = _Finder(self._waiting, self._install)
        self.live = False

    def start(self) -> None:
        self.live = True
        for name in list(self._waiting):
            if sys.modules.get(name) is not None:
                self._install(sys.modules[name], name)
        sys.meta_path.insert(0, self._finder)

    def stop(self) -> None:
        self.live = False
        if self._finder in sys.meta_path:
            sys.meta_path.remove(self._finder)
        while self._applied:
            owner, name, before, ours = self._applied.pop()
            if vars(owner).get(name) is ours:
                _put_back(owner, name, before)
            elif type(ours) is FunctionType:  # From now on it only passes calls through.
                _retired[ours] = before

    def wrap(self, owner: Any, name: str, hook: Hook) -> None:
        """Send calls of ``owner.name`` through ``hook``. Raises ``AttributeError`` if the library lacks it."""
        while type(found := vars(owner).get(name)) is FunctionType and found in _retired:
            _put_back(owner, name, _retired[found])
        original, before = getattr(owner, name), vars(owner).get(name, _INHERITED)
        if _is_mock(owner) or _is_mock(original) or (origins.is_users(original) and not origins.is_users(owner)):
            self._on_replaced(f"{getattr(owner, '__name__', 'a mock')}.{name}")
            return

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return hook(original, *args, **kwargs) if self.live else original(*args, **kwargs)

        for function in (hook, patched):
            _pass_warnings_on(function)
        ours = staticmethod(patched) if isinstance(before, staticmethod) else patched
        setattr(owner, name, ours)
        self._applied.append((owner, name, before, ours))

    def _install(self, module: ModuleType, name: str) -> None:
        for installer in self._waiting.pop(name, ()) if self.live else ():
            try:
                installer(module, self)
            except Exception as error:
                self._on_fault(name, error)


def _put_back(owner: Any, name: str, before: object) -> None:
    if before is _INHERITED:
        delattr(owner, name)
    else:
        setattr(owner, name, before)


def _is_mock(obj: object) -> bool:
    """With ``autospec``, a mock is a function that holds the mock proper."""
    inner = vars(obj).get("mock") if type(obj) is FunctionType else obj
    return any(name.endswith("mock.NonCallableMock") for name in reflect.lineage(type(inner)))


def _pass_warnings_on(function: Any) -> None:
    """``stacklevel`` passes over the frames of files that are named so, and over no others."""
    code = getattr(function, "__code__", None)
    if code is not None and not code.co_filename.endswith(_PASSED_OVER):
        function.__code__ = code.replace(co_filename=code.co_filename + _PASSED_OVER)


class _Finder:
    """Finds no module of its own; it arranges to hear when one of the awaited ones has been run."""

    def __init__(self, awaited: Mapping[str, object], loaded: Callable[[ModuleType, str], None]) -> None:
        self._awaited, self._loaded = awaited, loaded
        self._asking: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._awaited or name in self._asking:
            return None
        self._asking.add(name)
        try:
            finders = (finder for finder in list(sys.meta_path) if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._asking.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec, self._loaded)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a loader only until the module runs."""

    def __init__(self, spec: ModuleSpec, loaded: Callable[[ModuleType, str], None]) -> None:
        self._spec, self._real, self._loaded = spec, spec.loader, loaded

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        __tracebackhide__ = True
        assert self._real is not None
        self._spec.loader = module.__loader__ = self._real
        self._real.exec_module(module)
        self._loaded(module, self._spec.name)
