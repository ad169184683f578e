"""Apply and Undo in JupyterLab, on a repair built by hand, so that each way of going wrong can be staged."""

import hashlib
from dataclasses import replace

import nbformat
import pytest
from playwright.sync_api import expect

from ipython_pickleviz.report.model import CellEdit, FileEdit, Fix, Hunk, Repair, RerunStep
from tests.browser.lab import showing
from tests.render.reports import failing, finding

BEFORE, AFTER = "size = None  # größe", "from sizes import size  # größe"
COUNTER = "runs = globals().get('runs', 0) + 1"
CHECK = "if size is None:\n    exec(open('offer.txt').read())\nelse:\n    print(size, runs)"


def digest(source):
    return hashlib.sha256(source.encode()).hexdigest()


def stage(notebook, module="size = 42\n"):
    """The first cell is known by its digest alone, like one that ran before the extension was loaded."""
    first = f"sha256:{digest(BEFORE)}"
    edits = {
        "cells": (CellEdit(first, BEFORE, AFTER),),
        "files": (FileEdit("sizes.py", None, (Hunk(0, 0, module),)),),
        "rerun": (first, "check"),
        "steps": (RerunStep(first, digest(BEFORE), 1), RerunStep("check", digest(CHECK), 3)),
        "diff": f"-{BEFORE}\n+{AFTER}",
    }
    fixes = (Fix("Import it", "safe", **edits),)
    data = replace(failing(), findings=(finding(fixes=fixes),), repair=Repair(covers=(0,), **edits))
    (notebook.folder / "offer.txt").write_text(showing(data), encoding="utf-8")
    return notebook.run()


def cells(gap=0):
    notes = [nbformat.v4.new_markdown_cell(f"# Part {index}") for index in range(gap)]
    return [BEFORE, COUNTER, *notes, nbformat.v4.new_code_cell(CHECK, id="check")]


def apply(notebook, button="Apply all"):
    notebook.button(button).click()
    expect(notebook.bar).to_contain_text("Ran 2 cells without error")


@pytest.fixture
def staged(notebook):
    return stage(notebook(*cells()))


def test_apply_edits_a_far_cell_writes_the_file_reruns_only_what_it_listed_and_undo_takes_it_back(notebook):
    staged = stage(notebook(*cells(gap=40)))
    before = staged.sources
    plan = staged.view.get_by_role("region", name="Repair")
    expect(plan).to_contain_text("Edits 1 cell, creates sizes.py, then runs")
    expect(plan.get_by_role("listitem")).to_have_text([f"[1] {BEFORE}", "[3] if size is None:"])
    assert not (staged.folder / "sizes.py").exists()

    apply(staged)
    assert staged.sources == [AFTER, *before[1:]]
    assert staged.printed(-1) == "42 1\n"

    staged.undo()
    assert staged.sources == before
    assert not (staged.folder / "sizes.py").exists()

    staged.button("Show fix").click()  # Undo has brought the report back.
    apply(staged, "Apply")
    assert staged.sources[0] == AFTER


def test_nothing_is_applied_over_a_changed_cell_or_file(staged):
    alert = staged.view.get_by_role("alert")
    for index, source, name in ((0, BEFORE, "[1]"), (2, CHECK, "[3]")):
        staged.edit(index, source + "\nmine = 1")
        edited = staged.sources
        staged.button("Apply all").click()
        expect(alert).to_contain_text(f"Cell {name} has changed")
        assert staged.sources == edited
        assert not (staged.folder / "sizes.py").exists()
        staged.edit(index, source)

    (staged.folder / "sizes.py").write_text("mine = 1\n")
    staged.button("Apply all").click()
    expect(alert).to_contain_text("sizes.py already exists")
    assert staged.sources[0] == BEFORE
    assert (staged.folder / "sizes.py").read_text() == "mine = 1\n"


def test_undo_never_loses_a_later_edit(staged):
    apply(staged)
    staged.edit(0, AFTER + "\nmine = 1")
    staged.undo("has changed since the repair, and Undo would lose that edit")
    assert (staged.folder / "sizes.py").exists()

    staged.edit(0, AFTER)
    (staged.folder / "sizes.py").write_text("size = 43\n")
    staged.undo("sizes.py has changed since the repair")
    assert staged.sources[0] == AFTER


def test_a_rerun_stops_at_the_first_error_and_can_be_undone(notebook):
    staged = stage(notebook(*cells()), module="raise ValueError\n")
    staged.button("Apply all").click()
    expect(staged.bar).to_contain_text("Cell [4] stopped with an error")
    assert staged.cells[2]["execution_count"] == 3
    staged.undo()
    assert staged.sources[0] == BEFORE
