"""How a loader's messages are made up. Workers import this module."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    """How a loader's messages are made up."""

    indexed: bool
    batched: bool
    columns: bool
    """True if the default ``collate_fn`` turns a batch of items into columns."""
    stateful: bool
