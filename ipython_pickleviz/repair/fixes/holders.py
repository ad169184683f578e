"""The user's own classes whose attributes lead to a culprit, and the wish to make such an attribute again."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from ipython_pickleviz.known.record import RESUMED
from ipython_pickleviz.known.types import known
from ipython_pickleviz.repair.edits.change import Change, Restore
from ipython_pickleviz.repair.edits.ops import Op
from ipython_pickleviz.repair.edits.state import storage
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes.opening_once import reopen
from ipython_pickleviz.repair.fixes.standins import fill, gains, is_read_file
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.inference.flow import Flow, argument_for, call_sites
from ipython_pickleviz.repair.inference.recipe import Recipe, set_ups
from ipython_pickleviz.repair.request import Request
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import (
    Document,
    document_of,
    expression,
    find,
    indent,
    inside,
    parent,
    segment,
)
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import (
    Function,
    callee,
    defaults,
    free_names,
    function_of,
    owner_of,
    qualname,
    value_of,
)

_TORCH_MODULE = "torch.nn.modules.module.Module"
_HANDLES = ("open-handle", "shared-handle")
_READS_ON = {"read", "readline", "read_byte", "buffer_read", "blocks", "tell"}
_REMADE = (
    "Each worker makes `{}` again, with the same code. If you change it later, only attributes such as numbers and "
    "strings reach the workers."
)
_NOTES = {
    **dict.fromkeys(_HANDLES, "Each worker opens `{}` anew, and sees only what was saved or committed."),
    "generator": "Each worker starts `{}` from the beginning.",
    "concurrency": "Each process gets its own `{}`, so processes cannot use it to wait for each other or to pass data.",
}


@dataclass(frozen=True)
class Holder:
    """An instance of the user's class, at ``index`` in the chain, and the attribute that leads on."""

    request: Request
    index: int
    lineage: list[ast.ClassDef]
    attribute: str

    @property
    def is_direct(self) -> bool:
        """Whether the attribute holds the blamed object itself."""
        return self.index + 1 == self.request.index

    @property
    def owner(self) -> ast.ClassDef:
        """The class that gets the hooks: the first that has its own, or that sets the attribute."""
        if classes.method(self.lineage, "__reduce__", "__reduce_ex__"):
            raise CannotFixError(f"`{self.lineage[0].name}` decides for itself how it is pickled, in `__reduce__`")
        setters = (
            item for item in self.lineage if classes.stores([item], self.attribute) or set_ups(item, self.attribute)
        )
        setter = next(setters, self.lineage[0])
        if classes.is_frozen(self.lineage[:1]) and classes.has_slots(self.lineage[:1]):
            if sys.version_info < (3, 11, 4) and classes.is_dataclass(self.lineage[0]):
                raise CannotFixError("before Python 3.11.4, a frozen dataclass with slots ignores its `__getstate__`")
            return self.lineage[0]  # the decorator gives it hooks that hide those of its bases
        for item in self.lineage[: self.lineage.index(setter)]:
            if classes.method([item], "__getstate__", "__setstate__"):
                if document_of(item) not in self.request.program.namespace(document_of(setter)):
                    raise CannotFixError(f"`{item.name}` has its own `__getstate__` or `__setstate__`, in another file")
                return item
        return setter

    @property
    def target(self) -> str:
        """The attribute as the class spells it."""
        return f"self.{classes.spelled(self.owner, self.attribute)}"

    @property
    def allows_property(self) -> bool:
        """Whether a property can take the attribute's place."""
        special = classes.method(self.lineage, self.attribute, "__setattr__")
        target = classes.class_variable(self.lineage, self.attribute)
        declared = target is not None and not (inside(target, self.owner) and classes.gives_way(self.owner, target))
        shadowed = special or declared or "__" in self.attribute
        is_rigid = self.has_slots or self.is_read_only
        return not (shadowed or is_rigid or self.is_submodule)

    @property
    def has_slots(self) -> bool:
        return self.request.chain[self.index].traits.has_slots or classes.has_slots(self.lineage)

    @property
    def has_room(self) -> bool:
        """Whether the object can be given an attribute that its class has no slot for."""
        return self.request.chain[self.index].traits.has_dict

    @property
    def is_read_only(self) -> bool:
        """Whether a plain assignment to an attribute would raise."""
        return classes.is_frozen(self.lineage) or bool(classes.forced_values(self.lineage, self.attribute))

    def assigning(self, statements: str) -> str:
        """Return statements that assign to attributes of ``self``, in a form that the class allows."""
        if not self.is_read_only:
            return statements
        tree = Document("", "file", statements).tree
        swaps: dict[ast.AST, str] = {}
        for node in find(tree, ast.Assign):
            target = node.targets[0]
            if isinstance(target, ast.Attribute) and ast.unparse(target.value) == "self":
                name = self.attribute if ast.unparse(target) == self.target else target.attr
                swaps[node] = f'object.__setattr__(self, "{name}", {expression(node.value)})'
        return "\n".join(swaps.get(statement) or segment(statement, swaps) for statement in tree.body)

    @property
    def constructions(self) -> list[ast.Call]:
        """The calls in the user's source that make an instance of the class."""
        program = self.request.program
        return [call for call in program.nodes(ast.Call) if program.resolve(call.func) is self.lineage[0]]

    @property
    def may_be_none(self) -> bool:
        """Whether the source shows that some instances hold ``None`` in the attribute."""
        program = self.request.program
        values = Flow(program).follow(classes.given_values(self.lineage, self.attribute))
        target = classes.class_variable(self.lineage, self.attribute)
        values += filter(None, [value_of(target) if target else None])
        bindings = (program.binding(node.id, node) for node in values if isinstance(node, ast.Name))
        for item in [binding for binding in bindings if isinstance(binding, ast.arg)]:
            function = function_of(item)
            values += filter(None, [defaults(function).get(item.arg) if function else None])
        return any(ast.unparse(node) == "None" for node in values)

    @property
    def is_submodule(self) -> bool:
        return all(thing.is_a(_TORCH_MODULE) for thing in self.request.chain[self.index : self.index + 2])

    def restore(
        self, save: str | None, load: list[str], line: int = 0, *, per_process: bool = False, condition: str = ""
    ) -> Restore:
        """Return the wish to leave the attribute out of the state, and to bring it back with these statements."""
        return Restore(
            self.owner,
            self.attribute,
            save,
            tuple(map(self.assigning, load)),
            condition=condition,
            per_process=per_process,
            line=line,
            torch_module=self.request.chain[self.index].is_a(_TORCH_MODULE),
            submodule=self.is_submodule,
            slots=self.has_slots,
        )


def holders(request: Request) -> Iterator[Holder]:
    """Yield the holders of the blamed object, nearest first."""
    chain = request.chain
    for index in range(request.index - 1, -1, -1):
        step = chain[index + 1].step
        if step.kind in ("global", "closure", "default", "class"):
            return
        if step.kind == "attribute" and isinstance(step.key, str) and chain[index].kind == "instance":
            lineage = request.tracer.lineage(index)
            if lineage and not chain[index].is_a("tuple"):
                yield Holder(request, index, lineage, step.key)


def title(holder: Holder, *, per_process: bool = False) -> str:
    """Return the title of a fix that brings the attribute back in the workers."""
    name = f"`{holder.lineage[0].name}.{holder.attribute}`"
    if per_process:
        return f"Open {name} in each worker, when it is first used"
    return f"Create a new {name} in each worker"


def remade(
    holder: Holder, change: Change, recipe: Recipe, load: list[str], line: int, condition: str = "", path: str = ""
) -> Change:
    """Complete a change in which ``load`` repeats the recipe in each worker. ``path`` gives a file's full path."""
    request, thing = holder.request, holder.request.chain[holder.index + 1]
    rule = request.problem.rule
    _check_repeatable(holder, recipe)
    per_process = rule in _HANDLES and holder.allows_property
    if known(request.blamed.bases).opens_once:
        change.title = title(holder, per_process=per_process)
        change.notes += [_NOTES["open-handle"].format(holder.attribute), *recipe.notes]
        restore = holder.restore(None, load, line, condition=condition)
        return reopen(request, change, recipe, restore, on_demand=holder.allows_property)
    if rule == "shared-handle" and not per_process:
        raise CannotFixError(f"`{holder.attribute}` cannot become a property of `{holder.lineage[0].name}`")
    is_new = known(thing.bases).starts_afresh
    gained = gains(thing) if (has_position(holder) or not per_process) and not is_new else None
    change.title = title(holder, per_process=per_process and not gained)
    if gained and has_position(holder):
        note = RESUMED
    elif is_new:
        note = _NOTES["concurrency"].format(holder.attribute)
    elif holder.is_direct and rule in _NOTES:
        note = _NOTES[rule].format(holder.attribute)
    else:
        note = _REMADE.format(holder.attribute)
    change.notes += [note, *recipe.notes]
    save, inherit = None, ""
    if gained:
        kept = f"self.{storage(holder.owner, holder.attribute)[0]}" if per_process else holder.target
        spell = partial(fill, request=request, change=change, at=holder.owner)
        saving, reopening = gained[0], f"<own_position>($, {path or '<path_of>($)'})"
        load = [*load, spell(gained[1], subject="saved", result=holder.target)]
        if holder.may_be_none and not condition:
            saving, reopening = (f"None if $ is None else {text}" for text in (saving, reopening))
            load = [f"{holder.target} = None", "if saved is not None:\n" + indent("\n".join(load))]
        save = spell(saving, subject=holder.target)
        if per_process and is_read_file(thing):
            inherit = spell(f"@ = {reopening}", subject=kept, result=holder.target)
        elif per_process:
            inherit = "\n".join([f"saved = {spell(saving, subject=kept)}", *load])
        load.insert(0, f"saved = {kept}")
    restore = holder.restore(save, load, line, per_process=per_process, condition=condition)
    starts_over = thing.traits.iterator and rule in _HANDLES and not gained
    change.restores.append(replace(restore, inherit=inherit, blank=is_new or starts_over))
    return change


def has_position(holder: Holder) -> bool:
    """Whether it is read in sequence, as opposed to by methods that first go to the place that they want."""
    uses = (node for owner in holder.lineage for node in classes.own_attributes(owner) if node.attr == holder.attribute)
    later = (node for node in uses if not classes.in_constructor(node))
    methods = {getattr(parent(node), "attr", "") for node in later}
    thing = holder.request.chain[holder.index + 1]
    reads_on = thing.traits.has_position and known([thing.type]).gains is not None and bool(methods & _READS_ON)
    return (thing.traits.iterator or reads_on) and "seek" not in methods


def _check_repeatable(holder: Holder, recipe: Recipe) -> None:
    request, name = holder.request, holder.attribute
    thing, below = request.chain[holder.index + 1], request.chain[holder.index + 2 : holder.index + 3]
    recipe.refuse_checkpoints()
    if thing.traits.length is not None and not holder.is_direct:
        _check_entries(holder)
    if thing.traits.in_memory:
        raise CannotFixError("the database lives in this process's memory, so a worker would open an empty one")
    request.require_set_up(recipe.nodes)
    if request.blamed.type == "generator" and request.blamed.traits.started:
        raise CannotFixError(f"items have been taken from `{name}`, and a worker that made it again would repeat them")
    if thing.traits.length is not None and below and below[0].step.kind != "item" and not holder.is_direct:
        raise CannotFixError(f"making `{name}` again would lose its entries")
    for node in recipe.nodes:
        if request.problem.rule not in ("generator", "compiled-model") and effects.is_random(request.program, node):
            raise CannotFixError(f"`{name}` is made at random, so a worker would get another one")
        if {effects.WRITES, effects.TRAINS} & set(effects.side_effects(request.program, node)) and not recipe.swaps:
            raise CannotFixError(f"making `{name}` again would also write files or train")


def _check_entries(holder: Holder) -> None:
    """Refuse to fill a list or dict again where that would not give the entries which it has now."""
    request, name = holder.request, holder.attribute
    uses = (node for node in request.program.nodes(ast.Attribute) if node.attr == name)
    if any(not classes.is_self(use.value) and effects.changes(use) for use in uses):
        raise CannotFixError(f"`{name}` is changed from outside its class, and a worker that filled it would miss that")
    if request.has_left_folder and request.problem.rule in _HANDLES:
        raise CannotFixError("the working directory changes, so the same paths may lead a worker to other files")
    calls = [call for owner in holder.lineage for call in find(owner, ast.Call) if not classes.in_constructor(call)]
    words = set(map(callee, calls))
    reads_on = request.blamed.traits.iterator or bool(words & {"read", "readline", "readframes"})
    if request.blamed.traits.has_position and reads_on and "seek" not in words and request.culprit.stage != "fork":
        raise CannotFixError(f"a worker that filled `{name}` again would read each file from its start")


def give(request: Request, change: Change, owner: ast.ClassDef, name: str, value: str, *edits: Op) -> None:
    """Add edits by which a class sets a new attribute. The objects that exist get ``value``, of ``self``, if known."""
    change.edits += edits
    if value:
        change.live.append(gift(request, owner, name, value))
        change.carried += edits


def gift(request: Request, owner: ast.ClassDef, name: str, value: str) -> str:
    """Return the live expression that gives each object of a class an attribute."""
    module = request.program.module_names.get(document_of(owner).key, "__main__")
    return f'_objects.give("{module}:{qualname(owner)}", "{name}", lambda self: {value})'


def constructor_argument(program: Program, binding: ast.AST | None) -> str:
    """Return what every call has passed for a parameter, if that can be evaluated again; else nothing."""
    function = function_of(binding) if isinstance(binding, ast.arg) else None
    if not isinstance(binding, ast.arg) or not isinstance(function, Function):
        return ""
    given = [argument_for(call, function, binding.arg) for call in call_sites(program, function)]
    values = {_settled(program, value) if value else "" for value in given}
    return values.pop() if len(values) == 1 else ""


def _settled(program: Program, value: ast.expr) -> str:
    if isinstance(value, ast.Name) and owner_of(value.id, value):
        return constructor_argument(program, program.binding(value.id, value))
    return expression(value) if is_settled(program, value) else ""


def is_settled(program: Program, value: ast.expr) -> bool:
    """Whether an expression would give now, in the notebook, what it gave when it ran."""
    names = free_names(value)
    fixed = all(not owner_of(use.id, use) and len(program.bindings(use.id, use)) < 2 for use in names)
    return fixed and (not names or document_of(value).kind == "cell") and effects.is_pure(program, value)
