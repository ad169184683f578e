"""Reports built by hand, for tests of how they are shown."""

from dataclasses import replace

from ipython_pickleviz.report.model import (
    Batch,
    CellEdit,
    Cost,
    Crossing,
    Destination,
    Edge,
    Finding,
    Fix,
    Graph,
    Lane,
    Node,
    Repair,
    ReportData,
    RerunStep,
    Saving,
    Share,
)

MARKUP = '<img src=x onerror="window.hacked=1"></pre><b>&amp; \\N "$x$" ]]>'
DIFF = """--- In [2]
+++ In [2]
@@ -1,2 +1,2 @@
 rows = load()
-frames = Frames(rows, open(path))
+frames = Frames(rows, path)
"""


class Builder:
    """Grows a graph a node at a time."""

    def __init__(self, status="ok", size=None):
        self.nodes, self.edges = [Node(0, status, "DataLoader", size=size)], []

    def add(self, parent, edge, label, status="ok", **fields):
        index = len(self.nodes)
        fields = {"type": label, "path": self.nodes[parent].path + edge, "exact": True, **fields}
        self.nodes.append(Node(index, status, label, **fields))
        self.edges.append(Edge(parent, index, edge))
        return index

    def graph(self):
        return Graph(tuple(self.nodes), tuple(self.edges))


def crossing(verdict, size=48_000_000):
    return Crossing("DataLoader", "send", "spawn", verdict, "sent to 2 workers started by spawn", 2, size, node=0)


def finding(**fields):
    defaults = {
        "rule": "open-handle",
        "stage": "dump",
        "severity": "error",
        "type": "_io.TextIOWrapper",
        "name": "",
        "argument": "dataset",
        "path": "frames._file",
        "exact": True,
        "title": "An open file cannot be sent to a worker",
        "message": "`frames._file` is a handle that only this process can use.",
        "detail": "TypeError: cannot pickle '_io.TextIOWrapper' object",
    }
    return Finding(**{**defaults, **fields})


def _frames(status):
    build = Builder(status, 48_000_000)
    frames = build.add(0, "dataset", "Frames", status, path="frames", size=48_000_000, defined_at="In [2], line 1")
    rows = build.add(frames, ".rows", "list", size=40_000_000, length=1_000_000)
    for index in range(30):
        build.add(rows, f"[{index}]", "dict", size=40, length=2, truncated=True)
    build.add(rows, "", "999,970 more", "more", size=39_998_800, length=999_970, estimated=True)
    config = build.add(frames, ".config", "dict", status, size=900, length=3)
    for index, name in enumerate(["labels", "vocab", "mean", "std", "split"]):
        build.add(frames, f".{name}", "ndarray", size=4_000_000 // 4**index)
    build.edges.append(Edge(config, frames, "['owner']", shared=True))
    return build, frames, config


def failing():
    """Two errors among a million healthy rows, with a cycle."""
    build, frames, config = _frames("path")
    file = build.add(frames, "._file", "TextIOWrapper", "culprit", findings=(0,))
    lock = build.add(config, "['lock']", "lock", "culprit", findings=(1,))
    edits = {
        "cells": (CellEdit("a", "frames = Frames(rows, open(path))", "frames = Frames(rows, path)"),),
        "rerun": ("a",),
        "steps": (RerunStep("a", execution_count=2, caution="It downloads a file."),),
        "diff": DIFF,
    }
    fix = Fix("Reopen the file in each worker", "safe", snippet="frames = Frames(rows, path)", **edits)
    second = finding(
        rule="lock",
        type="_thread.lock",
        path="frames.config['lock']",
        title="A lock belongs to one process",
        message="Each worker needs a lock of its own.",
        detail="TypeError: cannot pickle '_thread.lock' object",
        node=lock,
        ranks=(0, 1),
    )
    return ReportData(
        ok=False,
        findings=(finding(node=file, fixes=(fix,)), second),
        graph=build.graph(),
        repair=Repair(covers=(0,), **edits),
        crossings=(crossing("fails"),),
    )


def healthy():
    return ReportData(graph=_frames("ok")[0].graph(), crossings=(crossing("ok"),))


def inspection():
    places = [Destination(target, "ok") for target in ("fork", "spawn", "forkserver")]
    places.append(Destination("datasets", "warns", "its fingerprint differs between runs"))
    rows = next(node for node in healthy().graph.nodes if node.path == "frames.rows")
    return replace(
        healthy(),
        inspection=True,
        destinations=tuple(places),
        shares=(Share(rows.path, rows.size, 83, rows.id), Share("", 8_000_000, 17, rest=True, estimated=True)),
        costs=(Cost("spawn", 300_000_000, 1.5), Cost("fork", 250_000_000, 0.01, 8_000_000)),
        saving=Saving(rows.path, 1_000_000, 20_000_000, "table", 290_000_000),
    )


WATCHED = "Watched 2 workers for 2 epochs: no repeats in their first items, and no results left in a worker."
REMARK = "Each epoch fills `frames.cache` anew."


def observed(*lanes, **fields):
    """One finding that was seen while the workers ran."""
    fields = {
        "stage": "run",
        "severity": "warning",
        "headline": "The workers repeat each other",
        "title": "Every worker has the same generator",
        "type": "Generator",
        "path": "frames.rng",
        "message": "Each worker draws the same numbers.",
        "detail": "",
        **fields,
    }
    return replace(healthy(), ok=fields["severity"] == "warning", findings=(finding(lanes=lanes, **fields),))


def repeating():
    """Two workers that repeat each other in two epochs, but for their last batches."""
    lanes = []
    for epoch in range(2):
        for worker in range(2):
            first = 2 * worker
            batches = [Batch(f"{at}, {at + 1}", turn) for turn, at in enumerate((first, first + 4))]
            lanes.append(Lane(worker, epoch, (*batches, Batch(f"{first + 8}, {first + 9}")), more=1200))
    return observed(*lanes)


def stopped():
    """Each way in which a lane can end."""
    return observed(
        Lane(0, batches=(Batch("3, 8, 1, …"), Batch("12, 0, 7, …")), more=15, end="died", last_item="item 137"),
        Lane(1, batches=(Batch("5, 9, 2, …"),), end="waits", last_item="item 4"),
        Lane(2, end="raised"),
        Lane(3, more=2),
        Lane(4),
        severity="error",
        headline="A worker stops",
        title="A worker died",
        message="Worker 0 was killed. It was here:\n  `train.py`, line 9, in `decode`\n  `train.py`, line 14",
    )


def hostile(text=MARKUP):
    """Has `text` in every place that shows words of the user's."""
    build = Builder("path")
    build.add(0, text, text, "culprit", findings=(0,), defined_at=text)
    fix = Fix(text, "review", note=text + ".", diff=f"+{text}", snippet=text)
    lane = Lane(0, batches=(Batch(text, 0),), end="died", last_item=text)
    texts = dict.fromkeys(("type", "path", "title", "message", "advice", "detail", "defined_at"), text)
    return ReportData(
        ok=False,
        findings=(finding(**texts, more_paths=(text,), fixes=(fix,), node=1, lanes=(lane,)),),
        graph=build.graph(),
        crossings=(Crossing(text, "send", text, "fails", text, node=0),),
        destinations=(Destination(text, "fails", text),),
        verified=(text,),
        watched=text,
        remarks=(text,),
    )
