"""Which files and imported modules are the user's own."""

from __future__ import annotations

import os
import sys
import sysconfig
import types
from functools import cache, lru_cache
from pathlib import Path


def is_users(path: str) -> bool:
    """Whether a file is the user's own, and not part of Python or of an installed package."""
    return _is_users(os.path.abspath(path))


@lru_cache(maxsize=4096)
def _is_users(path: str) -> bool:
    real = Path(path).resolve()
    if real.suffix != ".py" or {"site-packages", "dist-packages"} & set(real.parts):
        return False
    return not any(map(real.is_relative_to, _not_users()))


@cache
def _not_users() -> tuple[Path, Path]:
    return Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[2]


def module_file(name: str) -> str:
    """Return the file of a module that is already imported."""
    module = sys.modules.get(name)
    if not issubclass(type(module), types.ModuleType):
        return ""
    file = object.__getattribute__(module, "__dict__").get("__file__")
    return file if type(file) is str else ""


def users_modules() -> dict[str, str]:
    """Return the name of each of the user's imported modules, by its file."""
    files = ((name, module_file(name)) for name in list(sys.modules) if name not in ("__main__", "__mp_main__"))
    others = tuple(os.path.join(folder, "") for folder in (sysconfig.get_path("stdlib"), *_not_users()))
    own = ((name, file) for name, file in files if "site-packages" not in file and not file.startswith(others))
    return {os.path.realpath(file): name for name, file in own if file and is_users(file)}
