"""A reader presses Apply all wherever a teaching notebook says so, and goes on to its end."""

import nbformat
import pytest
from playwright.sync_api import expect

from tests.lessons.lessons import LESSONS

REPAIRED = [pytest.param(lesson, id=lesson.name, marks=pytest.mark.slow) for lesson in LESSONS if lesson.repairs]


@pytest.mark.parametrize("lesson", REPAIRED)
def test_apply_all_gives_the_promised_result_and_the_rest_still_runs(notebook, lesson):
    cells = nbformat.read(lesson.path, 4).cells
    opened = notebook(*cells)
    for index, cell in enumerate(cells):
        if cell.cell_type != "code":
            continue
        opened.run(index)
        if cell.id in lesson.repairs:
            opened.apply_all()
            assert opened.printed(index) == f"{lesson.result}\n"
            opened.bar.get_by_role("button", name="Close").click()
            expect(opened.bar).to_be_hidden()
        if cell.id != "raw":
            assert not [output for output in opened.cells[index]["outputs"] if "ename" in output]
