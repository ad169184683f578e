"""What a cell is called."""

from __future__ import annotations

_NUMBERED = "cell "


def numbered(position: int) -> str:
    """The id under which the command runs a notebook's cell. No front end's id has a space."""
    return f"{_NUMBERED}{position}"


def cell_name(key: str, count: int | None, default: str) -> str:
    return key if key.startswith(_NUMBERED) else default if count is None else f"In [{count}]"
