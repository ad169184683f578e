"""The user's own classes whose attributes lead to a culprit, and the wish to make such an attribute again."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from ipython_pickleviz.repair.change import Change, Restore
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.request import Request
from ipython_pickleviz.repair.source import classes, effects
from ipython_pickleviz.repair.source.document import document_of, inside
from ipython_pickleviz.repair.source.flow import Flow
from ipython_pickleviz.repair.source.recipe import Recipe, set_ups
from ipython_pickleviz.repair.source.scopes import defaults, function_of, value_of

_TORCH_MODULE = "torch.nn.modules.module.Module"
_HANDLES = ("open-handle", "shared-handle")
_NOTES = {
    "open-handle": "Each worker opens it anew: it starts at the beginning, and sees only what was saved or committed.",
    "generator": "Each worker starts it from the beginning.",
    "concurrency": "Each process gets its own, so nothing passes through it between processes.",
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
        if any(classes.method(self.lineage, name) for name in ("__reduce__", "__reduce_ex__")):
            raise CannotFixError(f"`{self.lineage[0].name}` decides for itself how it is pickled, in `__reduce__`")
        setters = (
            item for item in self.lineage if classes.stores([item], self.attribute) or set_ups(item, self.attribute)
        )
        setter = next(setters, self.lineage[0])
        for item in self.lineage[: self.lineage.index(setter)]:
            if classes.method([item], "__getstate__") or classes.method([item], "__setstate__"):
                if document_of(item) not in self.request.program.namespace(document_of(setter)):
                    raise CannotFixError(f"`{item.name}` has pickling hooks of its own, far from what it must rebuild")
                return item
        return setter

    @property
    def target(self) -> str:
        """The attribute as the class spells it."""
        return f"self.{classes.spelled(self.owner, self.attribute)}"

    @property
    def allows_property(self) -> bool:
        """Whether a property can take the attribute's place."""
        special = any(classes.method(self.lineage, name) for name in (self.attribute, "__setattr__"))
        target = classes.class_variable(self.lineage, self.attribute)
        declared = target is not None and not (inside(target, self.owner) and classes.gives_way(self.owner, target))
        shadowed = special or declared or "__" in self.attribute
        return not (
            shadowed
            or classes.has_slots(self.lineage)
            or classes.is_frozen(self.lineage)
            or self._is_submodule(self.index)
        )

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

    def _is_submodule(self, index: int) -> bool:
        return all(thing.is_a(_TORCH_MODULE) for thing in self.request.chain[index : index + 2])

    def restore(
        self, save: str | None, load: list[str], line: int = 0, *, per_process: bool = False, condition: str = ""
    ) -> Restore:
        """Return the wish to leave the attribute out of the state, and to bring it back with these statements."""
        if load and classes.is_frozen(self.lineage):
            prefix = f"{self.target} = "
            load = [
                f'vars(self)["{self.attribute}"] = {text[len(prefix) :]}' if text.startswith(prefix) else text
                for text in load
            ]
        return Restore(
            self.owner,
            self.attribute,
            save,
            tuple(load),
            condition=condition,
            per_process=per_process,
            line=line,
            torch_module=self.request.chain[self.index].is_a(_TORCH_MODULE),
            submodule=self._is_submodule(self.index),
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
    return f"Open {name} lazily in each worker" if per_process else f"Make {name} again in each worker"


def remade(holder: Holder, change: Change, recipe: Recipe, load: list[str], line: int, condition: str = "") -> Change:
    """Complete a change in which ``load`` repeats the recipe in each worker."""
    request = holder.request
    rule = request.problem.rule
    for node in recipe.nodes if rule not in ("generator", "compiled-model") else ():
        if effects.is_random(request.program, node):
            raise CannotFixError(f"`{holder.attribute}` is made at random, so a worker would get another one")
    for node in recipe.nodes:
        if {effects.WRITES, effects.TRAINS} & set(effects.side_effects(request.program, node)) and not recipe.swaps:
            raise CannotFixError(f"making `{holder.attribute}` again would also write files or train")
    per_process = rule in _HANDLES and holder.allows_property
    if rule == "shared-handle" and not per_process:
        raise CannotFixError(f"`{holder.attribute}` cannot become a property of `{holder.lineage[0].name}`")
    change.title = title(holder, per_process=per_process)
    note = _NOTES.get("open-handle" if rule in _HANDLES else rule) if holder.is_direct else None
    change.notes += [note or f"Later changes to `{holder.attribute}` do not reach the workers.", *recipe.notes]
    change.restores.append(holder.restore(None, load, line, per_process=per_process, condition=condition))
    return change
