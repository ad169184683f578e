"""Write the files of a repair, all or none, and take them back."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from ipython_pickleviz.objects.origins import module_file
from ipython_pickleviz.repair.syntax.modules import decode, users_modules
from ipython_pickleviz.report.errors import RepairConflictError
from ipython_pickleviz.report.model import FileEdit


class Written(TypedDict):
    """One file that was written."""

    path: str
    before: str | None
    """Its earlier bytes in Base64; ``None`` if it is new."""
    after: str
    """SHA-256 of what was written."""


class Receipt(TypedDict):
    """What `undo_files` needs. It is plain JSON, and holds the files' earlier contents."""

    root: str
    files: list[Written]


def sha256(data: bytes) -> str:
    """Return the digest by which a file's contents are recognised."""
    return hashlib.sha256(data).hexdigest()


def planned(edits: Sequence[FileEdit], root: Path) -> dict[Path, tuple[bytes | None, bytes]]:
    """Return the bytes of each file before and after the edits, or raise `RepairConflictError`."""
    changes: dict[Path, tuple[bytes | None, bytes]] = {}
    for edit in edits:
        path = _target(root, edit.path)
        before = _read(path)
        if path in changes:
            raise RepairConflictError(f"the repair edits {edit.path} twice")
        if edit.base is None and before is not None:
            if before == _patched(edit, b""):
                continue
            raise RepairConflictError(f"{edit.path} already exists; run the check again to get another name")
        if edit.base is not None and (before is None or sha256(before) != edit.base):
            raise RepairConflictError(f"{edit.path} has changed since the check; run the check again")
        changes[path] = before, _patched(edit, before or b"")
    return changes


def apply_files(edits: Sequence[FileEdit], root: Path) -> Receipt:
    """Write every edit, or raise `RepairConflictError` and write none."""
    changes, names = planned(edits, root), {_target(root, edit.path): edit.path for edit in edits}
    _commit(changes)
    written: list[Written] = []
    for path, (before, after) in changes.items():
        saved = None if before is None else base64.b64encode(before).decode()
        written.append({"path": names[path], "before": saved, "after": sha256(after)})
    return {"root": str(root), "files": written}


def replace_files(changes: Mapping[Path, tuple[bytes | None, bytes | None]]) -> None:
    """Write files of any kind, all or none, if each still holds its earlier bytes."""
    for path, (before, _) in changes.items():
        if _read(path) != before:
            raise RepairConflictError(f"{path.name} has changed since the check; run the check again")
    _commit(changes)


def undo_files(receipt: Receipt) -> None:
    """Restore every file, or raise `RepairConflictError` and restore none."""
    changes: dict[Path, tuple[bytes | None, bytes | None]] = {}
    for item in receipt["files"]:
        path = _target(Path(receipt["root"]), item["path"])
        now = _read(path)
        before = None if item["before"] is None else base64.b64decode(item["before"])
        if now == before:
            continue
        if now is None or sha256(now) != item["after"]:
            raise RepairConflictError(f"{item['path']} has changed since the repair, so it was left as it is")
        changes[path] = now, before
    _commit(changes)


def without_used_files(receipt: Receipt, notebook: str, others: Iterable[str] = ()) -> Receipt:
    """Leave out the new files that another notebook or file imports, or the code in ``others``."""
    root = Path(receipt["root"])
    own = {notebook, *(item["path"] for item in receipt["files"])}
    texts = [text.encode(errors="replace") for text in others]
    for path in (*root.glob("*.ipynb"), *root.glob("*.py")):
        with contextlib.suppress(OSError):
            texts += [] if path.name in own else [path.read_bytes()]

    def is_used(item: Written) -> bool:
        pattern = rb"(from|import) %b\b" % re.escape(Path(item["path"]).stem.encode())
        return item["before"] is None and any(re.search(pattern, text) for text in texts)

    return {"root": receipt["root"], "files": [item for item in receipt["files"] if not is_used(item)]}


def reload_modules(names: Iterable[str]) -> None:
    """Reload, in order, those of the modules that are imported. Forget one whose file has gone."""
    importlib.invalidate_caches()
    for name in names:
        module = sys.modules.get(name)
        if module is None or name == "__main__":
            continue
        file = vars(module).get("__file__")
        if file and not os.path.exists(file):
            del sys.modules[name]
        else:
            importlib.reload(module)


def _target(root: Path, relative: str) -> Path:
    is_near = Path(relative).drive.lower() in ("", root.resolve().drive.lower())
    if not relative.lower().endswith(".py") or (Path(relative).anchor and is_near):
        raise RepairConflictError(f"{relative} is not the relative path of a Python file")
    path = (root / relative).resolve()
    if {"site-packages", "dist-packages"} & set(path.parts):
        raise RepairConflictError(f"{relative} belongs to an installed package")
    if not path.is_relative_to(root.resolve()) and not path.exists():
        raise RepairConflictError(f"{relative} would be a new file outside {root}")
    return path


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise RepairConflictError(f"cannot read {path.name}: {error.strerror}") from error


def _patched(edit: FileEdit, data: bytes) -> bytes:
    text, encoding = decode(data)
    lines = text.splitlines(keepends=True)
    limit = len(lines)
    for hunk in sorted(edit.hunks, key=lambda hunk: hunk.start, reverse=True):
        if not 0 <= hunk.start <= hunk.end <= limit:
            raise RepairConflictError(f"the changes to {edit.path} do not fit the file")
        lines[hunk.start : hunk.end] = [hunk.text]
        limit = hunk.start
    try:
        return "".join(lines).encode(encoding)
    except UnicodeEncodeError as error:
        raise RepairConflictError(f"{edit.path} is in {encoding}, which cannot hold the new text") from error


def _commit(changes: Mapping[Path, tuple[bytes | None, bytes | None]]) -> None:
    begun: list[Path] = []
    try:
        for path, (_, after) in changes.items():
            begun.append(path)
            _put(path, after)
    except BaseException as error:
        for path in reversed(begun):
            if _read(path) != changes[path][0]:
                _put(path, changes[path][0])
        if isinstance(error, OSError):
            raise RepairConflictError(f"no file was changed, because one could not be written: {error}") from error
        raise
    importlib.invalidate_caches()


def _put(path: Path, data: bytes | None) -> None:
    """Write in place, which keeps a file's owner, mode and links. Nothing is cut off before the new text is whole."""
    if data is None:
        path.unlink(missing_ok=True)
    else:
        with path.open("r+b" if path.exists() else "xb") as stream:
            stream.write(data)
            stream.truncate()
            os.fsync(stream.fileno())
    # Bytecode is trusted by size and whole seconds, so a quick edit could go unnoticed.
    for name in {str(path), *(module_file(name) for file, name in users_modules().items() if file == str(path))}:
        with contextlib.suppress(OSError, NotImplementedError):
            os.unlink(importlib.util.cache_from_source(name))
