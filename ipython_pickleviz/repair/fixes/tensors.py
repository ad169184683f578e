"""Fixes for tensors that carry a graph, or whose shared memory does not reach the worker."""

from __future__ import annotations

import ast
import re

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Decorate, Insert, Wrap
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax.document import enclosing
from ipython_pickleviz.repair.syntax.scopes import Function, callee

_NO_GRADIENT = "Gradients no longer flow back through it; they could not reach another process in any case."


@fixer("detach-tensor")
def detach(request: Request) -> Change | None:
    """Detach the tensor where it is put into its holder."""
    if request.index and request.chain[request.index - 1].is_a("torch.nn.modules.module.Module"):
        return None  # the model may still be trained through it
    trail, place = request.tracer.trail(request.index), request.tracer.placing(request.index)
    holders = (node for at in range(max(request.index - 2, 0), request.index) for node in request.tracer.trail(at))
    given = [item for node in holders if isinstance(node, ast.Call) for item in node.args if isinstance(item, ast.Name)]
    given = [item for item in dict.fromkeys(given) if item.id in request.blamed.variables]
    place = given[0] if len(given) == 1 else place  # the variable itself keeps its graph
    if place is None or callee(place) == "detach":
        return None
    # A class may be given other things than tensors, so the caller's expression is the safer place.
    if enclosing(place, ast.ClassDef) and isinstance(place, ast.Name) and request.culprit.stage != "return":
        outside = [node for node in trail if not enclosing(node, ast.ClassDef)]
        place = outside[0] if outside else place
    change = Change("Detach the tensor from its graph", [_NO_GRADIENT], [Wrap(place, "", ".detach()")])
    index, value = request.index, "$.detach()"
    if index > 1 and request.chain[index - 1].type == "tuple" and isinstance(at := request.blamed.step.key, int):
        index, value = index - 1, f"(*$[:{at}], $[{at}].detach(), *$[{at + 1}:])"
    step, holder = request.chain[index].step, request.expression(index - 1) if index else ""
    if not holder or not _is_settable(request, index):
        return change
    verb = "set" if step.kind == "attribute" else "put"
    return request.converted(change, f"_objects.{verb}({holder}, {step.key!r}, {value})", index)


def _is_settable(request: Request, index: int) -> bool:
    step, in_container = request.chain[index].step, index and request.chain[index - 1].is_a("dict", "list")
    return step.kind == "attribute" or bool(in_container and step.key is not None)


@fixer("detach-tensor")
def detach_in_place(request: Request) -> Change | None:
    """Just before the crossing, put a detached tensor where the tensor is."""
    holder = request.expression(request.index - 1) if request.index else ""
    path = holder and holder + request.blamed.path.removeprefix(request.chain[request.index - 1].path)
    if not path or not _is_settable(request, request.index):
        return None
    if request.culprit.stage == "return" or request.culprit.repeats:
        return None
    at = request.crossing_statement()
    binding = request.tracer.global_binding(re.split(r"\W", path)[0])
    if binding is None or request.program.order(binding) > request.program.order(at):
        return None
    edit = Insert(at, f"{path} = {path}.detach()")
    return Change("Detach the tensor before the workers start", [_NO_GRADIENT], [edit])


@fixer("no-grad")
def without_graph(request: Request) -> Change | None:
    """Make the items under ``torch.no_grad()``."""
    producer = request.tracer.producer if request.culprit.stage == "return" else None
    if not isinstance(producer, Function) or any("no_grad" in ast.unparse(item) for item in producer.decorator_list):
        return None
    change = Change(f"Run `{producer.name}` without gradients", [_NO_GRADIENT])
    change.edits.append(Decorate(producer, f"{change.name(request.program, 'torch', producer)}.no_grad()"))
    return change


@fixer("share-tensors-by-file")
def share_by_file(request: Request) -> Change | None:
    """Share tensors through named files, which need no descriptor to stay open."""
    at = request.crossing_statement()
    change = Change("Share tensors through the file system")
    sharing = f"{change.name(request.program, 'torch', at)}.multiprocessing"
    change.edits.append(Insert(at, f'{sharing}.set_sharing_strategy("file_system")'))
    change.notes.append("If the process is killed, shared memory files may be left behind.")
    return change
