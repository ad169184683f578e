"""Reasons not to run a call's code once more. The source can only forbid a run, and never approves a result."""

from __future__ import annotations

import dis
import io
import mmap
import types
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from ipython_pickleviz.objects import bytecode, reflect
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
    }
)
_WRITING_MODES = ("w", "wb", "wt", "a", "ab", "at", "x", "xb", "w+", "a+", "r+")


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
    steps = (step for code in bytecode.nested_codes(function.__code__) for step in dis.get_instructions(code))
    for step, following in pairwise(steps):
        is_mode = step.opname == "LOAD_CONST" and type(step.argval) is str and step.argval in _WRITING_MODES
        if is_mode and ("CALL" in following.opname or following.opname in ("LOAD_CONST", "KW_NAMES")):
            return True
    return False


def names_in(function: types.FunctionType) -> Iterator[str]:
    return (name for code in bytecode.nested_codes(function.__code__) for name in code.co_names)
