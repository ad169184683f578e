"""Give the classes and functions that exist the code of their edited source. Each stays the same object."""

from __future__ import annotations

import ast
import gc
import types
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ipython_pickleviz.objects import bytecode, reflect
from ipython_pickleviz.repair.live.journal import Journal, instances
from ipython_pickleviz.repair.syntax import scopes
from ipython_pickleviz.repair.syntax.document import Document, find, first_line, parent
from ipython_pickleviz.repair.syntax.scopes import Function

_Code = Function | ast.Lambda


@dataclass
class Updater:
    """Works on one cell or module."""

    old: Document
    new: Document
    namespace: dict[str, Any]
    filename: str
    flags: int
    journal: Journal

    def run(self, *statements: ast.stmt, into: dict[str, Any] | None = None) -> None:
        for statement in statements:
            for target in find(statement, ast.Attribute) if isinstance(statement, ast.Assign) else ():
                if isinstance(target.ctx, ast.Store):
                    self.journal.remember(eval(ast.unparse(target.value), self.namespace), target.attr)
            earlier = (self.namespace.get(statement.name) if isinstance(statement, Function) else None,)
            with self.journal.running(self.namespace):
                exec(self._compiled([statement]), self.namespace, into)
            if isinstance(statement, Function) and type(earlier[0]) is types.FunctionType:  # as where it was a lambda
                self.journal.repoint(earlier[0], self.namespace[statement.name])

    def update(self) -> None:
        """Functions come first, so that a new method is not taken for an old one."""
        pairs = list(_pairs(self.old, self.new))
        before, after = self._codes(self.old), self._codes(self.new)
        swaps = {
            self._signature(before[old]): (new, after[new])
            for old, new in pairs
            if isinstance(new, _Code) and old in before and new in after
            if self.new.kind != "cell" or ast.dump(old) != ast.dump(new)  # in a file, lines have moved too
        }
        everything = gc.get_objects() if pairs else []
        functions = [obj for obj in everything if type(obj) is types.FunctionType and obj.__globals__ is self.namespace]
        module = self.namespace.get("__name__")
        classes = [obj for obj in everything if issubclass(type(obj), type) and reflect.class_module(obj) == module]
        del everything
        for function in tuple(functions):
            if swap := swaps.get(self._signature(function.__code__)):
                self._swap(function, *swap)
        for old, new in pairs:
            if isinstance(old, ast.ClassDef) and isinstance(new, ast.ClassDef) and (members := _new_members(old, new)):
                for cls in (cls for cls in classes if cls.__qualname__ == scopes.qualname(new)):
                    self._extend(cls, new, members)
            elif isinstance(new, Function) and _is_redecorated(old, new) and isinstance(parent(new), ast.Module):
                self.run(new)

    def _compiled(self, statements: list[ast.stmt]) -> types.CodeType:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            code: types.CodeType = compile(ast.Module(statements, []), self.filename, "exec", self.flags, True)
        return code

    def _codes(self, document: Document) -> dict[ast.AST, types.CodeType]:
        """Compile it as it was compiled: a file whole, and a cell one statement at a time."""
        body = document.tree.body
        codes: dict[tuple[str, int], list[types.CodeType]] = {}
        for part in [[statement] for statement in body] if document.kind == "cell" else [body]:
            for code in bytecode.nested_codes(self._compiled(part)):
                codes.setdefault((code.co_name, code.co_firstlineno), []).append(code)
        nodes: list[_Code] = find(document.tree, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
        waiting = ((node, codes.get((getattr(node, "name", "<lambda>"), first_line(node)))) for node in nodes)
        return {node: found.pop(0) for node, found in waiting if found}

    def _signature(self, code: types.CodeType) -> tuple[object, ...]:
        """What tells code apart, but for its file and, in a cell, its lines."""
        constants = (self._signature(item) if isinstance(item, types.CodeType) else item for item in code.co_consts)
        line = self.new.kind != "cell" and code.co_firstlineno
        names = getattr(code, "co_qualname", code.co_name), code.co_names, code.co_varnames, code.co_freevars
        return line, code.co_code, names, *constants

    def _swap(self, function: types.FunctionType, node: _Code, code: types.CodeType) -> None:
        old = function.__code__
        cells = dict(zip(old.co_freevars, function.__closure__ or (), strict=True))
        if not set(code.co_freevars) <= set(cells):
            return  # only another call of the function around it can give it the new variable
        given = dict(zip(old.co_varnames[: old.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False))
        given |= function.__kwdefaults__ or {}
        wanted = scopes.defaults(node)
        for name in wanted.keys() - given.keys():
            scope = {key: cell.cell_contents for key, cell in cells.items() if cell != types.CellType()}
            given[name] = eval(ast.unparse(wanted[name]), self.namespace, scope)
        keywords = {item.arg for item in node.args.kwonlyargs}
        positional = tuple(given[item.arg] for item in scopes.parameters(node) if item.arg in wanted)
        target = function
        if code.co_freevars == old.co_freevars:
            self.journal.set(function, "__code__", code)
        else:  # a closure cannot shrink
            target = types.FunctionType(code, self.namespace, closure=tuple(cells[name] for name in code.co_freevars))
            target.__name__, target.__qualname__ = function.__name__, function.__qualname__
            vars(target).update(vars(function))
            self.journal.repoint(function, target)
        self.journal.set(target, "__defaults__", positional or None)
        self.journal.set(target, "__kwdefaults__", {name: given[name] for name in wanted if name in keywords} or None)

    def _extend(self, cls: type, node: ast.ClassDef, statements: list[ast.stmt]) -> None:
        """Make the new members in a class of their own, and move them over."""
        shell = ast.parse(f"class {node.name}: pass").body[0]
        assert isinstance(shell, ast.ClassDef)
        shell.body = statements
        made: dict[str, Any] = {}
        self.run(shell, into=made)
        bound = {scopes.bound_name(item) for statement in statements for item in ast.walk(statement)}
        members = {name: member for name, member in vars(made[node.name]).items() if name in bound}
        for name, member in members.items():
            parts = (member.fget, member.fset) if type(member) is property else (getattr(member, "__func__", member),)
            for function in (part for part in parts if type(part) is types.FunctionType):
                if "__class__" in (names := function.__code__.co_freevars) and function.__closure__:
                    function.__closure__[names.index("__class__")].cell_contents = cls
            self.journal.set(cls, name, member)
        for name in (name for name, member in members.items() if type(member) is property):
            self.journal.on_undo(_unwrap, cls, name, members[name])
            for obj in instances(cls):
                if name in vars(obj):  # the property now keeps it elsewhere
                    setattr(obj, name, vars(obj).pop(name))


def _unwrap(cls: type, name: str, member: property) -> None:
    """Turn what a property keeps back into a plain attribute."""
    assert member.fset is not None
    kept = member.fset.__code__.co_names
    for obj in instances(cls):
        if any(key in kept for key in vars(obj)):
            with suppress(Exception):  # if its file is gone, the object is left as unusable as it is
                member.__get__(obj)  # a copy that was made since the repair has yet to open its own
        values = [vars(obj).pop(key) for key in list(vars(obj)) if key in kept]
        if values:
            vars(obj)[name] = values[0]


def _pairs(old: Document, new: Document) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Yield each definition before and after the edit."""
    tables: tuple[dict[str, list[ast.AST]], ...] = {}, {}
    for table, document in zip(tables, (old, new), strict=True):
        for node in find(document.tree, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda):
            table.setdefault(scopes.qualname(node), []).append(node)  # type: ignore[arg-type]
    for name, nodes in tables[0].items():
        if len(nodes) == len(tables[1].get(name, ())):
            yield from zip(nodes, tables[1][name], strict=True)


def _is_redecorated(old: ast.AST, new: Function) -> bool:
    return len(getattr(old, "decorator_list", ())) != len(new.decorator_list)


def _new_members(old: ast.ClassDef, new: ast.ClassDef) -> list[ast.stmt]:
    methods = {item.name: item for item in old.body if isinstance(item, Function)}
    assigned = {scopes.bound_name(node) for node in find(old, ast.Name) if scopes.home(node) is old}

    def is_new(item: ast.stmt) -> bool:
        if isinstance(item, Function):
            twins = [other for other in old.body if getattr(other, "name", "") == item.name]
            return item.name not in methods or all(_is_redecorated(twin, item) for twin in twins)
        return isinstance(item, ast.Assign) and all(ast.unparse(target) not in assigned for target in item.targets)

    return list(filter(is_new, new.body))
