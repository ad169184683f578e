"""Find the line of the user's code that a finding is about."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ipython_pickleviz.diagnosis.places import Places
from ipython_pickleviz.repair.inference.trace import Tracer
from ipython_pickleviz.repair.syntax.document import Document, document_of
from ipython_pickleviz.repair.syntax.magics import PLACEHOLDER
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.redacting import redacted_lines
from ipython_pickleviz.report.facts import Place, Problem
from ipython_pickleviz.report.model import SourceLine
from ipython_pickleviz.report.observations import Stop

_MAX_DEPTH, _MAX_LENGTH = 30, 160
_MAKERS = (ast.Call, ast.Lambda, ast.GeneratorExp)


def source_of(problem: Problem, program: Program, places: Places) -> SourceLine | None:
    for document, number in _candidates(problem, program):
        lines = redacted_lines(document.text) if document else ()
        if document and 0 < number <= len(lines):
            text = PLACEHOLDER.sub("", lines[number - 1]).strip().removeprefix("; ")
            if len(text) > _MAX_LENGTH:
                text = text[: _MAX_LENGTH - 1] + "…"
            return SourceLine(places.of_line(document, number), text)
    return None


def _candidates(problem: Problem, program: Program) -> Iterator[tuple[Document | None, int]]:
    """The most telling first: where a worker stopped, where the object was made, and where it was sent."""
    culprit, blamed = problem.culprit, problem.blamed
    if isinstance(culprit.observation, Stop):
        yield from (program.locate(Place(frame.file, frame.line)) for frame in culprit.observation.at.stack)
    if culprit.details.bound_at is not None:
        yield program.locate(culprit.details.bound_at)
    definition = culprit.definition if blamed is culprit.chain[-1] else None
    if definition is None and blamed.kind in ("class", "function"):
        definition = blamed.definition
    if definition is not None:
        if culprit.cause != "no-main-guard" and (statement := program.definition(definition)):
            yield document_of(statement), statement.lineno
        if definition.place is not None:
            yield program.locate(definition.place)
    tracer = Tracer(program, problem.site, culprit)
    for index in range(min(problem.index, _MAX_DEPTH), -1, -1):
        trail = tracer.trail(index)
        for node in [node for node in trail if isinstance(node, _MAKERS)] or trail:
            yield document_of(node), node.lineno
    yield from map(program.locate, (*problem.site.built_at, *problem.site.stack))
