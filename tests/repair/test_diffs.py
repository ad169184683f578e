"""A file's diff holds its changed lines and no others."""

import difflib
import random

import pytest

from ipython_pickleviz.repair.diffs import hunks, unified


def test_frequent_lines_between_two_edits_stay_out():
    before = "".join(f"a{number} = 1\n" for number in range(200)) + "x = 1\n" + "send('secret')\n" * 5 + "y = 1\n"
    after = before.replace("x = 1", "x = 2").replace("y = 1", "y = 2")
    assert [hunk.text for hunk in hunks(before, after)] == ["x = 2\n", "y = 2\n"]
    assert "secret" not in unified("a.py", before, after, context=0)


@pytest.mark.parametrize("context", [0, 2])
def test_short_texts_get_the_standard_diff(context):
    draw = random.Random(0)
    for _ in range(500):
        old, new = (draw.choices("abcdefgh", k=draw.randrange(12)) for _ in range(2))
        lines = difflib.unified_diff(old, new, "a.py", "a.py", n=context, lineterm="")
        assert unified("a.py", "\n".join(old), "\n".join(new), context=context) == "".join(f"{x}\n" for x in lines)
