"""All the user's source at once: which document holds a place, and which binding a name refers to."""

from __future__ import annotations

import ast
import builtins
import difflib
import importlib.util
import keyword
import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path

from ipython_pickleviz import helper
from ipython_pickleviz.objects.origins import module_file
from ipython_pickleviz.repair.syntax.classes import method
from ipython_pickleviz.repair.syntax.document import (
    Document,
    N,
    ancestors,
    document_of,
    enclosing,
    end,
    find,
    first_line,
    parent,
    start,
)
from ipython_pickleviz.repair.syntax.modules import decode, is_users, users_modules
from ipython_pickleviz.repair.syntax.ordering import in_order
from ipython_pickleviz.repair.syntax.scopes import (
    DEFINITIONS,
    FUNCTIONS,
    SCOPES,
    Definition,
    Function,
    bound_name,
    function_of,
    global_names,
    home,
    locals_of,
    owner_of,
    qualname,
    value_of,
)
from ipython_pickleviz.repair.workspace import Workspace
from ipython_pickleviz.report import facts

Order = tuple[int, int, int]
_parsed = lru_cache(maxsize=1024)(Document)
"""Most cells and files are the same at the next check."""


class Program:
    """The cells, which share one namespace, and the user's files, which are read as they are needed."""

    def __init__(self, workspace: Workspace, base: Program | None = None, edited: Iterable[Document] = ()) -> None:
        self.workspace, self._base = workspace, base
        self.contents: dict[str, bytes] = base.contents if base else {}
        """The bytes of each file as it was read."""
        self.scripts: set[str] = base.scripts if base else {os.path.realpath(module_file("__main__") or ".")}
        self._chosen: dict[object, str] = base._chosen if base else {}
        self._files: dict[str, Document | None] = dict(base._files) if base else {}
        changed = {document.key: document for document in edited}
        self._files.update({key: item for key, item in changed.items() if item.kind != "cell"})
        cells = base.cells if base else in_order([_parsed(cell.id, "cell", cell.source) for cell in workspace.cells])
        self.cells: list[Document] = [changed.get(cell.key, cell) for cell in cells]
        self._calls: dict[ast.Call, Function | None] = {}
        self._index = {cell.key: index for index, cell in enumerate(self.cells)}

    def edited(self, documents: Iterable[Document]) -> Program:
        """Return the program with these versions of some documents."""
        return Program(self.workspace, self, documents)

    @property
    def documents(self) -> list[Document]:
        """The cells, and the files that have been read. The helper is no code of the user's."""
        files = (file for path, file in self._files.items() if os.path.basename(path) != helper.FILE)
        return [*self.cells, *filter(None, files)]

    def document(self, key: str) -> Document | None:
        """Return a cell by its id, or one of the user's files by its path."""
        if key in self._index:
            return self.cells[self._index[key]]
        path = os.path.realpath(key)
        if path not in self._files:
            self._files[path] = None
            if is_users(path):
                try:
                    text, _ = decode(self.contents.get(path) or self.contents.setdefault(path, Path(path).read_bytes()))
                    self._files[path] = _parsed(path, "script" if path in self.scripts else "file", text)
                except (OSError, SyntaxError, ValueError):
                    pass
        return self._files[path]

    def module(self, name: str) -> Document | None:
        """Return the source of one of the user's imported modules."""
        return self.document(file) if (file := module_file(name)) else None

    def namespace(self, document: Document) -> list[Document]:
        """Return the documents that share their globals with this one."""
        return self.cells if document.key in self._index else [document]

    def locate(self, place: facts.Place) -> tuple[Document | None, int]:
        """Return the document of a place, and its line there; 0 if that line has been edited since."""
        compiled = self.workspace.compiled.get(place.file)
        if compiled is None:
            return self.document(place.file), place.line
        if compiled.cell not in self._index:
            return None, 0
        cell = self.cells[self._index[compiled.cell]]
        ran = [line.rstrip() for line in compiled.text.split("\n")]
        matcher = difflib.SequenceMatcher(None, ran, [line.rstrip() for line in cell.lines], autojunk=False)
        for old, new, size in matcher.get_matching_blocks():
            if old < place.line <= old + size:
                return cell, place.line - old + new
        return cell, 0

    def definition(self, wanted: facts.Definition) -> Definition | None:
        """Return the ``class`` or ``def`` statement that has this qualified name."""
        if wanted.origin in ("installed", "stdlib"):
            return None
        document, line = self.locate(wanted.place) if wanted.place else (None, 0)
        others = self.cells[::-1] if wanted.origin == "notebook" else [self.module(wanted.module)]
        for candidate in filter(None, [document, *others]):
            found = [node for node in find(candidate.tree, *DEFINITIONS) if qualname(node) == wanted.qualname]
            if found:
                return next((node for node in found if first_line(node) <= line <= end(node)[0]), found[-1])
        return None

    def function(self, wanted: facts.Definition) -> Function | None:
        """Return the ``def`` of a function's code, whatever a decorator has named it."""
        document, line = self.locate(wanted.place) if wanted.place else (None, 0)
        for node in find(document.tree, *FUNCTIONS) if document else ():
            if first_line(node) == line and (wanted.qualname.endswith(node.name) or node.decorator_list):
                return node
        named = self.definition(wanted)
        return named if isinstance(named, Function) else None

    def lambdas(self, wanted: facts.Definition) -> list[ast.Lambda]:
        """Return the lambda at a place, or all that its line holds if Python recorded no column."""
        if wanted.place is None or not wanted.qualname.endswith("<lambda>"):
            return []
        document, line = self.locate(wanted.place)
        name = re.sub(r"<(listcomp|setcomp|dictcomp|genexpr)>\.(<locals>\.)?", "", wanted.qualname)
        if document is None and wanted.place.file.startswith("<timed"):  # `%time` keeps no source
            timed = (cell for cell in self.cells if "%time" in cell.source)
            alike = [node for cell in timed for node in find(cell.tree, ast.Lambda) if qualname(node) == name]
            return alike if len(alike) == 1 else []
        found = [node for node in find(document.tree, ast.Lambda) if node.lineno == line] if document else []
        found = [node for node in found if qualname(node) == name]
        if len(found) > 1 and (column := wanted.place.column) is not None:
            return [node for node in found if start(node) <= (line, column) < end(node)] or found
        return found

    def order(self, node: ast.AST) -> Order:
        """Return a key by which the nodes of one namespace sort as they run."""
        return (self._index.get(document_of(node).key, 0), *start(node))

    def bound_at(self, binding: ast.AST) -> Order:
        """Like `order`, for the moment at which a binding takes effect."""
        return (self.order(binding)[0], *max(end(binding), end(value_of(binding) or binding)))

    def bindings(self, name: str, at: ast.AST) -> list[ast.AST]:
        """Return all nodes that bind the variable which ``name`` means at this node."""
        owner = owner_of(name, at)
        if owner is not None:
            return locals_of(owner).get(name, [])
        document = document_of(at)
        return list((self._globals if document.key in self._index else locals_of(document.tree)).get(name, ()))

    @cached_property
    def _globals(self) -> Mapping[str, list[ast.AST]]:
        """The bindings of each name, over all cells."""
        table: dict[str, list[ast.AST]] = {}
        for cell in self.cells:
            for name, nodes in locals_of(cell.tree).items():
                table.setdefault(name, []).extend(nodes)
        return table

    def binding(self, name: str, at: ast.AST) -> ast.AST | None:
        """Return the binding that is in force when this node runs."""
        found = self.bindings(name, at)
        level = function_of(at)
        if level is None or any(home(node) is level for node in found):
            found = [node for node in found if self.bound_at(node) <= self.order(at)] or found[:1]
        return found[-1] if found else None

    def uses(self, name: str, at: ast.AST) -> list[ast.Name]:
        """Return all reads of the variable which ``name`` means at this node."""
        owner = owner_of(name, at)
        documents = [document_of(at)] if owner else self.namespace(document_of(at))
        found = (node for item in documents for node in item.names.get(name, ()))
        reads = (node for node in found if isinstance(node.ctx, ast.Load) and owner_of(name, node) is owner)
        return sorted(reads, key=self.order)

    def dotted(self, node: ast.AST) -> str:
        """Return the full name of something imported or built in: ``numpy.load`` for ``np.load``."""
        if isinstance(node, ast.Attribute):
            return f"{base}.{node.attr}" if (base := self.dotted(node.value)) else ""
        if not isinstance(node, ast.Name):
            return ""
        binding = self.binding(node.id, node)
        if binding is None:
            return node.id if hasattr(builtins, node.id) else ""
        return self.imported(binding)

    def imported(self, binding: ast.AST) -> str:
        """Return the full name of what an import binds."""
        if not isinstance(binding, ast.alias):
            return ""
        statement = parent(binding)
        if not isinstance(statement, ast.ImportFrom):
            return binding.name if binding.asname else binding.name.split(".")[0]
        module = "." * statement.level + (statement.module or "")
        if statement.level:
            path = document_of(binding).key
            name = self.module_names.get(path, "")
            package = name if path.endswith("__init__.py") else name.rpartition(".")[0]
            try:
                module = importlib.util.resolve_name(module, package)
            except ImportError:
                return ""
        return f"{module}.{binding.name}"

    def resolve(self, node: ast.AST) -> ast.AST | None:
        """Return the binding in the user's source that a name refers to, following imports."""
        binding = self.binding(node.id, node) if isinstance(node, ast.Name) else None
        name = self.dotted(node)
        if binding is None and isinstance(node, ast.Name):
            modules = (self.module(self.imported(star)[:-2]) for star in self.bindings("*", node)[::-1])
            binding = next(
                (found[-1] for item in modules if item and (found := locals_of(item.tree).get(node.id))), None
            )
            name = self.imported(binding) if binding else name
        for _ in range(8):
            if not name:
                break
            module, _, member = name.rpartition(".")
            document = self.module(module)
            binding = locals_of(document.tree).get(member, [None])[-1] if document else None
            name = self.imported(binding) if binding else ""
        return binding

    def lineage(self, owner: ast.ClassDef) -> list[ast.ClassDef]:
        """Return a class and those of its ancestors that the user wrote."""
        found = [owner]
        for current in found:
            for base in current.bases:
                resolved = self.resolve(base.value if isinstance(base, ast.Subscript) else base)
                if isinstance(resolved, ast.ClassDef) and resolved not in found:
                    found.append(resolved)
        return found

    def called(self, call: ast.Call) -> Function | None:
        """Return the user's function, constructor or method that a call runs, where the source tells."""
        if call not in self._calls:
            self._calls[call] = self._called(call)
        return self._calls[call]

    def _called(self, call: ast.Call) -> Function | None:
        target = self.resolve(call.func)
        if isinstance(target, ast.ClassDef):
            return method(self.lineage(target), "__init__")
        if isinstance(target, Function) or not isinstance(call.func, ast.Attribute):
            return target if isinstance(target, Function) else None
        receiver, owner = call.func.value, enclosing(call, ast.ClassDef)
        if owner and ast.unparse(receiver) in ("self", "cls", "super()"):
            return method(self.lineage(owner)[isinstance(receiver, ast.Call) :], call.func.attr)
        made = self.resolve(receiver)
        value = value_of(made) if made else receiver
        made = self.resolve(value.func) if isinstance(value, ast.Call) else made
        return method(self.lineage(made), call.func.attr) if isinstance(made, ast.ClassDef) else None

    @cached_property
    def module_names(self) -> Mapping[str, str]:
        """The name of each of the user's imported modules, by its file."""
        return self._base.module_names if self._base else users_modules()

    def nodes(self, *kinds: type[N]) -> list[N]:
        """Return the nodes of these kinds in all of `documents`."""
        return [node for document in self.documents for node in document.nodes if isinstance(node, kinds)]

    def fresh(self, wish: str, key: object, at: ast.AST, *, only_here: bool = False) -> str:
        """Return a name like ``wish`` for a new global. One ``key`` always gets the same name.

        A name that is used ``only_here`` may be that of a local variable in some other function.
        """
        if key not in self._chosen:
            taken = {*dir(builtins), *keyword.kwlist, *self._chosen.values()}
            for document in self.namespace(document_of(at)):
                if only_here:
                    taken |= {*locals_of(document.tree), *(node.id for node in global_names(document.tree))}
                else:
                    taken |= {*document.names, *(bound_name(node) or "" for node in document.nodes)}
            taken |= {name for above in ancestors(at) if isinstance(above, SCOPES) for name in locals_of(above)}
            if document_of(at).kind == "cell":
                taken |= self.workspace.names
            self._chosen[key] = unused(wish, taken)
        return self._chosen[key]


def unused(wish: str, taken: set[str] | frozenset[str]) -> str:
    """Return ``wish``, or else it with the lowest number that is free."""
    names = (wish if number == 1 else f"{wish}_{number}" for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)
