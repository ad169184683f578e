"""``pytest --picklecheck``. pytest loads this in every run, so without the flag it imports nothing more."""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("picklecheck").addoption
    add("--picklecheck", action="store_true", help="watch each test, and add what cannot be pickled to its failure")
    add(
        "--picklecheck-target", metavar="TARGET", help="the same, and fail a test that would fail there, as under spawn"
    )
    add("--picklecheck-strict", action="store_true", help="the same, and fail a test that passes with a warning")


def pytest_configure(config: pytest.Config) -> None:
    target, strict = config.getoption("picklecheck_target"), config.getoption("picklecheck_strict")
    if config.getoption("picklecheck") or target is not None or strict:
        from ipython_pickleviz.command.in_pytest import Watching

        verbose = config.getoption("verbose") > 0
        try:
            config.pluginmanager.register(Watching(target, config.rootpath, strict=strict, verbose=verbose))
        except ValueError as error:
            raise pytest.UsageError(f"picklecheck: {error}") from None
