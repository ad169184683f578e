"""Words for titles, notes and new names."""

from __future__ import annotations

import re
from collections.abc import Iterable


def listed(names: Iterable[str]) -> str:
    """Return names as code, joined with commas and "and"."""
    *first, last = [f"`{name}`" for name in dict.fromkeys(names)]
    return f"{', '.join(first)} and {last}" if first else last


def snake(name: str) -> str:
    """Return a name in lower case with underscores, fit to be part of an identifier."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)
    return re.sub(r"\W+", "_", spaced).strip("_").lower()
