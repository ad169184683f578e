"""Carry to spawned workers the module globals that were changed in this process."""

from __future__ import annotations

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import AddArgument, Insert, Wrap
from ipython_pickleviz.repair.request import Request
from ipython_pickleviz.repair.syntax.document import top_statement
from ipython_pickleviz.repair.syntax.program import unused
from ipython_pickleviz.repair.syntax.scopes import keyword
from ipython_pickleviz.repair.wording import listed


def set_in_workers(request: Request) -> Change | None:
    """Set the values again in a ``worker_init_fn``."""
    call, program = request.tracer.call, request.program
    if not request.site.does.fetches_items or call is None or any(item.arg is None for item in call.keywords):
        return None
    alike = (item for item in request.siblings if item.rule == request.problem.rule and item.site == request.site)
    changed = sorted({(str(item.culprit.traits["module"]), str(item.culprit.traits["global"])) for item in alike})
    change = Change(f"Set {listed(f'{module}.{name}' for module, name in changed)} in each worker too")
    change.notes.append("Workers get the values that these have when the loader is built.")
    targets = [f"{change.name(program, module, call)}.{name}" for module, name in changed]
    taken = {"worker_id", "then", *(target.partition(".")[0] for target in targets)}
    names = []
    for _, name in changed:
        names.append(unused(name.lower(), taken))
        taken.add(names[-1])
    earlier = keyword(call, "worker_init_fn")
    function = program.fresh("set_up_worker", (call, "state"), call)
    lines = [f"def {function}({', '.join([*names, *['then'] * bool(earlier), 'worker_id'])}):"]
    lines += [f"{target} = {name}" for target, name in zip(targets, names, strict=True)]
    lines += ["if then is not None:", "    then(worker_id)"] * bool(earlier)
    bound = f"{change.name(program, 'functools:partial', call)}({function}, {', '.join(targets)}"
    change.edits.append(Insert(top_statement(call), "\n    ".join(lines)))
    change.edits.append(
        Wrap(earlier, f"{bound}, ", ")") if earlier else AddArgument(call, "worker_init_fn", f"{bound})")
    )
    change.export(function, call)
    return change
