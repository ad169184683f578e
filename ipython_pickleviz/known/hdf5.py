"""h5py's files, and the groups and datasets in them."""

from __future__ import annotations

import ast
from dataclasses import replace
from itertools import islice
from typing import Any

from ipython_pickleviz.known.record import HANDLE, REOPENED, KnownType, StandIn, full_path
from ipython_pickleviz.objects import reflect


def _is_locked(call: ast.Call) -> str:
    modes = [*call.args[1:2], *(item.value for item in call.keywords if item.arg == "mode")]
    writes = any(getattr(mode, "value", "") in ("w", "w-", "x", "a", "r+") for mode in modes)
    opens = ast.unparse(call.func).rpartition(".")[2] == "File"
    if opens and writes:
        return 'HDF5 locks a file that is open for writing; close it, and open it with mode "r"'
    return ""


def _is_open(part: Any, isolated: bool) -> bool:
    return not isolated or bool(reflect.instance_dict(part).get("_id"))


_PART = StandIn("($.file.filename, $.name)", '<h5py>.File($[0], "r")[$[1]]', note=REOPENED)
ANY = KnownType(("h5py._hl.base.HLObject",), HANDLE, refuses=_is_locked, shared=_is_open)
GROUP = replace(
    ANY,
    names=("h5py._hl.group.Group",),
    stand_in=replace(_PART, cls="<h5py>.Group"),
    contents=lambda group: list(islice(group, 200)),
)
FILE = replace(
    GROUP,
    names=("h5py._hl.files.File",),
    stand_in=StandIn("$.filename", '<h5py>.File($, "r")', "<h5py>.File", REOPENED),
    opened_by=("h5py.File",),
    path=lambda file: full_path(file.id.get_vfd_handle(), file.filename),
)
DATASET = replace(
    ANY,
    names=("h5py._hl.dataset.Dataset",),
    stand_in=replace(_PART, cls="<h5py>.Dataset"),
    plain=("", "[()]", "an array, which is read at once"),
    contents=lambda rows: rows[()] if rows.nbytes < 256 << 20 else rows[:200],
)
