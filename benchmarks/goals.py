"""Whether a row meets its goal, and whether it has become worse."""

from __future__ import annotations

from benchmarks.measuring import Row

NOISE = 1.2
NEVER_MET = {
    "`check()`, 500k dicts and an object that fails to load": 11.4,
    "`check()`, 1M dicts, healthy": 2.1,
    "`check()`, 500k instances, healthy": 2.13,
    "`check()`, 200k instances with `__getstate__`, healthy": 2.4,
    "10M dicts and a lock": 16.2,
    "10M instances and a lock": 15.2,
    "A watched epoch, small items and no workers": 1.22,
    "`%picklecheck corpus`, 1M uneven rows": 4.77,
    "Start-up, list of dicts, spawn": 1.5,
    "300 small calls of `Pool.map`, after the first check": 2.09,
    "400 submits of varied records, after the first check": 1.68,
}
"""The ratio that each of these rows has reached. It is held to that, and docs/speed.md lists it."""


def has_regressed(row: Row) -> bool:
    if row.goal is None:
        return False
    limit = NOISE * max(row.goal, NEVER_MET.get(row.work, 0))
    return row.ours > limit * row.other or (row.either_way and row.other > limit * row.ours)


def describe_goal(row: Row) -> str:
    if row.goal is None:
        return ""
    if has_regressed(row):
        return f"{row.goal:g}x, **regression**"
    if row.work in NEVER_MET and row.ours > row.goal * row.other:
        return f"{row.goal:g}x, not met"
    return f"{row.goal:g}x"
