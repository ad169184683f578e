"""Put into words what each worker sent. The text and the static page lay these words out, a lane for each worker."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_uppercase

from ipython_pickleviz.render.words import LANE_ENDS, clip, printable, say
from ipython_pickleviz.report.model import Batch, Lane

_LONGEST = 40


def caption(lanes: Sequence[Lane]) -> str:
    """What the picture shows, and how to read it."""
    batches = [batch for lane in lanes for batch in lane.batches]
    if not batches:
        return say("lanesWithoutBatches")
    return say("lanesWithRepeats" if any(batch.repeat is not None for batch in batches) else "lanes")


def lane_name(lane: Lane, lanes: Sequence[Lane]) -> str:
    """Such as "worker 1", with the epoch if the lanes have more than one."""
    has_epochs = any(other.epoch != lane.epoch for other in lanes)
    return say("laneInEpoch" if has_epochs else "lane", worker=lane.worker, epoch=lane.epoch)


def repeat_mark(repeat: int) -> str:
    """A to Z, and then A2."""
    turn, letter = divmod(repeat, len(ascii_uppercase))
    return ascii_uppercase[letter] + (str(turn + 1) if turn else "")


def batch_text(batch: Batch) -> str:
    """Such as "[3, 8, 1]", or "A [3, 8, 1]" for a repeat."""
    items = f"[{printable(clip(batch.items, _LONGEST))}]"
    return items if batch.repeat is None else f"{repeat_mark(batch.repeat)} {items}"


def rest_text(lane: Lane) -> str:
    """What follows the batches that are drawn; empty if nothing does."""
    if lane.more:
        return say("moreBatches" if lane.batches else "onlyCounted", count=f"{lane.more:,}")
    return "" if lane.batches or lane.end else say("noBatch")


def end_text(lane: Lane) -> str:
    """Such as "✗ died at item 137"; empty for a worker that has not stopped."""
    if not lane.end:
        return ""
    if not lane.last_item:
        return LANE_ENDS[lane.end]
    return say("endsAt", end=LANE_ENDS[lane.end], item=printable(clip(lane.last_item, 2 * _LONGEST)))
