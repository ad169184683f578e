"""Read ``[tool.picklecheck]`` from the nearest ``pyproject.toml`` that has it."""

from __future__ import annotations

import difflib
import sys
from pathlib import Path
from typing import Any

_KINDS = {"target": "a string", "ignore": "a list of strings", "strict": "true or false"}


def settings(*folders: Path) -> tuple[Path | None, dict[str, Any]]:
    """The file and its table. Raises ``ValueError`` if that makes no sense."""
    above = (parent for folder in folders for parent in (folder.absolute(), *folder.absolute().parents))
    for file in (parent / "pyproject.toml" for parent in dict.fromkeys(above)):
        try:
            if file.is_file() and (table := _table(file.read_bytes())) is not None:
                return file, _checked(table)
        except (OSError, ValueError) as error:
            raise ValueError(f"{file}: {error}") from None
    return None, {}


def _table(data: bytes) -> object:
    if b"picklecheck" not in data:  # then its mistakes are not our business
        return None
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    tools = tomllib.loads(data.decode("utf-8-sig")).get("tool")
    return tools.get("picklecheck") if isinstance(tools, dict) else None


def _checked(table: object) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError("`tool.picklecheck` must be a table")
    for key, value in table.items():
        if key not in _KINDS:
            [close] = difflib.get_close_matches(key, _KINDS, n=1, cutoff=0)
            raise ValueError(f"unknown key {key!r} in [tool.picklecheck]. Did you mean {close!r}?")
        if not _is_of_its_kind(key, value):
            raise ValueError(f"{key!r} in [tool.picklecheck] must be {_KINDS[key]}, not {value!r}")
    return table


def _is_of_its_kind(key: str, value: object) -> bool:
    if key == "ignore":
        return isinstance(value, list) and all(isinstance(rule, str) for rule in value)
    return isinstance(value, bool if key == "strict" else str)
