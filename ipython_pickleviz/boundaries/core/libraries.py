"""One record a library, and the list of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from types import FrameType
from typing import Any

from ipython_pickleviz import plugins
from ipython_pickleviz.boundaries.core.naming import Scope
from ipython_pickleviz.boundaries.core.patching import Installer
from ipython_pickleviz.boundaries.core.tracebacks import Frames
from ipython_pickleviz.boundaries.core.watcher import Options, Plan, Watcher
from ipython_pickleviz.report.facts import Site
from ipython_pickleviz.trial.arguments import Argument

_OWN = (
    "torch.dataloader",
    "datasets.calls",
    "datasets.builders",
    "joblib",
    "lightning",
    "clusters.dask",
    "clusters.spark",
    "clusters.ray",
    "multiprocessing.dill_pools",
    "multiprocessing.processes",
    "multiprocessing.pools",
)
"""Modules of `boundaries`. One that is built on another stands before it, and explains a traceback first."""


@dataclass(frozen=True)
class Library:
    """All that a check knows of a library that sends objects away."""

    hooks: Mapping[str, Installer]
    """For a module's name, what wraps its methods. It runs once the user has imported that module."""
    targets: Mapping[str, Callable[[Site, Sequence[Argument], Scope, Options], Plan]] = field(default_factory=dict)
    """What ``--target`` can name, each with the way to judge objects as if they went there."""
    at_frame: Callable[[FrameType, BaseException, Watcher], list[Plan]] = lambda *_: []
    """Recovers a call of its own from one frame of a traceback."""
    in_traceback: Callable[[Frames, Watcher], list[Plan]] = lambda *_: []
    """The same from all the frames, where no library could from one."""
    explain_stop: Callable[[BaseException, Frames, Watcher], None] = lambda *_: None
    """Reports what an error of an earlier cell still shows of a worker that has died or raised."""
    signs: tuple[str, ...] = ()
    """Words of its errors that mean a failure to send, and do not mention pickling."""
    owns: Callable[[Any], bool] = lambda _: False
    """Whether a process or a pool is part of its workings, and so is judged at the library's own call."""


@cache
def libraries() -> list[Library]:
    own = (f"ipython_pickleviz.boundaries.{name}" for name in _OWN)
    return plugins.gather(Library, own, "ipython_pickleviz.libraries")


def is_owned(worker: object) -> bool:
    return any(library.owns(worker) for library in libraries())
