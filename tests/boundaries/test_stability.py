"""Fingerprints that differ between runs, with two real runs as the judge."""

import json
import os
import subprocess
import sys

import pytest

from ipython_pickleviz import check
from tests.support.findings import gist
from tests.support.samples import Box

PROGRAM = """
import datetime, json, os, random, re, time, uuid
import numpy
from datasets.fingerprint import Hasher
from ipython_pickleviz import check

WORDS = "the of and to in is you that it he was for on are as with his they at be this have from".split()
STOP = set(WORDS)
random.seed(0)
def labels_of(words):
    found = set(words)
    return list(found)
LABELS = labels_of(WORDS[:12])
IDS = {label: number for number, label in enumerate(LABELS)}
values = {
    "frozenset": frozenset(WORDS),
    "listed set": list(set(WORDS)),
    "vocabulary": {word: number for number, word in enumerate(set(WORDS))},
    "few labels": LABELS,
    "few ids": IDS,
    "by chance": [tuple(WORDS[at : at + 3]) for at in range(20)],
    "names in code": [lambda row, lower, strip: row.lower().strip().split(), lambda c, b, a: c.x.z.y],
    "uuid": str(uuid.uuid4()),
    "clock": time.time(),
    "moment": datetime.datetime.now(),
    "address": repr(object()),
    "process": os.getpid() + 0,
    "numpy": numpy.random.default_rng(),
    "random": random.Random(),
    "no seed": random.Random(None),
    "pattern": re.compile("|".join(STOP)),
    "sorted pattern": re.compile("|".join(sorted(STOP))),
    "seeded random": random.Random("a text"),
    "shared random": random.choice,
    "set": set(WORDS),
    "numbers": frozenset(range(20)),
    "sorted": sorted(set(WORDS)),
    "words": WORDS,
    "seeded": numpy.random.default_rng(0),
    "date": datetime.datetime(2020, 1, 1),
    "fixed id": "0d6f8a52-3c1b-4c57-9d0e-5b7f1e2a9c44",
}
answers = {}
for name, value in values.items():
    held = {"value": value}
    answers[name] = Hasher.hash(held), [(each.stage, each.path) for each in check(held, "datasets").findings]
print(json.dumps(answers))
"""


@pytest.mark.slow
def test_exactly_the_values_whose_hash_differs_are_named(datasets, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"}
    first, second = (
        json.loads(subprocess.check_output([sys.executable, tmp_path / "program.py"], env=environment))
        for _ in range(2)
    )
    differing = {name for name in first if first[name][0] != second[name][0]}
    named = {name for name in first if first[name][1] == [["unstable", "held['value']"]]}
    assert len(differing) >= 9
    assert named == differing


def test_a_baseline_names_the_path_that_changed_and_holds_no_value(datasets, tmp_path):
    file = tmp_path / "digests.json"
    config = Box(name="a secret", limits={"low": 1, "high": 2})
    assert check(config, "datasets", baseline=file).findings == []
    assert check(config, "datasets", baseline=file).findings == []
    config.limits["high"] = 3
    assert gist(check(config, "datasets", baseline=file)) == {("unstable-fingerprint", "config.limits['high']")}
    assert "secret" not in file.read_text()


def test_the_graph_marks_the_changed_number_and_not_an_equal_one(datasets, tmp_path):
    config = Box(limits={"high": 2}, width=3, others=[3, 3])
    check(config, "datasets", baseline=tmp_path / "digests.json")
    config.limits["high"] = 3
    graph = check(config, "datasets", baseline=tmp_path / "digests.json").graph
    assert [node.path for node in graph.nodes if node.findings] == ["config.limits['high']"]


@pytest.mark.parametrize(
    "content", ["", "notes", "[]", '{"format": "picklecheck-baseline", "schema": 9, "digests": {}}']
)
def test_another_file_is_never_replaced(tmp_path, content):
    (tmp_path / "file").write_text(content)
    with pytest.raises(ValueError, match="name another file"):
        check(1, baseline=tmp_path / "file")
    assert (tmp_path / "file").read_text() == content
