"""What a fixer is asked to repair."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from ipython_pickleviz.repair.change import Change
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.source.document import top_statement
from ipython_pickleviz.repair.source.program import Program
from ipython_pickleviz.repair.source.trace import Tracer
from ipython_pickleviz.report.facts import Culprit, Definition, Problem, Site, Thing


@dataclass(frozen=True)
class Request:
    """One way to one culprit of a problem. ``index`` marks the blamed thing in its chain."""

    program: Program
    problem: Problem
    culprit: Culprit
    index: int
    siblings: Sequence[Problem]
    """All the problems of the report."""

    @cached_property
    def tracer(self) -> Tracer:
        """Finds the source of the things in the chain."""
        return Tracer(self.program, self.site, self.culprit)

    @property
    def site(self) -> Site:
        """Where the objects cross."""
        return self.problem.site

    @property
    def chain(self) -> tuple[Thing, ...]:
        """From the argument to the deepest failing object."""
        return self.culprit.chain

    @property
    def blamed(self) -> Thing:
        """The object that the finding names."""
        return self.chain[self.index]

    @property
    def definition(self) -> Definition:
        """The class or function whose name is the trouble."""
        return self.culprit.definition or self.blamed.definition

    @property
    def is_wrapper(self) -> bool:
        """Whether the blamed object wraps a function, and has taken its name."""
        traits, name = self.blamed.traits, self.blamed.definition.qualname.rpartition(".")[2]
        return traits.get("code_name", name) != name or "__wrapped__" in str(traits.get("attributes"))

    @property
    def by_name(self) -> bool:
        """Whether classes and functions travel as names, and not as code."""
        return self.site.pickler == "pickle"

    @property
    def needs_module(self) -> bool:
        """Whether a worker has to import them, because it does not inherit ``__main__``."""
        if not self.by_name:
            return False
        return self.problem.elsewhere or self.site.target not in ("fork", "pickle") or self._forked_earlier

    @property
    def is_task(self) -> bool:
        """Whether the objects go to a pool's workers, which may have been running for a while."""
        return self.site.label.startswith(("Pool.", "ProcessPoolExecutor."))

    @property
    def _forked_earlier(self) -> bool:
        """Whether a notebook's pool has started its workers before the statement that gives them tasks."""
        program, statement, owner = self.program, self.tracer.statement, self.site.owner
        binding = self.tracer.global_binding(owner) if self.is_task and program.cells else None
        if binding is None or top_statement(binding) is statement:
            return False
        if self.site.label.startswith("Pool.") or statement is None:
            return True
        uses = program.uses(owner, binding)  # an executor forks at its first task
        return any(program.order(binding) < program.order(use) < program.order(statement) for use in uses)

    @property
    def pickled_in_thread(self) -> bool:
        """Whether a queue's own thread pickles the objects, and not the one that made them."""
        site = self.site
        pooled = "Pool" in site.label or site.boundary == "joblib" or (site.boundary == "datasets" and site.workers > 0)
        return pooled or self.culprit.stage == "return"

    @cached_property
    def unpicklable(self) -> frozenset[str]:
        """The user's globals that hold a blamed object."""
        things = (item.blamed for item in self.siblings if item.culprit.definition is None)
        return frozenset(name for thing in things for name in thing.variables)

    def failing_attributes(self, index: int) -> set[str]:
        """Return the attributes of one thing of the chain that lead to any object which cannot be pickled."""
        owner = self.chain[index].identity
        culprits = (
            item for problem in self.siblings for item in (problem.culprit, *(pair[0] for pair in problem.others))
        )
        chains = (chain for item in culprits if item.cause != "main-name" for chain in (item.chain, *item.aliases))
        return {str(below.step.key) for chain in chains for thing, below in pairwise(chain) if thing.identity == owner}

    def crossing_statement(self) -> ast.stmt:
        """Return the statement of the cell or script before which a setting must be made."""
        tracer = self.tracer
        if tracer.statement:
            return tracer.statement
        if tracer.main is None or not tracer.main.tree.body:
            raise CannotFixError("")
        return tracer.main.tree.body[-1]


Fixer = Callable[[Request], Change | None]
"""Returns ``None`` where it does not apply, and raises `CannotFixError` where it applies but would be wrong."""
