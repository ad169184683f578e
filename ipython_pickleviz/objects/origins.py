"""Where classes, functions and modules come from."""

from __future__ import annotations

import linecache
import os
import re
import sys
import sysconfig
import types
from functools import lru_cache
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.report.facts import Definition, Origin, Place

MAIN_NAMES = ("__main__", "__mp_main__")
USER_ORIGINS = ("notebook", "script", "user")


def _spellings(path: str) -> set[str]:
    """Homebrew reaches Python through a symlink, and Windows has both ``Lib`` and ``lib``."""
    return {os.path.normcase(path), *([os.path.normcase(os.path.realpath(path))] if os.path.isabs(path) else [])}


def _folders(*folders: str) -> tuple[str, ...]:
    return tuple(os.path.join(spelling, "") for folder in folders for spelling in _spellings(folder))


_PACKAGE = _folders(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_STDLIB = ("<frozen ", *_folders(sysconfig.get_path("stdlib"), os.path.join(sys.base_exec_prefix, "DLLs")))


@lru_cache(maxsize=4096)
def file_origin(file: str) -> Origin:
    """``installed``, ``stdlib`` or, for anything else, ``user``."""
    if _is_installed(os.path.normcase(file)):  # as most are, whose links then need not be followed
        return "installed"
    names = _spellings(file)
    if any(map(_is_installed, names)):
        return "installed"
    return "stdlib" if any(name.startswith(_STDLIB) for name in names) else "user"


def _is_installed(name: str) -> bool:
    return name.startswith(_PACKAGE) or not {"site-packages", "dist-packages"}.isdisjoint(name.split(os.sep))


def module_file(name: str) -> str:
    file = reflect.instance_dict(sys.modules.get(name)).get("__file__")
    return file if type(file) is str else ""


def module_origin(name: str) -> Origin:
    if name in MAIN_NAMES:
        return "script" if module_file(name) else "notebook"
    package = name.partition(".")[0]
    if file := module_file(name) or module_file(package):
        return file_origin(file)
    if package in sys.stdlib_module_names:
        return "stdlib"
    # An extension type may name a module that does not exist; a module made at run time does exist.
    return "user" if package in sys.modules else "installed"


def definition_of(obj: Any, *, aliases: bool = False) -> Definition:
    """Of a class, function, method or module itself; else of the object's class."""
    if type(obj) is types.MethodType and type(obj.__func__) is types.FunctionType:
        obj = obj.__func__
    place: Place | None
    if type(obj) is types.FunctionType:
        module, qualname = reflect.text(obj.__module__), reflect.text(obj.__qualname__)
        place = _code_place(obj.__code__)
    elif reflect.is_a(obj, types.ModuleType):
        module = qualname = reflect.module_name(obj)
        place = Place(file) if (file := module_file(module)) else None
    else:
        obj = obj if reflect.is_a(obj, type) else type(obj)
        module, qualname = reflect.class_module(obj), reflect.class_qualname(obj)
        place = _class_place(obj, module, qualname)
    names = _aliases(obj, module, qualname) if aliases else ()
    return Definition(module, qualname, module_origin(module), place, names)


def is_users(obj: object) -> bool:
    """Whether the object, or its class, is defined in the user's notebook, script or modules."""
    return definition_of(obj).origin in USER_ORIGINS


def functions_of(cls: type) -> list[types.FunctionType]:
    """The functions in a class's own body, unwrapped from ``staticmethod``, ``classmethod`` and ``property``."""
    found = []
    for member in list(reflect.class_dict(cls).values()):
        if type(member) is staticmethod or type(member) is classmethod:
            member = member.__func__
        elif type(member) is property:
            member = member.fget
        if type(member) is types.FunctionType:
            found.append(member)
    return found


def _code_place(code: types.CodeType) -> Place:
    if code.co_name == "<lambda>" and sys.version_info >= (3, 11):
        for line, _, start, end in code.co_positions():
            if line and (start or end):
                return Place(code.co_filename, line, start)
    return Place(code.co_filename, code.co_firstlineno)


def _class_place(cls: type, module: str, qualname: str) -> Place | None:
    for function in functions_of(cls):
        code = function.__code__
        written_here = function.__globals__.get("__name__") == module and not code.co_filename.startswith("<string")
        if written_here and function.__qualname__.startswith(qualname + "."):
            return Place(code.co_filename, _class_line(code, qualname))
    line = reflect.class_dict(cls).get("__firstlineno__")
    return Place(file, line if type(line) is int else 0) if (file := module_file(module)) else None


def _class_line(method: types.CodeType, qualname: str) -> int:
    """The ``class`` statement above a method or, where the source is not at hand, the method's own line."""
    heading = re.compile(rf"\s*class {re.escape(qualname.rpartition('.')[2])}\b")
    above = linecache.getlines(method.co_filename)[: method.co_firstlineno]
    return next((at for at in range(len(above), 0, -1) if heading.match(above[at - 1])), method.co_firstlineno)


def _aliases(obj: object, module: str, qualname: str) -> tuple[str, ...]:
    owners = list(sys.modules) if reflect.is_a(obj, type) else [module]
    found = []
    for owner in owners:
        namespace = reflect.instance_dict(sys.modules.get(owner))
        if owner != "__mp_main__" and id(obj) in map(id, list(namespace.values())):
            names = [name for name, value in list(namespace.items()) if value is obj and type(name) is str]
            found += [f"{owner}:{name}" for name in names if (owner, name) != (module, qualname)]
    return tuple(found[:20])
