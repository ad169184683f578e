"""Watch the set-up, the call and the teardown of each test."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.render.steps import IN_PYTEST
from ipython_pickleviz.render.text import to_text
from ipython_pickleviz.report.facts import Trial
from ipython_pickleviz.report.legible import legible
from ipython_pickleviz.report.observations import Stop
from ipython_pickleviz.rules.registry import RULES
from ipython_pickleviz.session.options import Settings
from ipython_pickleviz.session.public import Report
from ipython_pickleviz.session.run import Run

_Wrapper = Generator[None, Any, None]
_REPORT = pytest.StashKey[tuple[Report, str]]()
"""With the reason to fail the test although it passes, if there is one."""
_RUN = pytest.StashKey[Run]()
"""While the test runs. A report that is made meanwhile is that of a subtest."""
_SUBTEST_FAILED = pytest.StashKey[bool]()


def _fails_only_there(trial: Trial) -> bool:
    """A pool pickles its tasks under fork too, so a test that passes has expected that error."""
    here_too = trial.site.does.pickles_in_thread
    failing = (it for it in trial.outcome.culprits if trial.is_error(it) and (it.stage == "load" or not here_too))
    return any(failing) or any(item.limit for item in trial.outcome.unchecked)


def _has_unexpected_warning(report: Report) -> bool:
    """If a worker has stopped and the test passes, then the test has expected that error."""
    for finding in report.findings:
        observes = RULES[finding.rule].observes
        is_expected = observes is not None and issubclass(observes, Stop)
        if finding.severity == "warning" and not finding.elsewhere and not is_expected:
            return True
    return False


def _text_of(report: Report) -> str:
    return legible(to_text(report._data, steps=IN_PYTEST))


def _explain_subtest(run: Run, error: BaseException, result: pytest.TestReport) -> None:
    run.account_for(error)
    if run.explained and hasattr(result.longrepr, "addsection"):
        result.longrepr.addsection("picklecheck", _text_of(run.report()))  # type: ignore[union-attr]


class Watching:
    """No call is stopped, unless it would hang: a test may be waiting for the real error."""

    def __init__(self, target: str | None, root: Path, *, strict: bool, verbose: bool) -> None:
        self._settings = Settings(target, keep_going=True, strict=strict, verbose=verbose).within(root, Path.cwd())

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> _Wrapper:
        module = reflect.instance_dict(getattr(item, "module", None))
        run = Run(self._settings, lambda: {**module, **(getattr(item, "funcargs", None) or {})})
        run.start()
        item.stash[_RUN] = run
        outcome = yield
        del item.stash[_RUN]
        of_unittest = [each.value for each in getattr(item, "_excinfo", None) or ()]
        run.finish(outcome.excinfo[1] if outcome.excinfo else next(iter(of_unittest), None))
        has_failed = item.stash.get(_SUBTEST_FAILED, False)
        item.stash[_SUBTEST_FAILED] = False
        if run.has_trouble_here():
            item.stash[_REPORT] = run.report(), "" if has_failed else self._objection(run)

    def _objection(self, run: Run) -> str:
        target = self._settings.target
        if target and any(map(_fails_only_there, run.watcher.trials)):
            return f"It passes here, but not under {target}."
        if self._settings.strict and _has_unexpected_warning(run.report()):
            return "It passes, but picklecheck is strict and has a warning."
        return ""

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> _Wrapper:
        result = (yield).get_result()
        if _RUN in item.stash and result.failed and call.excinfo is not None:
            item.stash[_SUBTEST_FAILED] = True
            _explain_subtest(item.stash[_RUN], call.excinfo.value, result)
        if _REPORT not in item.stash:
            return
        report, objection = item.stash[_REPORT]
        del item.stash[_REPORT]
        text = _text_of(report)
        if result.failed and hasattr(result.longrepr, "addsection"):
            result.longrepr.addsection("picklecheck", text)
        elif result.passed and objection and not hasattr(result, "wasxfail"):
            result.outcome = "failed"
            result.longrepr = f"{objection}\n\n{text}"
        else:
            result.sections.append(("picklecheck", text))
