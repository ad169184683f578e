import sys
from xml.etree import ElementTree

import pygraphviz
import pytest

from ipython_pickleviz.render import layout
from ipython_pickleviz.render.dot import to_dot, to_svg
from ipython_pickleviz.render.layout import LayoutError
from tests.render.reports import failing, hostile


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def test_culprits_are_highlighted_and_a_cycle_is_drawn_once():
    graph = pygraphviz.AGraph(string=to_dot(failing()))
    red = [node for node in graph.nodes() if node.attr["fillcolor"] == "#fdecec"]
    assert sorted(red) == sorted(f"n{finding.node}" for finding in failing().findings)
    assert [edge[1] for edge in graph.edges() if edge.attr["style"] == "dashed"] == ["n1"]
    assert len(graph.nodes()) == 9


def test_the_picture_needs_no_graphviz_on_the_system_and_prints_nothing(monkeypatch, capfd):
    monkeypatch.setenv("PATH", "")
    assert {"._file", "✗ fails, see #1", "1,000,000 items, 40.0 MB", "3 more"} <= set(texts(to_svg(failing())))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("text", ["<script>x</script>", 'a"];b->c;//', "\\N\\G\\", "&amp;&#60;", "]]>-->", "字 é"])
def test_the_users_text_stays_text(text):
    assert texts(to_svg(hostile(text))).count(text) == 2  # the node and its edge


def test_source_that_graphviz_cannot_read_is_a_clear_error():
    with pytest.raises(LayoutError, match="Graphviz failed"):
        layout.lay_out("digraph {")


def test_a_failed_layout_is_a_clear_error(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(LayoutError, match="did not run"):
        to_svg(failing())
