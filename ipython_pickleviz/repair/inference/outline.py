"""Which statements of a script stay outside a new main guard: imports, definitions, constants and settings."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from itertools import takewhile

from ipython_pickleviz.repair.inference import effects, settings
from ipython_pickleviz.repair.inference.workers import run_by_workers
from ipython_pickleviz.repair.syntax.document import Document, end, find, inside, is_guard, outermost, parent, start
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import (
    Definition,
    Function,
    arguments_of,
    bound_name,
    callee,
    function_of,
    global_names,
    home,
    keyword,
    locals_of,
    root_name,
    value_of,
)

_IMPORTS = (ast.Import, ast.ImportFrom)
_SAME_IN_WORKERS = re.compile(
    r"os\.path\.(abspath|realpath|dirname|basename|expanduser|normpath)|os\.(getenv|environ\.get|cpu_count)"
    r"|resolve|absolute|joinpath|with_name|with_suffix|expanduser"
)
"""Besides pure calls: those that give a worker of this very script what they give its parent."""
_SETS_UP_A_PROCESS = re.compile(
    r"sys\.path\.(insert|append|extend)|sys\.setrecursionlimit|os\.environ\.setdefault|matplotlib\.use|copyreg\.pickle"
    r"|warnings\.(filterwarnings|simplefilter)|logging\.basicConfig|cv2\.ocl\.setUseOpenCL"
    r"|torch\.multiprocessing\.set_sharing_strategy|torch\.set_num_threads|\S+\.register\w*"
)
_READS_OPTIONS = re.compile(
    _SAME_IN_WORKERS.pattern + r"|argparse\.\w+|add_argument|set_defaults|parse_(known_)?args|vars|getattr|get"
    r"|open|read|read_text|(json|yaml|toml|tomli|tomllib|omegaconf\.OmegaConf)\.(safe_)?loads?|\S+\.get_?context"
)
"""Besides pure calls: those that each worker may repeat, in order to make a setting as its parent did."""
_PREPARES = re.compile(r"environ|putenv|sys\.(path|modules)|chdir|\.use\(|subprocess|os\.system|load_dotenv")
"""In a statement that bears on what later imports and constants give."""


class Outline:
    """Sorts the statements at the top of a script into those that stay `outside` the guard, and the rest."""

    def __init__(self, program: Program, script: Document, starters: list[ast.stmt]) -> None:
        self.program, self.tree, self.starters = program, script.tree, starters
        self._read_by_workers = {use.id for item in run_by_workers(program, script) for use in global_names(item)}
        self.outside: set[ast.stmt] = set()
        self.pinned: set[str] = set()
        """The variables that are no constants, and stay outside because a class or a decorator needs them."""
        self.options: set[str] = set()
        """Likewise, those that the setting of a library needs."""
        self._has_begun = False
        for statement in self.tree.body:
            if statement not in starters and self._can_stay(statement):
                self.outside.add(statement)
            else:
                self._has_begun = True
        guarded_lines = {start(item)[0] for item in self.tree.body if item not in self.outside}
        self.outside = {item for item in self.outside if start(item)[0] not in guarded_lines}  # as in `a; b`
        for statement in takewhile(lambda item: item not in starters, self.tree.body):
            if statement not in self.outside and self._only_sets(statement):
                self._keep_setting(statement)

    def last_that_waits(self) -> int:
        """Return the line of the last statement outside that may depend on what has run, which must stay above it."""
        line, has_run, has_prepared = 0, False, False
        for statement in self.tree.body:
            if statement not in self.outside:
                has_run = True
                has_prepared |= bool(_PREPARES.search(ast.unparse(statement)))
            elif has_run and self._waits(statement, has_prepared=has_prepared):
                line = start(statement)[0]
        return line

    def _waits(self, statement: ast.stmt, *, has_prepared: bool) -> bool:
        if imports := [node for node in find(statement, ast.alias) if not function_of(node)]:
            packages = (self.program.imported(node).partition(".")[0] for node in imports)
            rivals = (self.program.bindings(bound_name(node) or "", node) for node in imports if node.name != "*")
            rebinds = any(len(set(map(self.program.imported, nodes))) > 1 for nodes in rivals)
            return has_prepared or rebinds or any(map(self.program.module, packages))
        if isinstance(statement, Definition):
            rebinds = len(locals_of(self.tree).get(statement.name, ())) > 1
            return rebinds or self._reads_what_changes(statement)
        if isinstance(statement, (ast.Assign, ast.AnnAssign)) and self._bindings(statement) and statement.value:
            is_constant = effects.is_pure(self.program, statement.value) and "environ" not in ast.unparse(statement)
            is_plain = is_constant or (self._is_plain(statement.value) and not has_prepared)
            return not is_plain or self._reads_what_changes(statement)
        return True  # a setting, or something that a definition needs

    def _reads_what_changes(self, statement: ast.stmt) -> bool:
        """Whether it reads at once a value that a function may have changed, as in ``SIZE = len(VOCABULARY)``."""
        decorators = [item for node in find(statement, ast.stmt) for item in getattr(node, "decorator_list", ())]
        for use in global_names(statement):
            if function_of(use) or any(inside(use, item) for item in decorators):
                continue
            binding = self._binding(use)
            if isinstance(binding, ast.Name):
                is_immutable = effects.is_immutable(value_of(binding) or binding)
                if not is_immutable or len(self.program.bindings(use.id, use)) > 1:
                    return True
            is_users = isinstance(binding, ast.ClassDef) or self.program.module(self.program.dotted(use))
            if is_users and isinstance(parent(use), ast.Attribute) and not isinstance(statement, ast.ClassDef):
                return True
        return False

    def _can_stay(self, statement: ast.stmt) -> bool:
        if isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test):
            return not is_guard(statement) and not self._has_begun
        if not self._declares(statement) or not all(map(self._is_bound_once, self._bindings(statement))):
            return False
        if not self._makers(statement) - self.outside:
            return not self._has_begun or self._is_wanted_outside(statement)
        is_registered = isinstance(statement, Function) and bool(statement.decorator_list)
        return (isinstance(statement, ast.ClassDef) or is_registered) and self._pin(statement)

    def _declares(self, statement: ast.stmt) -> bool:
        """Whether it only imports, defines, names a constant, or sets up a library as workers need it too."""
        if isinstance(statement, (Definition, ast.Pass, *_IMPORTS)):
            return True
        if isinstance(statement, (ast.If, ast.Try)):
            inner = [node for node in find(statement, ast.stmt)[1:] if home(node) is self.tree]
            defines = any(isinstance(node, (Definition, *_IMPORTS)) for node in inner)
            if isinstance(statement, ast.Try) and defines:  # an optional import may complain where it fails
                inner = statement.body
            return all(map(self._declares, inner)) and self._is_plain(*filter(None, [getattr(statement, "test", None)]))
        if isinstance(statement, ast.Expr):
            return isinstance(statement.value, ast.Constant) or self._is_setting(statement)
        if not isinstance(statement, (ast.Assign, ast.AnnAssign)):
            return False
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        owners = (root_name(target) for target in targets if isinstance(target, (ast.Attribute, ast.Subscript)))
        if not all(owner and isinstance(self._binding(owner), (ast.alias, Definition)) for owner in owners):
            return False
        return statement.value is None or self._is_plain(statement.value) or self._is_workers_handle(statement)

    def _is_plain(self, *values: ast.expr) -> bool:
        return all(effects.is_pure(self.program, value, also=_SAME_IN_WORKERS) for value in values)

    def _is_setting(self, statement: ast.Expr) -> bool:
        call = statement.value
        if not isinstance(call, ast.Call) or keyword(call, "filename") or not self._is_plain(*arguments_of(call)):
            return False
        is_known = _SETS_UP_A_PROCESS.fullmatch(self.program.dotted(call.func))
        return bool(is_known or settings.library_set_by(self.program, statement))

    def _is_workers_handle(self, statement: ast.Assign | ast.AnnAssign) -> bool:
        """Whether it opens, and does not empty, a file or client that workers use and that could not be sent."""
        call = statement.value
        if not isinstance(call, ast.Call) or not effects.opens(self.program, call) or effects.write_mode(call):
            return False
        is_wanted = any(bound_name(node) in self._read_by_workers for node in self._bindings(statement))
        is_shared = re.search(r"Queue|Lock|Condition|Event|Semaphore", callee(call))
        return is_wanted and not is_shared and self._is_plain(*arguments_of(call))

    def _is_wanted_outside(self, statement: ast.stmt) -> bool:
        """A plain value in the midst of the work, such as ``losses = []``, goes with the statements around it."""
        bindings = self._bindings(statement)
        if not bindings:  # a worker inherits the environment and `sys.path`, but not what is set in a library
            is_early = all(start(statement) < start(item) for item in self.starters)
            is_inherited = _PREPARES.search(ast.unparse(statement))
            is_setting = settings.library_set_by(self.program, statement) or "copyreg" in ast.unparse(statement)
            return is_early and bool(is_setting) and not is_inherited
        if self._reads_what_changes(statement) and not isinstance(statement, ast.ClassDef):
            return False
        variables = [node for node in bindings if isinstance(node, ast.Name)]
        if len(variables) < len(bindings):
            return True
        values = [value_of(node) for node in variables]
        if any(isinstance(value, ast.Lambda) or callee(value) in effects.CLASS_MAKERS for value in values):
            return True
        return any(node.id.isupper() or node.id in self._read_by_workers for node in variables)

    def _binding(self, use: ast.Name) -> ast.AST | None:
        return self.program.binding(use.id, use)

    def _bindings(self, statement: ast.stmt) -> list[ast.AST]:
        """Return the nodes by which a statement binds globals as it runs."""
        nodes = (node for group in locals_of(self.tree).values() for node in group)
        return [node for node in nodes if not function_of(node) and outermost(node) is statement]

    def _is_bound_once(self, binding: ast.AST) -> bool:
        """Whether no other statement at the top gives the name another meaning, or changes its object."""
        name, statement = bound_name(binding) or "", outermost(binding)
        if isinstance(binding, ast.alias):
            return True
        others = [node for node in locals_of(self.tree)[name] if not function_of(node)]
        if isinstance(binding, Definition):
            # A later `f = wrap(f)` can follow under the guard. A second `def f` must wait for the uses of the first.
            is_only_definition = [node for node in others if isinstance(node, Definition)] == [binding]
            return not self._has_begun or outermost(others[0]) is statement or is_only_definition or name == "_"
        value = value_of(binding)
        if value is None or not (effects.is_immutable(value) or effects.opens(self.program, value)):
            others += [item for item in effects.mutations(self.program, name, self.tree) if not function_of(item)]
        return all(outermost(node) is statement for node in others)

    def _needs(self, statement: ast.stmt) -> Iterator[ast.Name]:
        """Yield the globals that are read while a statement runs, also by the functions and decorators it calls."""
        yield from (use for use in global_names(statement) if not function_of(use))
        decorators = [item for node in find(statement, ast.stmt) for item in getattr(node, "decorator_list", ())]
        called = [self.program.called(call) for call in effects.calls_in(self.program, statement)]
        for function in (*called, *map(self.program.resolve, decorators)):
            if isinstance(function, Function) and outermost(function) in self.tree.body:
                yield from global_names(function)

    def _makers(self, statement: ast.stmt) -> set[ast.stmt]:
        """Return the earlier statements that bind or change what a statement needs."""
        found: list[ast.AST] = []
        for name in {use.id for use in self._needs(statement)}:
            bindings = locals_of(self.tree).get(name, [])
            found += bindings
            if any(
                isinstance(node, ast.Name) and not effects.is_immutable(value_of(node) or node) for node in bindings
            ):
                found += effects.mutations(self.program, name, self.tree)
        return {outermost(node) for node in found if not function_of(node) and end(outermost(node)) <= start(statement)}

    def _with_makers(self, first: ast.stmt) -> list[ast.stmt]:
        """Return a statement, followed by all that it needs and that is not outside yet."""
        needed = [first]
        for statement in needed:
            needed += self._makers(statement) - self.outside - set(needed)
        return needed

    def _can_repeat(self, statement: ast.stmt) -> bool:
        """Whether a worker that runs it does no harm, and gets the same values."""
        if effects.side_effects(self.program, statement) or effects.starts_workers(self.program, statement):
            return False
        return not (statement in self.starters or is_guard(statement) or effects.is_random(self.program, statement))

    def _only_sets(self, statement: ast.stmt) -> bool:
        """Whether it makes settings of libraries, perhaps under a condition, and does nothing else."""
        if isinstance(statement, ast.If):
            return all(map(self._only_sets, [*statement.body, *statement.orelse]))
        return bool(settings.setting_of(self.program, statement))

    def _keep_setting(self, setting: ast.stmt) -> None:
        """Keep a setting outside with all that it needs, if that is no more than the script's options."""
        needed = self._with_makers(setting)
        if any(self._may_change_unseen(use) for statement in needed for use in global_names(statement)):
            return
        if effects.changes_folder(self.program, needed[-1]):  # a worker would not find a file of options again
            return
        for call in (call for statement in needed for call in find(statement, ast.Call)):
            is_setter = isinstance(above := parent(call), ast.Expr) and self._only_sets(above)
            if not is_setter and not effects.is_pure(self.program, call, also=_READS_OPTIONS):
                return
        guarded_lines = {start(item)[0] for item in self.tree.body if item not in self.outside and item not in needed}
        if all(self._can_repeat(item) and start(item)[0] not in guarded_lines for item in needed):
            self.outside.update(needed)
            self.options |= {bound_name(node) or "" for item in needed for node in self._bindings(item)}

    def _may_change_unseen(self, use: ast.Name) -> bool:
        """Whether a name is one of the user's classes or modules, or a variable that a function sets or changes."""
        binding, package = self._binding(use), self.program.dotted(use).partition(".")[0]
        if isinstance(binding, Definition) or (package and self.program.module(package)):
            return True
        changes = [*self.program.bindings(use.id, use), *effects.mutations(self.program, use.id, use)]
        return isinstance(binding, ast.Name) and any(map(function_of, changes))

    def _pin(self, definition: ast.stmt) -> bool:
        """Keep outside all that a definition needs, unless a worker would do harm or get another value by it."""
        needed = self._with_makers(definition)
        if not all(map(self._can_repeat, needed[1:])):
            return False
        self.outside.update(needed)
        computed = (item for item in needed if not self._declares(item))
        self.pinned |= {bound_name(node) or "" for item in computed for node in self._bindings(item)}
        return True
