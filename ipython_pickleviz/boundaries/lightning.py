"""Lightning's default ``ddp`` strategy, which runs the program again for each further rank, and its epochs."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from ipython_pickleviz.boundaries.core.libraries import Library
from ipython_pickleviz.boundaries.core.patching import Patches
from ipython_pickleviz.boundaries.core.watcher import active, active_shortening

_PACKAGES = ("lightning.fabric", "lightning.pytorch", "lightning_fabric", "pytorch_lightning")


def _on_command(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """With Hydra, a folder comes with the command."""
    result = original(*args, **kwargs)
    if (watcher := active()) is not None:
        with watcher.contained("Lightning's ranks"):
            if isinstance(result, tuple):
                return watcher.listener.command_for_rank(list(result[0])), *result[1:]
            return watcher.listener.command_for_rank(list(result))
    return result


def _on_observer(original: Callable[..., None], observer: Any, *args: Any, **kwargs: Any) -> None:
    """Once a rank has failed, this thread kills the first one, whose report must be out by then."""
    original(observer, *args, **kwargs)
    if (watcher := active()) is None:
        return
    kill = observer._terminate_all

    def report_and_kill() -> None:
        try:
            watcher.listener.show_report_now()
        finally:
            kill()

    observer._terminate_all = report_and_kill


def _on_validation_due(original: Callable[..., bool], loop: Any, *args: Any, **kwargs: Any) -> bool:
    """Lightning validates after the batch that ``len(loader)`` says is the last, which ``--batches`` never gives."""
    shortening = active_shortening()
    if shortening is not None and loop.batch_idx + 1 == shortening.batches and loop.trainer.enable_validation:
        return True
    return original(loop, *args, **kwargs)


def _install_loop(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module._TrainingEpochLoop, "_should_check_val_fx", _on_validation_due)


def _install(module: ModuleType, patches: Patches) -> None:
    for name in ("_basic_subprocess_cmd", "_hydra_subprocess_cmd"):
        patches.wrap(module, name, _on_command)
    if hasattr(module, "_ChildProcessObserver"):
        patches.wrap(module._ChildProcessObserver, "__init__", _on_observer)


LIBRARY = Library(
    hooks={
        **{f"{package}.strategies.launchers.subprocess_script": _install for package in _PACKAGES},
        **{
            f"{package}.loops.training_epoch_loop": _install_loop
            for package in ("lightning.pytorch", "pytorch_lightning")
        },
    }
)
