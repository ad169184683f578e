"""Python's rules of scope: which names a piece of code binds, and which it takes from outside."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from typing import cast

from ipython_pickleviz.repair.syntax.document import ancestors, document_of, find, inside, parent, start, statement_of

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
FUNCTIONS: tuple[type[Function], ...] = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS: tuple[type[Definition], ...] = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
SCOPES = (*DEFINITIONS, ast.Lambda, *COMPREHENSIONS)
_BINDERS = (ast.Name, ast.arg, ast.alias, *DEFINITIONS, ast.ExceptHandler, ast.pattern)


def bound_name(node: ast.AST) -> str | None:
    """Return the name that this node binds, if it binds one."""
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.arg):
        return node.arg
    if isinstance(node, ast.alias):
        return node.asname or node.name.split(".")[0]
    if isinstance(node, (Definition, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
        return node.name
    return node.rest if isinstance(node, ast.MatchMapping) else None


def import_text(alias: ast.alias) -> str:
    """Return a statement that imports this one name."""
    statement = parent(alias)
    source = f"from {'.' * statement.level}{statement.module or ''} " if isinstance(statement, ast.ImportFrom) else ""
    return f"{source}import {ast.unparse(alias)}"


def home(node: ast.AST) -> ast.AST:
    """Return the scope in which a node is evaluated: a function, class, comprehension or the module."""
    if "_home" not in vars(node):
        vars(node)["_home"] = _home(node)
    return cast("ast.AST", vars(node)["_home"])


def _home(node: ast.AST) -> ast.AST:
    walrus = isinstance(above := parent(node), ast.NamedExpr) and above.target is node
    child = node
    for above in ancestors(node):
        if isinstance(above, (Definition, ast.Lambda)):
            if isinstance(child, ast.stmt) or child is above.body or isinstance(node, ast.arg):
                return above
        elif isinstance(above, COMPREHENSIONS) and not walrus and not inside(node, above.generators[0].iter):
            return above
        child = above
    return child


def locals_of(scope: ast.AST) -> dict[str, list[ast.AST]]:
    """Return the nodes that bind each name in a scope, in order. For a module, ``global`` counts as well."""
    if "_locals" not in vars(scope):
        table: dict[str, list[ast.AST]] = {}
        for node in find(scope, *_BINDERS):
            if node is scope or not (name := bound_name(node)):
                continue
            where = home(node)
            if isinstance(scope, ast.Module):
                belongs = where is scope or name in declared(where, ast.Global)
            else:
                belongs = where is scope and name not in declared(scope, ast.Global) | declared(scope, ast.Nonlocal)
            if belongs:
                table.setdefault(name, []).append(node)
        vars(scope)["_locals"] = table
    return cast("dict[str, list[ast.AST]]", vars(scope)["_locals"])


def declared(scope: ast.AST, kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    """Return the names that a scope declares ``global``, or ``nonlocal``."""
    key = f"_{kind.__name__}"
    if key not in vars(scope):
        statements = find(document_of(scope).tree, kind)
        vars(scope)[key] = {name for node in statements if home(node) is scope for name in node.names}
    return cast("set[str]", vars(scope)[key])


def owner_of(name: str, at: ast.AST) -> ast.AST | None:
    """Return the scope whose variable ``name`` is when used at this node; ``None`` for a global."""
    scope, nearest = home(at), True
    while not isinstance(scope, ast.Module):
        if name in declared(scope, ast.Global):
            return None
        generic = any(getattr(item, "name", "") == name for item in getattr(scope, "type_params", ()))
        if generic or (name in locals_of(scope) and (nearest or not isinstance(scope, ast.ClassDef))):
            return scope
        scope, nearest = home(scope), False
    return None


def free_names(root: ast.AST) -> list[ast.Name]:
    """Return every use in ``root`` of a variable from outside it."""
    if "_free" not in vars(root):
        vars(root)["_free"] = [node for node in find(root, ast.Name) if _is_free(node, root)]
    return list(vars(root)["_free"])


def _is_free(node: ast.Name, root: ast.AST) -> bool:
    above = parent(node)
    if isinstance(node.ctx, ast.Store) and not (isinstance(above, ast.AugAssign) and above.target is node):
        return False
    owner = owner_of(node.id, node)
    if isinstance(owner, ast.ClassDef) and all(
        start(binding) > start(node) or inside(node, statement_of(binding))
        for binding in locals_of(owner).get(node.id, ())
    ):
        owner = owner_of(node.id, owner)  # `size = size` in a class body
    return owner is None or not inside(owner, root)


def global_names(root: ast.AST) -> list[ast.Name]:
    """Return every use in ``root`` of a global or a builtin."""
    return [node for node in free_names(root) if not isinstance(owner_of(node.id, node), _LOCAL_SCOPES)]


def reads_global(node: ast.Name) -> bool:
    """Whether it is among the `global_names` of its document."""
    return _is_free(node, document_of(node).tree)


_LOCAL_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, *COMPREHENSIONS)


def function_of(node: ast.AST) -> Function | ast.Lambda | None:
    """Return the function whose call evaluates this node; ``None`` if it runs with its cell or module."""
    scope = home(node)
    while not isinstance(scope, (Function, ast.Lambda, ast.Module)):
        scope = home(scope)
    return None if isinstance(scope, ast.Module) else scope


def qualname(node: Definition | ast.Lambda) -> str:
    """Return the ``__qualname__`` that Python gives it, leaving out comprehensions."""
    parts = [getattr(node, "name", "<lambda>")]
    scope = home(node)
    while not isinstance(scope, ast.Module):
        if isinstance(scope, ast.ClassDef):
            parts.append(scope.name)
        elif isinstance(scope, (Function, ast.Lambda)):
            parts += ["<locals>", getattr(scope, "name", "<lambda>")]
        scope = home(scope)
    return ".".join(reversed(parts))


def value_of(binding: ast.AST) -> ast.expr | None:
    """Return the expression that a target is given by ``=``, ``:=`` or ``with``."""
    above = parent(binding)
    if isinstance(above, (ast.Assign, ast.AnnAssign, ast.NamedExpr)) and above.value is not binding:
        return above.value
    if isinstance(above, ast.withitem):
        value = above.context_expr
        return value.args[0] if isinstance(value, ast.Call) and callee(value) == "closing" and value.args else value
    if isinstance(above, (ast.Tuple, ast.List)) and isinstance(whole := value_of(above), (ast.Tuple, ast.List)):
        plain = not any(isinstance(item, ast.Starred) for item in [*above.elts, *whole.elts])
        if plain and len(whole.elts) == len(above.elts):
            return next(value for target, value in zip(above.elts, whole.elts, strict=True) if target is binding)
    return None


def callee(node: ast.AST | None) -> str:
    """Return the last word of what a call calls: ``connect`` for ``sqlite3.connect(path)``."""
    return last_word(node.func) if isinstance(node, ast.Call) else ""


def last_word(node: ast.AST) -> str:
    """Return a name, or the last part of a dotted one."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def receivers(node: ast.AST) -> Iterator[ast.expr]:
    """Yield ``a.b()[0]``, ``a.b()``, ``a.b`` and ``a``."""
    while isinstance(node, ast.expr):
        yield node
        if not isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
            return
        node = node.func if isinstance(node, ast.Call) else node.value


def root_name(node: ast.AST) -> ast.Name | None:
    """Return ``a`` for ``a.b()[0]``."""
    return next((part for part in receivers(node) if isinstance(part, ast.Name)), None)


def keyword(call: ast.Call, name: str) -> ast.expr | None:
    """Return a call's keyword argument."""
    return next((item.value for item in call.keywords if item.arg == name), None)


def arguments_of(call: ast.Call) -> list[ast.expr]:
    """Return the values that a call passes, by position and by keyword."""
    return [*call.args, *(item.value for item in call.keywords)]


def names_in(root: ast.AST) -> set[str]:
    """Return the names of all variables and parameters in ``root``."""
    return {node.id for node in find(root, ast.Name)} | {node.arg for node in find(root, ast.arg)}


def parameters(function: Function | ast.Lambda) -> list[ast.arg]:
    """Return the parameters that can be given by position."""
    return [*function.args.posonlyargs, *function.args.args]


def defaults(function: Function | ast.Lambda) -> dict[str, ast.expr]:
    """Return the default of each parameter that has one."""
    pairs: list[tuple[ast.arg, ast.expr | None]] = [
        *zip(parameters(function)[::-1], function.args.defaults[::-1], strict=False)
    ]
    pairs = [*pairs[::-1], *zip(function.args.kwonlyargs, function.args.kw_defaults, strict=True)]
    return {item.arg: value for item, value in pairs if value is not None}


def signature_with(function: ast.Lambda, given: Mapping[str, str]) -> str:
    """Return a lambda's parameters, followed by keyword-only ones that have these defaults."""
    star = "" if function.args.vararg or function.args.kwonlyargs else "*"
    return ", ".join(filter(None, [ast.unparse(function.args), star, *(f"{key}={given[key]}" for key in given)]))


def results(function: Function | ast.Lambda) -> list[ast.expr]:
    """Return the expressions that a function returns or yields."""
    if isinstance(function, ast.Lambda):
        return [function.body]
    exits: list[ast.Return | ast.Yield] = [*find(function, ast.Return), *find(function, ast.Yield)]
    return [node.value for node in exits if node.value and function_of(node) is function]


def is_generator(function: Function | ast.Lambda) -> bool:
    """Whether calling it gives a generator."""
    return any(function_of(node) is function for node in find(function, ast.Yield, ast.YieldFrom))
