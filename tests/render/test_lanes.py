"""What was seen while workers ran, in the text and the static page."""

import io
import re
from dataclasses import replace

import pytest

from ipython_pickleviz.render.abridge import abridgements
from ipython_pickleviz.render.bundle import MAX_BYTES, mime_bundle
from ipython_pickleviz.render.html import to_html
from ipython_pickleviz.render.text import to_text
from ipython_pickleviz.report.codec import read_report
from ipython_pickleviz.report.legible import legible
from ipython_pickleviz.report.model import MIME_TYPE, Batch, Lane
from tests.render.reports import REMARK, WATCHED, failing, healthy, observed, repeating, stopped
from tests.render.test_bundle import saved_size
from tests.render.test_html import Parsed


def largest(items="1048576, 2097152, 4194304, …"):
    batches = tuple(Batch(items, 24 + turn) for turn in range(6))
    return observed(*(Lane(worker, 0, batches, 9, "died", "item 7") for worker in range(8)))


def test_repeats_share_a_letter_and_stand_in_columns():
    assert (
        "     epoch 0, worker 0  A [0, 1]  B [4, 5]  [8, 9]    +1,200 more\n"
        "     epoch 0, worker 1  A [2, 3]  B [6, 7]  [10, 11]  +1,200 more\n"
        "     epoch 1, worker 0  A [0, 1]  B [4, 5]  [8, 9]    +1,200 more\n"
    ) in to_text(repeating())


def test_a_lane_ends_where_its_worker_stopped():
    assert (
        "     worker 0  [3, 8, 1, …]   [12, 0, 7, …]  +15 more  ✗ died at item 137\n"
        "     worker 1  [5, 9, 2, …]   ! waits at item 4\n"
        "     worker 2  ✗ raised an error\n"
        "     worker 3  batches sent: 2\n"
        "     worker 4  no batch\n"
    ) in to_text(stopped())


def test_a_windows_console_gets_the_lanes_in_ascii():
    text = legible(to_text(stopped()), io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    assert "[12, 0, 7, ...]  +15 more  x died at item 137" in text
    assert text.isascii()
    assert "\\" not in text


def test_a_long_lane_goes_on_below_and_loses_nothing():
    text = to_text(largest())
    assert max(map(len, text.splitlines())) <= 100
    assert re.findall(r"(\w+) \[1048576", text) == ["Y", "Z", "A2", "B2", "C2", "D2"] * 8
    assert re.sub(r" *(\x1b\[[\d;]*m)+ *$|\x1b\[[\d;]*m", "", to_text(largest(), color=True), flags=re.M) == text


def test_in_the_page_repeats_share_a_colour_and_a_letter():
    page = Parsed(to_html(repeating(), picture=False))
    assert "epoch 1, worker 1A [2, 3] B [6, 7] [10, 11] +1,200 more" in page.text
    assert [header["scope"] for header in page.all("th")] == ["row"] * 4
    styles = [code["style"] for code in page.all("code") if "style" in code]
    assert styles == styles[:3] * 4
    assert len(set(styles)) == 3


def test_a_message_keeps_its_lines():
    assert "It was here:\n     `train.py`, line 9, in `decode`\n     `train.py`, line 14\n" in to_text(stopped())
    assert "It was here:<br>&nbsp;&nbsp;<code>train.py</code>, line 9" in to_html(stopped(), picture=False)


def test_a_tick_says_what_was_watched_and_a_remark_leaves_it():
    line, note = to_text(replace(healthy(), watched=WATCHED, remarks=(REMARK,))).splitlines()
    assert line.startswith("✓ ")
    assert line.endswith(f" · {WATCHED.rstrip('.')}")
    assert note == f"  Note: {REMARK}"


@pytest.mark.parametrize("data", [healthy(), failing()], ids=["healthy", "failing"])
def test_every_form_has_what_was_watched_and_each_remark_once(data):
    data = replace(data, watched=WATCHED, remarks=(REMARK,))
    for text in (to_text(data), Parsed(to_html(data, picture=False)).text):
        assert "Watched 2 workers" in text
        assert text.count("Note: Each epoch fills") == 1


def test_many_findings_with_lanes_fit_and_the_first_keep_theirs():
    data = replace(largest(), findings=largest().findings * 50)
    bundle = mime_bundle(data, live=False)
    shown = read_report(bundle[MIME_TYPE])
    assert saved_size(bundle) <= MAX_BYTES
    assert (len(shown.findings), shown.findings[0], shown.findings[-1].lanes) == (50, data.findings[0], ())
    assert "the workers' batches in later findings" in shown.abridged


def test_lanes_are_kept_whole_or_not_at_all():
    data = largest("7, " * 5000)
    assert {copy.findings[0].lanes for copy in abridgements(data)} == {data.findings[0].lanes, ()}
    assert saved_size(mime_bundle(data, live=False)) <= MAX_BYTES
