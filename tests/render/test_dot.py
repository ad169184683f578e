import os
import sys
import threading
from xml.etree import ElementTree

import pygraphviz
import pytest

from ipython_pickleviz.render import layout
from ipython_pickleviz.render.dot import to_dot, to_svg
from ipython_pickleviz.render.html import with_picture_ready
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
    assert {"._file", "✗ fails #1", "1,000,000 items, 40.0 MB", "3 more"} <= set(texts(to_svg(failing())))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("text", ["<script>x</script>", 'a"];b->c;//', "\\N\\G\\", "&amp;&#60;", "]]>-->", "字 é"])
def test_the_users_text_stays_text(text):
    assert texts(to_svg(hostile(text))).count(text) == 2  # the node and its edge


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have only the public way")
@pytest.mark.parametrize("missing", ["import _graphviz", "import pygraphviz"])
def test_the_private_and_the_public_way_to_graphviz_draw_the_same(monkeypatch, missing):
    reports = [failing(), hostile("字 é")]
    expected = list(map(to_svg, reports))
    assert missing in layout._PROGRAM
    monkeypatch.setattr(layout, "_PROGRAM", layout._PROGRAM.replace(missing, "import no_such_module"))
    assert list(map(to_svg, reports)) == expected


def test_source_that_graphviz_cannot_read_is_a_clear_error():
    with pytest.raises(LayoutError, match="Graphviz failed"):
        layout.lay_out("digraph {")


def test_a_failed_layout_is_a_clear_error(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(LayoutError, match="did not run"):
        to_svg(failing())
    assert with_picture_ready(failing) == failing()


def test_a_picture_that_is_laid_out_ahead_is_the_same_and_needs_no_second_process(monkeypatch, tmp_path):
    expected = to_svg(failing())
    data = with_picture_ready(failing)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    assert to_svg(data) == expected


def test_an_interrupted_report_leaves_no_graphviz_behind():
    def children():
        with open(f"/proc/self/task/{threading.get_native_id()}/children") as file:
            return set(file.read().split())

    def interrupted():
        assert children() > before
        raise KeyboardInterrupt

    before, descriptors = children(), os.listdir("/proc/self/fd")
    with pytest.raises(KeyboardInterrupt):
        with_picture_ready(interrupted)
    assert (children(), os.listdir("/proc/self/fd")) == (before, descriptors)
