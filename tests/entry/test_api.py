"""The names and fields that programs rely on."""

import json
import threading
from pathlib import Path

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


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("file", sorted(Path(__file__).parents[1].glob("saved/*.json")), ids=lambda file: file.name)
def test_a_report_that_a_release_has_saved_opens_whole(file):
    """These files stand for users' notebooks. Add one for each new schema, and never edit one."""
    saved = json.loads(file.read_text(encoding="utf-8"))
    report = Report.from_dict(saved)
    assert holds(report.to_dict(), saved)
    for shown in (report.to_text(verbose=True), report.to_html()):
        assert "frames.lock" in shown
        assert "def __setstate__" in shown


class Streams:
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return {"tokens": (n for n in ())} if index == 1 else {}


def test_the_items_of_a_bare_dataset_are_sampled_on_request():
    rows = Streams()
    assert check(rows, "fork").ok
    assert [(each.stage, each.path) for each in check(rows, "fork", sample=2).findings] == [
        ("return", "rows[1]['tokens']")
    ]
    assert "no items" in check(1, sample=2).unchecked[0].reason


def test_assert_picklable():
    assert assert_picklable([1]).ok
    data = [threading.Lock()]
    with pytest.raises(PickleCheckError, match=r"data\[0\]") as raised:
        assert_picklable(data)
    assert not raised.value.report.ok


@pytest.mark.parametrize(
    "options", [{"target": "mars"}, {"timeout": 0}, {"timeout": "3"}, {"sample": -1}, {"baseline": 3}], ids=str
)
def test_bad_options(options):
    for call in (lambda: check(1, **options), lambda: watch(**options)):
        with pytest.raises(ValueError, match=next(iter(options))):
            call()


@pytest.mark.parametrize("saved", [None, {}, {"schema": 99}, {"schema": 1, "findings": 3}], ids=str)
def test_what_is_no_report_is_refused(saved):
    with pytest.raises(ValueError, match=r"[Rr]eport"):
        Report.from_dict(saved)
