import sys
from html.parser import HTMLParser

from ipython_pickleviz.render.html import to_html, to_page
from tests.render.reports import MARKUP, failing, healthy, hostile, inspection


class Parsed(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attrs for tag, attrs in self.tags if tag == name]


def test_a_failure_shows_the_answer_the_fix_and_a_picture():
    page = Parsed(to_html(failing()))
    assert page.text.startswith("✗ Pickling fails: 2 problems")
    assert "+frames = Frames(rows, path)" in page.text
    assert "Code to copyframes = Frames(rows, path)" in page.text
    assert page.all("img")[0]["src"].startswith("data:image/svg+xml;base64,")
    assert not {"script", "style", "svg"} & {tag for tag, _ in page.tags}


def test_a_healthy_cell_is_one_closed_line_with_the_tree_inside():
    page = Parsed(to_html(healthy()))
    assert page.tags[1] == ("details", {})
    assert "dataset: Frames" in page.text


def test_an_inspection_has_its_table_and_its_cost():
    page = Parsed(to_html(inspection()))
    assert len(page.all("tr")) == 8
    assert "300\xa0MB each, 600\xa0MB for 2 workers" in page.text


def test_the_users_markup_stays_text():
    page = Parsed(to_page(hostile()))
    assert len(page.all("img")) == 1
    assert not any("onerror" in attrs for _, attrs in page.tags)
    assert page.text.count(MARKUP) >= 14


def test_without_graphviz_the_graph_is_an_outline(monkeypatch):
    monkeypatch.setattr(sys, "executable", "no-such-python")
    page = Parsed(to_html(failing()))
    assert not page.all("img")
    assert "['lock']: lock  ✗ fails, see #2" in page.text
