import re
from dataclasses import replace

import pytest

from ipython_pickleviz.render.steps import IN_IPYTHON
from ipython_pickleviz.render.text import to_text
from ipython_pickleviz.render.words import size_text
from ipython_pickleviz.report.model import Fix, ReportData, Unchecked
from tests.render.reports import Builder, failing, finding, healthy, hostile, inspection


def test_advice_is_said_once_and_a_placeholder_has_no_size():
    build = Builder("path")
    build.add(0, ".lock", "lock", "culprit", size=24, findings=(0,))
    advised = finding(advice="Keep the path.", fixes=(Fix("What to do", "advice", note="Keep the path."),))
    text = to_text(ReportData(ok=False, findings=(advised,), graph=build.graph()))
    assert text.count("Keep the path.") == 1
    assert "What to do" not in text
    assert ".lock: lock  ✗ fails, see #1\n" in text


def test_the_verdict_comes_first_then_the_findings_then_the_tree():
    text = to_text(replace(failing(), verbose=True))
    assert text.startswith("✗ Pickling fails: 2 problems\n")
    landmarks = ["#1 error: An open file", "frames._file", "+frames = Frames(rows, path)", "#2 error", "└─ dataset"]
    assert sorted(landmarks, key=text.index) == landmarks
    assert "ranks 0, 1" in text
    assert "run again: In [2] (It downloads a file)" in text


def test_the_short_report_leaves_out_all_but_what_to_know_before_the_repair():
    data, gap = failing(), Unchecked("frames", "it was not loaded", follows_finding=True)
    notes = ("It reads from the start.", "Not compared: the call cannot be found again.")
    findings = tuple(replace(it, advice=f"Advice on {it.rule}.") for it in data.findings)
    findings = (replace(findings[0], fixes=(replace(findings[0].fixes[0], note=" ".join(notes)),)), findings[1])
    data = replace(data, findings=findings, unchecked=(gap,), repair=replace(data.repair, notes=notes))
    short, verbose = to_text(data, steps=IN_IPYTHON), to_text(replace(data, verbose=True))
    for detail in ("+frames = ", "TypeError", "Unchecked", "Advice on open-handle"):
        assert (detail in short, detail in verbose) == (False, True)
    assert "Fix (safe): Reopen the file in each worker" in short
    assert "Advice on lock." in short, "the repair does not cover it"
    assert short.splitlines()[-5:] == [
        "Before you repair, check that this suits you:",
        "  #1: It reads from the start.",
        notes[1],
        "To repair #1 only, run:",
        "  %picklecheck fix",
    ]


def test_the_tree_opens_the_way_to_culprits_and_folds_the_rest():
    assert to_text(failing()).split("\n\n")[-2] == (
        "DataLoader  (48.0 MB)\n"
        "└─ dataset: Frames  (48.0 MB)\n"
        "   ├─ .config: dict  (3 items, 900 B)\n"
        "   │  ├─ ['owner'] → same as frames\n"
        "   │  └─ ['lock']: lock  ✗ fails, see #2\n"
        "   ├─ ._file: TextIOWrapper  ✗ fails, see #1\n"
        "   ├─ .rows: list …  (1,000,000 items, 40.0 MB)\n"
        "   ├─ .labels: ndarray  (4.0 MB)\n"
        "   ├─ .vocab: ndarray  (1.0 MB)\n"
        "   └─ 3 more  (328 kB)"
    )


def test_a_healthy_cell_gets_one_line():
    assert to_text(healthy()) == "✓ Pickles fine · DataLoader: sent to 2 workers started by spawn, 48.0 MB"


def test_a_cell_in_which_nothing_crossed_says_so():
    assert "No object was sent to a worker" in to_text(ReportData())


def test_what_fails_only_elsewhere_is_one_line():
    warnings = tuple(finding(severity="warning", elsewhere=True, path=path) for path in ("collate", "init"))
    (line,) = to_text(replace(healthy(), findings=warnings)).splitlines()
    assert "`collate` and 1 more would fail on macOS, Windows or Python 3.14" in line

    beside_errors = to_text(replace(failing(), findings=failing().findings + warnings))
    assert beside_errors.startswith("✗ Pickling fails: 2 problems\n")
    assert beside_errors.count("collate") == 1


def test_a_check_cut_short_is_never_called_fine():
    text = to_text(replace(healthy(), ok=False, unchecked=(Unchecked("frames.rows", "ran out of time", limit=True),)))
    assert text.startswith("? The check did not finish")
    assert "Unchecked: frames.rows: ran out of time" in text


@pytest.mark.parametrize(
    ("comparison", "compared", "shown"),
    [
        ("verified", "2 workers gave the same 4 batches.", "Verified: 2 workers gave the same 4 batches"),
        ("verified", "2 workers gave the same 4 batches. " * 3, "Verified"),
        ("same state", "Same state, results not compared: " + "it writes. " * 9, "Same state, results not compared"),
        ("not compared", "Not compared: its cell is gone.", "Not compared: its cell is gone"),
    ],
)
def test_after_a_repair_one_line_says_what_was_compared(comparison, compared, shown):
    data = replace(healthy(), comparison=comparison, compared=compared, unchecked=(Unchecked("", "the trip back"),))
    assert to_text(data) == f"✓ Pickles fine · {shown} · 1 unchecked"
    assert compared[:33] in to_text(replace(data, verbose=True))


def test_an_inspection_shows_parts_destinations_and_cost():
    text = to_text(inspection())
    assert ".labels: ndarray  (4.0 MB)" in text
    assert re.search(r"datasets +! warning +its fingerprint differs", text)
    assert "83%  40.0 MB  frames.rows" in text
    assert "17%  ~8.0 MB  everything else" in text
    assert "which take about 290 MB in each worker" in text
    assert "Under spawn or forkserver: 300 MB each, 600 MB for 2 workers; 3.0 s to start." in text


def test_a_snippet_stands_in_for_a_diff():
    data = ReportData(ok=False, findings=(finding(fixes=(Fix("Do this", "advice", snippet="del frames._file"),)),))
    assert "Advice: Do this\n     del frames._file" in to_text(data)


def test_colour_adds_nothing_but_colour():
    painted = to_text(failing(), color=True)
    assert "\x1b[1;31m" in painted
    assert re.sub(r"\x1b\[[0-9;]*m", "", painted) == to_text(failing())


@pytest.mark.parametrize("char", ["\x1b", "\x07", "\r", "\x9b", "\u202e", "\x00", "\udc80"])
def test_control_characters_never_reach_a_terminal(char):
    text = to_text(hostile(f"a{char}b"))
    assert char not in text
    assert f"a{ascii(char)[1:-1]}b" in text


def test_a_very_deep_way_to_a_culprit_needs_no_recursion():
    build, at = Builder("path"), 0
    for _ in range(1500):
        at = build.add(at, ".next", "Link", "path", path="")
    build.add(at, ".lock", "lock", "culprit")
    assert ".lock: lock  ✗ fails\n" in to_text(replace(failing(), graph=build.graph()))


@pytest.mark.parametrize(
    ("size", "text"), [(0, "0 B"), (999, "999 B"), (1000, "1.0 kB"), (999_999, "1.0 MB"), (123_456_789_000, "123 GB")]
)
def test_sizes(size, text):
    assert size_text(size) == text
