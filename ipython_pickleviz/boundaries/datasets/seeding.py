"""Tell from the state of a ``random.Random`` whether it was given a seed.

Seeding repeats the seed's words over all 624 of the state, in two passes that can be undone. With no seed, Python
takes 624 random words, so that nothing repeats.
"""

from __future__ import annotations

from collections.abc import Sequence

_WORDS = 624
_MASK = 0xFFFFFFFF


def was_seeded(state: Sequence[int]) -> bool | None:
    """``None`` once a number has been drawn, which stirs the state."""
    if state[0] != 1 << 31 or state[_WORDS] != _WORDS:
        return None
    start = [19650218]
    for at in range(1, _WORDS):
        start.append((_spread(start[-1], 1812433253) + at) & _MASK)
    between = {at: ((state[at] + at) & _MASK) ^ _spread(state[at - 1], 1566083941) for at in range(3, _WORDS)}
    key = [(between[at] - (start[at] ^ _spread(between[at - 1], 1664525))) & _MASK for at in range(4, _WORDS)]
    return len(set(key)) < len(key) - 10


def _spread(word: int, factor: int) -> int:
    return ((word ^ word >> 30) * factor) & _MASK
