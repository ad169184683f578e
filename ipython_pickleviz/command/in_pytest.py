"""Watch the set-up, the call and the teardown of each test."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.session.options import Settings
from ipython_pickleviz.session.public import Report
from ipython_pickleviz.session.run import Run

_Wrapper = Generator[None, Any, None]
_REPORT = pytest.StashKey[Report]()


class Watching:
    """No call is stopped, unless it would hang: a test may be waiting for the real error."""

    def __init__(self, target: str | None, root: Path) -> None:
        self._settings = Settings(target, keep_going=True).within(root, Path.cwd())

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> _Wrapper:
        yield from self._watch(item)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> _Wrapper:
        yield from self._watch(item)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> _Wrapper:
        yield from self._watch(item)

    def _watch(self, item: pytest.Item) -> _Wrapper:
        module = reflect.instance_dict(getattr(item, "module", None))
        run = Run(self._settings, lambda: {**module, **(getattr(item, "funcargs", None) or {})})
        run.start()
        outcome = yield
        run.finish(outcome.excinfo and outcome.excinfo[1])
        if run.troubled():
            item.stash[_REPORT] = run.report()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> _Wrapper:
        result = (yield).get_result()
        if (report := item.stash.get(_REPORT, None)) is None:
            return
        del item.stash[_REPORT]
        text = report.to_text()
        if result.failed and hasattr(result.longrepr, "addsection"):
            result.longrepr.addsection("picklecheck", text)
        elif result.passed and self._settings.target and not report.ok and not hasattr(result, "wasxfail"):
            result.outcome = "failed"
            result.longrepr = f"It passes here, but not under {self._settings.target}.\n\n{text}"
        else:
            result.sections.append(("picklecheck", text))
