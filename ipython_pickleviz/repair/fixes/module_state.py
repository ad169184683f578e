"""Carry to spawned workers the globals that were set or changed in this process."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import AddArgument, Import, Insert, Wrap
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.request import Request
from ipython_pickleviz.repair.syntax.document import document_of, top_statement
from ipython_pickleviz.repair.syntax.program import unused
from ipython_pickleviz.repair.syntax.scopes import Definition, callee, import_text, keyword, owner_of
from ipython_pickleviz.repair.wording import listed


def import_at_top(request: Request) -> Change | None:
    """For what the script imports or defines under its guard."""
    traits, program, script = request.culprit.traits, request.program, request.tracer.main
    bindings = program.bindings(name := str(traits["global"]), script.tree) if script else []
    if script is None or traits["module"] != "__main__" or len(bindings) != 1:
        return None
    if isinstance(bindings[0], ast.alias):
        note = "Each worker imports it as it starts."
        return Change(f"Import `{name}` at the top", [note], [Import(script.tree, import_text(bindings[0]))])
    if not isinstance(bindings[0], Definition):
        return None
    change = Change(f"Move `{name}` above the `__main__` guard", moves=True)
    change.export(name, bindings[0])
    return change


def _hook(request: Request) -> tuple[ast.Call | None, str]:
    """Return the call that makes the workers, and its keyword for a function that each runs first."""
    if request.site.does.fetches_items:
        return request.tracer.call, "worker_init_fn"
    pools = [call for call in request.program.nodes(ast.Call) if callee(call) in ("Pool", "ProcessPoolExecutor")]
    plain = request.is_task and len(pools) == 1 and len(pools[0].args) < 2 and not keyword(pools[0], "initializer")
    return pools[0] if plain else None, "initializer"


def set_in_workers(request: Request) -> Change | None:
    """Set the values again in a ``worker_init_fn`` or an ``initializer``."""
    (call, hook), program = _hook(request), request.program
    if call is None or any(item.arg is None for item in call.keywords):
        return None
    alike = [
        item for item in request.siblings if "read_while_loading" in item.culprit.traits and item.site == request.site
    ]
    alike = [item for item in alike if item.blamed.kind in ("instance", "container") or item.rule != "unset-global"]
    if request.problem not in alike:
        return None
    if hook == "worker_init_fn" and any(item.culprit.traits["read_while_loading"] for item in alike):
        raise CannotFixError("`__setstate__` reads it before any `worker_init_fn` runs; put the value into the state")
    changed = sorted({(str(item.culprit.traits["module"]), str(item.culprit.traits["global"])) for item in alike})
    change = Change("", ["Workers get the values that these have when the loader or pool is built."])
    own = program.module_names.get(document_of(call).key, "__main__")
    if own != "__main__" and any(module == "__main__" for module, _ in changed):
        return None
    targets = [name if module == own else f"{change.name(program, module, call)}.{name}" for module, name in changed]
    if any(owner_of(target.partition(".")[0], call) for target in targets):
        return None  # a local variable hides it
    change.title = f"Set {listed(targets)} in each worker too"
    taken = {"worker_id", "then", *(target.partition(".")[0] for target in targets)}
    names = []
    for _, name in changed:
        word = name.rpartition(".")[2].lower()
        names.append(unused(f"given_{word}" if word in taken else word, taken))
        taken.add(names[-1])
    earlier = keyword(call, hook)
    function = program.fresh("set_up_worker", (call, "state"), call)
    parameters = [*names, *["then"] * bool(earlier), *["worker_id"] * (hook == "worker_init_fn")]
    lines = [f"def {function}({', '.join(parameters)}):"]
    lines += [f"global {', '.join(bare)}"] if (bare := [target for target in targets if "." not in target]) else []
    lines += [f"{target} = {name}" for target, name in zip(targets, names, strict=True)]
    lines += ["if then is not None:", "    then(worker_id)"] * bool(earlier)
    bound = f"{change.name(program, 'functools:partial', call)}({function}, {', '.join(targets)}"
    change.edits.append(Insert(top_statement(call), "\n    ".join(lines)))
    change.edits.append(Wrap(earlier, f"{bound}, ", ")") if earlier else AddArgument(call, hook, f"{bound})"))
    change.export(function, call)
    return change
