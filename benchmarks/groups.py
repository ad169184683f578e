"""Every group of rows, by name."""

from __future__ import annotations

from benchmarks import cells, engine, inspector, peers, pools, programs, watching
from benchmarks.measuring import Row

_ENGINE = (engine.failing, engine.healthy, engine.first_calls, engine.buffers, engine.culprits, engine.scaling)
_CELLS = (cells.fingerprints, cells.epochs, watching.watching, cells.loading, cells.failures, cells.repairs)
_INSPECTOR = (inspector.inspecting, inspector.costs)
GROUPS = {
    group.__name__: group for group in (*_ENGINE, *_CELLS, *_INSPECTOR, programs.programs, pools.pools, peers.peers)
}


def run_group(name: str) -> list[Row]:
    return list(GROUPS[name]())
