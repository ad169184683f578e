"""Fixes for objects that pickle, but that their own class keeps from being rebuilt."""

from __future__ import annotations

import ast
import re
from dataclasses import replace

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import AddArgument, Append, Insert, Replace, Wrap, prepend
from ipython_pickleviz.repair.fixes.holders import constructor_argument, give
from ipython_pickleviz.repair.fixes.library import setting_place
from ipython_pickleviz.repair.inference.flow import argument_for, call_sites
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax import classes, scopes
from ipython_pickleviz.repair.syntax.document import enclosing, find, indent, segment
from ipython_pickleviz.repair.syntax.program import unused
from ipython_pickleviz.repair.wording import listed, snake, tuple_text
from ipython_pickleviz.report.facts import Thing

_VALUES = ("tuple", "str", "bytes", "int", "float", "frozenset")
_WRONG_ARGUMENTS = re.compile(r"(?s)TypeError(?!: 'NoneType').*(argument|callable)")
_HOOKS = ("__reduce__", "__reduce_ex__", "__getnewargs__", "__getnewargs_ex__", "__setstate__", "__getstate__")
_CONTENTS = {
    "object": ("", ""),
    "dict": ("list({}.items(obj))", "for key, value in items:\n    {}.__setitem__(obj, key, value)"),
    "list": ("list.copy(obj)", "list.extend(obj, items)"),
    "set": ("list(set.__iter__(obj))", "set.update(obj, items)"),
}
"""For each base: how to take an object's items, and how to put them back."""
_SLOTS = """\
for name, slot in {inspect}.getmembers(type(obj), {inspect}.ismemberdescriptor):
    try:
        attributes[name] = slot.__get__(obj)
    except AttributeError:  # the slot is empty
        pass"""


@fixer("guard-getattr")
def guard_getattr(request: Request) -> Change | None:
    """Keep ``__getattr__`` from answering for an object that has no attributes yet."""
    lineage = request.tracer.lineage(request.index)
    error = request.culprit.error
    if not error.startswith(("RecursionError", "KeyError", "TypeError: 'NoneType'")):
        return None
    hook = classes.method(lineage, "__getattr__")
    if hook is None:
        alias = classes.class_variable(lineage, "__getattr__")
        owner = enclosing(alias, ast.ClassDef) if alias else None
        if owner is None or classes.method(lineage, *_HOOKS):
            return None
        text = "def __getstate__(self):\n    return vars(self)\n\n"
        text += "def __setstate__(self, state):\n    vars(self).update(state)"
        return Change(f"Keep pickle from calling `{owner.name}.__getattr__`", edits=[Append(owner, text)])
    if len(scopes.parameters(hook)) != 2:
        return None
    name = scopes.parameters(hook)[1].arg
    owner = enclosing(hook, ast.ClassDef)
    own = [node.attr for node in classes.own_attributes(hook) if not classes.method(lineage, node.attr)]
    stored = request.blamed.traits.attributes
    own = [item for item in dict.fromkeys(own) if item in stored]
    names = ", ".join(f'"{item}"' for item in [*own, "__getstate__", "__setstate__"])
    text = f"if {name} in ({names}):  # asked for before the object is rebuilt\n    raise AttributeError({name})"
    if owner is None or any(names.replace('"', "'") in ast.unparse(node) for node in find(hook, ast.Tuple)):
        return None
    return Change(
        f"Let `{owner.name}.__getattr__` raise `AttributeError` while it is unpickled", edits=[prepend(hook, text)]
    ).carry()


@fixer("send-plain-string")
def plain_string(request: Request) -> Change | None:
    """A library's string, such as that of bs4, may hold on to the whole document that it came from."""
    strings = (at for at, thing in enumerate(request.chain) if thing.is_a("str"))
    index = next((at for at in strings if request.chain[at].definition.origin == "installed"), None)
    if index is None:
        return None
    short = request.chain[index].definition.qualname
    change = Change(f"Send a `{short}` as a plain `str`")
    change.notes.append(f"Every `{short}` that this process pickles or copies becomes a `str`, without its attributes.")
    _register(replace(request, index=index), change, 'str, ("".join(obj),)')
    return change


def _register(request: Request, change: Change, value: str) -> None:
    """Add the edit that has ``copyreg`` reduce each ``obj`` of the blamed class to this value."""
    program, definition, at = request.program, request.blamed.definition, setting_place(request)
    cls = change.name(program, f"{definition.module}:{definition.qualname}", at)
    change.edits.append(Insert(at, f"{change.name(program, 'copyreg', at)}.pickle({cls}, lambda obj: ({value}))"))


def _reduction(thing: Thing, subject: str) -> str | None:
    """Return a reduce value that rebuilds the object without calling its class's constructor."""
    state = f'getattr({subject}, "__dict__", None)' if not thing.traits.attributes else f"vars({subject})"
    builtin = next((base for base in thing.bases if "." not in base), "object")
    if "OSError" in thing.bases:  # it keeps some of its fields outside of its `__dict__`
        names = '("args", "errno", "strerror", "filename", "filename2")'
        fields = f"{{name: value for name in {names} if (value := getattr({subject}, name)) is not None}}"
        return f"OSError.__new__, (type({subject}),), vars({subject}) | {fields}"
    if "BaseException" in thing.bases:
        return f"{builtin}.__new__, (type({subject}), *{subject}.args), {state}"
    if builtin in _VALUES:
        plain = f"str.__str__({subject})" if builtin == "str" else f"{builtin}({subject})"
        return f"{builtin}.__new__, (type({subject}), {plain}), {state}"
    if "collections.defaultdict" in thing.bases:
        state = f'(vars({subject}), {{"default_factory": {subject}.default_factory}})'
    elif builtin == "dict" and thing.traits.state_by_getattr:
        state = f"vars({subject}) or None"  # with no state, pickle does not ask it for `__setstate__`
    if builtin == "dict":
        return f"type({subject}).__new__, (type({subject}),), {state}, None, iter({subject}.items())"
    return f"object.__new__, (type({subject}),), {state}" if thing.traits.built_on == "object" else None


def _answers_for_hooks(request: Request) -> bool:
    """Whether it is a library's dict whose ``__getattr__`` answers for pickle's hooks, and which has no state."""
    thing = request.blamed
    if thing.bases[-2:] != ("dict", "object") or thing.is_a("collections.defaultdict") or thing.traits.attributes:
        return False
    return (
        thing.traits.state_by_getattr and request.culprit.stage != "load" and not request.tracer.lineage(request.index)
    )


@fixer("bypass-constructor")
def bypass_constructor(request: Request) -> Change | None:
    """Rebuild an object from its contents, where pickle's own way ends in its constructor or its ``__getattr__``."""
    thing, lineage = request.blamed, request.tracer.lineage(request.index)
    if not _WRONG_ARGUMENTS.match(request.culprit.error) and not _answers_for_hooks(request):
        return None
    value = _reduction(thing, "self" if lineage else "obj")
    if value is None or classes.method(lineage, *_HOOKS) or (thing.traits.has_slots and "object.__new__" in value):
        return None
    short = thing.definition.qualname
    change = Change(f"Rebuild `{short}` from its contents, without calling its constructor")
    if lineage:
        owner = classes.definer(lineage, "__new__", "__init__") or lineage[0]
        change.edits.append(Append(owner, f"def __reduce__(self):\n    return {value}"))
    elif short.isidentifier():
        change.notes.append(f"This holds for every `{short}` that this process pickles or copies.")
        _register(request, change, value)
    return change if change.edits else None


@fixer("bypass-library-hooks")
def bypass_hooks(request: Request) -> Change | None:
    """Send a library's object as what it holds, and put that back without running any code of its class."""
    thing, program = request.blamed, request.program
    short, base = thing.definition.qualname, thing.traits.built_on
    if thing.kind != "instance" or thing.definition.origin != "installed" or not short.isidentifier():
        return None
    if base not in _CONTENTS or thing.is_a("collections.defaultdict") or request.site.pickler == "deepcopy":
        return None
    if request.culprit.error.startswith(("OSError", "FileNotFoundError")):
        return None  # its own code opens a file, so its attributes hold an open one
    at = setting_place(request)
    change = Change(f"Send each `{short}` as its contents, without its own unpickling code")
    change.notes.append(
        f"This holds for every `{short}` that this process pickles, and `copy.deepcopy` does not work on one."
    )
    kind = change.name(program, "collections:OrderedDict", at) if thing.is_a("collections.OrderedDict") else base
    items, refill = (text.format(kind) for text in _CONTENTS[base])
    saving = ["attributes = dict(vars(obj))" if thing.traits.has_dict else "attributes = {}"]
    if thing.traits.has_slots:
        saving.append(_SLOTS.format(inspect=change.name(program, "inspect", at)))
    restorer, reducer = (program.fresh(f"{verb}_{snake(short)}", (verb, short), at) for verb in ("restore", "reduce"))
    state = f"(attributes, {items})" if items else "attributes"
    saving.append(f"return {base}.__new__, (type(obj),), {state}, None, None, {restorer}")
    loading = ["attributes, items = state"] if items else []
    loading += ["for name, value in attributes.items():\n    object.__setattr__(obj, name, value)", refill]
    cls = change.name(program, f"{thing.definition.module}:{short}", at)
    parts = [
        f"def {restorer}(obj, {'state' if items else 'attributes'}):\n" + indent("\n".join(loading).strip()),
        f"def {reducer}(obj):\n" + indent("\n".join(saving)),
        f"{change.name(program, 'copyreg', at)}.pickle({cls}, {reducer})",
    ]
    change.edits.append(Insert(at, "\n".join(parts)))
    change.export(restorer, at)
    return change


@fixer("restore-attributes-first")
def attributes_first(request: Request) -> Change | None:
    """Pickle fills a container before it restores its attributes, which the subclass's own methods may need."""
    lineage, bases = request.tracer.lineage(request.index), request.blamed.bases
    if not lineage or "collections.defaultdict" in bases or classes.method(lineage, *_HOOKS):
        return None
    owner = None
    if "set" in bases:
        owner = lineage[0]
    elif "dict" in bases or "list" in bases:
        fillers = ("__setitem__",) if "dict" in bases else ("append", "extend")
        owner = classes.definer(lineage, *fillers)
    if owner is None:
        return None
    items, fill = "list(self)", f"super().{'update' if 'set' in bases else 'extend'}(items)"
    if "dict" in bases:
        items, fill = "list(self.items())", "for key, value in items:\n        super().__setitem__(key, value)"
    text = (
        f"def __reduce__(self):\n    return type(self).__new__, (type(self),), (vars(self), {items})\n\n"
        f"def __setstate__(self, state):\n    attributes, items = state\n    vars(self).update(attributes)\n    {fill}"
    )
    return Change(f"Restore the attributes of `{owner.name}` before its items", edits=[Append(owner, text)])


@fixer("bypass-setattr")
def bypass_setattr(request: Request) -> Change | None:
    """Pickle restores slots through ``__setattr__``, which a read-only class refuses."""
    lineage = request.tracer.lineage(request.index)
    owner = classes.definer(lineage, "__setattr__")
    if owner is None and classes.is_frozen(lineage):
        owner = lineage[0]
    if owner is None or not classes.has_slots(lineage) or classes.method(lineage, *_HOOKS):
        return None
    text = (
        "def __setstate__(self, state):\n"
        "    attributes, slots = state\n"
        "    for name, value in {**(attributes or {}), **slots}.items():\n"
        "        object.__setattr__(self, name, value)"
    )
    return Change(f"Restore the slots of `{owner.name}` without its `__setattr__`", edits=[Append(owner, text)])


@fixer("restore-hash-first")
def hashable_first(request: Request) -> Change | None:
    """In a cycle, an object becomes a key or a member before it has the attributes that its ``__hash__`` reads."""
    lacking = re.search(r"AttributeError: '(\w+)' object has no attribute '(\w+)'", request.culprit.error)
    if lacking is None:
        return None
    for index in range(request.index, -1, -1):
        lineage = request.tracer.lineage(index)
        if not lineage or lineage[0].name != lacking[1] or classes.has_slots(lineage):
            continue
        reached = classes.reached(lineage, ["__hash__"]) or set()
        keys = sorted(name for name in reached if classes.stores(lineage, name) or name in classes.fields(lineage))
        if lacking[2] not in keys or classes.method(lineage, *_HOOKS):
            return None
        values = ", ".join(f'"{key}": self.{key}' for key in keys)
        text = (
            "@classmethod\ndef _hashable(cls, keys):\n"
            "    obj = cls.__new__(cls)\n    vars(obj).update(keys)\n    return obj\n\n"
            f"def __reduce__(self):\n    return self._hashable, ({{{values}}},), vars(self)"
        )
        return Change(f"Give each `{lacking[1]}` its {listed(keys)} first", edits=[Append(lineage[0], text)])
    return None


@fixer("complete-reduce")
def complete_reduce(request: Request) -> Change | None:
    """Add to the class's own ``__reduce__`` the arguments that its constructor has gained."""
    lineage = request.tracer.lineage(request.index)
    hook, constructor = classes.method(lineage, "__reduce__"), classes.method(lineage, "__init__")
    returned = scopes.results(hook) if hook else []
    if constructor is None or len(returned) != 1 or "missing" not in request.culprit.error:
        return None
    parts = returned[0].elts if isinstance(returned[0], ast.Tuple) else []
    makers = (lineage[0].name, "type(self)", "self.__class__")
    if len(parts) < 2 or ast.unparse(parts[0]) not in makers or not isinstance(parts[1], ast.Tuple):
        return None
    kept = {
        ast.unparse(value): node for node in classes.own_attributes(constructor) if (value := scopes.value_of(node))
    }
    missing = [item.arg for item in scopes.parameters(constructor)[1 + len(parts[1].elts) :]]
    if not missing or any(name not in kept for name in missing):
        return None
    values = [*map(segment, parts[1].elts), *(f"self.{kept[name].attr}" for name in missing)]
    edit = Replace(parts[1], tuple_text(values))
    return Change(f"Let `{lineage[0].name}.__reduce__` pass {listed(missing)}", edits=[edit]).carry()


@fixer("complete-state")
def complete_state(request: Request) -> Change | None:
    """Add to the class's own state the arguments that ``__setstate__`` fails to pass to a method."""
    program, lineage = request.program, request.tracer.lineage(request.index)
    saver, loader = (classes.method(lineage, name) for name in ("__getstate__", "__setstate__"))
    lacking = re.search(r"(\w+)\(\) missing \d+ required [\w-]+ arguments?: (.*)", request.culprit.error)
    method = classes.method(lineage, lacking[1]) if lacking else None
    if not (saver and loader and lacking and method) or len(scopes.parameters(loader)) != 2:
        return None
    calls = [call for call in find(loader, ast.Call) if program.called(call) is method]
    names, state = re.findall(r"'(\w+)'", lacking[2]), scopes.parameters(loader)[1].arg
    own = {classes.self_name(item) for item in (saver, loader, method)} == {"self"}
    if len(calls) != 1 or not own or set(names) & set(scopes.locals_of(loader)) or not names:
        return None
    change = Change(f"Let `{lineage[0].name}.__setstate__` pass {listed(names)}")
    change.notes.append("The state gains these values, so objects that were pickled earlier no longer load.")
    taken = classes.attribute_names(lineage)
    stored = {name: unused(f"_{name}", taken) for name in names}
    extra = "".join(f", self.{attribute}" for attribute in stored.values())
    change.edits += [Wrap(value, "(", f"{extra})") for value in scopes.results(saver)]
    change.edits += [prepend(loader, f"{state}, {', '.join(names)} = {state}")]
    change.edits += [AddArgument(calls[0], name, name) for name in names]
    change.carry()
    for name, attribute in stored.items():
        makers = [call for call in call_sites(program, method) if call is not calls[0]]
        given = argument_for(makers[0], method, name) if len(makers) == 1 else None
        value = constructor_argument(program, program.binding(given.id, given)) if isinstance(given, ast.Name) else ""
        give(request, change, lineage[0], attribute, value, prepend(method, f"self.{attribute} = {name}"))
    return change
