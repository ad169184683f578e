"""Say which modules to reload and which cells to run again, so that the kernel holds the repaired objects."""

from __future__ import annotations

import ast
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.syntax.document import Document, find, parent, top_statement
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import Definition, function_of, global_names, locals_of
from ipython_pickleviz.repair.workspace import digest
from ipython_pickleviz.report.model import RerunStep


def modules_to_reload(program: Program, paths: Collection[str]) -> list[str]:
    """Return the edited modules, and after each the user's modules that took names from it."""
    names = program.module_names
    order = [names[path] for path in paths if path in names]
    if not order:
        return []
    root = os.path.realpath(program.workspace.root)
    nearby = {os.path.dirname(path) for path in paths} | {root}
    takes: dict[str, set[str]] = {}
    for path, name in names.items():
        if any(path.startswith(folder) for folder in nearby) and (document := program.document(path)):
            takes[name] = {module for node in find(document.tree, ast.alias) for module in _modules(program, node)}
    for module in order:
        order += [name for name, sources in takes.items() if module in sources and name not in order]
    result: list[str] = []

    def enter(name: str, above: tuple[str, ...]) -> None:
        if name not in result and name not in above:
            for source in sorted(takes.get(name, set()) & set(order)):
                enter(source, (*above, name))
            result.append(name)

    for name in order:
        enter(name, ())
    return result


def _modules(program: Program, alias: ast.alias) -> set[str]:
    if isinstance(parent(alias), ast.Import):
        return {alias.name}
    full = program.imported(alias)
    return {full, full.rpartition(".")[0]}


@dataclass
class _Flow:
    """The globals that one cell touches while it runs."""

    reads: set[str]
    """Those whose values come from other cells."""
    binds: set[str]
    changes: set[str]
    imports: dict[str, set[str]]
    """For each name that an import binds, the modules behind it."""


def _flow(program: Program, cell: Document) -> _Flow:
    table = locals_of(cell.tree)
    uses = [node for node in global_names(cell.tree) if function_of(node) is None]
    own = list(uses)
    seen: set[ast.AST] = set()
    for use in uses:  # what a function reads counts where the function is used
        binding = program.binding(use.id, use)
        if binding is not None and binding not in seen:
            seen.add(binding)
            uses += [node for node in global_names(top_statement(binding)) if function_of(node)]
    uses += [node for node in global_names(cell.tree) if isinstance(function_of(node), ast.Lambda)]
    reads = {use.id for use in uses if use.id not in table}
    reads |= {use.id for use in own if program.binding(use.id, use) not in table.get(use.id, ())}
    imports = {name: _modules(program, nodes[-1]) for name, nodes in table.items() if isinstance(nodes[-1], ast.alias)}
    changes = {use.id for use in uses if effects.changes(use)}
    plain = {name for name in changes if isinstance(program.binding(name, cell.tree.body[-1]), Definition)}
    return _Flow(reads, set(table), changes - plain, imports)


def cells_to_run(
    before: Program, after: Program, wanted: Collection[str], last: Collection[str], reloaded: Collection[str]
) -> list[RerunStep]:
    """Return the ``wanted`` cells, the ``last`` ones in which objects crossed, and those that must run between."""
    cells = after.cells
    flows = [_flow(after, cell) for cell in cells]
    goals = {index for index, cell in enumerate(cells) if cell.key in last}
    chosen = goals | {index for index, cell in enumerate(cells) if cell.key in wanted}
    needed = _needed(after, flows, chosen)
    rebound = [set(locals_of(cell.tree)) for cell in before.cells]
    while True:
        more = _affected(flows, chosen, needed, set(reloaded)) | _overwritten(flows, chosen, rebound)
        if more <= chosen:
            break
        chosen |= more
    return [_step(before, index) for index in sorted(chosen)]


def _sources(flows: Sequence[_Flow], index: int, name: str) -> list[int]:
    """Return the cell that binds a name for this one, and those between that change its object."""
    found = []
    for earlier in range(index - 1, -1, -1):
        flow = flows[earlier]
        if name in flow.binds or name in flow.changes or "*" in flow.binds:
            found.append(earlier)
        if name in flow.binds:
            break
    return found


def _needed(program: Program, flows: Sequence[_Flow], goals: set[int]) -> set[int]:
    needed = sorted(goals)
    # An optimiser changes a model without naming it.
    training = [
        index for index, cell in enumerate(program.cells) if effects.TRAINS in effects.side_effects(program, cell.tree)
    ]
    for index in needed:
        found = {earlier for name in flows[index].reads for earlier in _sources(flows, index, name)}
        values = flows[index].binds - set(flows[index].imports)
        found |= {other for other in training if index < other < max(goals) and flows[other].reads & values}
        needed += sorted(found - set(needed))
    return set(needed)


def _affected(flows: Sequence[_Flow], chosen: set[int], needed: set[int], reloaded: set[str]) -> set[int]:
    """Return the needed cells that hold objects made from something which is about to be replaced."""
    found = set()
    stale: set[str] = set()
    for index, flow in enumerate(flows):
        renewed = {name for name, modules in flow.imports.items() if modules & reloaded}
        whole_modules = {name for name in renewed if name in reloaded}
        makes_objects = bool(whole_modules and flow.binds - set(flow.imports) | flow.changes)
        runs = index in chosen or (
            index in needed and bool(flow.reads & stale or renewed - whole_modules or makes_objects)
        )
        stale -= flow.binds
        stale |= whole_modules
        if runs:
            found.add(index)
            stale |= (flow.binds - set(flow.imports)) | renewed
            if "*" in renewed:
                stale |= {name for later in flows[index:] for name in later.reads}
    return found


def _overwritten(flows: Sequence[_Flow], chosen: set[int], rebound: Sequence[set[str]]) -> set[int]:
    """Return the cells that must give back a value which has since been replaced, as by ``data = data.map(f)``."""
    found = set()
    for index in chosen:
        for name in flows[index].reads:
            sources = _sources(flows, index, name)
            if not sources:
                continue
            later = (at for at in range(sources[-1] + 1, len(flows)) if name not in flows[at].imports)
            if any(name in rebound[at] for at in later):
                found.add(sources[-1])
    return found


def _step(program: Program, index: int) -> RerunStep:
    cell = next(cell for cell in program.workspace.cells if cell.id == program.cells[index].key)
    found = effects.side_effects(program, program.cells[index].tree)
    caution = f"This cell also {' and '.join(found)}." if found else ""
    return RerunStep(cell.id, digest(cell.source), cell.execution_count, caution)
