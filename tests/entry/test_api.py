"""The names and fields that programs rely on."""

import json
import threading

import pytest

from ipython_pickleviz import PickleCheckError, Report, assert_picklable, check, watch


def test_the_fields_of_the_contract():
    data = {"lock": threading.Lock()}
    saved = json.loads(json.dumps(check(data).to_dict()))
    assert {"schema", "ok", "findings", "unchecked", "graph", "repair"} <= set(saved)
    expected = {"rule": "concurrency", "stage": "dump", "severity": "error", "type": "_thread.lock", "name": ""}
    expected |= {"argument": "obj", "path": "data['lock']", "exact": True, "count": 1, "more_paths": []}
    assert expected.items() <= saved["findings"][0].items()
    assert {"title", "safety", "cells", "files"} <= set(saved["findings"][0]["fixes"][0])
    assert Report.from_dict(saved).to_dict() == saved


def test_assert_picklable():
    assert assert_picklable([1]).ok
    data = [threading.Lock()]
    with pytest.raises(PickleCheckError, match=r"data\[0\]") as raised:
        assert_picklable(data)
    assert not raised.value.report.ok


@pytest.mark.parametrize("options", [{"target": "mars"}, {"timeout": 0}, {"timeout": "3"}, {"sample": -1}], ids=str)
def test_bad_options(options):
    for call in (lambda: check(1, **options), lambda: watch(**options)):
        with pytest.raises(ValueError, match=next(iter(options))):
            call()


@pytest.mark.parametrize("saved", [None, {}, {"schema": 99}, {"schema": 1, "findings": 3}], ids=str)
def test_what_is_no_report_is_refused(saved):
    with pytest.raises(ValueError, match=r"[Rr]eport"):
        Report.from_dict(saved)
