"""The statements that make an object, picked out so that they can run again somewhere else."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ipython_pickleviz.known.types import refusal
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference import effects, loops
from ipython_pickleviz.repair.syntax.classes import is_blank, method
from ipython_pickleviz.repair.syntax.document import (
    block_of,
    document_of,
    expression,
    find,
    inside,
    parent,
    segment,
    statement_of,
    statements_differ,
    top_statement,
)
from ipython_pickleviz.repair.syntax.magics import PLACEHOLDER
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import (
    arguments_of,
    callee,
    free_names,
    function_of,
    keyword,
    last_word,
    receivers,
    root_name,
    value_of,
)

_SETS_UP = re.compile(
    r"eval|train(_from_iterator)?|to|cuda|cpu|half|float|double|requires_grad_|load_state_dict|mount|start|seek|readline"
    r"|connect|login|manual_seed|seed"
    r"|(set|enable|disable|register|create_(function|collation|aggregate)|load_|no_|add_)\w*"
)
_STORES_DATA = re.compile(r"execute\w*|commit|write\w*|flush|put\w*|insert\w*|set|create_\w+|close|join|print")


Step = ast.stmt | ast.Call | tuple[ast.expr, ast.expr]
"""A statement or a call to repeat, or a target together with the expression that it is given."""


@dataclass
class Recipe:
    """How to make one object."""

    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    swaps: dict[ast.AST, str] = field(default_factory=dict)
    targets: list[ast.expr] = field(default_factory=list)
    slices: dict[ast.AST, loops.Slice] = field(default_factory=dict)
    """The steps that are loops, each with the part of it that is repeated."""
    one_round: ast.AST | None = None
    """For an object of which a loop makes one in each round, the call that makes it."""

    @property
    def statements(self) -> list[ast.AST]:
        """The source of each step."""
        return [step[1] if isinstance(step, tuple) else step for step in self.steps]

    @property
    def nodes(self) -> list[ast.AST]:
        """All the source that is repeated."""
        return [part for node in self.statements for part in self.parts_of(node)]

    def parts_of(self, statement: ast.AST) -> list[ast.AST]:
        return self.slices[statement].nodes if statement in self.slices else [statement]

    def inputs(self, program: Program) -> list[ast.Name]:
        """Return the uses of variables that the recipe does not make itself."""
        names = (name for node in self.nodes for name in free_names(node))
        return [name for name in names if not self.makes(program.binding(name.id, name))]

    def refuse_checkpoints(self) -> None:
        """A copy of the line that loads weights would go on loading those, also after the user's line is edited."""
        if any(callee(call) == "load_state_dict" for node in self.nodes[1:] for call in find(node, ast.Call)):
            raise CannotFixError("its weights are loaded after it is made, and the edit would freeze that checkpoint")

    def makes(self, binding: ast.AST | None) -> bool:
        """Whether the recipe repeats this binding."""
        return binding is not None and (binding in self.targets or any(inside(binding, node) for node in self.nodes))

    def lines(self, swaps: Mapping[ast.AST, str] | None = None, *, result: str = "") -> list[str]:
        """Return the statements, with other text for the nodes in ``swaps``, and one that returns ``result``."""
        every = {**self.swaps, **(swaps or {})}
        lines = []
        for step in self.steps:
            if isinstance(step, tuple):
                lines.append(f"{segment(step[0], every)} = {expression(step[1], every)}{_subscript(*step)}")
            else:
                lines.append(self.slices[step].text(every) if step in self.slices else segment(step, every))
        last = self.steps[-1]
        if result and isinstance(last, tuple) and segment(last[0]) == result:
            return [*lines[:-1], f"return {expression(last[1], every)}{_subscript(*last)}"]
        return [*lines, f"return {result}"] if result else lines


def recipe_for(program: Program, target: ast.expr, unpicklable: frozenset[str] = frozenset()) -> Recipe:
    """Return how to make again what is assigned to ``target``, together with the handles that it hangs on."""
    recipe = Recipe()
    _gather(program, recipe, target, unpicklable)
    return _checked(program, recipe)


def recipe_for_value(program: Program, value: ast.expr, unpicklable: frozenset[str] | None = None) -> Recipe:
    """Return the recipe of an expression that is not assigned to anything. Its `Recipe.lines` need a ``result``.

    Given the names that are ``unpicklable``, it also makes the handles that the expression hangs on.
    """
    recipe = Recipe([(value, value)])
    if unpicklable is not None:
        _gather_inputs(program, recipe, value, value, unpicklable)
    return _checked(program, recipe)


def require_unchanged(program: Program, inputs: Iterable[ast.Name], made: str) -> None:
    """Refuse to make a variable again from others that have been given new values since."""
    for use in inputs:
        then, now = program.binding(use.id, use), program.bindings(use.id, use)
        if then and not isinstance(now[-1], ast.alias) and statements_differ([then, now[-1]]):
            raise CannotFixError(f"`{use.id}` has changed since `{made}` was made from it")


def recipe_for_entry(program: Program, call: ast.Call) -> tuple[Recipe, str]:
    """Return how to make one of the objects that a loop makes by this call, and the ``result`` for its lines."""
    recipe = Recipe(one_round=call)
    targets = getattr(parent(call), "targets", [])
    if len(targets) == 1 and isinstance(targets[0], ast.Name):
        _gather(program, recipe, targets[0], frozenset())
        return _checked(program, recipe), targets[0].id
    recipe.steps.append((call, call))
    _gather_inputs(program, recipe, call, call, frozenset())
    return _checked(program, recipe), segment(call)


def set_ups(owner: ast.ClassDef, attribute: str) -> list[ast.stmt]:
    """Return the statements with which a class's constructor sets up an attribute that a base class has made."""
    constructor = method([owner], "__init__")
    if constructor is None:
        return []
    return [item for item in constructor.body if _concerns(item, f"self.{attribute}", filling=False)]


def _checked(program: Program, recipe: Recipe) -> Recipe:
    recipe.steps = sorted(
        dict.fromkeys(recipe.steps), key=lambda step: program.order(step[1] if isinstance(step, tuple) else step)
    )
    for node in recipe.nodes:
        if PLACEHOLDER.search(segment(node)) or any(isinstance(item, ast.Await) for item in ast.walk(node)):
            raise CannotFixError("it is made by a magic or an `await`, which cannot be repeated in a worker")
        for call in effects.calls_in(program, node):
            _make_repeatable(recipe, call, own=inside(call, node))
    return recipe


def _gather(program: Program, recipe: Recipe, target: ast.expr, unpicklable: frozenset[str]) -> None:
    call = _unpacked_call(target)
    value = call if call and program.called(call) else value_of(target)  # the two ends of a pipe belong together
    if value is None:
        raise CannotFixError(f"`{ast.unparse(target)}` is not made by a plain assignment")
    recipe.targets.append(target)
    statement, text = statement_of(target), ast.unparse(target)
    whole = statement
    while isinstance(above := parent(whole), ast.If) and _concerns(above, text, filling=False):
        whole = above
    loop = _loop_around(statement)
    if whole is statement and loop and not (recipe.one_round and inside(recipe.one_round, loop)):
        raise CannotFixError(f"`{text}` is made in a loop")
    new: list[Step] = [(target, value) if whole is statement else whole]
    new += _follow_ups(program, recipe, whole, text, filling=is_blank(value))
    recipe.steps += new
    for step in new:
        for node in recipe.parts_of(step[1] if isinstance(step, tuple) else step):
            _gather_inputs(program, recipe, node, value, unpicklable)


def _unpacked_call(target: ast.expr) -> ast.Call | None:
    """Return the call in ``self.file, self.offsets = self.load(path)``."""
    targets = parent(target)
    if not isinstance(targets, ast.Tuple) or find(targets, ast.Starred):
        return None
    value = value_of(targets)
    return value if isinstance(value, ast.Call) else None


def _subscript(target: ast.expr, value: ast.expr) -> str:
    """Return the ``[0]`` that picks a target's part out of what is unpacked, so that the other targets stay."""
    targets = parent(target)
    if isinstance(targets, ast.Tuple) and _unpacked_call(target) is value:
        return f"[{targets.elts.index(target)}]"
    return ""


def _gather_inputs(
    program: Program, recipe: Recipe, node: ast.AST, value: ast.expr, unpicklable: frozenset[str]
) -> None:
    """Add the making of those variables in ``node`` that could not travel either."""
    for name in free_names(node):
        binding = program.binding(name.id, name)
        if not isinstance(binding, ast.Name) or recipe.makes(binding) or function_of(binding) is not function_of(value):
            continue
        blamed = name.id in unpicklable and binding is program.bindings(name.id, name)[-1]
        if name is value or blamed or effects.opens(program, value_of(binding)):
            _gather(program, recipe, binding, unpicklable)


def _loop_around(statement: ast.stmt) -> ast.stmt | None:
    above = parent(statement)
    while isinstance(above, (ast.If, ast.With, ast.Try)):
        above = parent(above)
    return above if isinstance(above, (ast.For, ast.While)) else None


def _follow_ups(program: Program, recipe: Recipe, statement: ast.stmt, text: str, *, filling: bool) -> list[Step]:
    """Return the later statements that set the object up, and note those that are left out."""
    later = list(statement.body) if isinstance(statement, ast.With) else []
    node: ast.AST | None = statement
    while isinstance(node, (ast.Assign, ast.AnnAssign, ast.If, ast.With, ast.Try)):
        later += block_of(node)[block_of(node).index(node) + 1 :]
        node = parent(node)
    if function_of(statement) is None:
        documents = program.namespace(document_of(statement))
        later += [item for cell in documents[documents.index(document_of(statement)) + 1 :] for item in cell.tree.body]
    found: list[Step] = []
    for item in later:
        if isinstance(item, ast.Assign) and any(ast.unparse(target) == text for target in item.targets):
            if is_blank(item.value) or function_of(statement) is None:
                break
            raise CannotFixError(f"`{text}` is assigned more than once")
        if _concerns(item, text, filling=filling):
            found.append(item)
        elif filling and (fills := _fills_in_loop(item, text)):
            recipe.slices[item] = loops.Slice(program, item, fills, text)
            found.append(item)
        elif filling and _changes_variable(item, text):
            raise CannotFixError(f"`{text}` is filled in a way that cannot be repeated in a worker")
        elif (reads := _reads_ahead(item, text)) and document_of(item) is document_of(statement):
            found += reads
        elif (call := _unknown_call(item, text)) and item is not top_statement(statement):
            recipe.notes.append(f"`{text}.{callee(call)}(...)` is not repeated in the workers.")
    return found


def _fills_in_loop(statement: ast.stmt, text: str) -> list[ast.stmt]:
    """Return the statements by which loops in this one add to a container."""
    if not isinstance(statement, (ast.For, ast.If, ast.With, ast.Try)) or not find(statement, ast.For):
        return []
    simple: list[ast.stmt] = find(statement, ast.Assign, ast.Expr)
    return [item for item in simple if _concerns(item, text, filling=True)]


def _changes_variable(statement: ast.stmt, name: str) -> bool:
    uses = (node for node in find(statement, ast.Name) if node.id == name)
    return any(effects.changes(use) for use in uses if function_of(use) is function_of(statement))


def _reads_ahead(statement: ast.stmt, text: str) -> list[ast.Call]:
    """Return the calls by which an assignment takes something, such as a header, from the start of a stream."""
    if not isinstance(statement, ast.Assign) or find(statement, ast.comprehension, ast.Lambda, ast.IfExp):
        return []
    pattern = re.compile(rf"next\({re.escape(text)}(, \w+)?\)|{re.escape(text)}\.(readline\(\)|read\(\d+\))")
    return [call for call in find(statement, ast.Call) if pattern.fullmatch(ast.unparse(call))]


def _unknown_call(statement: ast.stmt, text: str) -> ast.Call | None:
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and _hangs_on(call.func, text) and not _STORES_DATA.fullmatch(callee(call)):
        return call
    return None


def _hangs_on(node: ast.expr, text: str) -> bool:
    return any(ast.unparse(part) == text for part in list(receivers(node))[1:])


def _concerns(statement: ast.stmt, text: str, *, filling: bool) -> bool:
    """Whether a statement does nothing but make or set up the object. ``filling`` allows adding items."""
    if isinstance(statement, ast.If):
        helpers = [item for item in statement.body if filling and _is_local_assignment(item)]
        parts = [item for item in [*statement.body, *statement.orelse] if item not in helpers]
        lazy = text in ast.unparse(statement.test)
        return bool(parts) and not lazy and all(_concerns(item, text, filling=filling) for item in parts)
    if isinstance(statement, ast.Assign):
        target = statement.targets[0]
        stores_data = isinstance(target, ast.Subscript) and ast.unparse(target.value) == text
        return ast.unparse(target) == text or (_hangs_on(target, text) and (filling or not stores_data))
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call):
        return False
    if callee(call) == "next":
        return bool(call.args) and ast.unparse(call.args[0]) == text
    if not isinstance(call.func, ast.Attribute) or not _hangs_on(call.func, text):
        return False
    if callee(call) == "execute":
        sql = ast.unparse(call.args[0]) if call.args else ""
        return bool(re.match(r"(?i)\W*(f\W+)?(pragma|attach|select|set) ", sql))
    if callee(call) in ("append", "add", "update"):
        return filling or ast.unparse(call.func.value) != text
    return callee(call) != "set" and bool(_SETS_UP.fullmatch(callee(call)))


def _is_local_assignment(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)


def _make_repeatable(recipe: Recipe, call: ast.Call, *, own: bool) -> None:
    """Refuse a call that would lose data if it ran again, or turn it into one that does not."""
    word = callee(call)
    if word in ("connect", "create_engine") and is_in_memory(call):
        raise CannotFixError("the database lives in this process's memory, so a worker would open an empty one")
    if "Temporary" in word or word in ("mkstemp", "mkdtemp"):
        raise CannotFixError("making a temporary file again would give each worker an empty one")
    if reason := refusal(call):
        raise CannotFixError(reason)
    if mode := effects.write_mode(call):
        plain = word == "open" and (
            isinstance(call.func, ast.Name) or root_name(call.func) is None or mode in call.args[:1]
        )
        if not own or not plain or "+" in str(mode.value):
            raise CannotFixError("opening the file again for writing would empty it")
        recipe.swaps[mode] = f'"a{str(mode.value)[1:]}"'
        recipe.notes.append("Workers append to the file, so their lines may interleave.")
    modes = [item for item in [*call.args[:2], keyword(call, "mode")] if isinstance(item, ast.Constant)]
    appends = next((item for item in modes if re.fullmatch("[wax][tb]?", str(item.value))), None)
    last = arguments_of(call)[-1:]
    if appends and own and ast.unparse(call.func) == "open" and len(call.args) < 3 and not keyword(call, "buffering"):
        # A worker ends without flushing its files.
        size = 0 if "b" in str(appends.value) else 1
        recipe.swaps[last[0]] = f"{recipe.swaps.get(last[0], segment(last[0]))}, buffering={size}"


def is_in_memory(call: ast.Call) -> bool:
    """Whether a call opens a database that has no file."""
    texts = [str(node.value) for node in find(call, ast.Constant)]
    if any(":memory:" in text or "mode=memory" in text or text in ("", "sqlite://") for text in texts[:1]):
        return True
    return not call.args and not call.keywords and last_word(getattr(call.func, "value", call)) == "duckdb"
