"""Random object graphs with planted culprits, judged against the real picklers."""

import collections
import functools
import io
import pickle
import random
import sqlite3
import threading
from multiprocessing.reduction import ForkingPickler

import cloudpickle
import dill
import pytest

from ipython_pickleviz import check
from tests.support import samples

DUMPS = {"spawn": ForkingPickler.dumps, "pickle": pickle.dumps, "dill": dill.dumps, "cloudpickle": cloudpickle.dumps}
PLANTS = [
    threading.Lock,
    threading.local,
    lambda: (n for n in range(3)),
    lambda: sqlite3.connect(":memory:"),
    lambda: {}.keys(),
    lambda: eval("lambda: 0"),
    lambda: io.BufferedReader(io.BytesIO()),
]
KEYS = ["a", "with space", "it's", "ключ", "k" * 200, 7, 2.5, None, (1, "x"), b"raw", frozenset({1})]


class Grower:
    def __init__(self, seed, dumps):
        self.random, self.dumps = random.Random(seed), dumps
        self.planted, self.finished, self.open = [], [], []
        self.rate = self.random.choice([0, 0.05, 0.2])

    def fails(self, obj):
        try:
            self.dumps(obj)
        except Exception:
            return True
        return False

    def leaf(self):
        roll = self.random.random()
        if roll < self.rate and len(self.planted) < 12 and self.fails(obj := self.random.choice(PLANTS)()):
            self.planted.append(obj)
            return obj
        if roll > 0.9 and self.finished:
            return self.random.choice(self.finished + self.planted)
        if roll > 0.8 and self.open:
            return self.random.choice(self.open)
        return self.random.choice([1, "text", b"bytes", 2.5, None, len, samples.Box, range(3)])

    def grow(self, depth):
        if depth == 0 or self.random.random() < 0.15:
            return self.leaf()
        child = functools.partial(self.grow, depth - 1)
        made = self.cyclic(child) if self.random.random() < 0.4 else self.random.choice(SHAPES)(child, self.random)
        self.finished.append(made)
        return made

    def cyclic(self, child):
        holder = self.random.choice([list, dict, samples.Box])()
        self.open.append(holder)
        for key in self.random.sample(KEYS, 3):
            if isinstance(holder, list):
                holder.append(child())
            elif isinstance(holder, dict):
                holder[key] = child()
            else:
                setattr(holder, str(key), child())
        return self.open.pop()


SHAPES = [
    lambda child, _: (child(), child()),
    lambda child, _: samples.Slotted(child(), child()),
    lambda child, _: samples.Record(child(), child()),
    lambda child, _: samples.Pair(child(), child()),
    lambda child, _: samples.Repacked(child()),
    lambda child, _: samples.Reduced(child()),
    lambda child, _: samples.Dropping(child(), (n for n in ())),
    lambda child, _: samples.Rows([child(), child()]),
    lambda child, _: samples.Table(key=child()),
    lambda child, _: samples.Box(held=child()).method,
    lambda child, _: {samples.Box(held=child()): child()},
    lambda child, _: functools.partial(samples.take, child(), named=child()),
    lambda child, _: collections.OrderedDict(one=child(), two=child()),
    lambda child, _: collections.deque([child(), child()]),
    lambda child, _: collections.defaultdict(list, entry=child()),
    lambda child, rng: [*range(rng.randrange(3000)), child(), *range(rng.randrange(50))],
]


@pytest.mark.parametrize("target", DUMPS)
@pytest.mark.parametrize("seeds", [range(start, start + 15) for start in (0, 100)], ids=str)
@pytest.mark.slow
def test_exactly_the_planted_culprits_are_found_and_their_paths_lead_to_them(target, seeds, isolation):
    failing = 0
    for seed in seeds:
        grower = Grower(seed + 1000 * (isolation == "forked"), DUMPS[target])
        root = [grower.grow(4)]
        report = check(root, target)
        dumped = [finding for finding in report.findings if finding.stage == "dump"]
        assert bool(dumped) == grower.fails(root), seed
        assert all(finding.exact for finding in dumped), seed
        reached = [eval(path, {"root": root}) for finding in dumped for path in (finding.path, *finding.more_paths)]
        assert sorted(map(id, reached)) == sorted(map(id, grower.planted)), seed
        assert sum(finding.count for finding in dumped) == len(grower.planted), seed
        assert report.ok == (not dumped), (seed, str(report))
        failing += bool(dumped)
    assert 0 < failing < len(seeds)
