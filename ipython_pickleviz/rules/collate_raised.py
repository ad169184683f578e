"""A batch that cannot be put together, and the item that differs from the others."""

from __future__ import annotations

from collections.abc import Iterator

from ipython_pickleviz.recording.record import Record
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import CollateRaised
from ipython_pickleviz.rules.lanes import lanes_at_stop
from ipython_pickleviz.rules.rule import STOPPED, Rule


def _ask(record: Record) -> Iterator[CollateRaised]:
    failure = record.failure
    if failure is not None and failure.how == "raised" and (stop := failure.due) and stop.at.phase == "collating":
        route = ("dataset",) if stop.odd else ("collate_fn",)
        yield CollateRaised(stop.odd, at=stop.at, error=stop.error, route=route, lanes=lanes_at_stop(record, stop))


def _message(problem: Problem) -> str:
    raised = problem.observed(CollateRaised)
    if (odd := raised.odd) is None:
        error = f" ({raised.error})" if raised.error else ""
        return f"`collate_fn` raised on {raised.at.item}{error}. None of its items stands out by type, shape or length."
    subject = f"{raised.at.item}, `{odd.field}`" if odd.field else raised.at.item
    if not odd.stands_out:
        others = f"that of {odd.other_item} is" if odd.field else f"{odd.other_item} is"
    elif odd.others == odd.batch_size - 1:
        others = "the other one is" if odd.others == 1 else f"the other {odd.others} are"
    else:
        others = f"{odd.others} of the other {odd.batch_size - 1} {'is' if odd.others == 1 else 'are'}"
    message = f"The items of a batch do not fit together: {subject} is {odd.has} and {others} {odd.others_have}."
    return message if odd.stands_out else f"{message} The batch has no clear majority, so either may be the odd one."


def _advice(problem: Problem) -> str:
    if problem.observed(CollateRaised).odd is None:
        return (
            "The error may concern every item, as when images are not turned into tensors. Call `collate_fn` on a "
            "list of those items to see it again."
        )
    return ""


RULE = Rule(
    id="collate-raised",
    title="A batch cannot be collated",
    headline=STOPPED,
    explanation=(
        "The default `collate_fn` stacks each field of a batch's items, so all must have the same type and shape. Its "
        "error gives a position in the batch at best, and neither the index nor the field."
    ),
    symptoms=(
        "stack expects each tensor to be equal size",
        "Trying to resize storage that is not resizable",
        "default_collate: batch must contain tensors, numpy arrays, numbers, dicts or lists; found <class 'NoneType'>",
        "each element in list of batch should be of equal size",
    ),
    advice=(
        "Make `__getitem__` give every item the same form: convert, resize or pad it, or leave the item out. If sizes "
        "are meant to differ, pad in a `collate_fn` of your own."
    ),
    observes=CollateRaised,
    ask=_ask,
    message=_message,
    special_advice=_advice,
)
