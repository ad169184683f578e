"""Find the user's own classes whose attributes lead to a culprit."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from ipython_pickleviz.repair.change import Restore
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.request import Request
from ipython_pickleviz.repair.source import classes
from ipython_pickleviz.repair.source.document import document_of

_TORCH_MODULE = "torch.nn.modules.module.Module"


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
        setter = next((item for item in self.lineage if classes.stores([item], self.attribute)), self.lineage[0])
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
        shadowed = special or classes.class_variable(self.lineage, self.attribute) or "__" in self.attribute
        return not (
            shadowed
            or classes.has_slots(self.lineage)
            or classes.is_frozen(self.lineage)
            or self._is_submodule(self.index)
        )

    def _is_submodule(self, index: int) -> bool:
        return all(thing.is_a(_TORCH_MODULE) for thing in self.request.chain[index : index + 2])

    def restore(self, save: str | None, load: list[str], line: int = 0, *, per_process: bool = False) -> Restore:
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
