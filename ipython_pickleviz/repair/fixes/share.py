"""Leave a notebook's code where it is, and have it sent by value as each worker starts."""

from __future__ import annotations

import ast

from ipython_pickleviz import helper
from ipython_pickleviz.repair.edits import share
from ipython_pickleviz.repair.edits.change import Change, Share
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference import effects, settings
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax.document import enclosing, inside
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import Definition, free_names, function_of, locals_of, root_name
from ipython_pickleviz.repair.wording import listed
from ipython_pickleviz.report.observations import SharedTooLate

_SHOWN = 4


@fixer("send-by-value")
def share_definition(request: Request) -> Change | None:
    """Where a copy in the worker is as good as the original."""
    wanted, details = request.definition, request.culprit.details
    is_class = request.blamed.kind != "function" and not wanted.qualname.endswith("<lambda>")
    if is_class and details.by_value == "fails":
        return None
    is_librarys = is_class and wanted.origin in ("installed", "stdlib")
    if is_librarys and {"tuple", "enum.Enum"}.isdisjoint(request.blamed.bases):
        return None  # a client, say, whose class is only the first thing in it that cannot be pickled
    if is_class and any(not alias.startswith("__main__:") for alias in wanted.aliases):
        return None  # the worker's import makes another class, whose members are not equal to those of the copy
    if is_class and request.is_task and not request.needs_module:
        return None  # a forked worker has the class already, and loading it would overwrite that
    return share_anyway(request)


@fixer("send-by-value")
def share_library_code(request: Request) -> Change | None:
    """For a function inside a library's object, if the check could send it by value."""
    return None if request.culprit.details.by_value == "fails" else share_anyway(request)


@fixer("send-by-value")
def share_anyway(request: Request) -> Change | None:
    """Send the definition, and the variables that it uses, as they are."""
    if not request.can_share:
        return None
    wanted, details = request.definition, request.culprit.details
    name = "the lambda" if wanted.qualname.endswith("<lambda>") else f"`{wanted.qualname.rpartition('<locals>.')[2]}`"
    change = Change(f"Send the code of {name} to the workers")
    names = [*_named(request), *details.by_string, *details.module_state]
    if details.looks_up:
        names += _definitions(request)
        change.notes.append(
            "It looks variables up by their names: add any others that it needs to the call of `share_with_workers`."
        )
    check_pool(request, names)
    setup = _settings(request, change, names) if request.needs_module else ()
    change.shares.append(Share(request.crossing_statement(), tuple(names), setup))
    if variables := details.variables:
        more = f" and {len(variables) - _SHOWN} more" if len(variables) > _SHOWN else ""
        change.notes.append(f"Each worker gets a copy of {listed(variables[:_SHOWN])}{more}, taken as it starts.")
    if details.user_modules:
        change.notes.append(
            "Workers import your modules anew, and see only those changes that `share_with_workers` lists."
        )
    if (libraries := details.libraries) and request.needs_module:
        change.notes.append(f"Workers import {listed(libraries[:_SHOWN])} anew, without settings or seeds made here.")
    if request.is_task and variables:
        change.notes.append("A pool's workers see no later change.")
    is_compared = not request.site.does.runs_function or (request.site.prospect is not None and not request.caveat)
    if details.by_value == "loads" and not setup and len(names) == len(_named(request)) and is_compared:
        change.observed = (
            f"The check pickled the code of {name} and loaded it again; it uses no variable and no library."
        )
    return change


@fixer("send-variable")
def share_value(request: Request) -> Change | None:
    """Name a global that stays behind, or a module's value that has been changed."""
    details = request.culprit.details
    if not request.can_share or not details.variable:
        return None
    name = f"{details.module}.{details.variable}" if details.module else details.variable
    value = request.chain[-1]
    if value.is_a("enum.Enum") and name.rpartition(".")[0] == value.type:
        raise CannotFixError(f"`{name}` is a member of an enum, which cannot be sent; keep what you change in a dict")
    check_pool(request, [name])
    change = Change(f"Send `{name}` to the workers", [f"Each worker gets a copy of `{name}`, taken as it starts."])
    change.shares.append(Share(request.crossing_statement(), (name,)))
    return change


@fixer("send-by-value")
def share_earlier(request: Request) -> Change | None:
    """Repeat above the workers what a call further down gives them."""
    later = request.problem.observed(SharedTooLate)
    change = Change("Call `share_with_workers` before the workers start", ["The call further down stays as it is."])
    change.shares.append(Share(request.crossing_statement(), later.names, later.setup))
    return change


@fixer("write-helper")
def write_helper(request: Request) -> Change | None:
    """Put the file back beside the notebook."""
    if share.copy_in(request.program.workspace.root) != "missing":
        raise CannotFixError(f"`{helper.FILE}` is in the notebook's folder; import it before you change the directory")
    note = "If you had edited the file, copy yours here instead."
    return Change(f"Write `{helper.FILE}` beside the notebook", [note], only_helper=True)


@fixer("write-helper")
def update_helper(request: Request) -> Change | None:
    """Replace the file of an earlier release."""
    if share.copy_in(request.program.workspace.root) != "outdated":
        return None
    return Change(f"Update `{helper.FILE}`", only_helper=True)


def _named(request: Request) -> list[str]:
    """Return what a worker must have beforehand, because this travels once it is running."""
    if not request.is_task and "sampler" not in request.culprit.argument:
        return []
    if request.culprit.cause == "main-name":
        return [request.definition.qualname.partition(".")[0]]
    return list(request.culprit.details.globals) if request.needs_module else []


def _definitions(request: Request) -> list[str]:
    program = request.program
    tables = (locals_of(cell.tree).items() for cell in program.cells)
    names = (name for table in tables for name, nodes in table if isinstance(nodes[-1], Definition))
    return [name for name in names if name in program.workspace.names and name != helper.NAME]


def check_pool(request: Request, names: list[str]) -> None:
    """A pool's workers get all at their start, and keep it."""
    start = request.pool_start
    if start is None:
        return
    program, tracer = request.program, request.tracer
    if names and request.pool_is_running:
        raise CannotFixError(f"`{request.site.owner}` has started its workers already; make it again in this cell")
    uses = [use for use in program.uses(request.site.owner, start) if not function_of(use)]
    last = max(map(program.bound_at, [*uses, tracer.call or start]))
    for name in dict.fromkeys((*names, *request.culprit.details.variables, *request.culprit.details.globals)):
        changes = [use for use in program.uses(name, start) if effects.changes(use) and not _is_given(use, uses)]
        for node in _as_they_run(program, [*program.bindings(name, start), *changes]):
            loop = enclosing(node, ast.For, ast.While)
            repeated = loop is not None and not inside(start, loop) and any(inside(use, loop) for use in uses)
            if repeated or program.order(start) < program.order(node) < last:
                raise CannotFixError(f"`{name}` changes after the workers have started; pass it with each task")


def _is_given(use: ast.Name, pools: list[ast.Name]) -> bool:
    """Whether it is an argument of one of the pool's own methods."""
    call = enclosing(use, ast.Call)
    return call is not None and root_name(call.func) in pools


def _as_they_run(program: Program, nodes: list[ast.AST]) -> list[ast.AST]:
    """Return the nodes that stand in cells themselves, and for the others the calls there that lead to them."""
    functions = set(filter(None, map(function_of, nodes)))
    calls = (call for call in program.nodes(ast.Call) if functions and not function_of(call) and program.called(call))
    leading = [call for call in calls if functions & set(map(program.called, effects.calls_in(program, call)))]
    return [*(node for node in nodes if not function_of(node)), *leading]


def _settings(request: Request, change: Change, names: list[str]) -> tuple[str, ...]:
    """Add the values of libraries that cells have set to ``names``, and return the calls that set others."""
    program, crossing = request.program, request.crossing_statement()
    calls: dict[str, str] = {}
    unknown: list[str] = []
    for statement in (item for cell in program.cells for item in cell.tree.body):
        if program.order(statement) >= program.order(crossing):
            break
        setting = settings.setting_of(program, statement)
        is_repeatable = bool(settings.library_set_by(program, statement))
        if is_repeatable and isinstance(statement, ast.Assign):
            names.append(setting)
        elif is_repeatable:
            calls[setting] = ast.unparse(statement)
        elif arguments := _of_decimal_context(program, statement):
            calls[setting] = f"setattr({change.name(program, 'decimal', crossing)}.getcontext(), {arguments})"
        elif not isinstance(statement, Definition):
            unknown += settings.settings_in(program, statement)
    if unknown:
        lacked = listed(list(dict.fromkeys(unknown)))
        change.notes.append(f"Workers lack what is set with {lacked}; if they need that, repeat it in `setup=`.")
    return tuple(calls.values())


def _of_decimal_context(program: Program, statement: ast.stmt) -> str:
    """Return ``"prec", 5`` for ``context.prec = 5``. Another library's getter may not be harmless in a worker."""
    owner, _, attribute = settings.setting_of(program, statement).rpartition(".")
    if owner != "decimal.getcontext()" or not isinstance(statement, ast.Assign):
        return ""
    value = statement.value
    is_constant = all(effects.is_static(program, use.id, use) for use in free_names(value))
    if not is_constant or not effects.is_pure(program, value) or not isinstance(statement.targets[0], ast.Attribute):
        return ""
    return f'"{attribute}", {ast.unparse(value)}'
