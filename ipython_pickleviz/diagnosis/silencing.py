"""Take out the findings that the user knows of: by rule, or by a comment at their place."""

from __future__ import annotations

import ast
import difflib
import io
import linecache
import re
import tokenize
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from ipython_pickleviz.diagnosis.blame import problems_of
from ipython_pickleviz.report.facts import Culprit, Place, Problem, Thing, Trial
from ipython_pickleviz.rules.registry import RULES
from ipython_pickleviz.rules.rule import is_users

_MARK = re.compile(r"#\s*picklecheck\s*:\s*(?:ignore\s*\[([^\]]*)\])?")
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class _Comment:
    """One comment, and the statement that it stands on or above. Of a compound statement, only the header counts."""

    line: int
    rules: tuple[str, ...]
    lines: range
    names: frozenset[str]
    """What the statement defines, assigns, or passes by keyword."""
    owner: str
    """The class around it."""


def why_no_rule(rule: str) -> str:
    """Why this names no rule; empty if it does."""
    if rule in RULES:
        return ""
    [close] = difflib.get_close_matches(rule, RULES, n=1, cutoff=0)
    return f"unknown rule {rule!r}. Did you mean {close!r}?"


def remove_silenced(trial: Trial, ignored: Collection[str]) -> tuple[Trial, dict[Place, str]]:
    """The trial less its silenced culprits, and what is wrong with the comments that were read."""
    silenced, gone, nodes, mistakes = [], set[int](), list(trial.outcome.graph.nodes), dict[Place, str]()
    for problem in problems_of(trial):
        sources = {file: "".join(linecache.getlines(file)) for file in _files(problem)}
        comments = [(file, comment) for file, source in sources.items() for comment in _comments(source)]
        for file, comment in comments:
            wrong = map(why_no_rule, comment.rules) if comment.rules else ["write `# picklecheck: ignore[rule-id]`"]
            mistakes |= {Place(file, comment.line): text for text in wrong if text}
        marks = [(file, comment) for file, comment in comments if problem.rule in comment.rules]
        members = (problem.culprit, problem.index), *problem.others
        for culprit, at in members:
            if problem.rule in ignored or any(_is_at(*mark, problem, culprit, at) for mark in marks):
                silenced.append((problem.rule, problem.blamed.path))
                gone |= {id(culprit), *map(id, _inside(culprit, at, trial) if RULES[problem.rule].whole else ())}
                if (node := trial.outcome.identities.get(culprit.chain[at].identity)) and culprit.stage != "cost":
                    nodes[node] = replace(nodes[node], status="unchecked")
    if not silenced:
        return trial, mistakes
    culprits = tuple(culprit for culprit in trial.outcome.culprits if id(culprit) not in gone)
    outcome = replace(trial.outcome, culprits=culprits, graph=replace(trial.outcome.graph, nodes=tuple(nodes)))
    return replace(trial, outcome=outcome, silenced=tuple(dict.fromkeys([*trial.silenced, *silenced]))), mistakes


def _inside(culprit: Culprit, at: int, trial: Trial) -> Iterator[Culprit]:
    """Those that an object which is blamed as a whole answers for."""
    for other in trial.outcome.culprits if at < len(culprit.chain) - 1 else ():
        if other.stage == culprit.stage and any(it.identity == culprit.chain[at].identity for it in other.chain):
            yield other


def _places(problem: Problem, culprit: Culprit) -> list[Place]:
    """The call, and the lambda or the line that the culprit names."""
    own = culprit.definition.place if culprit.definition else None
    return [*problem.site.stack, *problem.site.built_at, *filter(None, [own, culprit.details.bound_at])]


def _files(problem: Problem) -> set[str]:
    defined = (thing.definition.place for thing in problem.culprit.chain if is_users(thing))
    return {place.file for place in (*_places(problem, problem.culprit), *defined) if place}


def _is_at(file: str, comment: _Comment, problem: Problem, culprit: Culprit, at: int) -> bool:
    if any(place.file == file and place.line in comment.lines for place in _places(problem, culprit)):
        return True
    for call in problem.site.stack[:1]:  # `process.start()` is what `process = Process(...)` leads to
        if call.file == file and comment.names & set(re.findall(r"(\w+)\.", linecache.getline(file, call.line))):
            return True
    definition = culprit.definition and culprit.definition.qualname.rpartition(".")[2]
    if comment.names & {definition, culprit.details.variable, *culprit.chain[at].variables}:
        return True
    step = next((n for n in range(at, 0, -1) if type(culprit.chain[n].step.key) is str), 0)
    return bool(step) and culprit.chain[step].step.key in comment.names and _owns(comment, culprit.chain[step - 1])


def _owns(comment: _Comment, holder: Thing) -> bool:
    return not comment.owner or not is_users(holder) or comment.owner in [it.rpartition(".")[2] for it in holder.bases]


@lru_cache(64)
def _comments(source: str) -> list[_Comment]:
    if not _MARK.search(source):
        return []
    try:
        tree, tokens = ast.parse(source), list(tokenize.generate_tokens(io.StringIO(source).readline))
    except (SyntaxError, tokenize.TokenError):  # the file has been edited since it was imported
        return []
    statements, found = list(_statements(tree, "")), []
    for token in tokens:
        if token.type == tokenize.COMMENT and (mark := _MARK.search(token.string)):
            rules, line = tuple(filter(None, re.split(r"[\s,]+", mark[1] or ""))), token.start[0]
            place = next((it for it in statements if line < it[0].stop), (range(0), frozenset[str](), ""))
            found.append(_Comment(line, rules, *place))
    return found


def _statements(node: ast.AST, owner: str) -> Iterator[tuple[range, frozenset[str], str]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            body = getattr(child, "body", None)
            last = max(body[0].lineno - 1, child.lineno) if body else child.end_lineno or child.lineno
            first = min(it.lineno for it in (child, *getattr(child, "decorator_list", ())))
            names = [child.name] if isinstance(child, _DEFINITIONS) else [] if body else list(_names(child))
            yield range(first, last + 1), frozenset(names), owner
        yield from _statements(child, child.name if isinstance(child, ast.ClassDef) else owner)


def _names(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        match node:
            case ast.Name(name, ast.Store()) | ast.Attribute(_, name, ast.Store()) | ast.keyword(str(name)):
                yield name
            case ast.Constant(str(key)):
                yield key
