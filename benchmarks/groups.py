"""Every group of rows, by name."""

from __future__ import annotations

from itertools import islice

from benchmarks import cells, engine, inspector, peers, pools, programs, watching
from benchmarks.measuring import Row

_ENGINE = (engine.failing, engine.healthy, engine.first_calls, engine.buffers, engine.culprits, engine.scaling)
_CELLS = (cells.fingerprints, cells.epochs, watching.watching, cells.loading, cells.failures, cells.repairs)
_INSPECTOR = (inspector.inspecting, inspector.costs)
GROUPS = {
    group.__name__: group for group in (*_ENGINE, *_CELLS, *_INSPECTOR, programs.programs, pools.pools, peers.peers)
}
ON_THE_PAGE = {
    "failing": 1,
    "healthy": 1,
    "buffers": 1,
    "first_calls": 1,
    "watching": 2,
    "pools": 1,
    "inspecting": 1,
    "repairs": 1,
}
"""How many of a group's first rows stand in docs/speed.md."""


def run_group(name: str) -> list[Row]:
    return list(GROUPS[name]())


def rows_for_the_page(name: str) -> list[Row]:
    """A group measures a row only when it is asked for it, so the later ones cost no time."""
    return list(islice(GROUPS[name](), ON_THE_PAGE[name]))
