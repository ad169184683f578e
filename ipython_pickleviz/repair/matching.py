"""Match the lines of two texts, so that no unchanged line counts as changed."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from operator import eq

_SHORT = 200


def matcher(old: list[str], new: list[str]) -> difflib.SequenceMatcher[str]:
    """Return the matcher that suits texts of this length."""
    return _Plain(old, new) if max(len(old), len(new)) < _SHORT else _Anchored(old, new)


class _Plain(difflib.SequenceMatcher[str]):
    """By default difflib takes frequent lines for junk, and may show them as changed though they are not."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new, autojunk=False)
        self.old, self.new = old, new

    def pairs(self) -> list[tuple[int, int]]:
        return [(i + step, j + step) for i, j, size in self.get_matching_blocks() for step in range(size)]


class _Anchored(_Plain):
    """Frequent lines cost quadratic time. So the lines that occur once are matched first, and then each gap."""

    def get_matching_blocks(self) -> list[difflib.Match]:
        blocks: list[difflib.Match] = []
        for i, j in self._matched():
            size = blocks[-1].size if blocks else 0
            if blocks and blocks[-1] == (i - size, j - size, size):
                blocks[-1] = difflib.Match(i - size, j - size, size + 1)
            else:
                blocks.append(difflib.Match(i, j, 1))
        return [*blocks, difflib.Match(len(self.old), len(self.new), 0)]

    def _matched(self) -> Iterator[tuple[int, int]]:
        i = j = 0
        for stop_i, stop_j in [*_anchors(self.old, self.new), (len(self.old), len(self.new))]:
            yield from ((i + a, j + b) for a, b in _in_gap(self.old[i:stop_i], self.new[j:stop_j]))
            if stop_i < len(self.old):
                yield stop_i, stop_j
            i, j = stop_i + 1, stop_j + 1


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    counts = Counter(old), Counter(new)
    left, right = ([at for at, x in enumerate(text) if counts[0][x] == counts[1][x] == 1] for text in (old, new))
    return [(left[i], right[j]) for i, j in _Plain([old[at] for at in left], [new[at] for at in right]).pairs()]


def _in_gap(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    head = sum(takewhile(bool, map(eq, old, new)))
    tail = sum(takewhile(bool, map(eq, reversed(old[head:]), reversed(new[head:]))))
    yield from zip(range(head), range(head), strict=True)
    if head + tail < min(len(old), len(new)):
        middle = _Plain(old[head : len(old) - tail], new[head : len(new) - tail])
        yield from ((head + i, head + j) for i, j in middle.pairs())
    yield from zip(range(len(old) - tail, len(old)), range(len(new) - tail, len(new)), strict=True)
