"""Have each worker yield its own share of a stream."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Append, Insert, Op, Rename, Replace, Wrap
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes import loaders
from ipython_pickleviz.repair.inference import shuffles
from ipython_pickleviz.repair.inference.flow import Flow
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import find, outermost, parent
from ipython_pickleviz.repair.syntax.program import Program, unused
from ipython_pickleviz.repair.syntax.scopes import (
    Function,
    arguments_of,
    callee,
    function_of,
    is_generator,
    names_in,
    results,
)
from ipython_pickleviz.report.observations import StreamRepeats

_SPLIT = '''\
@staticmethod
def {name}(items):
    """Give each DataLoader worker its own share of the items."""
    worker = {worker_info}()
    if worker is None:
        return items
    return {islice}(items, worker.id, None, worker.num_workers)'''
_REMAINING = """\
def {name}(self):
    while True:
        try:
            item = next(self)
        except StopIteration:
            return
        yield item"""
_HOW = "`islice(source, worker.id, None, worker.num_workers)`, where `worker = get_worker_info()`"
_READS_ALL = "Each worker still reads the whole stream, and skips the others' items. Splitting its files is faster."
_OTHER_BATCHES = "Each worker batches its own share, so each may end with a short batch, which `drop_last` drops."


@fixer("split-stream")
def split_stream(request: Request) -> Change | None:
    """Split what ``__iter__`` gives or, where it shuffles, what it reads."""
    program = request.program
    function = classes.method(request.tracer.lineage(request.index), "__iter__")
    owner = parent(function) if function else None
    if function is None or not isinstance(owner, ast.ClassDef):
        raise CannotFixError(
            f"its `__iter__` is not in your code; wrap it in an `IterableDataset` of your own that yields {_HOW}, "
            "and shuffle only after that"
        )
    family = [item for item in program.nodes(ast.ClassDef) if owner in program.lineage(item)]
    _require_one_split(program, function, family)
    taken = {item.name for member in family for item in classes.methods(member)}
    name = unused("_split_by_worker", taken)
    split = f"{classes.self_name(function)}.{name}"
    change = loaders.on_purpose(f"Split `{owner.name}` by worker", _OTHER_BATCHES)

    source = shuffles.source_of(program, function)
    if source is not None:
        change.edits += _split_source(function, source, split)
        change.notes.append("Each worker shuffles only its own share.")
    elif request.problem.observed(StreamRepeats).same_order and not shuffles.may_differ(program, family):
        change.edits += _split_output(function, family, split, taken)
        change.notes.append(_READS_ALL)
    else:
        raise CannotFixError(
            "each worker may have its own order, so taking every n-th item would lose some and double others; "
            f"split the source before it is shuffled, with {_HOW}"
        )
    at = outermost(owner)
    worker_info, islice = (change.name(program, dotted, at) for dotted in (loaders.WORKER_INFO, "itertools:islice"))
    change.edits.append(Append(owner, _SPLIT.format(name=name, worker_info=worker_info, islice=islice)))
    return change.carry(*loaders.without_old_workers(request))


def _require_one_split(program: Program, function: Function, family: Sequence[ast.ClassDef]) -> None:
    """A stream that is split twice loses items, and nothing would show that."""
    methods = [item for member in family for item in classes.methods(member)]
    if any(item.name == "state_dict" for item in methods):
        raise CannotFixError(f"its `state_dict` would not know of the split; split its source with {_HOW}")
    asks = (call for call in shuffles.calls_of(program, methods) if callee(call) == "get_worker_info")
    if any(node.attr == "num_workers" for call in asks for node in find(function_of(call) or call, ast.Attribute)):
        raise CannotFixError("it has code to split itself by worker already; see why that does not take effect here")
    for call in (call for item in methods for call in find(item, ast.Call) if callee(call) == "__iter__"):
        if program.called(call) is function:
            raise CannotFixError(f"other code calls its `__iter__` too; split the outermost stream alone, with {_HOW}")
    for call in program.nodes(ast.Call):
        outer = program.resolve(call.func)
        if not isinstance(outer, ast.ClassDef) or not classes.method(program.lineage(outer), "__iter__", "__getitem__"):
            continue
        given = Flow(program).follow(
            [node for item in arguments_of(call) for node in [item, *getattr(item, "elts", ())]]
        )
        if any(isinstance(node, ast.Call) and program.resolve(node.func) in family for node in given):
            raise CannotFixError(f"`{outer.name}` reads it too; split the outermost stream alone, with {_HOW}")


def _split_source(function: Function, source: shuffles.Source, split: str) -> list[Op]:
    if source.shuffled_at is None:
        return [Wrap(source.uses[0], f"{split}(", ")")]
    whole = source.uses[0]
    name = whole.id if isinstance(whole, ast.Name) else unused("share", names_in(function))
    renamed = [Replace(use, name) for use in source.uses if not isinstance(use, ast.Name)]
    return [Insert(source.shuffled_at, f"{name} = list({split}({ast.unparse(whole)}))"), *renamed]


def _split_output(function: Function, family: Sequence[ast.ClassDef], split: str, taken: set[str]) -> list[Op]:
    this = classes.self_name(function)
    if is_generator(function):
        name = unused("_all_items", taken)
        return [
            Insert(function, f"def __iter__({this}):\n    yield from {split}({this}.{name}())"),
            Rename(function, name),
        ]
    returned = results(function)
    if not classes.method(family, "__next__"):
        return [Wrap(value, f"{split}(", ")") for value in returned]
    if not all(map(classes.is_self, returned)):
        raise CannotFixError(f"its `__iter__` may return the dataset itself; make it a generator that yields {_HOW}")
    name = unused("_remaining_items", taken)  # `islice(self, ...)` would call `__iter__` again
    edits: list[Op] = [Replace(value, f"{split}({this}.{name}())") for value in returned]
    return [*edits, Insert(function, _REMAINING.format(name=name), after=True)]
