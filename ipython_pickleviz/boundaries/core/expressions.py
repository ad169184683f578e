"""What an expression gave in a frame, as far as that can be told without running any of the user's code."""

from __future__ import annotations

import ast
import builtins
import types
from typing import Any

from ipython_pickleviz.boundaries.core.naming import variables_of
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.objects.links import leading, links

UNKNOWN: Any = object()


class Reader:
    def __init__(self, frame: types.FrameType) -> None:
        self._variables = vars(builtins) | variables_of(frame)

    def value(self, node: ast.AST | None) -> Any:
        """Of a name, a constant, an attribute that is stored as such, or an item of a builtin container."""
        match node:
            case ast.Name(name):
                return self._variables.get(name, UNKNOWN)
            case ast.Constant(constant):
                return constant
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
                return -number
            case ast.Attribute(owner, name):
                return _attribute(self.value(owner), name)
            case ast.Subscript(owner, key):
                return _item(self.value(owner), self.value(key))
            case ast.Call(function, [owner], []) if self.value(function) is vars:
                return _attribute(self.value(owner), "__dict__")
        return UNKNOWN

    def parts(self, node: ast.expr) -> tuple[list[tuple[str, object]], bool]:
        """Each known object with its source, also inside a container that is written out; and whether that is all."""
        if (value := self.value(node)) is not UNKNOWN:
            return [(ast.unparse(node), value)], True
        match node:
            case ast.List(inner) | ast.Tuple(inner) | ast.Set(inner):
                pass
            case ast.Dict(keys, values):
                inner = [*filter(None, keys), *values]
            case ast.Starred(value) if reflect.is_container(self.value(value)):
                inner = [value]
            case ast.Call(function, [], keywords) if self.value(function) is dict:
                inner = [keyword.value for keyword in keywords]
            case _:
                return [], False
        found = [self.parts(part) for part in inner]
        known = [pair for pairs, _ in found for pair in pairs if not reflect.is_scalar(pair[1])]
        return known, all(whole for _, whole in found)


def _attribute(owner: Any, name: str) -> Any:
    if owner is UNKNOWN:
        return UNKNOWN
    state, inherited = reflect.instance_dict(owner), reflect.class_attribute(type(owner), name)
    if name == "__dict__":
        return state
    if reflect.is_a(owner, type):
        return UNKNOWN
    if type(inherited) is types.MemberDescriptorType:
        return next((link.target for link in links(owner, leading(0)) if link.step.key == name), UNKNOWN)
    if reflect.is_a(inherited, property):
        return UNKNOWN
    if name not in state and type(inherited) is types.FunctionType:
        return types.MethodType(inherited, owner)
    of_module = (state.get(store) for store in ("_modules", "_parameters", "_buffers"))  # as `nn.Module` has them
    stores: Any = (state, *of_module)
    return next((dict.__getitem__(it, name) for it in stores if reflect.is_a(it, dict) and name in it), UNKNOWN)


def _item(owner: Any, key: Any) -> Any:
    if not reflect.is_scalar(key) or type(owner) not in (dict, list, tuple):
        return UNKNOWN
    try:
        return owner[key]
    except (LookupError, TypeError):
        return UNKNOWN
