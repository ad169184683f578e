"""Seed generators from the seed that torch gives each worker, which is new in every epoch."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Insert, Replace, Wrap
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes import loaders
from ipython_pickleviz.repair.inference.flow import call_sites
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import (
    document_of,
    enclosing,
    find,
    indent,
    outermost,
    segment,
    statement_of,
)
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import (
    COMPREHENSIONS,
    Function,
    callee,
    function_of,
    keyword,
    last_word,
    receivers,
    value_of,
)
from ipython_pickleviz.report.observations import GeneratorRepeats, SameSeeds, StreamRepeats

_NAME = "seed_generators"
_SEEDERS = {"random": "random.seed", "numpy.random": "numpy.random.seed", "torch": "torch.manual_seed"}
_SHUFFLES = ("shuffle", "permutation", "randperm", "sample", "pop")
_RESEEDS = {
    "random.Random": "{}.seed(seeds.getrandbits(64))",
    "numpy.RandomState": "{}.seed(seeds.getrandbits(32))",
    "numpy.Generator": "bits = {}.bit_generator\nbits.state = type(bits)(seeds.getrandbits(64)).state",
    "torch.Generator": "{}.manual_seed(seeds.getrandbits(64))",
}
"""Each reseeds in place, so that whatever else holds the generator follows."""
_FOLLOWS_TORCH = "After the repair, the numbers follow torch's seed: call `torch.manual_seed` to repeat a run."
_MAY_ORDER = (
    "the workers may have to agree on these numbers, to shuffle the stream alike before they split it; "
    "seed that shuffle with `info.seed - info.id`, from `info = get_worker_info()`, which is new in each epoch"
)


@fixer("use-worker-seed")
def use_worker_seed(request: Request) -> Change | None:
    """Change the seed in the user's own ``worker_init_fn``."""
    calls = _own_seeding(request)
    if not calls:
        return None
    _require_free_draws(request)
    change = loaders.on_purpose("Seed from the worker's own seed in `worker_init_fn`", _FOLLOWS_TORCH)
    for call in calls:
        seed = f"{change.name(request.program, loaders.WORKER_INFO, outermost(call))}().seed"
        if "rank" in ast.unparse(function_of(call) or call).lower():  # torch's seed may be the same on all ranks
            change.edits.append(Wrap(call.args[0], f"({seed} + (", ")) % 2**32"))
        else:
            is_numpy = request.program.dotted(call.func).startswith("numpy.")
            change.edits.append(Replace(call.args[0], f"{seed} % 2**32" if is_numpy else seed))
    return change.carry(*loaders.without_old_workers(request))


def _own_seeding(request: Request) -> list[ast.Call]:
    """Return the calls by which a ``worker_init_fn`` seeds, unless other code has a part in that or runs it too."""
    seen, program = request.culprit.observation, request.program
    function = request.tracer.function(0) if request.culprit.argument == "worker_init_fn" else None
    if function is None or not isinstance(seen, SameSeeds):
        return []
    if isinstance(function, Function) and call_sites(program, function):
        return []
    calls = find(function, ast.Call)
    if any(program.called(call) or callee(call) in ("seed_everything", "set_seed") for call in calls):
        return []
    seeding = [call for call in calls if program.dotted(call.func) in _SEEDERS.values() and call.args]
    return seeding if any(program.dotted(call.func) == _SEEDERS[seen.generator] for call in seeding) else []


@fixer("seed-in-workers")
def seed_in_workers(request: Request) -> Change | None:
    """Add one ``worker_init_fn`` for all the generators of a loader. It first calls the one that was there."""
    if _own_seeding(request):
        return None
    _require_free_draws(request)
    program, call = request.program, loaders.loader_call(request)
    at = outermost(call)
    change = loaders.on_purpose("Seed the generators in each worker", _FOLLOWS_TORCH)
    _reseeding(request, change, call)  # it declines, with the reason, for a generator that cannot be reached
    served = list(_served_by(request, call))
    steps = dict.fromkeys(_reseeding(item, change, call) for item in served)
    name = program.fresh(_NAME, (_NAME, call), call)
    takes_collate = any(map(_is_on_collate, served))
    collate = _named_collate(program, change, call) if takes_collate else ""
    keeps_earlier = _pass_to_loader(program, change, call, name, collate)
    parameters = ["first"] if keeps_earlier else []
    if takes_collate:
        parameters.append("collate_fn")
    change.edits.append(Insert(at, _function(program, change, at, name, parameters, list(steps))))
    if any(callee(node) == "seed_everything" and keyword(node, "workers") for node in program.nodes(ast.Call)):
        change.notes.append("Lightning adds its own `worker_init_fn`, which seeds by rank, only where there is none.")
    if program.cells:
        change.export(name, call)
    return _on_live_loaders(served, change, request.live_name(name, call), parameters)


def _require_free_draws(request: Request) -> None:
    """Workers that shuffle a stream differently before they split it lose items, and nothing would show that."""
    seen = request.culprit.observation
    if isinstance(seen, (GeneratorRepeats, SameSeeds)) and seen.may_order_a_stream:
        raise CannotFixError(_MAY_ORDER)
    if request.culprit.argument == "collate_fn":
        return
    at_this_loader = (item.culprit.observation for item in request.siblings if item.site == request.site)
    if any(isinstance(item, StreamRepeats) for item in at_this_loader):
        raise CannotFixError("split the stream by worker first, since these numbers may decide its order")
    is_in_stream = any(thing.is_a("torch.utils.data.dataset.IterableDataset") for thing in request.chain[:-2])
    holder = request.tracer.lineage(request.index - 1) if is_in_stream else []
    if any(callee(call) in _SHUFFLES for owner in holder for call in find(owner, ast.Call)):
        raise CannotFixError(_MAY_ORDER)


def _served_by(request: Request, call: ast.Call) -> Iterator[Request]:
    """Yield every generator of the report that a ``worker_init_fn`` in this call can seed."""
    for problem in request.siblings:
        for culprit, index in [(problem.culprit, problem.index), *problem.others]:
            other = replace(request, problem=problem, culprit=culprit, index=index)
            if not isinstance(culprit.observation, (GeneratorRepeats, SameSeeds)) or _own_seeding(other):
                continue
            with suppress(CannotFixError):
                if loaders.loader_call(other) is call:
                    _require_free_draws(other)
                    _reseeding(other, Change(""), call)
                    yield other


def _reseeding(request: Request, change: Change, call: ast.Call) -> str:
    """Return the statements that seed one generator."""
    program, seen = request.program, request.culprit.observation
    if isinstance(seen, SameSeeds):
        return _global_reseeding(request, change, call)
    assert isinstance(seen, GeneratorRepeats)
    _require_at_start(request, call)
    text = _RESEEDS[seen.kind].format(_generator(request, change, call))
    if not _builds_several(program, call) or _global_step(request):
        return text
    if any(classes.stores([owner], str(request.chain[-1].step.key)) for owner in _streams(program)):
        raise CannotFixError(f"the same call may build the loader of a stream, and there {_MAY_ORDER}")
    guard = change.name(program, "contextlib:suppress", outermost(call))
    return f"with {guard}(AttributeError, LookupError, TypeError):  # not every loader has it\n{indent(text)}"


def _global_reseeding(request: Request, change: Change, call: ast.Call) -> str:
    """Return the statements that seed all global generators, since the finding names only the first that repeats."""
    if request.culprit.argument != "worker_init_fn":
        raise CannotFixError(
            "the dataset seeds as it fetches, which undoes any `worker_init_fn`; take that call out, since torch "
            "seeds each worker, or draw what must repeat from a generator of its own"
        )
    seeders = (seeder.partition(".") for seeder in _SEEDERS.values())
    return "\n".join(
        f"{_module(request.program, change, module, call)}.{function}(seeds.getrandbits(32))"
        for module, _, function in seeders
        if module in sys.modules
    )


def _require_at_start(request: Request, call: ast.Call) -> None:
    """Refuse a generator that does not exist yet when a worker starts."""
    if request.blamed.type not in ("object", "NoneType"):
        return
    given = keyword(call, "worker_init_fn")
    earlier = request.program.resolve(given) if given else None
    assigned = [node.attr for node in find(earlier, ast.Attribute) if value_of(node)] if earlier else []
    if request.blamed.step.key not in assigned:
        raise CannotFixError("each worker makes this generator itself; seed it there from `get_worker_info().seed`")


def _generator(request: Request, change: Change, call: ast.Call) -> str:
    """Return an expression that gives the generator in a worker."""
    first = _global_step(request)
    if first:
        text = _global(request, change, call, str(request.chain[first].step.key))
    elif request.culprit.argument in ("dataset", "collate_fn"):
        text = "collate_fn" if _is_on_collate(request) else "worker.dataset"
    else:
        raise CannotFixError("")
    for step in (thing.step for thing in request.chain[first + 1 :]):
        if step.kind == "attribute" and str(step.key).isidentifier():
            text += f".{step.key}"
        elif step.kind == "item" and step.key is not None:
            text += f"[{step.key!r}]"
        else:
            raise CannotFixError(
                "no attribute or item leads to the generator; keep it in an attribute of the dataset, "
                "and seed it from `get_worker_info().seed` in a `worker_init_fn`"
            )
    return text


def _global_step(request: Request) -> int:
    """Return the position of the last global on the way to the generator; 0 if there is none."""
    return max((at for at, thing in enumerate(request.chain) if thing.step.kind == "global"), default=0)


def _is_on_collate(request: Request) -> bool:
    return request.culprit.argument == "collate_fn" and not _global_step(request)


def _global(request: Request, change: Change, call: ast.Call, name: str) -> str:
    program, module = request.program, request.culprit.details.module
    document = document_of(call)
    if module == (program.module_names.get(document.key) if document.kind == "file" else "__main__"):
        return name
    if module in ("", "__main__"):
        raise CannotFixError(
            f"the module that builds the loader cannot import `{name}`; pass it a `worker_init_fn` "
            f"that seeds `{name}` from `get_worker_info().seed`"
        )
    return f"{_module(program, change, module, call)}.{name}"


def _module(program: Program, change: Change, module: str, call: ast.Call) -> str:
    """Return the name under which the cell or file has a module, and import it if it has none."""
    at = outermost(call)
    imports = (item for item in document_of(call).tree.body if isinstance(item, ast.Import) and item.lineno < at.lineno)
    aliases = (alias.asname for item in imports for alias in item.names if alias.name == module and alias.asname)
    return next(aliases, "") or change.name(program, module, at)


def _streams(program: Program) -> Iterator[ast.ClassDef]:
    for owner in program.nodes(ast.ClassDef):
        if any(last_word(base) == "IterableDataset" for item in program.lineage(owner) for base in item.bases):
            yield owner


def _builds_several(program: Program, call: ast.Call) -> bool:
    """Whether the call may also build loaders for other datasets, as in a loop or a factory function."""
    if enclosing(call, ast.For, ast.While, ast.Lambda, *COMPREHENSIONS):
        return True
    function = function_of(call)
    if not isinstance(function, Function):
        return False
    takes_arguments = any(item.arg != classes.self_name(function) for item in find(function.args, ast.arg))
    callers = call_sites(program, function)
    is_called_once = len(callers) == 1 and function_of(callers[0]) is None and not _builds_several(program, callers[0])
    return takes_arguments and not is_called_once


def _named_collate(program: Program, change: Change, call: ast.Call) -> str:
    """Return an expression for the very object that the loader gets, since ``get_worker_info()`` does not hold it."""
    given = keyword(call, "collate_fn")
    if given is not None and all(isinstance(part, (ast.Name, ast.Attribute)) for part in receivers(given)):
        return segment(given)
    if given is None or enclosing(call, ast.Lambda, ast.IfExp, *COMPREHENSIONS):
        raise CannotFixError(
            "a `worker_init_fn` cannot get at this `collate_fn`; put it into a variable, and pass that as `collate_fn=`"
        )
    name = program.fresh("collate", ("collate", call), call)
    change.edits += [Insert(statement_of(call), f"{name} = {segment(given)}", runs=False), Replace(given, name)]
    return name


def _pass_to_loader(program: Program, change: Change, call: ast.Call, name: str, collate: str) -> bool:
    """Make the function the loader's ``worker_init_fn``, and return whether it takes an earlier one."""
    bound = [f"collate_fn={collate}"] if collate else []
    earlier = keyword(call, "worker_init_fn")
    if earlier is not None:
        opening = change.partial(program, name, [*bound, "first="], outermost(call))
        change.edits.append(Wrap(earlier, opening.removesuffix(")"), ")"))
        return True

    def value(so_far: str) -> str:
        return change.partial(program, name, [*bound, f"first={so_far}"] if so_far else bound, outermost(call))

    edit = loaders.with_option(program, call, "worker_init_fn", value)
    change.edits.append(edit)
    return isinstance(edit, Wrap)


def _function(
    program: Program, change: Change, at: ast.stmt, name: str, parameters: Sequence[str], steps: Sequence[str]
) -> str:
    # A second such function must not hand out the seeds of the first.
    seed = "worker.seed" if name == _NAME else f'f"{name} {{worker.seed}}"'
    lines = ['"""Give each worker its own random numbers, and new ones in every epoch."""']
    if "first" in parameters:
        lines += ["if first is not None:", "    first(worker_id)"]
    lines.append(f"worker = {change.name(program, loaders.WORKER_INFO, at)}()")
    lines.append(f"seeds = {change.name(program, 'random', at)}.Random({seed})")
    return f"def {name}({', '.join(['worker_id', *parameters])}):\n" + indent("\n".join([*lines, *steps]))


def _on_live_loaders(served: Sequence[Request], change: Change, function: str, parameters: Sequence[str]) -> Change:
    """Give the function to the loaders that earlier cells have built. One that no variable holds is built again."""
    live = []
    for request in (item for item in served if not loaders.is_new_each_run(item)):
        loader = loaders.live_loader(request)
        if not loader:
            return change
        values = {"first": f"{loader}.worker_init_fn", "collate_fn": f"{loader}.collate_fn"}
        bound = ", ".join(f"{name}={values[name]}" for name in parameters)
        value = f'__import__("functools").partial({function}, {bound})' if bound else function
        live += [f'_objects.set({loader}, "worker_init_fn", {value})', *loaders.without_old_workers(request)]
    return change.carry(*live)
