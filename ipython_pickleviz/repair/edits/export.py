"""Make definitions importable: move them from cells into a module, or out from under a script's guard."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ipython_pickleviz.repair.edits.change import Change, Export
from ipython_pickleviz.repair.edits.closure import Closure
from ipython_pickleviz.repair.edits.ops import Insert, Op, Replace
from ipython_pickleviz.repair.edits.parameters import bind_defaults, defaults_from, give_values, take_values
from ipython_pickleviz.repair.edits.rewrite import rewrite
from ipython_pickleviz.repair.edits.share import notebook_folder
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.syntax.document import (
    Document,
    document_of,
    find,
    is_guard,
    is_guarded,
    outermost,
    parent,
    segment,
    statement_of,
    with_comments,
)
from ipython_pickleviz.repair.syntax.modules import import_rank
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import (
    Definition,
    Function,
    bound_name,
    function_of,
    global_names,
    home,
    import_text,
    locals_of,
)
from ipython_pickleviz.repair.wording import listed

_MAX_ROUNDS = 60


@dataclass
class Exported:
    """The program after the move, the text of the new module if there is one, and what may change."""

    program: Program
    module: str = ""
    notes: list[str] = field(default_factory=list)
    live: list[str] = field(default_factory=list)
    """Expressions by which the running kernel imports the module, and takes over the globals that have moved."""


def export(program: Program, wishes: Sequence[Export], module: str) -> Exported:
    """Carry out the wishes. Cells give their definitions to the new module of this name."""
    result = Exported(program)
    groups: dict[str, list[Export]] = {}
    for wish in wishes:
        groups.setdefault(program.namespace(_document(program, wish.document))[0].key, []).append(wish)
    for group in groups.values():
        if _document(program, group[0].document).kind != "script":
            _leave(result, group, module)
            continue
        if any(wish.leaves_script for wish in group):
            with suppress(CannotFixError):
                _leave(attempt := replace(result, notes=[*result.notes], live=[*result.live]), group, module)
                result = attempt
                continue
            names = listed([wish.name for wish in group])
            result.notes.append(f"A program that loads the file needs {names} in its `__main__`, as this script has.")
        _lift(result, _settle(result, group, leaves=False))
    return result


def _leave(result: Exported, wishes: Sequence[Export], module: str) -> None:
    closure = _settle(result, wishes, leaves=True)
    if closure.moved:
        _move(result, closure, module)


def _document(program: Program, key: str) -> Document:
    document = program.document(key)
    if document is None:
        raise CannotFixError("its source was not found")
    return document


def _settle(result: Exported, wishes: Sequence[Export], *, leaves: bool) -> Closure:
    """Return all that has to move. A script's definitions first come to take its run-time values as arguments."""
    names = [wish.name for wish in wishes]
    passed: dict[str, list[str]] = {}
    for _ in range(_MAX_ROUNDS):
        program = result.program
        closure = Closure(program, _document(program, wishes[0].document), leaves)
        closure.add(names)
        if not closure.lacking:
            result.notes += [
                f"`{name}` will take {listed(values)} as keyword arguments; calls that are not shown need them too."
                for name, values in passed.items()
            ]
            return closure
        statement, values = next(iter(closure.lacking.items()))
        if closure.main.kind == "cell" or not isinstance(statement, Definition):
            raise CannotFixError(f"it needs `{values[0]}`, which exists only once the program has run")
        change = Change("")
        if isinstance(statement, Function) and (computed := defaults_from(statement, values)):
            renamed = bind_defaults(program, change, statement, computed)
            names = [name for name in names if name != statement.name] + [renamed]
            result.notes.append(
                f"`{statement.name}` becomes a `partial` of `{renamed}`, which holds {listed(computed)}."
            )
        else:
            take_values(program, change, statement, values)
            give_values(program, change, statement, values)
            passed.setdefault(statement.name, []).extend(values)
        result.program = program.edited(rewrite(change.edits))
    raise CannotFixError("it depends on too much of the script")


def _check_changes(program: Program, gone: Sequence[ast.stmt], main: Document) -> None:
    """A module has made all its changes to a variable by the time that it is imported."""
    staying = [item for document in program.namespace(main) for item in _flat(document.tree.body) if item not in gone]
    for name in {name for statement in gone for name in _names(statement)}:
        changes = [*map(statement_of, program.bindings(name, main.tree)), *effects.mutations(program, name, main.tree)]
        outer = [item for item in changes if function_of(item) is None]
        if len({ast.dump(item) for item in outer}) < 2 or (last := max(outer, key=program.order)) not in gone:
            continue
        readers = [item for item in gone if isinstance(item, Definition) and item not in outer and _reads(item, name)]
        since = min(map(program.order, readers), default=program.order(last))
        imported = min(program.order(item) for item in gone if parent(item) is parent(last))
        for item in (item for item in staying if program.order(item) < program.order(last)):
            runs_them = program.order(item) > since and not isinstance(item, Definition) and find(item, ast.Call)
            if runs_them or (program.order(item) > imported and (item in outer or _reads(item, name))):
                raise CannotFixError(
                    f"`{name}` changes after it has been used, and a module would hold only its last value"
                )


def _flat(statements: Sequence[ast.stmt]) -> list[ast.stmt]:
    """With those under a main guard in its place."""
    blocks = (item.body if isinstance(item, ast.If) and is_guard(item) else [item] for item in statements)
    return [item for block in blocks for item in block]


def _reads(statement: ast.stmt, name: str) -> bool:
    return any(use.id == name for use in global_names(statement))


def _lift(result: Exported, closure: Closure) -> None:
    program = closure.program
    statements = sorted(filter(is_guarded, {*closure.moved, *closure.copied}), key=program.order)
    imports = [import_text(node) for node in closure.imports if is_guarded(node)]
    if not statements and not imports:
        return
    guard = outermost(next(filter(is_guarded, [*statements, *closure.imports])))
    text = _joined(list(dict.fromkeys(imports)), statements)
    edits: list[Op] = [Insert(guard, text), *(Replace(item, "", takes_comments=True) for item in statements)]
    result.program = program.edited(rewrite(edits))


def _move(result: Exported, closure: Closure, module: str) -> None:
    program = closure.program
    moved = sorted(closure.moved, key=program.order)
    in_cell = closure.main.kind == "cell"
    later = "Workers see only what that file does, not later changes." if in_cell else "A saved file names it there."
    result.notes.append(f"From now on, edit it in {module}.py. {later}")
    if closure.left_behind:
        result.notes.append(
            f"Workers do not run the notebook's {listed(list(closure.left_behind))}; "
            f"if the moved code depends on that, call it in {module}.py."
        )
    gone = list(moved)
    for statement in moved:
        for name in _names(statement):
            for earlier in map(statement_of, program.bindings(name, closure.main.tree)):
                if earlier not in gone and ast.dump(earlier) == ast.dump(statement):
                    gone.append(earlier)
    gone.sort(key=program.order)
    _check_changes(program, gone, closure.main)
    change = Change("")
    places: dict[ast.AST | None, list[ast.stmt]] = {}
    for statement in gone:
        places.setdefault(parent(statement), []).append(statement)
    moved_names: list[str] = []
    for first, *rest in places.values():
        names = sorted({name for statement in (first, *rest) for name in _bound(program, statement)})
        lines = [_from_import(module, names)] if names else []
        moved_names += names
        if first is gone[0] and in_cell:
            path = notebook_folder(program, change, first)
            if path:
                result.live.append("_objects.extend_path(get_ipython().starting_dir)")
            reload = f"{change.name(program, 'importlib', first)}.reload({module})"
            reload += f"  # after editing {module}.py, run again from this cell"
            lines = [*path, f"import {module}", reload, *lines]
        change.edits.append(Replace(first, "\n".join(lines), takes_comments=True))
        change.edits += [Replace(statement, "", takes_comments=True) for statement in rest]
    result.live.append(f"_objects.adopt({', '.join(map(repr, [module, *moved_names]))})")
    result.module = _module_text(closure, moved)
    result.program = program.edited(rewrite(change.edits))


def _module_text(closure: Closure, moved: list[ast.stmt]) -> str:
    program = closure.program
    imports = {import_text(node) for node in closure.imports}
    if closure.displays:
        imports.add("from IPython.display import display")
    imports |= {
        line.strip() for cell in program.cells for line in cell.lines if line.startswith("from __future__ import")
    }
    copied = sorted(set(closure.copied) - set(moved), key=program.order)
    body = _joined(sorted(imports, key=import_rank), copied + moved)
    gap = "\n\n\n" if body.startswith(("def ", "async def ", "class ", "@")) else "\n\n"
    in_cell = closure.main.kind == "cell"
    source, readers = ("a notebook", "worker processes") if in_cell else ("a script", "other programs")
    return f'"""Code from {source}, kept in a module so that {readers} can import it."""{gap}{body}\n'


def _names(statement: ast.stmt) -> list[str]:
    """Return the globals that a statement binds."""
    table = locals_of(document_of(statement).tree)
    nodes = (node for node in ast.walk(statement) if node in table.get(bound_name(node) or "", ()))
    return [bound_name(node) or "" for node in nodes if isinstance(home(node), ast.Module)]


def _bound(program: Program, statement: ast.stmt) -> list[str]:
    """Like `_names`, less those of a branch that was not taken."""
    branches = isinstance(statement, (ast.If, ast.Try))
    return [name for name in _names(statement) if not branches or name in program.workspace.names]


def _from_import(module: str, names: Sequence[str]) -> str:
    line = f"from {module} import {', '.join(names)}"
    return line if len(line) <= 100 else f"from {module} import (\n" + "".join(f"    {name},\n" for name in names) + ")"


def _joined(imports: Sequence[str], statements: Sequence[ast.stmt]) -> str:
    text, gap = "\n".join(imports), 2
    for statement in statements:
        wide = isinstance(statement, Definition)
        piece = segment(statement) if isinstance(statement, ast.Try) else with_comments(statement)
        text += "\n" * (3 if wide else gap) + piece if text else piece
        gap = 3 if wide else 1
    return text
