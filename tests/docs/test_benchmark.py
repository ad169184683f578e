"""The benchmark's verdict on figures that are given to it, and its page. Nothing is timed."""

import shutil

import pytest

from benchmarks import table
from benchmarks.goals import NEVER_MET, describe_goal, has_regressed
from benchmarks.measuring import Row

BEHIND, REACHED = next(iter(NEVER_MET.items()))


@pytest.mark.parametrize(
    ("row", "said"),
    [
        (Row("work", 2.3, "plain", 1, goal=2), "2x"),
        (Row("work", 2.5, "plain", 1, goal=2), "2x, **regression**"),
        (Row("work", 100, "plain", 1), ""),
        (Row("prediction", 0.4, "real", 1, goal=2, either_way=True), "2x, **regression**"),
        (Row(BEHIND, 1, "plain", 1, goal=1), "1x"),
        (Row(BEHIND, REACHED, "plain", 1, goal=1), "1x, not met"),
        (Row(BEHIND, 1.3 * REACHED, "plain", 1, goal=1), "1x, **regression**"),
    ],
)
def test_only_a_row_that_has_become_worse_fails(row, said):
    assert describe_goal(row) == said
    assert has_regressed(row) == ("regression" in said)


def test_the_page_states_each_goal_that_was_never_met():
    page = table.PAGE.read_text(encoding="utf-8")
    assert [work for work, reached in NEVER_MET.items() if f"| {work} | {reached:g}x |" not in page] == []


def test_renewing_the_page_replaces_its_figures_and_keeps_its_text(tmp_path):
    page = shutil.copy(table.PAGE, tmp_path / "speed.md")
    table.renew_page([Row("Earlier work", 1, "plain", 1)], page)
    table.renew_page([Row("Later work", 3, "plain", 0.5, goal=8)], page)
    old, new = table.PAGE.read_text(encoding="utf-8"), page.read_text(encoding="utf-8")
    assert "| Later work | 3 s | plain: 500 ms | 6x | 8x |" in new
    assert "Earlier work" not in new
    assert new.partition("<!--")[0] == old.partition("<!--")[0]
    assert new.rpartition("-->")[2] == old.rpartition("-->")[2]
