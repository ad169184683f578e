"""The Python entry points."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any, TextIO

from ipython_pickleviz.boundaries.core.naming import variables_of
from ipython_pickleviz.notebook.shell import running_shell
from ipython_pickleviz.render.steps import IN_PYTHON, NextSteps
from ipython_pickleviz.render.words import below_quiet_line, is_quiet, printable
from ipython_pickleviz.report.errors import PickleCheckError
from ipython_pickleviz.report.legible import legible
from ipython_pickleviz.report.model import Finding
from ipython_pickleviz.session.inspection import check_object
from ipython_pickleviz.session.options import Settings
from ipython_pickleviz.session.public import Report, summary
from ipython_pickleviz.session.run import Run

__all__ = ["Report", "Watch", "assert_picklable", "check", "watch"]


def check(
    obj: object,
    target: str | None = None,
    timeout: float = 30,
    *,
    sample: int = 0,
    baseline: str | Path | None = None,
    compare: int | bool = 0,
    ignore: Iterable[str] = (),
) -> Report:
    """Find everything in ``obj`` that would not get to ``target``. Never raises for a bad object.

    ``target`` is ``spawn``, ``forkserver``, ``fork``, ``datasets``, ``pickle``, ``dill``, ``cloudpickle``,
    ``dask``, ``spark`` or ``ray``. ``ignore`` names rules whose findings are silenced. With no
    target, a DataLoader is judged by its own settings, and any other object by ``spawn``. ``sample`` fetches so many
    items of a dataset or DataLoader to try their way back. ``baseline`` is a file for comparing fingerprints between
    runs. ``compare`` fetches so many items, or with ``True`` 16, in a real worker and here, and compares them.
    """
    return _check(obj, Settings(target, False, timeout, sample, baseline, compare, _rules(ignore)), sys._getframe(1))


def _rules(ignore: Iterable[str]) -> tuple[str, ...]:
    return (ignore,) if isinstance(ignore, str) else tuple(map(str, ignore))


def assert_picklable(
    obj: object,
    target: str | None = None,
    timeout: float = 30,
    *,
    sample: int = 0,
    compare: int | bool = 0,
    ignore: Iterable[str] = (),
) -> Report:
    """Like ``check``, but raise ``PickleCheckError``, with the whole report as text, unless the report is ``ok``."""
    __tracebackhide__ = True
    report = _check(obj, Settings(target, False, timeout, sample, None, compare, _rules(ignore)), sys._getframe(1))
    if not report.ok:
        raise PickleCheckError(f"{summary(report)}\n\n{report}", report)
    return report


def _check(obj: object, settings: Settings, caller: FrameType) -> Report:
    scope = [variables_of(caller)]
    try:
        run = Run(settings, lambda: scope[0])
        run.inspection = True
        check_object(obj, run.watcher)
        run.finish()
        return run.report()
    finally:
        scope.clear()  # the run is part of a cycle, and must not keep the caller's objects until it is collected


class Watch:
    """Checks every crossing inside a ``with`` block. Its report is complete once the block has ended."""

    def __init__(self, settings: Settings, *, quiet: bool) -> None:
        self._caller: FrameType | None = None
        self._quiet, self._used = quiet, False
        self._run = Run(settings, self._variables, self._show)
        self._run.quiet, self._run.speaks_of_batches = quiet, True

    def _variables(self) -> Mapping[str, object]:
        return {} if self._caller is None else variables_of(self._caller)

    def _show(self, report: Report) -> None:
        if not self._quiet:
            report.show() if running_shell() is not None else print_report(report)

    def __enter__(self) -> Watch:
        if self._used:
            raise RuntimeError("a watch can be entered only once; call watch() again")
        self._caller, self._used = sys._getframe(1), True
        self._run.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> bool:
        __tracebackhide__ = True
        try:
            stop = self._run.finish(error)
        finally:
            self._caller = None
        if self._run.has_trouble_here():
            self._run.present()
        if isinstance(error, PickleCheckError) and stop is not None:
            error.report = stop.report
        elif stop is not None:
            raise stop from error
        return self._run.has_ended_program(error)

    @property
    def report(self) -> Report:
        return self._run.report()

    @property
    def ok(self) -> bool:
        return self.report.ok

    @property
    def findings(self) -> list[Finding]:
        return self.report.findings

    def to_dict(self) -> dict[str, Any]:
        return self.report.to_dict()


def watch(
    target: str | None = None,
    timeout: float = 30,
    *,
    keep_going: bool = False,
    sample: int = 0,
    baseline: str | Path | None = None,
    quiet: bool = False,
    compare: int | bool = 0,
    ignore: Iterable[str] = (),
    batches: int | None = None,
) -> Watch:
    """What ``%%picklecheck`` does for a cell, for a ``with`` block.

    A call that is sure to fail raises ``PickleCheckError``, unless ``keep_going``. If anything is wrong, the report
    is printed to standard error, unless ``quiet``. ``batches`` ends each pass over a DataLoader after so many
    batches, and the block when a loader begins its third pass.
    """
    settings = Settings(target, keep_going, timeout, sample, baseline, compare, _rules(ignore), batches=batches)
    return Watch(settings, quiet=quiet)


def print_report(report: Report, stream: TextIO | None = None, steps: NextSteps = IN_PYTHON) -> None:
    """To standard error, in colour on a terminal. A stream that takes no text costs only this output."""
    from ipython_pickleviz.render.text import to_text

    stream, data = stream or sys.stderr, report._data
    with suppress(AttributeError, OSError, ValueError):
        is_terminal = getattr(stream, "isatty", bool)()
        color = bool(os.environ.get("FORCE_COLOR")) or (is_terminal and not os.environ.get("NO_COLOR"))
        text = legible(to_text(data, color=color, steps=steps))
        if is_quiet(data):  # in a notebook that line opens, and here it cannot
            text += "".join(f"\n{printable(line)}" for line in below_quiet_line(data))
        stream.write(legible(text, stream) + "\n")
        stream.flush()
