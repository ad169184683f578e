"""Give a loader another option: where the source builds it, and on the loader that a kernel holds."""

from __future__ import annotations

import ast
from collections.abc import Callable
from itertools import pairwise

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import AddArgument, Op, Replace, Wrap
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import document_of, find, segment
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import arguments_of, callee, keyword, last_word, root_name, value_of

WORKER_INFO = "torch.utils.data:get_worker_info"
_ON_PURPOSE = "This changes the data on purpose."


def on_purpose(title: str, *notes: str) -> Change:
    """Return a change that is meant to give other data than before."""
    return Change(title, [*notes, _ON_PURPOSE], alters=True)


@fixer("restart-workers")
def restart_workers(request: Request) -> Change | None:
    """New workers get a new copy of the dataset."""
    is_imported = _is_imported(request)
    if is_imported and request.site.target != "fork":
        raise CannotFixError(
            f"a worker started by {request.site.target} imports this value anew, so a new worker would miss the change "
            "too; keep the value on the dataset, and pass `persistent_workers=False`"
        )
    call = loader_call(request)
    change = on_purpose("Restart the workers each epoch", "Each epoch waits for its workers to start.")
    if is_imported:
        change.notes.append("The change reaches forked workers only. For spawn, keep the value on the dataset.")
    if given := keyword(call, "persistent_workers"):
        change.edits.append(Replace(given, "False"))
    else:
        change.edits.append(with_option(request.program, call, "persistent_workers", lambda _: "False"))
    if is_new_each_run(request):
        return change.carry()
    if loader := live_loader(request):
        change.carry(f'_objects.set({loader}, "persistent_workers", False)', *without_old_workers(request))
    return change


def _is_imported(request: Request) -> bool:
    """Whether the value belongs to a module or a class. Those of a notebook travel with the code that reads them."""
    if module := request.culprit.details.module:
        return module != "__main__" or not request.program.cells
    for at, (holder, thing) in enumerate(pairwise(request.chain)):
        name = str(thing.step.key)
        of_class = name not in holder.traits.attributes and classes.class_variable(request.tracer.lineage(at), name)
        if of_class and holder.definition.origin != "notebook":
            return True
    return False


def loader_call(request: Request) -> ast.Call:
    """Return the call that built the loader. Unlike ``Tracer.call``, this never guesses among several."""
    program, site, tracer = request.program, request.site, request.tracer
    found: list[ast.AST] = []
    if site.built_at:
        found += tracer.calls_at(site.built_at[0])
    else:
        found += tracer.variable(site.owner) if site.owner.isidentifier() else []
        if not any(_builds_loader(program, node) for node in found):
            found = [call for root in tracer.related for call in find(root, ast.Call)]
    builders = [call for call in dict.fromkeys(found) if isinstance(call, ast.Call) and _builds_loader(program, call)]
    if len(builders) > 1:
        held = request.chain[0].variables
        builders = [call for call in builders if any(last_word(item) in held for item in arguments_of(call))]
    if len(builders) != 1:
        raise CannotFixError("")  # the rule's own advice says what to pass
    return builders[0]


def _builds_loader(program: Program, node: ast.AST) -> bool:
    """Whether it calls a loader's class, and that takes the options of a ``DataLoader``."""
    if not isinstance(node, ast.Call):
        return False
    own = program.resolve(node.func)
    if isinstance(own, ast.ClassDef):
        bases = (base for owner in program.lineage(own) for base in owner.bases)
        return program.called(node) is None and any(last_word(base).endswith("DataLoader") for base in bases)
    return own is None and program.dotted(node.func).endswith("DataLoader")


def with_option(program: Program, call: ast.Call, name: str, value: Callable[[str], str]) -> Op:
    """Return the edit that passes an option which the call does not name, though a ``**`` may hold it.

    ``value`` is given an expression for what the option has been so far, or an empty string.
    """
    unpacked = [item.value for item in call.keywords if item.arg is None and _may_hold(program, item.value, name)]
    if not unpacked:
        return AddArgument(call, name, value(""))
    if len(unpacked) > 1:
        raise CannotFixError(f"the loader takes its options from several dicts, and any of them may hold `{name}`")
    options = unpacked[0]
    text = segment(options) if root_name(options) else f"({segment(options)})"
    so_far = f'{text}.get("{name}")'
    return Wrap(options, "dict(", f", {name}={value(so_far)})")


def _may_hold(program: Program, options: ast.expr, name: str) -> bool:
    if not isinstance(options, ast.Name):
        return True
    bindings = program.bindings(options.id, options)
    if len(bindings) != 1 or effects.mutations(program, options.id, options):
        return True
    made = value_of(bindings[0])
    if isinstance(made, ast.Dict):
        return any(not isinstance(key, ast.Constant) or key.value == name for key in made.keys)
    if isinstance(made, ast.Call) and callee(made) == "dict" and not made.args:
        return any(item.arg in (None, name) for item in made.keywords)
    return True


def is_new_each_run(request: Request) -> bool:
    """Whether the checked cell builds the loader, so that no old one is left to bring up to date."""
    binding = request.tracer.global_binding(request.site.owner)
    if binding is not None and document_of(binding) is not request.tracer.main:
        return False
    return any(request.program.locate(place)[0] is request.tracer.main for place in request.site.built_at)


def live_loader(request: Request) -> str:
    """Return an expression for the loader among the notebook's variables; empty if there is none."""
    owner = request.site.owner
    root = owner.partition(".")[0].partition("[")[0]
    return owner if request.site.exact_owner and root in request.program.workspace.names else ""


def without_old_workers(request: Request) -> list[str]:
    """Return the live expression that ends a loader's persistent workers, which still run the old code."""
    loader = "" if is_new_each_run(request) else live_loader(request)
    return [f'setattr({loader}, "_iterator", None)'] if loader else []
