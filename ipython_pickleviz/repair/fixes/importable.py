"""Give a class or function a name under which workers can import it."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Insert, Rename, Replace
from ipython_pickleviz.repair.edits.scratch import copy_of, text_of
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes.share import check_pool
from ipython_pickleviz.repair.inference.effects import mutations
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax.document import document_of, inside, segment, top_statement
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import Definition, function_of, global_names, home, import_text


@fixer("move-definition")
def move_to_module(request: Request) -> Change | None:
    """Move what a cell defines into a module, or what a script defines under its guard above the guard."""
    wanted, main = request.definition, request.tracer.main
    name = wanted.qualname.partition(".")[0]
    source = request.program.definition(wanted)
    at = source or (main.tree if main else None)
    if at is None or wanted.origin not in ("notebook", "script") or not request.program.bindings(name, at):
        return None
    if not request.needs_module and wanted.origin == "script":
        raise CannotFixError(f"the workers were started before `{name}` was defined; start them after it")
    check_pool(request, [])
    return moved(name, at)


def moved(name: str, at: ast.AST) -> Change:
    """Return the change that puts a global of a cell or a script where workers can import it."""
    where = "into a module that workers can import" if document_of(at).kind == "cell" else "above the `__main__` guard"
    change = Change(f"Move `{name}` {where}", moves=True)
    change.export(name, at)
    return change


@fixer("move-definition")
def move_class(request: Request) -> Change | None:
    """Where a notebook's class does not survive being sent by value, let it travel by name."""
    own = (thing.definition for thing in request.chain[::-1] if thing.kind in ("instance", "class"))
    source = next(filter(None, (request.program.definition(item) for item in own if item.origin == "notebook")), None)
    if request.by_name or source is None or not isinstance(home(source), ast.Module):
        return None
    return moved(source.name, source)


@fixer("remake-from-current-class")
def renew(request: Request) -> Change | None:
    """Make the objects again from the newest of two definitions with one name."""
    wanted, program, main = request.definition, request.program, request.tracer.main
    if not request.culprit.details.same_name or main is None or not program.cells:
        return None
    if request.is_wrapper and any(isinstance(node, ast.Call) for node in request.tracer.trail(request.index)):
        return None  # making it again would give it the same borrowed name
    name = wanted.qualname.partition(".")[0]
    change = Change(f"Make the objects again from the current `{name}`", moves=True)
    holders = [variable for thing in request.chain for variable in thing.variables]
    bindings = [binding for variable in holders if (binding := request.tracer.global_binding(variable))]
    change.rerun += [document_of(binding).key for binding in bindings]
    definitions = [node for node in program.bindings(name, main.tree) if isinstance(node, Definition)]
    if wanted.origin == "notebook" and definitions:
        if request.needs_module or len(definitions) > 1:
            change.title = f"Define `{name}` once, in a module, and make its objects again"
            change.export(name, main.tree, supersede=True)
        if len({ast.dump(node) for node in definitions}) > 1:
            change.notes.append(f"The earlier, different definition of `{name}` gives way to the latest one.")
    return change if change.rerun or change.exports else None


@fixer("remake-after-reload")
def remake_after_reload(request: Request) -> Change | None:
    """Where the source reloads a module after it has made objects of its classes, make them again there."""
    program, module = request.program, request.definition.module
    reloads = [
        top_statement(call)
        for call in program.nodes(ast.Call)
        if program.dotted(call.func) == "importlib.reload" and not function_of(call)
        if call.args and program.dotted(call.args[0]) == module
    ]
    if not reloads or not request.culprit.details.same_name:
        return None
    reload = max(reloads, key=program.order)
    names = (name for thing in request.chain for name in thing.variables)
    bindings = [node for name in names if (node := request.tracer.global_binding(name))]
    bindings += [use for root in request.tracer.related for use in _imported_from(program, module, root)]
    stale = [node for node in bindings if not function_of(node) and program.order(node) < program.order(reload)]
    if not stale:
        return None
    if changed := [node.id for node in stale if isinstance(node, ast.Name) and mutations(program, node.id, node)]:
        raise CannotFixError(
            f"`{changed[0]}` is from before `{module}` was reloaded: reload it before making `{changed[0]}`"
        )
    stale.sort(key=program.order)
    lines = (import_text(node) if isinstance(node, ast.alias) else segment(top_statement(node)) for node in stale)
    change = Change(f"Make the objects again after reloading `{module}`", ["They get the reloaded code."])
    change.edits.append(Insert(reload, "\n".join(dict.fromkeys(lines)), after=True, runs=False))
    return change


def _imported_from(program: Program, module: str, root: ast.AST) -> list[ast.AST]:
    bindings = (program.binding(use.id, use) for use in global_names(root))
    return [node for node in bindings if node and program.imported(node).rpartition(".")[0] == module]


@fixer("rename-definition")
def own_name(request: Request) -> Change | None:
    """Rename a definition whose name a decorator or an assignment has given to something else."""
    program, details = request.program, request.culprit.details
    source = program.definition(request.definition)
    if source is None or not isinstance(home(source), ast.Module) or details.same_name:
        return None
    name = source.name
    if request.blamed.traits.code_name not in ("", name):
        return None
    new = program.fresh(f"_{name}", source, source)
    change = Change(f"Give `{name}` a name of its own")
    if program.bindings(name, source)[-1] is not source:
        uses = [use for use in program.uses(name, source) if not function_of(use) and not inside(use, source)]
        change.edits += [Replace(use, new) for use in uses if program.binding(name, use) is source]
        change.edits.append(Rename(source, new))
    elif source.decorator_list:
        copy = copy_of(source, decorated=False)
        value = new
        for decorator in source.decorator_list[::-1]:
            value = f"{segment(decorator)}({value})"
        text = text_of(copy, [Rename(copy, new)])
        change.edits.append(Replace(source, f"{text}\n{name} = {value}", takes_comments=True))
    else:
        return None
    change.notes.append(f"Its `__name__` becomes `{new}`.")
    change.export(new, source)
    return change
