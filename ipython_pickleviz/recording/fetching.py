"""Follow torch's fetcher through a batch, so that a failure can be laid to one item."""

from __future__ import annotations

import dis
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import FrameType, TracebackType
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.recording import slot
from ipython_pickleviz.recording.items import odd_item
from ipython_pickleviz.recording.record import WorkerStop
from ipython_pickleviz.recording.slot import Key, key_of
from ipython_pickleviz.recording.stacks import raised_stack
from ipython_pickleviz.report.observations import Frame, Whereabouts

_SHOWN_KEYS = 8
_DEPTH = "_picklecheck_subsets"


class _Indices(list[Any]):
    """The indices of a batch, which note their position as the fetcher goes through them."""

    numbers: Any

    def __iter__(self) -> Iterator[Any]:
        numbers = self.numbers
        for numbers[slot.POSITION], index in enumerate(list.__iter__(self)):
            yield index
        numbers[slot.POSITION] = len(self)


class _OneByOne:
    """A ``Subset`` of a ``Subset`` hands on a new list, so each index goes through them in a list of its own."""

    def __init__(self, subset: Any) -> None:
        self._subset = subset

    def __getitem__(self, index: object) -> object:
        return self._subset.__getitems__([index])[0]


def fetch_and_follow(fetch: Callable[[Any, Any], Any], fetcher: Any, indices: Any, numbers: Any) -> Any:
    """Call the ``fetch`` of a map-style fetcher, and keep the position in the batch in ``numbers``."""
    __tracebackhide__ = True
    if type(indices) is not list or not fetcher.auto_collation:
        return fetch(fetcher, indices)
    if _DEPTH not in vars(fetcher):
        vars(fetcher)[_DEPTH] = _subsets_above_items(fetcher.dataset)
    if (subsets := vars(fetcher)[_DEPTH]) is None:
        return fetch(fetcher, indices)
    followed = _Indices(indices)
    followed.numbers = numbers
    if subsets < 2:
        return fetch(fetcher, followed)
    dataset, fetcher.dataset = fetcher.dataset, _OneByOne(fetcher.dataset)
    try:
        return fetch(fetcher, followed)
    finally:
        fetcher.dataset = dataset


def _subsets_above_items(dataset: Any) -> int | None:
    """How many ``Subset``s lie around the dataset; ``None`` if that fetches a whole batch at once."""
    subsets = 0
    while method := getattr(dataset, "__getitems__", None):
        if getattr(method, "__qualname__", "") != "Subset.__getitems__" or not method.__module__.startswith("torch."):
            return None
        dataset, subsets = dataset.dataset, subsets + 1
    return subsets


def whereabouts(keys: Sequence[Key], position: int, size: int) -> Whereabouts:
    """Say in words where a fetcher is. ``keys`` are those of its batch, or the first of them."""
    if position == slot.STARTING:
        return Whereabouts(phase="starting")
    if position == slot.IDLE:
        return Whereabouts(phase="idle")
    if position >= size:
        return Whereabouts(phase="collating", item=f"the batch of {_listed(keys, size)}")
    if position == slot.WHOLE_BATCH and size > 1:
        return Whereabouts(item=f"one of {_listed(keys, size)}")
    position = max(position, 0)
    if position < len(keys) and keys[position] is not None:
        return Whereabouts(item=f"item {keys[position]!r}", index=keys[position])
    return Whereabouts(item=f"the item at position {position} of its batch" if size > 1 else "an item")


def _listed(keys: Sequence[Key], size: int) -> str:
    if not keys or None in keys[:_SHOWN_KEYS]:
        return f"{size} items"
    more = ", …" if size > _SHOWN_KEYS else ""
    return f"the items {', '.join(map(repr, keys[:_SHOWN_KEYS]))}{more}"


def in_stream(first: int, size: int) -> str:
    """A stream has no indices, so its items are counted from 0."""
    return f"item {first} of its stream" if size == 1 else f"one of the items {first}-{first + size - 1} of its stream"


def keys_of(indices: object) -> list[Key]:
    if isinstance(indices, list):
        return [index if type(index) is int else key_of(index) for index in list.__iter__(indices)]
    return [key_of(indices)]


def stop_in(error: BaseException, batches: int) -> WorkerStop | None:
    """Read the item from the frames of an exception; ``None`` if it did not come from a fetcher.

    ``batches`` is how many that fetcher had finished.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    start = next((at for at, frame in enumerate(frames) if _is_fetch(frame)), None)
    if start is None:
        return None
    variables = frames[start].f_locals
    fetcher, indices, items = variables["self"], variables["possibly_batched_index"], variables.get("data")
    size = len(indices) if fetcher.auto_collation else 1
    is_stream = hasattr(fetcher, "dataset_iter")
    is_collating = "data" in variables
    if is_stream and fetcher.auto_collation:
        is_collating = fetcher.ended or len(items or ()) == size
    odd = None
    if is_collating and fetcher.auto_collation and type(items) is list:
        modules = (frame.f_globals.get("__name__") for frame in frames[start:])
        odd = odd_item(items, may_pad="torch.utils.data._utils.collate" not in modules)
    keys = keys_of(list(indices) if fetcher.auto_collation and not isinstance(indices, list) else indices)

    def at_position(position: int) -> Whereabouts:
        if not is_stream:
            return whereabouts(keys, position, len(keys))
        is_item = position < size
        return Whereabouts(
            item=in_stream(batches * size + position, 1) if is_item else f"batch {batches} of its stream"
        )

    if odd is not None:
        odd = replace(odd, other_item=at_position(odd.other_position).item)
        at = at_position(odd.position)
        if not odd.stands_out:
            at = replace(at, index=None)
    elif is_collating:
        at = at_position(sys.maxsize)
    elif is_stream:
        at = at_position(len(items or ()))
    else:
        at = at_position(_position(indices, frames[start + 1 :]))
    at = replace(at, phase="collating" if is_collating else "fetching", stack=_below_fetch(error.__traceback__))
    return WorkerStop(at, error=reflect.error_text(error), odd=odd, batches=batches)


def _is_fetch(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "torch.utils.data._utils.fetch" and frame.f_code.co_name == "fetch"


def _below_fetch(outermost: TracebackType | None) -> tuple[Frame, ...]:
    while outermost is not None and not _is_fetch(outermost.tb_frame):
        outermost = outermost.tb_next
    return raised_stack(outermost)


def _position(indices: object, frames: list[FrameType]) -> int:
    if type(indices) is _Indices:
        return int(indices.numbers[slot.POSITION])
    # The cell ran without a check, so the index is known only if the dataset's own frame still has it.
    frame = next((frame for frame in frames if frame.f_code.co_name != "<listcomp>"), None)
    if frame is not None and frame.f_code.co_name == "__getitem__" and frame.f_code.co_argcount > 1:
        name = frame.f_code.co_varnames[1]
        key, keys = key_of(frame.f_locals.get(name)), keys_of(indices)
        if key is not None and key in keys and not _assigns(frame, name):
            return keys.index(key)
    return slot.WHOLE_BATCH


def _assigns(frame: FrameType, name: str) -> bool:
    stores = (step.argval for step in dis.get_instructions(frame.f_code) if step.opname.startswith("STORE_"))
    return any(name == stored or (type(stored) is tuple and name in stored) for stored in stores)
