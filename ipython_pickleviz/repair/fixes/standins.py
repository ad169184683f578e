"""For objects of some types: plain data that can travel in their place, and how to get the object back."""

from __future__ import annotations

import ast
import json
import re

from ipython_pickleviz.known.record import PLAIN, RESUMED, StandIn
from ipython_pickleviz.known.types import known
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import AddArgument, Insert
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.inference.connecting import conversions, is_connect, may_be_sent, options_of
from ipython_pickleviz.repair.inference.recipe import is_in_memory
from ipython_pickleviz.repair.request import Request
from ipython_pickleviz.repair.syntax.document import document_of, find, outermost, parent, segment
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import callee, free_names, keyword, receivers
from ipython_pickleviz.repair.wording import listed
from ipython_pickleviz.report.facts import Thing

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
    "database_of": '''(connection):
    """The full path of a database, whatever the connection does to rows and text."""
    rows = <sqlite3>.Cursor(connection).execute("select cast(file as blob) from pragma_database_list")
    return <os>.fsdecode(rows.fetchone()[0])''',
    "row_of": '''(names, values):
    """A row takes the names of its columns from a cursor."""
    columns = ", ".join('0 as "' + name.replace('"', '""') + '"' for name in names)
    with <contextlib>.closing(<sqlite3>.connect(":memory:")) as db:
        return <sqlite3>.Row(db.execute(f"select {columns}"), values)''',
    "own_position": '''(file, path):
    """A forked process shares a file's position with its parent. Give it one of its own, at the same place."""
    with open(path, "rb", buffering=0) as twin:
        twin.seek(<os>.lseek(file.fileno(), 0, <os>.SEEK_CUR))
        <os>.dup2(twin.fileno(), file.fileno())
    return file''',
}
"""What a template may call, as ``<name>``."""
_APPENDED = StandIn(
    "(<path_of>($), $.encoding)",
    'open($[0], "a", encoding=$[1], buffering=1)',
    "<io>.TextIOWrapper",
    "Workers append to the file, so their lines may interleave.",
)


def is_read_file(thing: Thing) -> bool:
    """Whether it is a file that is read from some position on."""
    opened = thing.is_a("_io._IOBase") and not thing.traits.closed and thing.traits.seekable is not False
    return bool(opened) and thing.traits.mode in ("", "r", "rt", "rb")


def gains(thing: Thing) -> tuple[str, str] | None:
    """Return templates that save what an object has gained since it was made, and give that to a new one."""
    if is_read_file(thing):
        return "<position_of>($)", "@.seek($)"
    if own := known([thing.type]).gains:
        return own
    plain = thing.traits.plain if not thing.traits.iterator else None
    if not plain or thing.definition.origin == "stdlib":
        return None
    return f"{{k: v for k, v in vars($).items() if k in {json.dumps(plain)}}}", "vars(@).update($)"


def stand_in(request: Request, index: int) -> StandIn | None:
    """Return the stand-in for a thing of the chain, if its type has one."""
    thing = request.chain[index]
    calls = [node for node in request.tracer.trail(index) if isinstance(node, ast.Call)]
    is_stream = thing.traits.seekable is False and "r" in thing.traits.mode
    would_be_empty = any(effects.write_mode(call) or "Temporary" in callee(call) for call in calls)
    if thing.traits.closed or is_stream or would_be_empty:
        return None
    if _is_refused(request, index) or thing.traits.set_up:
        return None
    if thing.is_a("_ctypes.Array") and "pointers" not in request.culprit.error:  # each length has a class of its own
        return StandIn("($._type_, len($), bytes($))", "($[0] * $[1]).from_buffer_copy($[2])", faithful=True)
    if thing.kind == "module":
        return _module(request, index)
    streams = {"sys.stdout", "sys.stderr"} & set(map(request.program.dotted, request.tracer.trail(index)))
    if len(streams) == 1:
        return StandIn(None, f"<sys>.{streams.pop()[4:]}", note="Each worker writes to its own stream.", faithful=True)
    if thing.type == "sqlite3.Connection":
        connects = [call for call in calls if callee(call) == "connect"]
        return _database(request, thing, connects) if connects else None
    if thing.type == "_io.TextIOWrapper" and thing.traits.mode in ("r", "rt"):
        newlines = {ast.unparse(value) for call in calls if isinstance(value := keyword(call, "newline"), ast.Constant)}
        load = f"open($[0], encoding=$[1], errors=$[2]{''.join(f', newline={text}' for text in newlines)})"
        save = "(<path_of>($), $.encoding, $.errors, <position_of>($))"
        return StandIn(save, load, "<io>.TextIOWrapper", RESUMED, "@.seek($[3])") if len(newlines) < 2 else None
    if thing.type == "_io.TextIOWrapper" and thing.traits.mode in ("a", "at"):
        return _APPENDED
    if thing.type.endswith(".OptimizedModule"):
        call = next((call for call in calls if request.program.dotted(call.func) == "torch.compile"), None)
        if call is None or any(free_names(item.value) for item in call.keywords):
            return None
        options = "".join(f", {segment(item)}" for item in call.keywords)
        if "$" not in options and "<" not in options:
            return StandIn("$._orig_mod", f"<torch>.compile(${options})", faithful=True)
    return known([thing.type]).stand_in


def _is_refused(request: Request, index: int) -> bool:
    """Whether the call that made it, or made what it was taken from, cannot be repeated."""
    trail, refuses = request.tracer.trail(index), known(request.chain[index].bases).refuses
    owners = request.tracer.follow([part for node in trail for part in receivers(node)])
    return any(isinstance(node, ast.Call) and refuses(node) for node in [*trail, *owners])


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
        values = f'{{k: v for k, v in vars($).items() if k[0] != "_" and isinstance(v, {PLAIN})}}'
        taken = "plain values"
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


def _database(request: Request, thing: Thing, calls: list[ast.Call]) -> StandIn | None:
    program = request.program
    in_memory = any(map(is_in_memory, calls)) if thing.traits.in_memory is None else thing.traits.in_memory
    tied = [call for call in calls if request.pickled_in_thread and not keyword(call, "check_same_thread")]
    if tied and not in_memory:
        return None
    every = [call for call in program.nodes(ast.Call) if is_connect(program, call)]
    own = [call for call in calls if call in every]
    conversion = conversions(program, own or every)
    if len(conversion) > 1 or None in conversion or (not own and conversion - {""}):
        return None  # `detect_types` decides what the rows hold, and a connection does not tell its own
    options, caution = _connect_options(program, own, in_memory=in_memory)
    settings = "$.row_factory, $.text_factory, $.isolation_level"
    then = "@.row_factory, @.text_factory, @.isolation_level = $[1:]"
    if "autocommit" in options:  # it may open a transaction, in which a dump could not be loaded
        then += f"\n@.autocommit = {options.pop('autocommit')}"
    query = options.pop("uri", "")
    arguments = "".join(f", {name}={value}" for name, value in options.items())
    cls = "<sqlite3>.Connection" if _are_all_alike(request, thing, every) else ""
    if in_memory:
        return StandIn(
            f'("\\n".join($.iterdump()), {settings})',
            f'<sqlite3>.connect(":memory:"{arguments})',
            cls if all(map(is_in_memory, every)) else "",  # a reducer must not copy a database that is in a file
            f"Each worker gets a copy of the in-memory database; what it writes stays there.{caution}",
            f"@.executescript($[0])\n{then}",
            faithful=True,
            edits=tuple(AddArgument(call, "check_same_thread", "False") for call in tied),
        )
    address = f'<pathlib>.Path($[0]).as_uri() + "{query}", uri=True' if query else "$[0]"
    note = f"Each worker opens its own connection, and sees only what has been committed.{caution}"
    return StandIn(f"(<database_of>($), {settings})", f"<sqlite3>.connect({address}{arguments})", cls, note, then)


def _are_all_alike(request: Request, thing: Thing, every: list[ast.Call]) -> bool:
    """Whether one reducer, which serves every connection of the process, would open each as it was opened."""
    culprits = (item for problem in request.siblings for item in (problem.culprit, *(it[0] for it in problem.others)))
    sent = [other.traits for culprit in culprits for other in culprit.chain if other.type == thing.type]
    if any(traits.set_up or traits.in_memory != thing.traits.in_memory for traits in sent):
        return False
    return len(conversions(request.program, [call for call in every if may_be_sent(request.program, call)])) < 2


def _connect_options(program: Program, calls: list[ast.Call], *, in_memory: bool) -> tuple[dict[str, str], str]:
    """Return the constant arguments on which a connection's calls agree, and sentences about all others."""
    given = [options_of(program, call) for call in calls]
    if not given:
        return {}, " It is opened with the defaults of `sqlite3.connect`, so without any `detect_types` of yours."
    names = dict.fromkeys(name for options in given for name in options if not (in_memory and name == "uri"))
    agreed = {name: value for name in names if (value := given[0].get(name))}
    agreed = {name: value for name, value in agreed.items() if all(options.get(name) == value for options in given)}
    lost = [name for name in names if name not in agreed]
    return agreed, f" It is opened without your {listed(lost)}: add that to the new `connect`." if lost else ""


def fill(template: str, request: Request, change: Change, at: ast.AST, subject: str = "", result: str = "") -> str:
    """Return a template as code for this place, and import the modules that it names."""

    def spell(found: re.Match[str]) -> str:
        if found[1] in _FUNCTIONS:
            return _function(found[1], request, change, at)
        if found[1]:
            return change.name(request.program, found[1], at)
        return subject if found[0] == "$" else result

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
