"""For objects of some types: plain data that can travel in their place, and how to get the object back."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import AddArgument, Insert, Op
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.inference.recipe import is_in_memory
from ipython_pickleviz.repair.request import Request
from ipython_pickleviz.repair.syntax.document import document_of, find, outermost, parent, segment
from ipython_pickleviz.repair.syntax.scopes import callee, free_names, keyword, receivers
from ipython_pickleviz.repair.wording import listed
from ipython_pickleviz.report.facts import Thing


@dataclass(frozen=True)
class StandIn:
    """In the templates, ``$`` is the object, or what was saved; ``<name>`` is a module to import."""

    save: str | None
    load: str
    cls: str = ""
    """How to spell the exact type, for ``copyreg``."""
    note: str = ""
    then: str = ""
    """A statement that completes the loaded object, ``@``."""
    faithful: bool = False
    """True if it keeps state that running the object's source again would lose."""
    edits: tuple[Op, ...] = ()
    """What saving needs of the code that makes the object."""


_OWN_LOCK = "Each process gets a lock of its own, which does not keep other processes out."
_REOPENED = "Each worker opens the file again for reading, and sees only what was saved."
RESUMED = "Each worker opens the file again, and reads on from where this process stands."
_OWN_COPY = "Each process gets a copy of its own, so nothing passes through it between processes."
_FUNCTIONS = {
    "position_of": '''(file):
    """Where a file stands. A text file does not tell once it is looped over, so then its lines are counted."""
    try:
        return file.tell()
    except OSError:
        left = sum(1 for _ in file)
        file.seek(0)
        done = sum(1 for _ in file) - left
        file.seek(0)
        for _ in range(done):
            file.readline()
        return file.tell()''',
    "path_of": '''(file):
    """An open file's full path. On Linux it is still right after a change of directory."""
    link = f"/proc/self/fd/{file.fileno()}"
    return <os>.path.realpath(link if <os>.path.exists(link) else file.name)''',
    "own_position": '''(file, path):
    """A forked process shares a file's position with its parent. Give it one of its own, at the same place."""
    with open(path, "rb", buffering=0) as twin:
        twin.seek(<os>.lseek(file.fileno(), 0, <os>.SEEK_CUR))
        <os>.dup2(twin.fileno(), file.fileno())
    return file''',
}
"""What a template may call, as ``<name>``."""
_SCRIPT = StandIn("$.save_to_buffer()", "<torch>.jit.load(<io>.BytesIO($))", faithful=True)
_APPENDED = StandIn(
    "(<path_of>($), $.encoding)",
    'open($[0], "a", encoding=$[1], buffering=1)',
    "<io>.TextIOWrapper",
    "Workers append to the file, so their lines may interleave.",
)
_VIEW = "Workers get a list of the entries, which has no set operations."
_H5_PART = StandIn("($.file.filename, $.name)", '<h5py>.File($[0], "r")[$[1]]', note=_REOPENED)
_NPZ = StandIn("$.zip.filename", "<numpy>.load($)", "<numpy>.lib.npyio.NpzFile", _REOPENED)
_PLAIN = "(bool, int, float, str, bytes, tuple, list, dict, set, frozenset, type(None), <os>.PathLike)"
_BY_TYPE = {
    "_thread.lock": StandIn(None, "<threading>.Lock()", "type(<threading>.Lock())", _OWN_LOCK),
    "_thread.RLock": StandIn(None, "<threading>.RLock()", "type(<threading>.RLock())", _OWN_LOCK),
    "_thread._local": StandIn(
        f"{{k: v for k, v in vars($).items() if isinstance(v, {_PLAIN})}}",
        "<threading>.local()",
        "<threading>.local",
        "Workers get the plain values that it holds, and nothing else.",
        "vars(@).update($)",
        faithful=True,
    ),
    "threading.Event": StandIn(
        "$.is_set()", "<threading>.Event()", "<threading>.Event", _OWN_COPY, "if $:\n    @.set()", faithful=True
    ),
    **{
        f"queue.{kind}": StandIn(
            "($.maxsize, list($.queue))",
            f"<queue>.{kind}($[0])",
            "",
            _OWN_COPY,
            "for item in $[1]:\n    @.put(item)",
            True,
        )
        for kind in ("Queue", "LifoQueue", "PriorityQueue")
    },
    "torch._C.Generator": StandIn(
        "$.get_state().tolist()",
        "<torch>.Generator().set_state(<torch>.tensor($, dtype=<torch>.uint8))",
        "<torch>.Generator",
        faithful=True,
    ),
    "torch.jit._script.RecursiveScriptModule": replace(_SCRIPT, cls="<torch>.jit.RecursiveScriptModule"),
    "torch.jit._trace.TopLevelTracedModule": replace(_SCRIPT, cls="<torch>.jit.TopLevelTracedModule"),
    "torch.jit.ScriptFunction": replace(_SCRIPT, cls="<torch>.jit.ScriptFunction"),
    "torch.jit.torch.jit.ScriptFunction": replace(_SCRIPT, cls="<torch>.jit.ScriptFunction"),
    "torch._C.ScriptFunction": replace(_SCRIPT, cls="<torch>.jit.ScriptFunction"),
    "mappingproxy": StandIn("dict($)", "<types>.MappingProxyType($)", "<types>.MappingProxyType", faithful=True),
    "memoryview": StandIn(
        "($.tobytes(), $.format, $.shape)", "memoryview(bytearray($[0])).cast($[1], $[2])", "memoryview", faithful=True
    ),
    "_struct.Struct": StandIn("$.format", "<struct>.Struct($)", "<struct>.Struct"),
    "Struct": StandIn("$.format", "<struct>.Struct($)", "<struct>.Struct"),
    "weakref.ReferenceType": StandIn(
        "$()",
        "<weakref>.ref($)",
        note="The target travels too, and lives only if something else holds it.",
        faithful=True,
    ),
    "dict_keys": StandIn("list($)", "list($)", "type({}.keys())", _VIEW),
    "dict_values": StandIn("list($)", "list($)", "type({}.values())", _VIEW),
    "dict_items": StandIn("list($)", "list($)", "type({}.items())", _VIEW),
    "odict_keys": StandIn("list($)", "list($)", "type(<collections>.OrderedDict().keys())", _VIEW),
    "odict_values": StandIn("list($)", "list($)", "type(<collections>.OrderedDict().values())", _VIEW),
    "odict_items": StandIn("list($)", "list($)", "type(<collections>.OrderedDict().items())", _VIEW),
    "h5py._hl.files.File": StandIn("$.filename", '<h5py>.File($, "r")', "<h5py>.File", _REOPENED),
    "h5py._hl.dataset.Dataset": replace(_H5_PART, cls="<h5py>.Dataset"),
    "h5py._hl.group.Group": replace(_H5_PART, cls="<h5py>.Group"),
    "zipfile.ZipFile": StandIn("$.filename", "<zipfile>.ZipFile($)", "<zipfile>.ZipFile", _REOPENED),
    "tarfile.TarFile": StandIn("$.name", "<tarfile>.open($)", "<tarfile>.TarFile", _REOPENED),
    "numpy.lib.npyio.NpzFile": _NPZ,
    "numpy.lib._npyio_impl.NpzFile": _NPZ,
    "re.Match": StandIn(
        "($.re, $.string, $.start(), $.endpos)",
        "$[0].match(*$[1:])",
        "<re>.Match",
        "The pattern is matched again at the same place, which may find less than a `fullmatch` did.",
    ),
    "sqlite3.Row": StandIn(
        "dict($)", "dict($)", "<sqlite3>.Row", "A row arrives as a dict, with names but no positions."
    ),
    "random.SystemRandom": StandIn(None, "<random>.SystemRandom()", "<random>.SystemRandom"),
    "_io.BufferedReader": StandIn(
        "(<path_of>($), $.tell())", 'open($[0], "rb")', "<io>.BufferedReader", RESUMED, "@.seek($[1])"
    ),
}
_ROWS_READ = "while @.line_num < $:\n    next(@)"
_GAINS = {
    "_csv.reader": ("$.line_num", _ROWS_READ),
    "csv.DictReader": (
        "($.line_num, $.fieldnames)",
        "@.fieldnames\n" + _ROWS_READ.replace("$", "$[0]") + "\n@.fieldnames = $[1]",
    ),
    "tokenizers.Tokenizer": (
        "($.model, sorted($.get_added_tokens_decoder().items()), $.padding, $.truncation)",
        "@.model = $[0]\n@.add_tokens([token for _, token in $[1]])\n"
        "@.enable_padding(**$[2]) if $[2] else @.no_padding()\n"
        "@.enable_truncation(**$[3]) if $[3] else @.no_truncation()",
    ),
}


def is_read_file(thing: Thing) -> bool:
    """Whether it is a file that is read from some position on."""
    opened = thing.is_a("_io._IOBase") and not thing.traits.get("closed") and thing.traits.get("seekable", True)
    return bool(opened) and str(thing.traits.get("mode", "r")) in ("r", "rt", "rb")


def gains(thing: Thing) -> tuple[str, str] | None:
    """Return templates that save what an object has gained since it was made, and give that to a new one."""
    if is_read_file(thing):
        return "<position_of>($)", "@.seek($)"
    if thing.type in _GAINS:
        return _GAINS[thing.type]
    plain = thing.traits.get("plain") if not thing.traits.get("iterator") else None
    if not isinstance(plain, tuple) or not plain or thing.definition.origin == "stdlib":
        return None
    return f"{{k: v for k, v in vars($).items() if k in {json.dumps(plain)}}}", "vars(@).update($)"


def stand_in(request: Request, index: int) -> StandIn | None:
    """Return the stand-in for a thing of the chain, if its type has one."""
    thing = request.chain[index]
    calls = [node for node in request.tracer.trail(index) if isinstance(node, ast.Call)]
    if (
        thing.traits.get("closed")
        or (thing.traits.get("seekable") is False and "r" in str(thing.traits["mode"]))
        or any(map(effects.write_mode, calls))
        or any("Temporary" in callee(call) for call in calls)
    ):
        return None
    if thing.type.startswith("h5py.") and _is_locked(request, request.tracer.trail(index)):
        return None
    if thing.kind == "module":
        return _module(request, index)
    streams = {"sys.stdout", "sys.stderr"} & set(map(request.program.dotted, request.tracer.trail(index)))
    if len(streams) == 1:
        return StandIn(None, f"<sys>.{streams.pop()[4:]}", note="Each worker writes to its own stream.", faithful=True)
    if thing.type == "sqlite3.Connection":
        connects = [call for call in calls if callee(call) == "connect"]
        in_memory = bool(thing.traits.get("in_memory", any(map(is_in_memory, connects))))
        known = _database(connects, in_memory=in_memory, in_thread=request.pickled_in_thread) if connects else None
        program = request.program
        every = [call for call in program.nodes(ast.Call) if program.dotted(call.func) == "sqlite3.connect"]
        # A reducer serves all connections, and must not copy a database that is in a file.
        return replace(known, cls="<sqlite3>.Connection") if known and all(map(is_in_memory, every)) else known
    if thing.type == "_io.TextIOWrapper" and thing.traits.get("mode") in ("r", "rt"):
        newlines = {ast.unparse(value) for call in calls if isinstance(value := keyword(call, "newline"), ast.Constant)}
        load = f"open($[0], encoding=$[1], errors=$[2]{''.join(f', newline={text}' for text in newlines)})"
        save = "(<path_of>($), $.encoding, $.errors, <position_of>($))"
        return StandIn(save, load, "<io>.TextIOWrapper", RESUMED, "@.seek($[3])") if len(newlines) < 2 else None
    if thing.type == "_io.TextIOWrapper" and thing.traits.get("mode") in ("a", "at"):
        return _APPENDED
    if thing.type.endswith(".OptimizedModule"):
        call = next((call for call in calls if request.program.dotted(call.func) == "torch.compile"), None)
        if call is None or any(free_names(item.value) for item in call.keywords):
            return None
        options = "".join(f", {segment(item)}" for item in call.keywords)
        if "$" not in options and "<" not in options:
            return StandIn("$._orig_mod", f"<torch>.compile(${options})", faithful=True)
    return _BY_TYPE.get(thing.type)


def _is_locked(request: Request, trail: Sequence[ast.expr]) -> bool:
    """Whether an HDF5 file, or the one that a part was taken from, is open for writing."""
    owners = request.tracer.follow([part for node in trail for part in receivers(node)])
    return any(isinstance(node, ast.Call) and effects.locks_file(node) for node in [*trail, *owners])


def _module(request: Request, index: int) -> StandIn | None:
    wanted = request.chain[index].definition
    own = wanted.origin == "user" and wanted.place is not None
    if not own and wanted.origin not in ("installed", "stdlib"):
        return None
    changed = _changed_globals(request, wanted.module) if own else []
    if changed == []:
        note = f"Each worker imports `{wanted.module}` for itself, without any change made to it here."
        return StandIn("$.__name__", "<importlib>.import_module($)", "<types>.ModuleType", note, faithful=True)
    if changed is None:
        values, taken = (
            f'{{k: v for k, v in vars($).items() if k[0] != "_" and isinstance(v, {_PLAIN})}}',
            "plain values",
        )
    else:
        names = ", ".join(f'"{name}"' for name in changed)
        values, taken = f"{{k: v for k, v in vars($).items() if k in [{names}]}}", listed(changed)
    note = f"Each worker imports `{wanted.module}` and takes over its {taken}, but no other change made to it here."
    load = "<importlib>.import_module($[0])"
    return StandIn(f"($.__name__, {values})", load, "<types>.ModuleType", note, "vars(@).update($[1])", faithful=True)


def _changed_globals(request: Request, module: str) -> list[str] | None:
    """Return the globals of a module that the source changes; ``None`` if it may change any."""
    program = request.program
    document = program.module(module)
    if document is None or find(document.tree, ast.Global):
        return None
    found = []
    for node in program.nodes(ast.Name):
        above = parent(node)
        if isinstance(node.ctx, ast.Load) and program.dotted(node) == module and effects.changes(node):
            if not isinstance(above, ast.Attribute) or isinstance(parent(above), ast.Call):
                return None
            found.append(above.attr)
    return sorted(set(found))


def _database(calls: list[ast.Call], *, in_memory: bool, in_thread: bool) -> StandIn | None:
    tied = [call for call in calls if in_thread and not keyword(call, "check_same_thread")]
    if in_memory:
        note = "Each worker gets a copy of the in-memory database; what it writes stays there."
        edits = tuple(AddArgument(call, "check_same_thread", "False") for call in tied)
        save, then = '("\\n".join($.iterdump()), $.row_factory)', "@.executescript($[0])\n@.row_factory = $[1]"
        return StandIn(save, '<sqlite3>.connect(":memory:")', note=note, then=then, faithful=True, edits=edits)
    if tied:
        return None
    save = '($.execute("pragma database_list").fetchone()[2], $.row_factory)'
    note = "Each worker opens its own connection, and sees only what has been committed."
    return StandIn(save, "<sqlite3>.connect($[0])", "<sqlite3>.Connection", note, "@.row_factory = $[1]")


def fill(template: str, request: Request, change: Change, at: ast.AST, subject: str = "", result: str = "") -> str:
    """Return a template as code for this place, and import the modules that it names."""

    def spell(found: re.Match[str]) -> str:
        if found[1] in _FUNCTIONS:
            return _function(found[1], request, change, at)
        return change.name(request.program, found[1], at) if found[1] else subject if found[0] == "$" else result

    return re.sub(r"<(\w+)>|[$@]", spell, template)


def _function(wish: str, request: Request, change: Change, at: ast.AST) -> str:
    """Return the name of one of our functions, and define it unless an earlier repair has."""
    program = request.program
    earlier = program.binding(wish, at)
    if isinstance(earlier, ast.FunctionDef) and f'"""{ast.get_docstring(earlier)}"""' in _FUNCTIONS[wish]:
        return wish
    name = program.fresh(wish, (wish, document_of(at).key), at)
    change.edits.append(Insert(outermost(at), fill(f"def {name}{_FUNCTIONS[wish]}", request, change, at)))
    return name
