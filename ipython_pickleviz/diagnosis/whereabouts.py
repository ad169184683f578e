"""Say where each worker was when its loader or pool stopped."""

from __future__ import annotations

from collections.abc import Iterator

from ipython_pickleviz.diagnosis.places import Places
from ipython_pickleviz.objects import origins
from ipython_pickleviz.report.facts import Place, Problem
from ipython_pickleviz.report.model import SourceLine
from ipython_pickleviz.report.observations import Frame, Observation, Stop, Whereabouts, WorkerDied, WorkersWait
from ipython_pickleviz.rules.rule import worker_of

_MAX_FRAMES, _MAX_WORKERS = 4, 16


def lines_on_item(problem: Problem) -> Iterator[str]:
    """A ``Subset`` or a ``ConcatDataset`` gives an item another number than the dataset that has it."""
    observation, item = problem.culprit.observation, problem.blamed
    if isinstance(observation, Stop) and item.type == "item" and len(problem.holders) > 1:
        variable = next(iter(problem.holders[-1].variables), "")
        path = f"{variable}{item.step.label}" if variable else item.path
        yield f"The loader's {observation.at.item} is `{path}`."
    if isinstance(observation, Stop) and observation.may_follow:
        yield "The item itself may be fine: another finding on this loader can be the cause, so repair that first."


def lines_on_source(problem: Problem, source: SourceLine | None) -> Iterator[str]:
    """``os._exit`` and SIGKILL leave no stack, and the finding's line must not be taken for the place of death."""
    observation = problem.culprit.observation
    if isinstance(observation, WorkerDied) and not observation.at.stack:
        what = "the dataset" if problem.site.does.fetches_items else "the work"
        shown = f" The line shown is where {what} was made or handed over." if source else ""
        yield f"The line on which it died is unknown.{shown}"


def lines_on_workers(observation: Observation | None, places: Places) -> Iterator[str]:
    if isinstance(observation, WorkersWait):
        workers = sorted((observation.at, *observation.others[: _MAX_WORKERS - 1]), key=lambda at: at.worker or 0)
        yield from (_on_one(at, places) for at in workers)
    elif isinstance(observation, Stop) and (stack := _stack_text(observation.at.stack, places)):
        yield f"It was in {stack}."


def _on_one(at: Whereabouts, places: Places) -> str:
    if at.phase == "idle":
        return f"{worker_of(at)} has nothing to do."
    doing = {"starting": "is still starting", "fetching": f"is on {at.item}", "collating": f"collates {at.item}"}
    stack = _stack_text(at.stack, places)
    return f"{worker_of(at)} {doing[at.phase]}{f', in {stack}' if stack else ''}."


def _stack_text(stack: tuple[Frame, ...], places: Places) -> str:
    """The innermost frame, whoever's it is, and then the user's own."""
    named = [frame for frame in stack if frame.function not in ("<listcomp>", "<dictcomp>", "<genexpr>")]
    frames = [*named[:1], *(frame for frame in named[1:] if origins.file_origin(frame.file) == "user")]
    texts = (f"`{frame.function}` ({places.of(Place(frame.file, frame.line))})" for frame in frames[:_MAX_FRAMES])
    return ", called from ".join(texts)
