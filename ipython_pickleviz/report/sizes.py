"""Write a number of bytes for a reader."""

from __future__ import annotations


def size_text(size: int, *, estimated: bool = False) -> str:
    """Bytes in decimal units."""
    value, unit = float(size), "B"
    for larger in ("kB", "MB", "GB", "TB"):
        if value < 999.5:
            break
        value, unit = value / 1000, larger
    digits = 1 if unit != "B" and value < 99.95 else 0
    return f"{'~' if estimated else ''}{value:.{digits}f} {unit}"
