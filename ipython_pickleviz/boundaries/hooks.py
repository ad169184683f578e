"""Install every library's hooks while a watcher is open."""

from __future__ import annotations

import threading

from ipython_pickleviz.boundaries.core.libraries import libraries
from ipython_pickleviz.boundaries.core.patching import Installer, Patches
from ipython_pickleviz.boundaries.core.watcher import Watcher, watchers

_installed: list[Patches] = []
_lock = threading.RLock()


def open_watcher(watcher: Watcher) -> None:
    with _lock:
        watchers.append(watcher)
        if not _installed:
            installers: dict[str, list[Installer]] = {}
            for library in libraries():
                for module, installer in library.hooks.items():
                    installers.setdefault(module, []).append(installer)
            _installed.append(Patches(installers, _fault, _replaced))
            _installed[0].start()


def close_watcher(watcher: Watcher) -> None:
    with _lock:
        watchers[:] = [other for other in watchers if other is not watcher]
        if not watchers and _installed:
            _installed.pop().stop()


def _replaced(method: str) -> None:
    for watcher in watchers:
        watcher.note("", f"your code has replaced `{method}`, so its calls are not checked")


def _fault(module: str, error: Exception) -> None:
    for watcher in watchers:
        watcher.fault(f"what `{module}` sends", error)
