"""What a fixer is asked to repair."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.inference.trace import Tracer
from ipython_pickleviz.repair.syntax.classes import CONSTRUCTORS
from ipython_pickleviz.repair.syntax.document import document_of, enclosing, top_statement
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import Function, function_of
from ipython_pickleviz.repair.wording import listed
from ipython_pickleviz.report.facts import START_METHODS, Culprit, Definition, Problem, Prospect, Site, Thing
from ipython_pickleviz.report.model import Comparison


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
        return traits.code_name not in ("", name) or "__wrapped__" in traits.attributes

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
        return bool(self.site.does.pool_starts)

    @property
    def can_share(self) -> bool:
        """Whether ``share_with_workers`` would have a say in how the objects travel."""
        site, main = self.site, self.tracer.main
        own = self.by_name and site.target in START_METHODS
        return own and self.culprit.stage != "return" and main is not None and main.kind == "cell"

    @cached_property
    def pool_start(self) -> ast.AST | None:
        """The node at which a notebook's pool starts its workers. An executor does so at its first task."""
        program, owner = self.program, self.site.owner
        binding = self.tracer.global_binding(owner) if self.is_task and program.cells else None
        if binding is None or self.site.does.pool_starts == "when built":
            return binding
        later = (use for use in program.uses(owner, binding) if program.order(use) > program.order(binding))
        return next((use for use in later if not function_of(use)), binding)

    @property
    def pool_is_running(self) -> bool:
        """Whether the pool would keep its workers when the checked cell runs again."""
        binding = self.tracer.global_binding(self.site.owner) if self.pool_start else None
        return binding is not None and document_of(binding) is not self.tracer.main

    @property
    def _forked_earlier(self) -> bool:
        """Whether a notebook's pool has started its workers before the statement that gives them tasks."""
        start, statement = self.pool_start, self.tracer.statement
        return start is not None and top_statement(start) is not statement

    def is_kept(self, node: ast.AST) -> bool:
        """Whether what this code has made outlives another run of the checked cell."""
        function = node if isinstance(node, Function) else function_of(node)
        if function is None:
            return document_of(node) is not self.tracer.main
        if self.culprit.stage == "return":  # workers make their items anew, but not the dataset
            return getattr(function, "name", "") in CONSTRUCTORS and document_of(node) is not self.tracer.main
        steps = (at for at in range(self.index, 0, -1) if self.chain[at].step.kind == "global")
        things = self.chain[next(steps, 0) : self.index + 1]
        bindings = (self.tracer.global_binding(name) for thing in things for name in thing.variables)
        return any(binding is None or document_of(binding) is not self.tracer.main for binding in bindings)

    def expression(self, index: int) -> str:
        """Return an expression that gives a thing of the chain from a variable of the notebook; empty if none does."""
        for at in range(index, -1, -1):
            thing = self.chain[at]
            if thing.variables:
                return thing.variables[0] + self.chain[index].path.removeprefix(thing.path)
            if at == 0 and thing.exact and re.split(r"\W", thing.path)[0] in self.program.workspace.names:
                return self.chain[index].path
            if thing.step.kind not in ("attribute", "item") or thing.step.key is None:
                break
        return ""

    def live_name(self, name: str, at: ast.AST) -> str:
        """Return how a live expression spells a global of the cell or module that holds a node."""
        module = self.program.module_names.get(document_of(at).key)
        return name if module is None else f'__import__("sys").modules["{module}"].{name}'

    def converted(self, change: Change, template: str, index: int | None = None) -> Change:
        """Have a live expression do to the existing object, ``$``, what the edits do to a new one."""
        subject = self.expression(self.index if index is None else index)
        if subject and not self.culprit.repeats and any(self.is_kept(edit.node) for edit in change.edits):
            change.carry(template.replace("$", subject))
        return change

    @property
    def caveat(self) -> str:
        """Why Apply will not compare the results of this call, or may not."""
        site, call = self.site, self.tracer.call
        if site.prospect is not None and site.prospect.caveat:
            return site.prospect.caveat
        loops = ast.For, ast.While, ast.ListComp, ast.DictComp, ast.SetComp, ast.GeneratorExp
        is_one_of_many = site.callee in ("submit", "apply_async") and call is not None and enclosing(call, *loops)
        return "of the tasks that this loop submits, only the first is run" if is_one_of_many else ""

    @property
    def comparison(self) -> Comparison:
        """How Apply finds the call again."""
        site, main = self.site, self.tracer.main
        target = "spawn" if self.problem.elsewhere else site.target
        owner, prospect = site.owner if site.exact_owner else "", site.prospect or Prospect()
        return Comparison(
            site.label, target, owner, main.key if main else "", site.turn, prospect.held, prospect.batches
        )

    @property
    def pickled_in_thread(self) -> bool:
        """Whether a queue's own thread pickles the objects, and not the one that made them."""
        site = self.site
        return (site.does.pickles_in_thread and site.action == "send") or self.culprit.stage == "return"

    @cached_property
    def unpicklable(self) -> frozenset[str]:
        """The user's globals that hold a blamed object."""
        things = (item.blamed for item in self.siblings if item.culprit.definition is None)
        return frozenset(name for thing in things for name in thing.variables)

    @property
    def has_left_folder(self) -> bool:
        """Whether the working directory has changed since a variable that holds the blamed object was made."""
        bindings = (self.tracer.global_binding(name) for thing in self.chain for name in thing.variables)
        return any(effects.changes_folder(self.program, binding) for binding in bindings if binding)

    def failing_attributes(self, index: int) -> set[str]:
        """Return the attributes of one thing of the chain that lead to any object which cannot be pickled."""
        owner = self.chain[index].identity
        culprits = (
            item for problem in self.siblings for item in (problem.culprit, *(pair[0] for pair in problem.others))
        )
        chains = (chain for item in culprits if item.cause != "main-name" for chain in (item.chain, *item.aliases))
        return {str(below.step.key) for chain in chains for thing, below in pairwise(chain) if thing.identity == owner}

    def require_set_up(self, repeated: Sequence[ast.AST]) -> None:
        """Refuse source that makes the blamed object again with less than the check found it to have."""
        calls = (call for node in repeated for call in effects.calls_in(self.program, node))
        parts = [part for call in calls for part in (call.func, *call.args)]
        text = " ".join(map(ast.unparse, self.tracer.follow(parts))).lower()
        if lacking := [word for word in self.blamed.traits.set_up if word not in text]:
            raise CannotFixError(
                f"it has been set up ({listed(lacking)}) in a way that one made in a worker would lack; "
                "open it and set it up in one function"
            )

    def crossing_statement(self) -> ast.stmt:
        """Return the statement of the cell or script before which a setting must be made."""
        tracer = self.tracer
        if tracer.statement:
            return tracer.statement
        if tracer.main is None or not tracer.main.tree.body:
            raise CannotFixError("")
        return tracer.main.tree.body[-1]


NO_EDIT = "no-edit"
"""The id of the advice that says why no edit would be right."""


@dataclass(frozen=True)
class Fixer:
    """One way to arrive at a fix. Fixers that make the same edit under different conditions share an id."""

    id: str
    propose: Callable[[Request], Change | None]
    """Returns ``None`` where it does not apply, and raises `CannotFixError` where it applies but would be wrong."""

    def __call__(self, request: Request) -> Change | None:
        return self.propose(request)


def fixer(fix_id: str) -> Callable[[Callable[[Request], Change | None]], Fixer]:
    """Declare a function as a fixer. Reports hold the id, so it must not change once it is released."""
    return partial(Fixer, fix_id)
