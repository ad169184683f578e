"""Make a ``datasets`` fingerprint the same in every run."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import AddArgument, Insert, Replace, Wrap
from ipython_pickleviz.repair.inference.effects import mutations
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax.document import enclosing, find, parent, segment
from ipython_pickleviz.repair.syntax.scopes import arguments_of, callee, keyword, last_word
from ipython_pickleviz.repair.wording import tuple_text

_GENERATORS = {"Random", "default_rng", "RandomState"}


@fixer("replace-frozenset")
def thaw(request: Request) -> Change | None:
    """Use a set in place of a frozenset, where the installed ``datasets`` sorts a set before hashing it."""
    trail = request.tracer.trail(request.index)
    calls = [node for node in trail if isinstance(node, ast.Call) and callee(node) == "frozenset"]
    if request.blamed.type != "frozenset" or not calls:
        return _without_set_literals(request)
    if not request.culprit.details.sorts_sets:
        return None
    change = Change("Use a `set`, which is hashed in sorted order", edits=[Replace(call.func, "set") for call in calls])
    uses = [use for name in request.blamed.variables for call in calls for use in request.program.uses(name, call)]
    if not uses or not all(isinstance(parent(use), ast.Compare) for use in uses):
        change.notes.append("A set can be changed, and cannot be a key or a member of another set.")
    return request.converted(change, "_objects.replace($, set($))")


def _without_set_literals(request: Request) -> Change | None:
    """Python compiles a set of constants into a frozenset, which becomes part of the function's code."""
    functions = (request.tracer.function(index) for index in range(request.index, -1, -1))
    function = next(filter(None, functions), None)
    if function is None or request.blamed.type not in ("frozenset", "code", "function"):
        return None
    change = Change("Test against a tuple, whose order is fixed")
    for node in find(function, ast.Set):
        if all(isinstance(item, ast.Constant) for item in node.elts):
            tested = isinstance(above := parent(node), ast.Compare) and isinstance(above.ops[0], (ast.In, ast.NotIn))
            items = tuple_text([segment(item) for item in node.elts])
            change.edits.append(Replace(node, items if tested else f"set({items})"))
    return change.carry() if change.edits else None


def _is_set(request: Request, node: ast.expr) -> bool:
    for source in request.tracer.follow([node]):
        if isinstance(source, (ast.Set, ast.SetComp)) or callee(source) in ("set", "frozenset"):
            return True
        if isinstance(source, ast.BinOp) and _is_set(request, source.left):
            return True
    return False


@fixer("sort-set")
def sort(request: Request) -> Change | None:
    """Sort the members of a set before they are given an order."""
    if request.blamed.type in ("set", "frozenset"):  # it is hashed itself, however it is read
        return None
    change = Change("Sort the set before its order is used", alters=True)
    change.notes.append("The order becomes the sorted one; before, it differed from run to run.")
    program = request.program
    roots = [node for index in range(request.index, -1, -1) for node in request.tracer.trail(index)[:8]][:16]
    fillers = [item for node in roots if isinstance(node, ast.Name) for item in mutations(program, node.id, node)]
    roots += [loop.iter for item in fillers if (loop := enclosing(item, ast.For))]
    roots += request.tracer.follow([name for root in roots for name in find(root, ast.Name)])
    for node in dict.fromkeys(item for root in roots for item in find(root, ast.expr)):
        if not _is_given_order(node) or not _is_set(request, node):
            continue
        if isinstance(above := parent(node), ast.Call) and callee(above) == "list":
            change.edits.append(Replace(above.func, "sorted"))
        else:
            change.edits.append(Wrap(node, "sorted(", ")"))
    return change if change.edits else None


def _is_given_order(node: ast.expr) -> bool:
    """Whether the order in which it yields its members is kept."""
    above = parent(node)
    if isinstance(above, ast.Call):
        return callee(above) in ("list", "tuple", "enumerate", "join", "zip", "fromkeys") and node in above.args
    if isinstance(above, ast.comprehension):
        return above.iter is node and isinstance(parent(above), (ast.ListComp, ast.DictComp))
    return isinstance(above, ast.For) and above.iter is node


@fixer("seed-generator")
def seed(request: Request) -> Change | None:
    """Give a random number generator a seed."""
    trails = (request.tracer.trail(index) for index in range(request.index, max(request.index - 3, -1), -1))
    calls = [node for trail in trails for node in trail if isinstance(node, ast.Call) and callee(node) in _GENERATORS]
    change = Change("Seed the random generator", alters=True)
    change.notes.append("It draws the same numbers in every run, as does every other one that is made this way.")
    for call in dict.fromkeys(calls):
        given = request.tracer.follow(arguments_of(call))
        change.edits += [Replace(node, "0") for node in given if ast.unparse(node) == "None"]
        if not given:
            change.edits.append(Replace(call, f"{segment(call.func)}(0)"))
    seeded = any(request.program.dotted(call.func) == "random.seed" for call in request.program.nodes(ast.Call))
    if not calls and not seeded and request.blamed.type == "random.Random" and request.blamed.step.key == "__self__":
        at = request.crossing_statement()  # the generator behind `random.choice` and its like
        change.edits.append(Insert(at, f"{change.name(request.program, 'random', at)}.seed(0)"))
    return change if change.edits else None


@fixer("fixed-fingerprint")
def fixed_fingerprint(request: Request) -> Change | None:
    """Skip hashing by naming the result."""
    call, name = request.tracer.call, request.site.does.fingerprint_option
    if request.site.action != "hash" or call is None or not name or keyword(call, name):
        return None
    function = last_word(call.args[0]) if call.args else ""
    value = f'"{function if function.isascii() and function else "step"}-v1"'
    note = "This returns stale data from the cache when the code or its inputs change, until you change the value."
    return Change(f"Skip hashing with `{name}=`", [note], [AddArgument(call, name, value)], on_request_only=True)
