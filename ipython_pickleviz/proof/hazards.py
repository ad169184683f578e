"""Reasons not to run a call's code once more. The source can only forbid a run, and never approves a result."""

from __future__ import annotations

import io
import mmap
import types
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from ipython_pickleviz.objects import bytecode, links, origins, reflect
from ipython_pickleviz.recording.items import is_instance_of, is_plain_tensor
from ipython_pickleviz.recording.reach import Reach
from ipython_pickleviz.recording.record import name_in

_PROCESS_MODULES = ("multiprocessing.", "multiprocess.")
_LIVE_ELSEWHERE = ("managers.", "queues.", "shared_memory.", "connection.", "synchronize.")
"""What is done to these reaches other processes, even from a throwaway copy. A lock is given back."""
_OUTLETS = (
    *("socket.socket", "requests.sessions.Session", "httpx.Client", "urllib3.poolmanager.PoolManager"),
    "loguru._logger.Logger",
)
_WRITERS = frozenset(
    {
        *("write", "writelines", "writerow", "writerows", "write_text", "write_bytes", "write_table", "imwrite"),
        *("save", "savez", "savefig", "save_file", "dump", "tofile", "to_csv", "to_parquet", "to_hdf", "to_pickle"),
        *("create_dataset", "commit", "executemany", "touch", "unlink", "rmtree"),
        *("to_feather", "to_orc", "to_sql", "SharedMemory", "ShareableList"),
    }
)
_WRITING_MODES = ("w", "wb", "wt", "a", "ab", "at", "x", "xb", "w+", "a+", "r+")
_COMPUTING_MODULES = frozenset(
    {
        *("builtins", "abc", "typing", "dataclasses", "enum", "copy", "collections", "itertools", "functools"),
        *("operator", "heapq", "bisect", "math", "cmath", "statistics", "decimal", "fractions", "numbers", "random"),
        *("re", "string", "textwrap", "unicodedata", "difflib", "json", "csv", "struct", "base64", "hashlib", "zlib"),
        *("gzip", "datetime", "time", "io", "pathlib", "os", "posix", "nt", "posixpath", "ntpath", "genericpath"),
        *("numpy", "pandas", "scipy", "sklearn", "PIL"),
    }
)
"""Apart from the writers above, these write only through Python's own calls, which the guard refuses."""
_CHANGE_THE_PROCESS = frozenset(
    {
        *("environ", "putenv", "chdir", "umask", "nice", "kill", "input", "exec", "eval", "__import__"),
        *("plot", "hist", "show", "startfile"),
        *("seterr", "getcontext", "setcontext", "options", "set_option", "set_printoptions", "field_size_limit"),
    }
)


def is_shared_memory(obj: Any) -> bool:
    """Whether it is an array or a tensor through which a process can write to a file, or to another's memory."""
    if is_instance_of(obj, "torch", "Tensor"):
        return is_plain_tensor(obj) and bool(obj.is_shared())
    if not is_instance_of(obj, "numpy", "ndarray") or not obj.flags.writeable:
        return False
    while is_instance_of(obj, "numpy", "ndarray") or type(obj) is memoryview:
        if reflect.instance_dict(obj).get("mode") == "c":  # It is copied on writing.
            return False
        obj = obj.obj if type(obj) is memoryview else obj.base
    return reflect.is_a(obj, mmap.mmap) or "_wrapper" in reflect.instance_dict(obj)


def side_effect(reach: Reach, *, in_copy: bool, is_confined: bool) -> str:
    """Name what a run could change for good. ``is_confined`` says that even C code cannot write to a file."""
    for route, reached in reach.found.items():
        if _reaches_other_processes(reached.obj) or (not in_copy and _reaches_out(reached.obj)):
            return f"running it once more could change `{name_in(route)}`, which other processes or files share"
    if not is_confined and (function := next(filter(_writes, reach.users_functions), None)):
        return f"`{function.__qualname__}` seems to write files, which must not be done twice"
    return ""


def more_than_computing(reach: Reach) -> str:
    """Name a library that may write past the guard, or a name through which the code may change its process."""
    used = [reached.obj for reached in reach.found.values()]
    classes, modules = set(map(type, used)), list[str]()
    for row in (link.target for obj in used[:] for link in links.items(obj, links.leading(1))):
        if reflect.is_data(row) and origins.is_users(row) and type(row) not in classes:
            return reflect.class_qualname(type(row))  # Only the rows of a short list have had their code read.
        used.append(row)
    for function in reach.users_functions:
        if names := _CHANGE_THE_PROCESS.intersection(names_in(function)):
            return min(names)
        used += [function.__globals__.get(name) for name in bytecode.global_names(function.__code__)]
        modules += bytecode.imported_names(function.__code__)
    modules += [module for obj in used for module in _modules_of(obj)]
    packages = (name.partition(".")[0] for name in modules if origins.module_origin(name) not in origins.USER_ORIGINS)
    return next((package for package in packages if package.lstrip("_") not in _COMPUTING_MODULES), "")


def _modules_of(obj: Any) -> list[str]:
    if reflect.is_a(obj, types.ModuleType):
        return [reflect.module_name(obj)]
    if reflect.is_a(obj, types.FunctionType, types.BuiltinFunctionType):
        owner = getattr(obj, "__self__", None)
        return [reflect.text(obj.__module__) or obj.__name__] if owner is None else _modules_of(owner)
    return [reflect.class_module(base) for base in reflect.mro(obj if reflect.is_a(obj, type) else type(obj))]


def _reaches_other_processes(obj: object) -> bool:
    names = (name.partition(".")[2] for name in reflect.lineage(type(obj)) if name.startswith(_PROCESS_MODULES))
    return any(name.startswith(_LIVE_ELSEWHERE) and not name.endswith("Lock") for name in names)


def _reaches_out(obj: Any) -> bool:
    names = reflect.lineage(type(obj))
    if reflect.is_a(obj, io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO):
        return not obj.closed and bool(obj.writable())
    is_shared_value = "_wrapper" in reflect.instance_dict(obj) or "sharedctypes" in names[0]
    return is_shared_value or any(name in _OUTLETS for name in names)


def _writes(function: types.FunctionType) -> bool:
    names = set(names_in(function))
    if not names.isdisjoint(("open", "File", "memmap")) and _passes_a_writing_mode(function):
        return True
    return names.isdisjoint(("BytesIO", "StringIO")) and not names.isdisjoint(_WRITERS)


def _passes_a_writing_mode(function: types.FunctionType) -> bool:
    """As an argument, and not as the key in ``file["x"]``."""
    for step, following in pairwise(bytecode.operations(function.__code__)):
        is_mode = step.opname == "LOAD_CONST" and type(step.argval) is str and step.argval in _WRITING_MODES
        if is_mode and ("CALL" in following.opname or following.opname in ("LOAD_CONST", "KW_NAMES")):
            return True
    return False


def names_in(function: types.FunctionType) -> Iterator[str]:
    return (name for code in bytecode.nested_codes(function.__code__) for name in code.co_names)
