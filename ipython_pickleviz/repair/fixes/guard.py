"""Put the statements that do a script's work under a main guard."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Guard
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax.document import end
from ipython_pickleviz.repair.syntax.scopes import Definition, function_of, global_names, locals_of


@fixer("add-main-guard")
def add_guard(request: Request) -> Change | None:
    """Guard all from the first statement that starts workers. Later definitions and constants stay outside."""
    program, script = request.program, request.tracer.main
    places = (item.culprit.definition for item in request.siblings if item.rule == request.problem.rule)
    lines = [item.place.line for item in places if item and item.place]
    if script is None or script.kind != "script" or not lines:
        return None
    rest = [statement for statement in script.tree.body if end(statement)[0] >= min(lines)]
    if isinstance(rest[0], (Definition, ast.Import, ast.ImportFrom)):
        raise CannotFixError("the workers are started by an import or a definition; start them in a function instead")
    guarded: set[str] = set()

    def stays(statement: ast.stmt) -> bool:
        constant = isinstance(statement, ast.Assign) and effects.is_immutable(statement.value)
        is_guard = isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)
        needs = {use.id for use in global_names(statement) if not function_of(use)}
        binds = set(locals_of(ast.Module([statement], [])))
        again = any(len(program.bindings(name, statement)) > 1 for name in binds)
        is_plain = isinstance(statement, (Definition, ast.Import, ast.ImportFrom)) or (constant and not again)
        if statement is not rest[0] and (is_guard or (is_plain and guarded.isdisjoint(needs))):
            return True
        guarded.update(binds)
        return False

    note = "Spawned workers still run the statements above it, and no longer see the variables that are set under it."
    return Change("Start the workers under a main guard", [note], [Guard(item) for item in rest if not stays(item)])
