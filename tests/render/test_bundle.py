import json
import subprocess
import sys
from dataclasses import replace

import nbformat
import pytest

from ipython_pickleviz.render import bundle
from ipython_pickleviz.render.abridge import prune
from ipython_pickleviz.render.bundle import MAX_BYTES, WIDGET_TYPE, mime_bundle
from ipython_pickleviz.report.codec import read_report, to_json
from ipython_pickleviz.report.model import MIME_TYPE, CellEdit, Fix, Repair, Unchecked
from tests.render.reports import Builder, failing, finding, healthy, hostile


def saved_size(data, widgets=None):
    """How much a notebook file grows."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()])
    empty = len(nbformat.writes(notebook).encode())
    notebook.cells[0].outputs.append(nbformat.v4.new_output("display_data", data))
    if widgets:
        notebook.metadata["widgets"] = {"application/vnd.jupyter.widget-state+json": widgets}
    return len(nbformat.writes(notebook).encode()) - empty


def crowded(findings=50, key="key", cell="x = 1\n", error="boom"):
    build = Builder("path")
    holders = [build.add(0, f".part{index}", "dict", "path", size=1000 + index) for index in range(10)]
    edits = {"cells": (CellEdit("a", cell, cell + "#"),), "rerun": ("a",), "diff": "+#"}
    found = []
    for index in range(findings):
        node = build.add(holders[index % 10], f"['{key}{index}']", "lock", "culprit", findings=(index,))
        path = build.nodes[node].path
        fix = Fix("Fix it", "safe", snippet=cell, **edits)
        found.append(finding(node=node, path=path, more_paths=(path,) * 20, detail=error, fixes=(fix,)))
    while len(build.nodes) < 400:
        build.add(holders[len(build.nodes) % 10], f"['{key}{len(build.nodes)}']", "str", size=len(build.nodes))
    return replace(failing(), findings=tuple(found), graph=build.graph(), repair=Repair(**edits))


def test_one_bundle_holds_the_json_the_html_and_the_text():
    data = mime_bundle(failing(), live=False)
    assert set(data) == {MIME_TYPE, "text/html", "text/plain"}
    assert data[MIME_TYPE] == to_json(failing())


HUGE = {
    "many findings": crowded(),
    "long cells": crowded(cell="value = compute()\n" * 1500),
    "a giant cell": crowded(findings=1, cell="x = 1\n" * 100_000),
    "long keys": crowded(key="🥒<" * 2000),
    "long errors": crowded(error='"\n' * 20_000),
    "much unchecked": replace(failing(), unchecked=(Unchecked("p" * 500, "r" * 500),) * 2000),
}


@pytest.mark.parametrize("name", HUGE)
@pytest.mark.slow
def test_a_report_adds_at_most_300_kb_even_with_the_widget_state_saved(name, monkeypatch):
    import ipywidgets

    monkeypatch.setattr(bundle, "frontend", lambda: "other")
    ipywidgets.Widget.close_all()
    data = mime_bundle(HUGE[name], live=True)
    assert WIDGET_TYPE in data
    assert saved_size(data, ipywidgets.Widget.get_manager_state()) <= MAX_BYTES
    assert "Pickling fails" in data["text/html"]
    shown = read_report(data[MIME_TYPE])
    assert shown.repair in (None, HUGE[name].repair), "an edit is kept whole or not at all"
    assert all(found.node is None or shown.graph.nodes[found.node].status == "culprit" for found in shown.findings)


def test_apply_all_outlives_the_single_fixes_and_the_loss_is_told():
    data = mime_bundle(HUGE["long cells"], live=False)
    shown = read_report(data[MIME_TYPE])
    assert shown.repair == HUGE["long cells"].repair
    assert len(shown.findings) == 50
    assert "Left out to keep the notebook small: the Apply buttons of single fixes" in data["text/plain"]


def test_pruning_keeps_every_culprit_and_counts_what_went():
    graph = prune(crowded(), 120).graph
    assert [node.id for node in graph.nodes] == list(range(len(graph.nodes)))
    assert sum(node.status == "culprit" for node in graph.nodes) == 50
    assert sum(node.length if node.status == "more" else 1 for node in graph.nodes) == 400


def test_a_lone_surrogate_does_not_keep_the_notebook_from_being_saved():
    assert json.dumps(mime_bundle(hostile("caf\udce9"), live=False), ensure_ascii=False).encode()


@pytest.mark.parametrize(
    ("kind", "data", "live"),
    [("other", healthy(), True), ("other", failing(), False), ("batch", failing(), True), ("jupyter", failing(), True)],
)
def test_no_widget_view_is_named_where_it_is_useless_or_would_break_on_reopening(kind, data, live, monkeypatch):
    monkeypatch.setattr(bundle, "frontend", lambda: kind)
    assert WIDGET_TYPE not in mime_bundle(data, live=live)


def test_a_broken_ipywidgets_leaves_the_static_report(monkeypatch):
    monkeypatch.setattr(bundle, "frontend", lambda: "other")
    monkeypatch.setitem(sys.modules, "ipython_pickleviz.render.widget", None)
    assert set(mime_bundle(failing(), live=True)) == {MIME_TYPE, "text/html", "text/plain"}


def test_a_terminal_gets_text_even_in_ascii_and_nothing_heavy_is_imported(pytestconfig):
    code = (
        "import sys; sys.stdout.reconfigure(encoding='ascii')\n"
        "from ipython_pickleviz.render.bundle import show\n"
        "from tests.render.reports import failing\n"
        "show(failing())\n"
        "print({'anywidget', 'ipywidgets', 'graphviz', 'pygraphviz'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=pytestconfig.rootpath, text=True)
    assert "#1 error: An open file" in output
    assert output.endswith("set()\n")
