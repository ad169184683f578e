"""Judge from its text what a piece of code does: nothing but compute, change an object, open, write or train."""

from __future__ import annotations

import ast
import re

from ipython_pickleviz import helper
from ipython_pickleviz.repair.syntax.document import document_of, find, inside, parent, statement_of, statements_differ
from ipython_pickleviz.repair.syntax.magics import PLACEHOLDER
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import (
    Definition,
    Function,
    callee,
    function_of,
    global_names,
    keyword,
    receivers,
    root_name,
    value_of,
)

CLASS_MAKERS = {"namedtuple", "NamedTuple", "Enum", "IntEnum", "StrEnum", "Flag", "IntFlag", "make_dataclass", "type"}
_PURE = re.compile(
    r"abs|bool|bytes|chr|dict|enumerate|float|frozenset|int|len|list|max|min|object|ord|range|round|set|slice|sorted"
    r"|str(\.\w+)?|sum|tuple|zip|type|dict\.fromkeys|(math|typing|enum|operator|string|fractions|decimal)\.\w+"
    r"|collections\.(namedtuple|OrderedDict)|dataclasses\.make_dataclass|functools\.partial|re\.compile"
    r"|pathlib\.\w*Path|os\.path\.join|logging\.getLogger|types\.(SimpleNamespace|MappingProxyType)"
    r"|threading\.(R?Lock|local)|torch\.(device|tensor|cuda\.is_available)|numpy\.(array|dtype|float\d+)"
    r"|torchvision\.transforms(\.v2)?\.[A-Z]\w*"
)
_PURE_METHODS = {"split", "join", "lower", "upper", "strip", "format", "replace", "items", "keys", "values", "union"}
_MUTATORS = {
    *("append", "extend", "insert", "add", "update", "setdefault", "pop", "popitem", "remove", "discard", "clear"),
    *("sort", "reverse", "fit", "fit_transform", "load_state_dict", "put"),
}
_ONLY_LOOKS = {"print", "display", "len", "repr", "type", "isinstance", "head", "describe", "info", "plot", "show"}
_OPENS = re.compile(
    r"open|connect|reader|DictReader|(Zip|Tar|Gzip|BZ2|LZMA|Sound|Parquet)?File|mmap|socket|create_(engine|connection)|urlopen"
    r"|\w*(Client|Session|Connection|OpenAI|Anthropic|Redis|PoolManager|Queue)|client|resource|VideoCapture"
    r"|memory_map|OSFile|safe_open|\w*FileHandler|[A-Z][A-Za-z]*DLL|LoadLibrary"
    r"|R?Lock|Condition|Event|(Bounded)?Semaphore"
)
COMPILERS = {"torch.compile", "torch.jit.script", "torch.jit.trace", "torch.jit.freeze", "torch.jit.trace_module"}
_WRITES = re.compile(
    r"write\w*|save\w*|dump|to_(csv|json|parquet|pickle|sql|hdf|feather|shar|file)|mkdir|makedirs|unlink|rmtree"
    r"|touch|copyfile|copytree|commit|executemany|executescript|create_dataset|push_to_hub|upload\w*|imwrite"
    r"|mkdtemp|mkstemp|\w*Temporary\w+|extractall"
)
_TRAINS = re.compile(r"backward|fit|fit_transform|step")
_FETCHES = re.compile(r"from_pretrained|load_dataset|\w*download\w*|urlretrieve|read_(csv|parquet|sql|json)")
_RANDOM = re.compile(
    r"rand(n|int|perm|om|range)?(_like|_split)?|shuffle|choices?|sample|permutation|normal|uniform|uuid[14]|now|time"
)
_PARALLEL = re.compile(r"\w*DataLoader|Pool|ProcessPoolExecutor|Parallel|Process|spawn")
TRAINS = "trains a model"
WRITES = "writes files"


def is_pure(program: Program, value: ast.expr, also: re.Pattern[str] | None = None) -> bool:
    """Whether an expression gives an equal value in every process, given equal names, and does nothing else.

    ``also`` matches further functions and methods that count as pure.
    """
    for node in ast.walk(value):
        if isinstance(node, (ast.Await, ast.NamedExpr, ast.GeneratorExp)) and not isinstance(parent(node), ast.Call):
            return False
        if isinstance(node, ast.Name) and PLACEHOLDER.match(node.id):
            return False
        if isinstance(node, ast.Call) and function_of(node) is function_of(value):
            name = program.dotted(node.func)
            is_known = _PURE.fullmatch(name) if name else callee(node) in _PURE_METHODS
            if not is_known and not (also and also.fullmatch(name or callee(node))):
                return False
    return True


def is_immutable(value: ast.expr) -> bool:
    """Whether nothing that is done to the value can change it."""
    if isinstance(value, ast.Tuple):
        return all(map(is_immutable, value.elts))
    if isinstance(value, ast.BinOp):
        return is_immutable(value.left) and is_immutable(value.right)
    makers = {"Path", "frozenset", "compile", "device", "range", "int", "float", "len", "getLogger", *CLASS_MAKERS}
    return isinstance(value, (ast.Constant, ast.JoinedStr, ast.UnaryOp, ast.Lambda)) or callee(value) in makers


def changes(use: ast.expr) -> bool:
    """Whether this use of a variable may change the object that it holds."""
    node = use
    while isinstance(above := parent(node), (ast.Attribute, ast.Subscript, ast.Call)) and node in receivers(above):
        node = above
        if isinstance(node, ast.Call):
            if callee(node) in _MUTATORS:
                return True
        elif not isinstance(node.ctx, ast.Load):
            return True
    if isinstance(above, ast.keyword):
        above = parent(above)
    if isinstance(above, ast.Call):  # it is an argument
        return isinstance(parent(above), ast.Expr) and callee(above) not in _ONLY_LOOKS | _MUTATORS
    if isinstance(above, ast.Expr) and isinstance(node, ast.Subscript):  # a `defaultdict` is filled this way
        return above is not document_of(use).tree.body[-1]
    bare_call = isinstance(above, ast.Expr) and isinstance(node, ast.Call) and node.func is not use
    return bare_call and callee(node) not in _ONLY_LOOKS


def mutations(program: Program, name: str, at: ast.AST) -> list[ast.stmt]:
    """Return the statements that may change the object in a variable."""
    return list(dict.fromkeys(statement_of(use) for use in program.uses(name, at) if changes(use)))


def later_changes(program: Program, use: ast.expr) -> list[ast.AST]:
    """Return what may change a variable's or attribute's object, after this use of it or from another function."""
    found: list[ast.AST] = []
    if isinstance(use, ast.Name):
        found += mutations(program, use.id, use)
    elif isinstance(use, ast.Attribute):
        same = (node for node in program.nodes(ast.Attribute) if node.attr == use.attr)
        found += [node for node in same if changes(node)]
    others = (node for node in found if not inside(use, node))
    return [
        node for node in others if function_of(node) is not function_of(use) or program.order(node) > program.order(use)
    ]


def is_static(program: Program, name: str, at: ast.AST, seen: frozenset[str] = frozenset()) -> bool:
    """Whether a global is an import, a definition or a constant, which a module could hold just as well."""
    bindings = program.bindings(name, at)
    if not bindings:
        return name not in program.workspace.names or name == "display"
    if isinstance(bindings[-1], (ast.alias, Definition)) or name in seen:
        return True
    value, statement = value_of(bindings[-1]), statement_of(bindings[-1])
    if value is None or not isinstance(statement, (ast.Assign, ast.AnnAssign)) or not is_plain_statement(statement):
        return False
    if statements_differ(bindings):
        return False
    if not is_pure(program, value) or (not is_immutable(value) and mutations(program, name, at)):
        return False
    return all(node.id != name and is_static(program, node.id, node, seen | {name}) for node in global_names(statement))


def is_plain_statement(statement: ast.stmt) -> bool:
    """Whether a statement stands directly in its cell, module or ``__main__`` guard, and under no magic."""
    above = parent(statement)
    direct = isinstance(above, ast.Module) or (isinstance(above, ast.If) and "__main__" in ast.unparse(above.test))
    return direct and not PLACEHOLDER.search(document_of(statement).lines[statement.lineno - 1])


def opens(program: Program, value: ast.expr | None, depth: int = 0) -> bool:
    """Whether an expression gives a handle, client, lock or compiled model, or something that hangs on one."""
    if value is None or depth > 6:
        return False
    for part in receivers(value):
        if isinstance(part, ast.Call):
            if callee(part) in ("read", "readlines", "fetchall", "fetchone", "json", "tolist", "item"):
                return False
            if _OPENS.fullmatch(callee(part)) or program.dotted(part.func) in {*COMPILERS, "torch.jit.load"}:
                return True
            if (function := program.called(part)) and function.name != "__init__":
                returned = (node.value for node in find(function, ast.Return))
                return any(opens(program, item, depth + 1) for item in returned)
    name = root_name(value)
    binding = program.binding(name.id, name) if name else None
    return binding is not None and opens(program, value_of(binding), depth + 1)


def write_mode(call: ast.Call) -> ast.Constant | None:
    """Return the mode of a call that opens a file in order to create or empty it."""
    if not _OPENS.fullmatch(callee(call)) and callee(call) != "memmap":
        return None
    for value in [keyword(call, "mode"), keyword(call, "flag"), *call.args[:2]]:
        if isinstance(value, ast.Constant) and re.fullmatch(r"[wx][bt+-]*(:\w*)?|n", str(value.value)):
            return value
    return None


def calls_in(program: Program, root: ast.AST) -> list[ast.Call]:
    """Return the calls that running ``root`` makes, following those into the user's own functions."""
    found = [call for call in find(root, ast.Call) if (scope := function_of(call)) is None or not inside(scope, root)]
    seen: set[Function] = set()
    for call in found:
        if (function := program.called(call)) and function not in seen and function.name != helper.NAME:
            seen.add(function)
            found += find(function, ast.Call)
    return found


def is_random(program: Program, root: ast.AST) -> bool:
    """Whether it draws random numbers, or makes a model whose weights are random."""
    for call in calls_in(program, root):
        if _RANDOM.fullmatch(callee(call)) or re.fullmatch(r"torch\.nn\.[A-Z]\w+", program.dotted(call.func)):
            return True
    return False


def starts_workers(program: Program, root: ast.AST) -> bool:
    """Whether it makes a loader or a pool, which a module that workers import must not."""
    return any(_PARALLEL.fullmatch(callee(call)) or keyword(call, "num_proc") for call in calls_in(program, root))


def leaves_uncommitted(function: ast.AST) -> bool:
    """Whether it changes a database, and leaves the commit to others."""
    calls = find(function, ast.Call)
    commits = any(callee(call) == "commit" for call in calls) or bool(find(function, ast.With))
    return any(map(_changes_rows, calls)) and not commits


def _changes_rows(call: ast.Call) -> bool:
    sql = ast.unparse(call.args[0]) if callee(call) in ("execute", "executemany") and call.args else ""
    return bool(re.search(r"(?i)\b(create|insert|update|delete|drop)\b", sql))


def changes_environment(program: Program, after: ast.AST) -> bool:
    """Whether a later statement sets an environment variable."""
    stores = (node for node in program.nodes(ast.Subscript) if isinstance(node.ctx, ast.Store))
    same = (node for node in stores if document_of(node) in program.namespace(document_of(after)))
    return any(
        program.dotted(node.value) == "os.environ" and program.order(node) > program.order(after) for node in same
    )


def changes_folder(program: Program, after: ast.AST) -> bool:
    """Whether a later statement changes the working directory, so that a relative path then leads elsewhere."""
    documents = program.namespace(document_of(after))
    later = documents[documents.index(document_of(after)) :]
    calls = (call for document in later for call in find(document.tree, ast.Call) if callee(call) == "chdir")
    by_magic = any(re.match(r"%(cd|pushd)\b", line) for document in later[1:] for line in document.hidden)
    return by_magic or any(program.order(call) > program.order(after) for call in calls)


def side_effects(program: Program, root: ast.AST) -> list[str]:
    """Return what running it again would do that the user should know about."""
    calls = calls_in(program, root)
    words = {callee(call) for call in calls}
    hidden = document_of(root).hidden if isinstance(root, ast.Module) else ()
    trainer = any(callee(call) == "train" and "trainer" in ast.unparse(call.func).lower() for call in calls)
    found = {
        WRITES: any(map(_changes_rows, calls)) or any(map(_WRITES.fullmatch, words)) or any(map(write_mode, calls)),
        TRAINS: trainer or any(map(_TRAINS.fullmatch, words)),
        "loads or downloads data or a model": any(map(_FETCHES.fullmatch, words)),
        "runs a shell command or a script": any(re.match(r"!|%(pip|conda|run|sx|system)", line) for line in hidden),
    }
    return [effect for effect, present in found.items() if present]
