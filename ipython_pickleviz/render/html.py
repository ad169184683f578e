"""The report as HTML that needs no script or style sheet, and so survives in an untrusted notebook."""

from __future__ import annotations

import base64
import re
from collections.abc import Sequence
from html import escape

from ipython_pickleviz.render import lanes, words
from ipython_pickleviz.render.dot import to_svg
from ipython_pickleviz.render.fold import fold, walk
from ipython_pickleviz.render.outline import outline
from ipython_pickleviz.report.model import Batch, Fix, Lane, ReportData

MAX_PICTURED = 120
"""With more nodes than this, a picture is slow to lay out and too small to read."""

# Middle tones, which stand out from light and dark backgrounds alike. Text keeps the page's own colour.
_TONES = {"fails": "#e5484d", "warns": "#c98a00", "ok": "#2f9e5b", "unchecked": "#8b949e"}
_REPEATS = ("47,129,247", "219,97,162", "20,163,163", "163,113,247", "112,168,40", "224,130,61")
_BOX = "display:inline-block;margin:2px 0;padding:0 6px;border-radius:4px"
_LANE = "text-align:left;vertical-align:baseline;padding:3px 10px 3px 0;font-weight:normal"
_LINES = {"+": "rgba(47,158,91,0.18)", "-": "rgba(229,72,77,0.18)"}
_PRE = "margin:4px 0;padding:6px 8px;overflow:auto;white-space:pre;background-color:rgba(128,128,128,0.08)"
_LONG_CODE = 10_000
"""Code to copy is so long only if it holds all of ``share_with_workers.py``."""
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<title>picklecheck: {title}</title>
<style>:root{{color-scheme:light dark}}body{{font:15px/1.5 system-ui,sans-serif;max-width:70em;margin:2em auto;
padding:0 1em}}summary{{cursor:pointer}}</style></head>
<body>{body}</body></html>
"""


def to_html(data: ReportData, *, picture: bool = True, anchor: str = "", hint: str = "") -> str:
    """A fragment. ``anchor`` is a class by which the widget finds it; without ``picture`` the graph is an outline.

    ``hint`` is the command that applies the repair.
    """
    verdict = words.verdict(data)
    mark = f'<span style="color:{_TONES[verdict]}">{words.MARKS[verdict]}</span>'
    if not words.is_quiet(data):
        body = f'<div style="font-size:120%"><b>{mark} {_prose(words.headline(data))}</b></div>'
        body += _body(data, picture=picture, hint=hint)
    else:
        body = _prose(words.quiet_text(data))
        if data.crossings or data.unchecked:
            body = _details(f"{mark} {body}", _body(data, picture=picture and bool(data.findings), hint=hint))
        body += _remarks(data)
    return _fragment(body, anchor)


def line_to_html(text: str, anchor: str) -> str:
    return _fragment(_prose(text), anchor)


def _fragment(body: str, anchor: str) -> str:
    return f'<div class="{escape(f"pickleviz-static {anchor}".strip())}" style="line-height:1.5">{body}</div>'


def to_page(data: ReportData) -> str:
    """A document that stands alone and loads nothing. It is ASCII, so that any encoding can save it."""
    page = _PAGE.format(title=_text(words.headline(data)), body=to_html(data))
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _text(text: str) -> str:
    # A dollar sign stands alone, or MathJax would typeset what lies between two of them.
    return escape(words.printable(text.replace("\r\n", "\n"), keep="\n\t")).replace("$", "<span>$</span>")


def _code(text: str) -> str:
    return f"<code>{_text(text)}</code>"


def _prose(text: str) -> str:
    parts = re.split(r"`([^`]+)`", text)
    return "".join(_code(part) if index % 2 else _text(part) for index, part in enumerate(parts))


def _lines(text: str) -> str:
    """Prose that keeps its line breaks and indentation, also where a notebook strips styles."""
    lines = []
    for line in text.replace("\r\n", "\n").split("\n"):
        content = line.lstrip(" ")
        lines.append("&nbsp;" * (len(line) - len(content)) + _prose(content))
    return "<br>".join(lines)


def _row(content: str) -> str:
    return f'<div style="margin:3px 0">{content}</div>' if content else ""


def _details(summary: str, content: str, *, opened: bool = False) -> str:
    return f"<details{' open' if opened else ''}><summary>{summary}</summary>{content}</details>"


def _body(data: ReportData, *, picture: bool, hint: str) -> str:
    here, elsewhere = words.split_findings(data)
    parts = [_row(_prose(words.crossing_text(crossing))) for crossing in data.crossings]
    parts.append(_row(_prose(data.watched)))
    parts += [_row("✓ " + _prose(words.say("verified", fixes=title))) for title in data.verified]
    parts.append(_row(_prose(data.compared)))
    if not words.is_quiet(data):
        parts.append(_remarks(data))
    parts += [_finding(data, number) for number, _ in here]
    if elsewhere:
        cards = "".join(_finding(data, number) for number, _ in elsewhere)
        summary = f"! {_prose(words.elsewhere_text(data))}"
        parts.append(cards if words.is_quiet(data) else _details(summary, cards, opened=data.verbose))
    parts += [_graph(data, picture=picture), _shares(data), _destinations(data)]
    parts += [_row(_prose(words.keep_units(line))) for line in words.cost_lines(data)]
    for item in words.shown_unchecked(data):
        path = f"{_code(item.path)}: " if item.path else ""
        parts.append(_row(f"? {words.say('unchecked')}: {path}{_prose(item.reason)}"))
    return "".join(parts) + _row(_prose(data.abridged)) + _repair(data, hint)


def _repair(data: ReportData, command: str) -> str:
    repair = data.repair
    if repair is None:
        return ""
    parts = [_row(_lines(caution)) for caution in words.repair_cautions(data)]
    if repair.diff:
        changes = _diff(repair.diff) + _row(_prose(words.rerun_text(repair.steps)))
        parts.append(_details(words.say("allChanges"), changes, opened=data.verbose))
    if command:
        parts.append(_row(f"<b>{_text(words.repair_scope(data, repair.covers))}, run {_code(command)}</b>"))
    return "".join(parts)


def _remarks(data: ReportData) -> str:
    return "".join(_row(_prose(line)) for line in words.remark_lines(data))


def _finding(data: ReportData, number: int) -> str:
    finding, source = data.findings[number - 1], data.findings[number - 1].source
    tone = _TONES["fails" if finding.severity == "error" else "warns"]
    parts = [
        _row(f"<b>#{number} {finding.severity}: {_prose(words.finding_title(finding))}</b>"),
        _row(f"{_code(finding.path)} ({_text(', '.join(words.finding_facts(finding)))})"),
        _row(f"{_text(source.place)}: {_code(source.text)}") if source else "",
        _row(_lines(finding.message)),
        _lanes(finding.lanes),
    ]
    folded = [_row(f"{label}: {_code(value)}") for label, value in words.finding_details(finding)]
    (folded if words.is_repaired(data, number - 1) else parts).append(_row(_prose(finding.advice)))
    for position, fix in enumerate(words.finding_fixes(data, number - 1)):
        content, heading = _fix(fix, finding.advice), _prose(words.fix_heading(fix, position))
        opened = data.verbose or fix.safety == "advice"
        (folded if position else parts).append(_details(heading, content, opened=opened) if content else _row(heading))
    if any(folded):
        parts.append(_details("Details", "".join(folded), opened=data.verbose))
    return f'<div style="margin:10px 0;padding:0 10px;border-left:3px solid {tone}">{"".join(parts)}</div>'


def _lanes(drawn: Sequence[Lane]) -> str:
    """A row for each worker. Its batches are equally wide, so they stand in columns and can still wrap."""
    if not drawn:
        return ""
    column = max((len(lanes.batch_text(batch)) for lane in drawn for batch in lane.batches), default=0)
    rows = []
    for lane in drawn:
        boxes = [_batch(batch, column) for batch in lane.batches]
        if rest := lanes.rest_text(lane):
            boxes.append(f'<span style="{_BOX}">{rest}</span>')
        if lane.end:
            border = f"dashed {_TONES['warns']}" if lane.end == "waits" else f"solid {_TONES['fails']}"
            boxes.append(f'<b style="{_BOX};border:2px {border}">{_text(lanes.end_text(lane))}</b>')
        name = f'<th scope="row" style="{_LANE};white-space:nowrap">{lanes.lane_name(lane, drawn)}</th>'
        rows.append(f'<tr style="background:none">{name}<td style="{_LANE}">{" ".join(boxes)}</td></tr>')
    return _row(lanes.caption(drawn)) + f'<table style="margin:0 0 6px;table-layout:auto">{"".join(rows)}</table>'


def _batch(batch: Batch, column: int) -> str:
    colour = "128,128,128" if batch.repeat is None else _REPEATS[batch.repeat % len(_REPEATS)]
    fill = 0.06 if batch.repeat is None else 0.25
    paint = f"border:1px solid rgb({colour});background-color:rgba({colour},{fill})"
    width = f"min-width:{column}ch;box-sizing:content-box"
    return f'<code style="{_BOX};{paint};{width}">{_text(lanes.batch_text(batch))}</code>'


def _fix(fix: Fix, advice: str) -> str:
    is_shown = fix.snippet and not (fix.diff and len(fix.snippet) > _LONG_CODE)
    snippet = f'<pre style="{_PRE}">{_text(fix.snippet)}</pre>' if is_shown else ""
    code = _diff(fix.diff) + (snippet and _details("Code to copy", snippet)) if fix.diff else snippet
    return _row(_prose(fix.note) if fix.note != advice else "") + code


def _diff(diff: str) -> str:
    lines = []
    for line in words.without_helper(diff).replace("\r\n", "\n").rstrip("\n").split("\n"):
        tint = None if line.startswith(("+++ ", "--- ")) else _LINES.get(line[:1])
        lines.append(f'<span style="background-color:{tint}">{_text(line)}</span>' if tint else _text(line))
    return f'<pre style="{_PRE}">' + "\n".join(lines) + "</pre>"


def _graph(data: ReportData, *, picture: bool) -> str:
    if not data.graph.nodes:
        return ""
    lines = []
    for line in outline(data):
        text = _text("  ".join(filter(None, (line.text, line.facts and f"({line.facts})", line.flag))))
        lines.append(line.guide + (f"<b>{text}</b>" if line.flag else text))
    tree = f'<pre style="{_PRE}">' + "\n".join(lines) + "</pre>"
    if not picture or len(list(walk(fold(data)))) > MAX_PICTURED:
        return tree
    try:
        source = base64.b64encode(to_svg(data).encode()).decode()
    except Exception:  # Graphviz is missing or has failed; the outline says the same.
        return tree
    image = f'<img alt="The object graph" style="max-width:100%;height:auto" src="data:image/svg+xml;base64,{source}">'
    return f'<div style="margin:3px 0;max-width:100%;overflow:auto">{image}</div>' + _details("The graph as text", tree)


def _destinations(data: ReportData) -> str:
    if not data.destinations:
        return ""
    rows = [("th", words.say("destinations"), "Verdict", "Why")]
    for place in data.destinations:
        verdict = f"{words.MARKS[place.verdict]} {words.VERDICTS[place.verdict]}"
        rows.append(
            ("td", _text(place.target), verdict, "<br>".join(map(_prose, filter(None, (place.summary, place.advice)))))
        )
    return _table(rows)


def _shares(data: ReportData) -> str:
    if (total := words.inspected_size(data)) < words.WORTH_A_TABLE:
        return ""
    rows = [("th", words.say("shares", size=words.size_text(total)), "Size", "Share")]
    for share in data.shares:
        name, kind, size, percent = words.share_cells(share)
        indent = "&emsp;" if share.nested else ""
        what = _text(name) if share.rest else f"{_code(name)} {_text(kind)}"
        rows.append(("td", indent + what, words.keep_units(size), percent))
    return _table(rows)


def _table(rows: list[tuple[str, str, str, str]]) -> str:
    cell = '<{0} style="text-align:left;padding:2px 10px">{1}</{0}>'
    body = "".join("<tr>" + "".join(cell.format(tag, text) for text in texts) + "</tr>" for tag, *texts in rows)
    return f'<table style="margin:8px 0">{body}</table>'
