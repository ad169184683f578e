"""Globals and class attributes that a worker's code reads, and that importing does not give as they are here.

One that the worker's own code assigns or fills, its initializer included, does not count.
"""

from __future__ import annotations

import ast
import types
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache

from ipython_pickleviz.objects import bytecode, origins, reflect
from ipython_pickleviz.trial.arguments import Worker
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.loading.fresh import Answer, Name
from ipython_pickleviz.trial.loading.fresh_main import digest
from ipython_pickleviz.trial.loading.script import guarded_names, main_script, parsed
from ipython_pickleviz.trial.loading.worker_code import Read, WorkerCode

_BINDERS = (ast.Name, ast.alias, ast.FunctionDef, ast.ClassDef)
_ALWAYS_RUN = ("__getitem__", "__getitems__", "__iter__", "__setstate__")


def initialized(worker: Worker) -> set[str]:
    """The names that the worker's initializer assigns or fills."""
    return _changed_by(WorkerCode([worker.initializer[0]])) if worker.initializer else set()


def _changed_by(code: WorkerCode) -> set[str]:
    return {name for _, _, function in code.functions for name in bytecode.changed_names(function.__code__)}


class State:
    def __init__(self, visit: Visit, worker: Worker) -> None:
        self._visit = visit
        by_value = visit.instances("function", "type") if visit.provided else ()
        methods = (method.__func__ for method in visit.instances("method"))
        code = WorkerCode([*(obj for obj, _, _ in visit.named), *by_value, *methods])
        self.imported = list(code.imported)
        own = _changed_by(code) | initialized(worker)
        given = visit.provided | (worker.main or frozenset())
        self._script = main_script() * worker.runs_script * (not visit.provided)
        self._literals = cache(literals)
        self._reads: dict[Name, Read] = {}
        for read in code.reads():
            origin = origins.module_origin(read.module)
            if origin == "user" or (origin == "script" and self._script):
                module = "__main__" if origin == "script" else read.module
                if read.name.rpartition(".")[2] not in own and f"{module}.{read.name}" not in given:
                    self._reads.setdefault((module, read.name), read)
        tree = parsed(self._script) if self._script else None
        self._guarded = guarded_names(tree) if tree else set()

    @property
    def wanted(self) -> list[Name]:
        """Those that a fresh interpreter has to be asked for. Without the script, it could not tell."""
        if self._script and not self._visit.job.script:
            return []
        return [key for key, read in self._reads.items() if self._is_in_doubt(key, read)]

    def _is_in_doubt(self, key: Name, read: Read) -> bool:
        if key[0] == "__main__" and read.name in self._guarded:
            return True
        if reflect.is_a(read.value, types.ModuleType, types.BuiltinFunctionType):
            return False
        if reflect.is_a(read.value, type, types.FunctionType):
            return origins.definition_of(read.value).qualname.rpartition(".")[2] != read.name.rpartition(".")[2]
        return self._literals(key[0]).get(read.name) != digest(read.value)

    def judge(self, answers: Mapping[Name, Answer], again: Callable[[Sequence[Name]], Mapping[Name, Answer]]) -> None:
        """By what a fresh interpreter has. A second one tells what differs at every import."""
        wanted = [key for key in self.wanted if not answers[key].unchecked]
        other = [key for key in wanted if answers[key].digest not in ("", digest(self._reads[key].value))]
        second = again(other)
        for key in wanted:
            if answers[key].unset:
                self._unset(key)
            elif key in other and second[key].digest == answers[key].digest:
                self._fail(key, certain=self._visit.job.asked)
            elif key in other and type(self._reads[key].value) not in (float, int, str):  # as a time or an id is
                self._fail(key, certain=False, unsteady=True)
        if not self.wanted or any(answers[key].unchecked for key in self.wanted):
            self.judge_by_source(but=wanted)

    def judge_by_source(self, but: Sequence[Name] = ()) -> None:
        """Where nothing may be run: by the guard, and by the one plain value that the file assigns."""
        for key, read in self._reads.items():
            if key in but:
                continue
            if key[0] == "__main__" and read.name in self._guarded:
                self._unset(key)
            elif reflect.is_scalar(read.value) and self._literals(key[0], once=True).get(read.name) not in (
                None,
                digest(read.value),
            ):
                self._fail(key, certain=False)

    def _fail(self, key: Name, *, certain: bool, **traits: object) -> None:
        read = self._reads[key]
        traits |= _traits(key, read)
        self._visit.fail(
            read.start, "stale-module-state", stage="load", certain=certain, onward=read.way, traits=traits
        )

    def _unset(self, key: Name) -> None:
        read, job = self._reads[key], self._visit.job
        reader = read.way[-2].target if len(read.way) > 1 else read.start
        is_first = len(read.way) == 1 or (len(read.way) == 2 and read.way[0].step.key in _ALWAYS_RUN)
        is_root = any(read.start is value or read.start is type(value) for value in self._visit.payload[:1])
        sure = (
            is_first
            and is_root
            and type(reader) is types.FunctionType
            and bytecode.always_reads(reader.__code__, read.name)
        )
        details = {"certain": job.asked or sure, "onward": read.way, "traits": _traits(key, read)}
        error = f"NameError: name {read.name!r} is not defined" if read.way[-1].step.kind == "global" else ""
        self._visit.fail(read.start, "unset-global", error, stage="load", **details)


def _traits(key: Name, read: Read) -> dict[str, object]:
    loading = any(link.step.key == "__setstate__" for link in read.way)
    file, word = origins.module_file(key[0]), read.name.rpartition(".")[2]
    nodes = ast.walk(tree) if (tree := parsed(file)) else ()
    lines = [node.lineno for node in nodes if isinstance(node, _BINDERS) and _binds(node, word)]
    return {
        "module": key[0],
        "global": read.name,
        "read_while_loading": loading,
        "place": f"{file}:{min(lines, default=0)}",
    }


def _binds(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Name):
        return node.id == name and isinstance(node.ctx, ast.Store)
    return name == (getattr(node, "asname", None) or getattr(node, "name", None))


def literals(module: str, *, once: bool = False) -> dict[str, str]:
    """The digest of each literal that a module or one of its classes assigns; with ``once``, if nothing else does."""
    found: dict[str, str] = {}

    def read(body: list[ast.stmt], prefix: str) -> None:
        for node in body:
            if isinstance(node, ast.ClassDef):
                read(node.body, f"{prefix}{node.name}.")
            elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value is not None:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    bind(target, node.value, prefix)

    def bind(target: ast.expr, source: ast.expr, prefix: str) -> None:
        with suppress(ValueError, TypeError):
            if isinstance(target, ast.Tuple) and isinstance(source, ast.Tuple):
                for inner, part in zip(target.elts, source.elts, strict=True):
                    bind(inner, part, prefix)
            elif isinstance(target, ast.Name):
                found[prefix + target.id] = digest(ast.literal_eval(source))

    if (tree := parsed(origins.module_file(module))) is None:
        return {}
    read(tree.body, "")
    stores = Counter(_stored_on_import(tree)) if once else Counter()
    return {name: value for name, value in found.items() if stores[name.rpartition(".")[2]] < 2}


def _stored_on_import(node: ast.AST) -> list[str]:
    if isinstance(node, ast.FunctionDef) or (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)):
        return []
    if isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Store):
        return [node.id if isinstance(node, ast.Name) else node.attr]
    return [name for child in ast.iter_child_nodes(node) for name in _stored_on_import(child)]
