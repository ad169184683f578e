"""An edit changes its own lines, and costs little in a long file."""

import ast

import pytest

from ipython_pickleviz.repair.edits import ops
from ipython_pickleviz.repair.edits.excerpt import Excerpt
from ipython_pickleviz.repair.edits.rewrite import rewrite
from ipython_pickleviz.repair.syntax.document import Document, find

AWKWARD = '''\
"""hidden 0"""
import os
x = 1; y = "é"; z = 3
@(
  wrap)
def first(a): return a
@ wrap
class Second:
  size = 1
  name = "ü"  # kept
  def method(self):
    for item in self:
      a = 1
      b = 2
      # below the loop
  def last(self):
    try:
      c = 1
      d = 2
    finally:
      e = 3
      f = 4
      # below the method
if x: a = 1; b = 2
elif y:
  g = 1;
  h = 2
  i = 3
(1 +
 2)
j = 1; \\
k = 2
match x:
  case [first, *rest]:
    m = 1
    n = 2
import sys
last = 1'''


def functions(count):
    return [f"def f{number}():\n    value = {number}\n    return value\n" for number in range(count)]


def test_an_edit_adds_no_blank_lines_beyond_its_neighbours():
    parts = functions(4)
    document = Document("a.py", "file", "\n".join(parts))
    (edited,) = rewrite([ops.Rename(document.tree.body[0], "renamed")])
    assert edited.source.startswith("def renamed():")
    assert edited.source.endswith("\n".join(parts[1:]))


def test_the_excerpt_of_a_long_file_is_no_larger_than_that_of_a_short_one():
    def nodes(count):
        document = Document("a.py", "file", "\n\n".join(functions(count)))
        target = document.tree.body[count // 2]
        tree = ast.parse(Excerpt(document, [ops.Rename(target, "renamed")]).text)
        assert [node.lineno for node in tree.body if getattr(node, "name", "") == target.name] == [target.lineno]
        return len(list(ast.walk(tree)))

    assert nodes(500) == nodes(10)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_hiding_statements_changes_no_edit(monkeypatch, newline):
    document = Document("a.py", "file", AWKWARD.replace("\n", newline))
    added = "def added():\n    return 1"
    statements = [node for node in find(document.tree, ast.stmt) if node.lineno != 25]  # `elif` is no statement
    edits = [
        *(ops.Replace(node, text) for node in statements for text in ("new = 1", added)),
        *(ops.Insert(node, added, after=True) for node in statements),
        *(ops.Append(node, added) for node in find(document.tree, ast.ClassDef, ast.FunctionDef)),
        ops.Import(document.tree, "import re"),
    ]
    assert all(Excerpt(document, [edit]).text != document.text for edit in edits)
    quick = [rewrite([edit])[0].source for edit in edits]
    monkeypatch.setattr(Excerpt, "_spans", lambda *_: iter(()))
    assert quick == [rewrite([edit])[0].source for edit in edits]
