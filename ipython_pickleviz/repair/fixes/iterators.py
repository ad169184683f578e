"""Fixes for generators and dict views."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Insert, Replace, Wrap
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax import scopes
from ipython_pickleviz.repair.syntax.document import (
    document_of,
    enclosing,
    expression,
    find,
    indent,
    inside,
    outermost,
    parent,
    segment,
    statement_of,
    top_statement,
)
from ipython_pickleviz.repair.syntax.scopes import callee, free_names, function_of, keyword, last_word, value_of

_ENDLESS = {"cycle", "count", "repeat"}
_LAZY = {"map", "filter", "zip", "enumerate", "iter", "chain", "from_iterable", "starmap", "islice", "iterrows"}
_LAZY |= {"glob", "rglob", "iterdir", "iglob", "walk", "scandir", "finditer", "itertuples", "reader", "DictReader"}
_LAZY |= {"parameters", "named_parameters", "children", "modules", "split", "product", "permutations", "combinations"}
_OWN_TYPE = {"map", "filter", "zip", "enumerate", "chain", "from_iterable", "starmap", "islice", "product"}
"""What these give is never a generator."""


def _makes_generator(request: Request, node: ast.expr) -> bool:
    generators = (thing for thing in request.chain[request.index :] if thing.type == "generator")
    made_by = next((thing.traits.generator_function for thing in generators), "")
    if isinstance(node, ast.GeneratorExp):
        return made_by in ("", "<genexpr>") and not _is_consumed(node)
    function = request.program.called(node) if isinstance(node, ast.Call) else None
    return function is not None and scopes.is_generator(function) and made_by in ("", function.name)


def _is_consumed(node: ast.expr) -> bool:
    return callee(parent(node)) in ("list", "tuple", "set", "dict", "sum", "any", "all", "max", "min", "join", "sorted")


@fixer("pass-generator-function")
def pass_function(request: Request) -> Change | None:
    """Give ``from_generator`` the generator's function, and not the generator."""
    call, trail, program = request.tracer.call, request.tracer.trail(0), request.program
    if not request.site.does.takes_generator or request.index or call is None or not trail:
        return None
    given = trail[0]
    maker = next((node for node in trail if isinstance(node, (ast.Call, ast.GeneratorExp))), None)
    if maker is None or function_of(maker) is not function_of(call) or keyword(call, "gen_kwargs"):
        return None
    if any(program.binding(use.id, use) is not program.binding(use.id, call) for use in free_names(maker)):
        raise CannotFixError("the variables that the generator was made from have changed since")
    change = Change("Pass the generator's function, not the generator")
    if maker is not given and request.blamed.traits.started:
        raise CannotFixError("rows have been taken from the generator, and its function would give them again")
    if isinstance(maker, ast.Call) and program.called(maker):
        # Not `gen_kwargs`, in which a list would be split into shards.
        values = [segment(item) for item in (*maker.args, *maker.keywords)]
        change.edits.append(Replace(given, change.partial(program, segment(maker.func), values, given)))
        return change
    name = program.fresh("generate_rows", maker, call)
    text = f"def {name}():\n{indent(f'yield from {expression(maker)}')}"
    change.edits += [Insert(statement_of(call), text), Replace(given, name)]
    return change


def _may_be_endless(request: Request, maker: ast.expr) -> bool:
    sources = request.tracer.follow([maker, *free_names(maker)])
    calls = (call for node in sources for call in effects.calls_in(request.program, node))
    roots: list[ast.AST] = [*sources, *filter(None, map(request.program.called, calls))]
    if callee(maker) == "islice":
        return False
    for node in (item for root in roots for item in ast.walk(root)):
        if isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and not find(node, ast.Break):
            return True
        if isinstance(node, ast.Call) and request.program.dotted(node.func).removeprefix("itertools.") in _ENDLESS:
            return True
    return False


def _wrapped_by_iterator(request: Request) -> int:
    """Return the index of the outermost iterator, such as a ``map``, that only passes the blamed one on."""
    index = request.index
    while index and request.chain[index - 1].type in ("map", "filter", "zip", "enumerate"):
        index -= 1
    return index


@fixer("list-iterator")
def materialise(request: Request) -> Change | None:
    """Turn a finite iterator into a list where it is made."""
    tracer, index = request.tracer, _wrapped_by_iterator(request)
    trail = tracer.trail(index)
    lazy = _LAZY - {"split", "iter"} - (_OWN_TYPE if request.chain[index].type == "generator" else set())
    makers = [node for node in trail if _makes_generator(request, node) or callee(node) in lazy]
    makers = makers[:1] if len(makers) > 1 and callee(makers[0]) in _LAZY else makers
    makers = makers or tracer.makers(index, lambda node: _makes_generator(request, node))
    if not makers or (request.index == 0 and request.site.does.takes_generator):
        return None
    if ".state_dict()" in request.chain[0].path:
        raise CannotFixError("a loader's state cannot resume from an iterator; save how many items were given instead")
    if any(_may_be_endless(request, maker) for maker in makers):
        raise CannotFixError("the generator may never end, so it cannot become a list")
    _check_same_globals(request, makers)
    names = {last_word(node) for node in trail} | {str(request.chain[index].step.key), *request.chain[index].variables}
    stepped = _is_stepped(request, names)
    kind = _sequence(request)
    change = Change(f"Turn the generator into a {kind}")
    change.edits += [Wrap(maker, "iter(list(", "))") if stepped else Wrap(maker, f"{kind}(", ")") for maker in makers]
    change.notes.append(
        "All its items are computed at once and kept in memory" + ("." if stepped else ", and can be read again.")
    )
    return request.converted(change, f"_objects.listed($, {'iter' if stepped else kind})", index)


def _check_same_globals(request: Request, makers: list[ast.expr]) -> None:
    """A generator at the top level reads its globals only as it runs, where a list would read them at once."""
    program, crossing = request.program, request.crossing_statement()
    first, last = program.order(top_statement(makers[0])), program.order(crossing)
    for maker in makers:
        if function_of(maker) or document_of(maker) not in program.namespace(document_of(crossing)):
            continue
        function = program.called(maker) if isinstance(maker, ast.Call) else None
        for use in [*free_names(maker), *free_names(function or maker)]:
            changes = [*program.bindings(use.id, use), *effects.mutations(program, use.id, use)]
            if any(not function_of(node) and first < program.order(top_statement(node)) < last for node in changes):
                raise CannotFixError(
                    f"`{use.id}` changes after the generator is made, and a list would not follow that"
                )


def _sequence(request: Request) -> str:
    """``datasets`` splits each list in ``gen_kwargs`` into shards, and refuses lists of different lengths."""
    return "tuple" if request.culprit.argument == "gen_kwargs" and request.index == 1 else "list"


@fixer("list-iterator")
def keep_position(request: Request) -> Change | None:
    """The same for a generator from which the source has taken items, and which must not start again."""
    taken = request.blamed.traits.started and _is_stepped(request, set(request.blamed.variables))
    return materialise(request) if taken else None


def _is_stepped(request: Request, names: set[str]) -> bool:
    return any(last_word(node) in names and _needs_iterator(node) for node in request.program.nodes(ast.expr))


@fixer("collect-results")
def collect_results(request: Request) -> Change | None:
    """Give a pool, in place of a generator function, one that returns a list."""
    producer, given = request.tracer.producer if request.culprit.stage == "return" else None, request.tracer.task
    if given is None or not isinstance(producer, scopes.Function) or not scopes.is_generator(producer):
        return None
    if request.program.resolve(given) is not producer or function_of(producer):
        return None
    name = request.program.fresh(f"{producer.name}_as_list", (producer, "listed"), given)
    change = Change(f"Collect what `{producer.name}` yields in the worker", ["Each result is a list."])
    text = f"def {name}(*args, **kwargs):\n    return list({segment(given)}(*args, **kwargs))"
    beside = document_of(producer) in request.program.namespace(document_of(given))  # before any pool is forked
    change.edits += [Insert(producer if beside else outermost(given), text, after=beside), Replace(given, name)]
    change.export(name, given)
    return change


def _needs_iterator(node: ast.expr) -> bool:
    above = parent(node)
    returned = isinstance(above, ast.Return) and getattr(function_of(node), "name", "") == "__iter__"
    return returned or callee(above) in ("next", "islice")


@fixer("list-dict-view")
def list_view(request: Request) -> Change | None:
    """Turn a dict view into a list where it is made."""
    word = request.blamed.type.rpartition("_")[2]

    def fits(node: ast.expr) -> bool:
        looped = isinstance(parent(node), (ast.For, ast.comprehension, ast.Compare, ast.Starred)) or _is_consumed(node)
        return isinstance(node, ast.Call) and callee(node) == word and not node.args and not looped

    makers = request.tracer.makers(request.index, fits)
    dicts = request.tracer.follow(
        [maker.func.value for maker in makers if isinstance(maker, ast.Call) and isinstance(maker.func, ast.Attribute)]
    )
    if not makers or any(effects.later_changes(request.program, node) for node in dicts):
        return None
    note = "The list does not follow later changes to the dict, and has no set operations."
    kind = _sequence(request)
    change = Change(
        f"Keep a {kind} of the {word}, not a view", [note], [Wrap(item, f"{kind}(", ")") for item in makers]
    )
    return request.converted(change, f"_objects.replace($, {kind}($))")


@fixer("fresh-copy")
def fresh_copy(request: Request) -> Change | None:
    """Give the workers an object that has not been iterated or looked into yet."""
    program = request.program
    if request.tracer.trail(request.index) or request.culprit.stage == "return":
        return None
    holders = (thing for thing in request.chain[: request.index][::-1] if thing.definition.origin == "installed")
    for name in (name for thing in holders for name in thing.variables):
        binding = request.tracer.global_binding(name)
        if not isinstance(binding, ast.Name) or not isinstance(value_of(binding), ast.Call) or function_of(binding):
            continue
        uses = [use for use in program.uses(name, binding) if program.binding(name, use) is binding]
        uses = [use for use in uses if not function_of(use)]
        if peeks := [use for use in uses if _is_peek(use) and not inside(use, request.crossing_statement())]:
            return _refresh(request, binding, uses, peeks)
    return None


def _is_peek(use: ast.Name) -> bool:
    above = parent(use)
    if isinstance(above, (ast.For, ast.comprehension)):
        return above.iter is use
    looks = callee(above) in ("iter", "next", "list", "enumerate", "islice", "zip", "tqdm")
    return looks or (isinstance(above, ast.Subscript) and above.value is use and isinstance(above.ctx, ast.Load))


def _refresh(request: Request, binding: ast.Name, uses: list[ast.Name], peeks: list[ast.Name]) -> Change:
    program, name, value = request.program, binding.id, value_of(binding)
    assert value is not None
    change = Change(f"Give the workers a fresh `{name}`")
    change.notes.append(f"The workers' `{name}` starts from the beginning, as if nothing had been taken from it.")
    others = [use for use in uses if use not in peeks]
    after = [use for use in others if program.order(use) > program.order(peeks[-1])]
    unchanged = all(program.binding(use.id, use) is program.binding(use.id, peeks[-1]) for use in free_names(value))
    if after == others and after and unchanged and not enclosing(after[0], ast.For, ast.While):
        text = f"{name} = {expression(value)}  # a fresh one for the workers"
        change.edits.append(Insert(top_statement(after[0]), text, runs=False))
        return change
    change.title = f"Look into a copy of `{name}`, so that the workers get a fresh one"
    change.edits += [Wrap(peek, f"{change.name(program, 'copy', peek)}.deepcopy(", ")") for peek in peeks]
    change.rerun.append(document_of(binding).key)
    return change


def may_stream(request: Request) -> bool:
    """A generator function may give more than fits in memory, so it is better started again than listed."""
    return request.blamed.traits.generator_function not in ("", "<genexpr>") and request.culprit.stage != "return"
