"""Carry to spawned workers the globals that were set or changed in this process."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import AddArgument, Import, Insert, Wrap
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes.importable import moved
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax.document import ancestors, document_of, indent, outermost
from ipython_pickleviz.repair.syntax.program import unused
from ipython_pickleviz.repair.syntax.scopes import Definition, callee, import_text, keyword
from ipython_pickleviz.repair.wording import listed


@fixer("import-at-top")
def import_at_top(request: Request) -> Change | None:
    """For what the script imports or defines under its guard."""
    details, program, script = request.culprit.details, request.program, request.tracer.main
    bindings = program.bindings(name := details.variable, script.tree) if script else []
    if script is None or details.module != "__main__" or len(bindings) != 1:
        return None
    if isinstance(bindings[0], ast.alias):
        note = "Each worker imports it as it starts."
        return Change(f"Import `{name}` at the top", [note], [Import(script.tree, import_text(bindings[0]))])
    return moved(name, bindings[0]) if isinstance(bindings[0], Definition) else None


def _hook(request: Request) -> tuple[ast.Call | None, str]:
    """Return the call that makes the workers, and its keyword for a function that each runs first."""
    if request.site.does.fetches_items:
        return request.tracer.call, "worker_init_fn"
    pools = [call for call in request.program.nodes(ast.Call) if callee(call) in ("Pool", "ProcessPoolExecutor")]
    if len(pools) > 1 and (task := request.tracer.call) is not None:
        around = (item.context_expr for above in ancestors(task) if isinstance(above, ast.With) for item in above.items)
        pools = [call for call in around if call in pools]
    plain = request.is_task and len(pools) == 1 and len(pools[0].args) < 2
    return pools[0] if plain else None, "initializer"


@fixer("set-in-workers")
def set_in_workers(request: Request) -> Change | None:
    """Set the values again in a ``worker_init_fn`` or an ``initializer``."""
    (call, hook), program = _hook(request), request.program
    if call is None or any(item.arg is None for item in call.keywords):
        return None
    alike = [item for item in request.siblings if item.culprit.details.module and item.site == request.site]
    alike = [item for item in alike if item.blamed.kind in ("instance", "container") or item.rule != "unset-global"]
    if request.problem not in alike:
        return None
    if hook == "worker_init_fn" and any(item.culprit.details.read_while_loading for item in alike):
        raise CannotFixError("`__setstate__` reads it before any `worker_init_fn` runs; put the value into the state")
    changed = sorted({(item.culprit.details.module, item.culprit.details.variable) for item in alike})
    if any(item.blamed.step.kind == "default" for item in alike):
        raise CannotFixError("a parameter's default holds it, and would keep the old object; pass it as an argument")
    change = Change("", ["Each spawned worker gets a copy, taken as it starts."])
    own = program.module_names.get(document_of(call).key, "__main__")
    if own != "__main__" and any(module == "__main__" for module, _ in changed):
        return None
    at = outermost(call)
    targets = [name if module == own else f"{change.name(program, module, at)}.{name}" for module, name in changed]
    change.title = f"Set {listed(targets)} in each worker too"
    earlier, name = keyword(call, hook), program.fresh("SetUpWorker", (*targets, keyword(call, hook) is None), call)
    change.edits.append(Insert(at, _setter(name, targets, wraps=earlier is not None)))
    change.edits.append(Wrap(earlier, f"{name}(", ")") if earlier else AddArgument(call, hook, f"{name}()"))
    if program.cells:
        change.export(name, call)
    return change


def _setter(name: str, targets: list[str], *, wraps: bool) -> str:
    """Return a class that reads the values when it is pickled. A forked worker has them already."""
    joined, bare = ", ".join(targets), ", ".join(target for target in targets if "." not in target)
    given = unused("args", set(targets))
    members = ['"""Gives a spawned worker these variables, as they are when it starts."""']
    state = [f'"values": ({joined})' if len(targets) > 1 else f'"values": {joined}']
    call = [f"global {bare}"] if bare else []
    call += ['if hasattr(self, "values"):', f"    {joined} = self.values"]
    if wraps:
        members.append("def __init__(self, then):\n    self.then = then")
        state.insert(0, '"then": self.then')
        call += ["if self.then is not None:", f"    self.then(*{given})"]
    members.append(f"def __getstate__(self):\n    return {{{', '.join(state)}}}")
    members.append(f"def __call__(self, *{given}):\n" + indent("\n".join(call)))
    return f"class {name}:\n" + indent("\n\n".join(members))
