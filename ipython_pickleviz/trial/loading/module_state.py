"""Find the globals and class attributes that a worker reads, but that differ or are missing after a fresh import.

One that the worker's own code or its initializer assigns is not reported. One that they fill only has to exist, unless
it is meant to be shared.
"""

from __future__ import annotations

import ast
import sys
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from itertools import islice
from typing import Any

from ipython_pickleviz.objects import bytecode, origins, reflect
from ipython_pickleviz.report.facts import Cause, Details, Place, Watched
from ipython_pickleviz.trial.arguments import Worker
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.loading.digests import digest
from ipython_pickleviz.trial.loading.fresh import Answer, Name
from ipython_pickleviz.trial.loading.literals import literals
from ipython_pickleviz.trial.loading.script import (
    guarded_names,
    is_left_alone_on_import,
    is_set_by_function,
    main_script,
    parsed,
)
from ipython_pickleviz.trial.loading.shared_objects import sharing
from ipython_pickleviz.trial.loading.worker_code import Read, Way, WorkerCode

_BINDERS = (ast.Name, ast.alias, ast.FunctionDef, ast.ClassDef)
_ALWAYS_RUN = ("__getitem__", "__getitems__", "__iter__", "__setstate__")
_SETS_ANYTHING = frozenset({"globals", "setattr", "exec", "vars", "__dict__"})
_MAX_WATCHED = 30


def initialized(worker: Worker) -> set[str]:
    """The names that the worker's initializer assigns or fills."""
    return _changed_by(_initializer(worker).functions)


def _initializer(worker: Worker) -> WorkerCode:
    return WorkerCode([worker.initializer[0]] if worker.initializer else [])


def _changed_by(functions: Iterable[tuple[object, Way, types.FunctionType]]) -> set[str]:
    return {name for _, _, function in functions for name in bytecode.changed_names(function.__code__)}


def is_unchanged(watched: Iterable[Watched]) -> bool:
    """Whether the values that a trial found to be as in their files still are."""
    for module, name, parts, before in watched:
        value: Any = sys.modules.get(module)
        for step in name.split("."):
            value = reflect.namespace(value).get(step)
        if digest(value, parts=parts) != before:
            return False
    return True


class ModuleState:
    """The variables that a worker's code reads. A forked worker inherits them, so its failures only predict spawn."""

    def __init__(self, visit: Visit, worker: Worker) -> None:
        self._visit, self._predicted = visit, not worker.fresh
        by_value = visit.instances("function", "type") if visit.provided else ()
        methods = (method.__func__ for method in visit.instances("method"))
        code, initializer = WorkerCode([*(obj for obj, _, _ in visit.named), *by_value, *methods]), _initializer(worker)
        self._codes = [function.__code__ for _, _, function in (*code.functions, *initializer.functions)]
        self.imported = list(code.imported)
        self.ignored = frozenset(_changed_by([*code.functions, *initializer.functions]))
        self._sees_all_assignments = _SETS_ANYTHING.isdisjoint(code.mentioned | initializer.mentioned)
        self._script = main_script() if worker.runs_script and not visit.provided else ""
        self._literals = cache(literals)
        self._reads: dict[Name, Read] = {}
        self._parts: dict[Name, tuple[str, ...] | None] = {}
        self._filled: dict[Name, Read] = {}
        self._shared: dict[Name, Read] = {}
        made = {name for code in self._codes for name in bytecode.assigned_before_read(code)}
        self._assigned = {name for code in self._codes for name in bytecode.assigned_names(code)}
        stored = {name for code in self._codes for name in bytecode.assigned_names(code, attributes=True)}
        set_up = _changed_by(initializer.functions)
        given = visit.provided | (worker.main or frozenset())
        for read in code.reads():
            origin = origins.module_origin(read.module)
            key = "__main__" if origin == "script" else read.module, read.name
            is_own = origin == "user" or (origin == "script" and self._script)
            if is_own and key not in self._parts and ".".join(key) not in given:
                self._parts[key] = parts = self._parts_read(read)
                word = read.name.rpartition(".")[2]
                is_member = read.way[-1].step.kind == "attribute"
                is_workers_own = word in set_up or word in (stored if is_member else self._assigned)
                if not is_workers_own and sharing(read.value):
                    self._shared[key] = read
                elif parts or (parts is None and word not in self.ignored):
                    self._reads[key] = read
                elif read.way[-1].step.kind == "global" and word not in set_up and word not in made:
                    self._filled[key] = read
        if (self._reads or self._filled or self._shared) and not _SETS_ANYTHING.isdisjoint(initializer.mentioned):
            self._reads, self._filled, self._shared = {}, {}, {}
            visit.skip(
                visit.payload,
                (
                    "the pool's `initializer` may set any global, so whether workers have the right globals was not "
                    "checked"
                ),
            )
        tree = parsed(self._script) if self._script else None
        self._guarded = guarded_names(tree) if tree else set()
        steady = (key for key in self._reads if self._digest_in_file(key) == self._digest(key))
        visit.watched = tuple((*key, self._parts[key], self._digest(key)) for key in islice(steady, _MAX_WATCHED))

    def _parts_read(self, read: Read) -> tuple[str, ...] | None:
        """Return the keys or attributes that workers read and never set, or ``None`` if they use the whole value."""
        word, is_dict = read.name.rpartition(".")[2], reflect.is_a(read.value, dict)
        uses = [use for code in self._codes for use in bytecode.parts_used(code, word)]
        held = {f".{name}" for name in reflect.instance_dict(read.value)}
        rebound = any(word in bytecode.assigned_names(code, attributes=True) for code in self._codes)
        fits = all(part and (not part.startswith(".") if is_dict else part in held) for part, _ in uses)
        if not uses or not fits or rebound or read.way[-1].step.kind == "default" or not reflect.is_data(read.value):
            return None
        return tuple(sorted({str(part) for part, _ in uses} - {part for part, stores in uses if stores}))

    @property
    def parts(self) -> tuple[tuple[str, tuple[str, ...]], ...]:
        return tuple((":".join(key), parts) for key in self._reads if (parts := self._parts[key]))

    def _digest(self, key: Name) -> str:
        return digest(self._reads[key].value, self.ignored, self._parts[key])

    def _digest_in_file(self, key: Name, *, once: bool = False) -> str:
        values = self._literals(key[0], once=once)
        return digest(values[key[1]], self.ignored, self._parts[key]) if key[1] in values else ""

    @cached_property
    def wanted(self) -> list[Name]:
        """The variables to look up in a fresh interpreter. There are none if it needs a script that it may not run."""
        return [] if self._script and not self._visit.job.script else list(filter(self._may_differ, self._reads))

    def _may_differ(self, key: Name) -> bool:
        read = self._reads[key]
        if self._is_guarded(key):
            return True
        if reflect.is_a(read.value, type, types.FunctionType):
            return origins.definition_of(read.value).qualname.rpartition(".")[2] != read.name.rpartition(".")[2]
        return reflect.is_data(read.value) and self._digest_in_file(key) != self._digest(key)

    def _is_guarded(self, key: Name) -> bool:
        return key[0] == "__main__" and key[1] in self._guarded

    def judge(self, answers: Mapping[Name, Answer], again: Callable[[Sequence[Name]], Mapping[Name, Answer]]) -> None:
        """Compare with a fresh interpreter's values. ``again`` asks a second, to spot those that vary anyway."""
        answered = [key for key in self.wanted if not answers[key].unchecked]
        different = [key for key in answered if answers[key].digest not in ("", self._digest(key))]
        second = again(different)
        for key in answered:
            if answers[key].unset:
                self._fail_as_unset(key, self._reads[key])
            elif key in different and second[key].digest == answers[key].digest:
                self._fail(key, self._reads[key], "stale-module-state")
            elif key in different and type(self._reads[key].value) not in (float, int, str):
                # A number or a string that differs at each import is most likely a timestamp or an id.
                self._fail(key, self._reads[key], "stale-module-state", unsteady=True)
        self.judge_by_source(excluded=answered)

    def judge_by_source(self, excluded: Sequence[Name] = ()) -> None:
        """Judge without running anything, from the ``__main__`` guard and the literals in the source."""
        for key, read in self._reads.items():
            if key in excluded:
                continue
            if self._is_guarded(key):
                self._fail_as_unset(key, read)
            elif self._is_as_written(key) and self._digest_in_file(key, once=True) not in ("", self._digest(key)):
                self._fail(key, read, "stale-module-state")
        for key, read in (self._filled | self._shared).items():
            if key[1] in self._assigned and not self._is_guarded(key):
                continue  # such as a model that each worker loads at first use
            if self._is_guarded(key) or is_set_by_function(origins.module_file(key[0]), key[1]):
                self._fail_as_unset(key, read)
            elif key in self._shared:
                self._fail(key, read, "unshared-global")
            elif self._literals(key[0], once=True).get(key[1], ...) is None:
                self._fail(key, read, "stale-module-state")

    def _is_as_written(self, key: Name) -> bool:
        """Whether a worker gets the literal of the source. An import might fill a list or a dict in another module."""
        if reflect.is_scalar(self._reads[key].value):
            return True
        return key[0] == "__main__" and "." not in key[1] and is_left_alone_on_import(self._script, key[1])

    def _fail_as_unset(self, key: Name, read: Read) -> None:
        reader = read.way[-2].target if len(read.way) > 1 else read.start
        is_first = len(read.way) == 1 or (len(read.way) == 2 and read.way[0].step.key in _ALWAYS_RUN)
        is_root = any(read.start is value or read.start is type(value) for value in self._visit.payload[:1])
        always = type(reader) is types.FunctionType and bytecode.always_reads(reader.__code__, read.name)
        error = f"NameError: name {read.name!r} is not defined" if read.way[-1].step.kind == "global" else ""
        self._fail(key, read, "unset-global", error, raises=is_first and is_root and always)

    def _fail(
        self, key: Name, read: Read, cause: Cause, error: str = "", *, raises: bool = False, unsteady: bool = False
    ) -> None:
        is_clear = self._sees_all_assignments and not unsteady and not self._predicted
        details = Details(
            predicted=self._predicted,
            goes_on=not raises,
            variable=read.name,
            module=key[0],
            bound_at=_first_binding(key[0], read.name),
            read_while_loading=any(link.step.key == "__setstate__" for link in read.way),
            differs_between_imports=unsteady,
            shared=sharing(read.value),
        )
        certain = is_clear and (raises or self._visit.job.asked)
        self._visit.fail(read.start, cause, error, stage="load", certain=certain, onward=read.way, details=details)


def _first_binding(module: str, name: str) -> Place:
    file, word = origins.module_file(module), name.rpartition(".")[2]
    nodes = list(ast.walk(tree)) if (tree := parsed(file)) else []
    lines = {node.lineno for node in nodes if isinstance(node, _BINDERS) and _binds(node, word)}
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef))
    inside = {line for node in functions for line in range(node.lineno + 1, (node.end_lineno or 0) + 1)}
    # A function, such as an initializer, may stand above the line that makes the value.
    return Place(file, min(lines - inside or lines, default=0))


def _binds(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Name):
        return node.id == name and isinstance(node.ctx, ast.Store)
    return name == (getattr(node, "asname", None) or getattr(node, "name", None))
