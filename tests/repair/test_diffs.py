"""A file's diff holds its changed lines, and no value from any other."""

import difflib
import random

from ipython_pickleviz.repair.diffs import hunks, unified


def test_frequent_lines_between_two_edits_stay_out():
    before = "".join(f"a{number} = 1\n" for number in range(200)) + "x = 1\n" + "send('secret')\n" * 5 + "y = 1\n"
    after = before.replace("x = 1", "x = 2").replace("y = 1", "y = 2")
    assert [hunk.text for hunk in hunks(before, after)] == ["x = 2\n", "y = 2\n"]
    assert "secret" not in unified("a.py", before, after)


def test_context_lines_keep_their_code_and_lose_their_values():
    before = '''key = f"{user!r}:{'hunter2'}" "hunter2"  # hunter2
pin, file = 12345678, open(row["path"], "rb", {"name": ["hunter2"]})
x = 1
text = """hunter2
hunter2""".strip()
'''
    assert unified("a.py", before, before.replace("x = 1", "x = 2")).splitlines()[3:] == [
        ' key = "…" "…"  # …',
        ' pin, file = …, open(row["path"], "rb", {"name": ["…"]})',
        *("-x = 1", "+x = 2"),
        *(' text = "…"', " ….strip()"),
    ]


def test_short_texts_get_the_standard_diff():
    draw = random.Random(0)
    for _ in range(500):
        old, new = (draw.choices("abcdefgh", k=draw.randrange(12)) for _ in range(2))
        lines = difflib.unified_diff(old, new, "a.py", "a.py", n=2, lineterm="")
        assert unified("a.py", "\n".join(old), "\n".join(new)) == "".join(f"{x}\n" for x in lines)


def test_the_hunks_of_a_long_text_make_the_new_text():
    draw = random.Random(0)
    for _ in range(100):
        old = [f"{draw.choice(['', 'pass', '0,', number])}\n" for number in range(300)]
        new = old.copy()
        for _ in range(draw.randrange(8)):
            at = draw.choice([0, len(new), draw.randrange(len(new))])
            new[at : at + draw.randrange(4)] = draw.choices([*old[:9], "new\n"], k=draw.randrange(4))
        for hunk in reversed(hunks("".join(old), "".join(new))):
            old[hunk.start : hunk.end] = [hunk.text]
        assert "".join(old) == "".join(new)


def test_edits_on_both_sides_of_a_long_table():
    before = "x = 1\nROWS = [\n" + "    0,\n" * 20_000 + "]\ny = 1\n"
    after = before.replace("= 1", "= 2")
    assert unified("a.py", before, after).splitlines()[2:] == [
        *("@@ -1,3 +1,3 @@", "-x = 1", "+x = 2", " ROWS = [", "     0,"),
        *("@@ -20002,3 +20002,3 @@", "     0,", " ]", "-y = 1", "+y = 2"),
    ]


def test_a_form_feed_ends_no_line():
    before = "\f\ns = '\u2028'\nx = 1\n"
    assert "@@ -1,3 +1,3 @@" in unified("a.py", before, before.replace("x = 1", "x = 2"))
