"""Describe live objects as digests that are equal in any process. It calls no pickling hook of the user's."""

from __future__ import annotations

import builtins
import ctypes
import enum
import functools
import hashlib
import io
import itertools
import sys
import types
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, MappingView
from dataclasses import dataclass, field
from typing import Any, Literal

from ipython_pickleviz.known.types import known
from ipython_pickleviz.objects import bytecode, origins, reflect
from ipython_pickleviz.objects.links import is_name
from ipython_pickleviz.proof.hazards import is_shared_memory
from ipython_pickleviz.recording.items import is_instance_of, is_plain_tensor
from ipython_pickleviz.recording.reach import CACHED_FUNCTION

ENDS = 200
"""How many objects are read from either end of a container. One that holds only numbers and strings is read whole."""
_PARTS = 100_000
_ARRAY_BYTES = 256 << 20
_PEEKED = 16
_CODE = (type, types.FunctionType, types.MethodType, types.BuiltinFunctionType, functools.partial, CACHED_FUNCTION)
COMPILED = "compiled model"
_COMPILED_OTHERWISE = frozenset({"torch._dynamo.eval_frame.OptimizedModule", "torch.jit.ScriptFunction"})
PICKLING_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__")
_TRANSPARENT = frozenset(
    {
        "torch.nn.modules.module.Module",
        "torch.utils.data.dataset.Dataset",
        "types.SimpleNamespace",
        "argparse.Namespace",
    }
)
_OF_THE_PROCESS = ("_thread.", "threading.", "logging.", "ipykernel.", "multiprocessing.", "concurrent.", "weakref.")
"""What is meant to differ between processes."""

Weight = Literal["data", "module", "detail"]
"""``module`` is a global of the user's modules, which a worker may never read. ``detail`` is a library's own affair."""


@dataclass
class Part:
    """One object."""

    kind: str
    """What it is, in words that may be shown: a type, with the dtype and shape of an array."""
    digest: str = ""
    below: dict[str, tuple[int, Weight]] = field(default_factory=dict)
    """The position of each object that it holds, by the suffix that leads there."""
    form: Literal["value", "object", "code", "unread", "ignored"] = "value"
    is_shared: bool = False
    """True for memory that a process can write to for others to see."""


class State:
    """``parts[0]`` holds the roots. Attributes that are ``unsent``, each as ``Class.name``, are left out.

    With ``read_on`` it reads on in files and iterators. Numbers and texts that hold one of ``process_names`` are meant
    to differ, and are not read. So are globals ``before_init``, since an initializer has yet to set them.
    """

    def __init__(
        self,
        roots: Mapping[str, object],
        unsent: Collection[str] = (),
        *,
        read_on: bool = False,
        process_names: Collection[str] = (),
        before_init: bool = False,
    ) -> None:
        self.parts = [Part("roots")]
        reader = _Reader(self.parts, unsent, process_names, read_on=read_on)
        reader.reads_globals = not before_init
        reader.hold(self.parts[0], roots.items())
        reader.run()

    def fields(self) -> dict[str, str]:
        """The digest of each value that could be read, by its path."""
        found, waiting, seen = {}, deque([("", 0)]), set[int]()
        while waiting:
            path, position = waiting.popleft()
            part = self.parts[position]
            if part.digest and not part.below:
                found[path] = part.digest
            elif position not in seen:
                seen.add(position)
                waiting += [(path + suffix, below) for suffix, (below, _) in part.below.items()]
        return found


def array_digest(array: Any, most_bytes: int = _ARRAY_BYTES) -> str:
    """Of a larger array or tensor, it reads numbers at even steps."""
    if not is_instance_of(array, "torch", "Tensor"):
        flat = sys.modules["numpy"].asarray(array).reshape(-1)[:: 1 + array.nbytes // most_bytes]
        return _digest(memoryview(sys.modules["numpy"].ascontiguousarray(flat).view("uint8")))
    flat = (array.to_dense() if array.is_sparse else array).detach().reshape(-1)
    flat = flat[:: 1 + flat.numel() * flat.element_size() // most_bytes].resolve_conj().resolve_neg().contiguous().cpu()
    size = flat.numel() * flat.element_size()
    if size and not is_plain_tensor(flat):
        raise ValueError("its numbers cannot be read")
    # Its `numpy()` would leave a mark: a tensor cannot be resized afterwards.
    return _digest(memoryview((ctypes.c_char * size).from_address(flat.data_ptr())) if size else b"")


def _digest(data: Any) -> str:
    return hashlib.sha256(ascii(data).encode() if not isinstance(data, (bytes, memoryview)) else data).hexdigest()[:20]


class _Missing:
    """Stands for a global that a function reads, and its process lacks."""


class _Reader:
    def __init__(
        self, parts: list[Part], unsent: Collection[str], process_names: Collection[str], *, read_on: bool
    ) -> None:
        self.parts, self.unsent, self.process_names, self.read_on = parts, unsent, process_names, read_on
        self.mentions: set[object] = set()
        """The names and texts in the user's code."""
        self.reads_globals = True
        self.added: list[tuple[Part, str, object]] = []
        """The attributes that have been set on a library's object from outside, which its pickle may lack."""
        self.seen: dict[int, tuple[object, int]] = {}
        self.waiting: deque[tuple[object, Part]] = deque()

    def hold(self, part: Part, held: Iterable[tuple[str, object]], weight: Weight = "data") -> None:
        for suffix, obj in held:
            if id(obj) not in self.seen:
                self.seen[id(obj)] = obj, len(self.parts)
                self.parts.append(Part(reflect.class_qualname(type(obj)).rpartition(".")[2], form="unread"))
                self.waiting.append((obj, self.parts[-1]))
            part.below[suffix] = self.seen[id(obj)][1], weight

    def run(self) -> None:
        self._read_waiting()
        for part, name, value in self.added[:]:
            if name in self.mentions:
                self.hold(part, [(f".{name}", value)])
        self._read_waiting()

    def _read_waiting(self) -> None:
        while self.waiting:
            obj, part = self.waiting.popleft()
            if len(self.parts) < _PARTS or reflect.is_scalar(obj):
                try:
                    part.form = "value"
                    self._read(obj, part)
                    self._added_attributes(obj, part)
                except Exception:
                    part.form, part.below = "unread", {}

    def _added_attributes(self, obj: object, part: Part) -> None:
        if (
            part.form in ("code", "ignored")
            or part.kind == "ctypes"
            or not reflect.is_data(obj)
            or reflect.is_a(obj, enum.Enum)
        ):
            return
        if origins.is_users(type(obj)):
            if part.form == "value" and not part.below:  # It is a subclass of an array, a string or a number.
                self._attributes(obj, part)
            return
        for name, value in reflect.instance_dict(obj).items():
            if is_name(name) and name[0] != "_" and f".{name}" not in part.below and not _is_set_by(type(obj), name):
                self.added.append((part, name, value))

    def _read(self, obj: Any, part: Part) -> None:
        names = reflect.lineage(type(obj))
        if type(obj) in (int, str) and self._names_a_process(obj):
            part.form = "unread"
        elif reflect.is_a(obj, enum.Enum):
            part.kind, part.digest = "enum member", _digest(obj.name)
            self.hold(part, [(f".{name}", value) for name, value in vars(obj).items() if name[0] != "_"])
            self.hold(part, [(".value", obj.value)])
        elif reflect.is_a(obj, str, bytes, bytearray, memoryview):
            part.kind = "str" if reflect.is_a(obj, str) else "bytes"
            part.digest = _digest(str.__str__(obj) if part.kind == "str" else bytes(obj))
        elif reflect.is_scalar(obj) or type(obj) in (complex, range):
            part.digest = _digest(hex(obj) if type(obj) is int else obj)
        elif obj is _Missing:
            part.kind = "not defined"
        elif "torch.Tensor" in names or "numpy.ndarray" in names or "numpy.generic" in names:
            self._array(obj, part, is_tensor="torch.Tensor" in names)
        elif "_ctypes._CData" in names:  # It may hold addresses.
            is_plain = reflect.is_a(obj, ctypes.Array) and getattr(obj._type_, "_type_", "") in tuple("?cbBhHiIlLqQfd")
            part.kind, part.digest, part.form = "ctypes", _digest(bytes(obj)), "value" if is_plain else "unread"
        elif "pandas.core.generic.NDFrame" in names:
            self._table(obj, part)
        elif contents := known(names).contents:
            self._read(contents(obj), part)
            part.kind = f"stored {part.kind}"
        elif reflect.is_a(obj, types.ModuleType):
            part.kind, part.digest = "module", _digest(vars(obj).get("__file__") or obj.__name__)
        elif reflect.is_a(obj, *_CODE):
            part.kind, part.form = "callable", "code"
            self._code(obj, part)
        elif not self._handle(obj, part, names) and not self._container(obj, part, names):
            self._instance(obj, part, names)

    def _array(self, array: Any, part: Part, *, is_tensor: bool) -> None:
        shape, dtype = tuple(array.shape), str(array.dtype).removeprefix("torch.")
        part.kind = f"{'Tensor' if is_tensor else 'array'} of {dtype}, shape {shape}"
        part.is_shared = is_shared_memory(array)
        if not is_tensor and (array.dtype.hasobject or array.dtype.kind == "T"):
            self.hold(part, [("", array.reshape(-1).tolist())])
        else:
            part.digest = array_digest(array)

    def _table(self, table: Any, part: Part) -> None:
        """A DataFrame or a Series, by its columns."""
        part.kind, part.form = f"table of shape {table.shape}", "object"
        rows = table.iloc[:: 1 + len(table) // _PARTS]
        self.hold(part, [(".index", rows.index.to_numpy())])
        if rows.ndim == 1:
            return self.hold(part, [(".values", rows.to_numpy())])
        self.hold(part, [(".columns", list(rows.columns))])
        for at, name in enumerate(rows.columns[:ENDS]):
            self.hold(part, [(f"[{name!r}]" if is_name(name) else f".iloc[:, {at}]", rows.iloc[:, at].to_numpy())])
        return None

    def _names_a_process(self, value: int | str) -> bool:
        if isinstance(value, int):
            return 0 < value < 1 << 32 and str(value) in self.process_names
        return len(value) <= reflect.NAME_LENGTH and any(name in value for name in self.process_names)

    def _handle(self, obj: Any, part: Part, names: tuple[str, ...]) -> bool:
        """Files are told by what they give, and the parts of a process not at all."""
        if reflect.is_a(obj, io.IOBase) and not reflect.is_a(obj, io.BytesIO, io.StringIO):
            part.kind = "file"
            if self.read_on and not obj.closed and obj.readable() and obj.seekable():
                part.digest = _digest(obj.read(10_000))
            else:
                part.form = "ignored"
        elif any(name.startswith(_OF_THE_PROCESS) for name in names[:1]) and "_thread._local" not in names:
            part.form = "ignored"
        else:
            return False
        return True

    def _container(self, obj: Any, part: Part, names: tuple[str, ...]) -> bool:
        is_own = origins.is_users(type(obj))
        if reflect.is_a(obj, dict, types.MappingProxyType) or "sqlite3.Row" in names:
            pairs = list(dict.items(obj) if reflect.is_a(obj, dict) else dict(obj).items())
            part.kind = f"mapping of {len(pairs):,}"
            has_plain_keys = len(pairs) <= _PARTS and all(_is_plain(key) for key, _ in pairs)
            if has_plain_keys and "collections.OrderedDict" not in names:  # As for `==`, the order does not count.
                pairs.sort(key=lambda pair: ascii(pair[0]))
            keys = [key if _is_plain(key) else None for key, _ in pairs]
            part.digest = _digest(keys)
            self._entries(part, [value for _, value in pairs], keys)
            if reflect.is_a(obj, dict) and "collections.defaultdict" in names:
                self.hold(part, [(".default_factory", obj.default_factory)])
            elif missing := reflect.class_attribute(type(obj), "__missing__"):
                self.hold(part, [(".default_factory", missing)])
        elif reflect.is_a(obj, set, frozenset):
            part.kind = f"set of {len(obj):,}"
            part.digest = _digest(sorted(ascii(member) for member in obj if _is_plain(member)))
        elif (
            reflect.is_a(obj, list, tuple, deque)
            or isinstance(obj, MappingView)
            or (isinstance(obj, Iterator) and not is_own)
        ):
            if isinstance(obj, Iterator) and not self.read_on:
                part.form = "ignored"
                return True
            base = next((base for base in (list, tuple) if reflect.is_a(obj, base)), None)
            items = list(
                base.__iter__(obj) if base else itertools.islice(obj, _PEEKED if isinstance(obj, Iterator) else None)
            )
            part.kind = (
                "iterator" if isinstance(obj, Iterator) and len(items) == _PEEKED else f"sequence of {len(items):,}"
            )
            self._entries(part, items)
        else:
            return False
        if is_own:
            self._attributes(obj, part)
        return True

    def _entries(self, part: Part, values: list[object], keys: list[object] | None = None) -> None:
        if len(values) > 2 * ENDS and all(map(reflect.is_scalar, values)):
            part.digest = _digest((part.digest, values))
        last = range(max(ENDS, len(values) - ENDS), len(values))
        for at in (*range(min(ENDS, len(values))), *last):
            suffix = f"[{at}]"
            if keys is not None:
                suffix = f"[{keys[at]!r}]" if is_name(keys[at]) else f"<entry {at}>"
            self.hold(part, [(suffix, values[at])])

    def _instance(self, obj: Any, part: Part, names: tuple[str, ...]) -> None:
        part.form = "object"
        hooked = any(reflect.class_attribute(type(obj), name) is not vars(object).get(name) for name in PICKLING_HOOKS)
        if origins.is_users(type(obj)) or "_thread._local" in names:
            part.kind = "object"  # a repair may rename its class
            self._attributes(obj, part)
        elif "torch.jit._script.ScriptModule" in names:
            part.kind = COMPILED
            self.hold(part, [(".state_dict()", dict(obj.state_dict())), (".training", obj.training)])
        elif not _COMPILED_OTHERWISE.isdisjoint(names):
            part.kind, part.form = COMPILED, "unread"
        elif not _TRANSPARENT.isdisjoint(names):
            self._attributes(obj, part)
        elif hooked and (reduced := _reduced(obj)) is not None:
            stdlib = origins.definition_of(obj).origin == "stdlib" or names[0].startswith(("numpy.", "torch."))
            self.hold(part, [("<state>", reduced)], "data" if stdlib else "detail")
        elif stored := _stored(obj):
            for name, value in stored.items():
                public = not name.startswith("_") and _is_plain(value)
                self.hold(part, [(f".{name}", value)], "data" if public else "detail")
        else:
            part.form = "unread"

    def _attributes(self, obj: object, part: Part) -> None:
        owners = [reflect.class_qualname(base).rpartition(".")[2] for base in reflect.mro(type(obj))]
        stored = _stored(obj)
        keeps_books = not origins.is_users(type(obj)) and not is_instance_of(obj, "torch.nn", "Module")
        weight: Weight = "detail" if _has_own_hook(type(obj)) else "data"  # The user's hook decides what is sent.
        for name, member in (item for base in reflect.mro(type(obj)) for item in vars(base).items()):
            setter = member.fset if type(member) is property else None
            if type(setter) is types.FunctionType and "getpid" in setter.__code__.co_names:  # a handle for each process
                stored[name] = getattr(obj, name)
        for name, value in stored.items():
            if not any(f"{owner}.{name}" in self.unsent for owner in owners):
                is_librarys = name.startswith("_") and keeps_books
                self.hold(part, [(f".{name}", value)], "detail" if is_librarys else weight)
        if origins.is_users(type(obj)):
            self.hold(part, [(".__class__", type(obj))])

    def _code(self, obj: Any, part: Part) -> None:
        """A repair may rewrite code, so only the values that it finds around it count."""
        if reflect.is_a(obj, type):
            members = (
                (name, value)
                for base in reflect.mro(obj)[::-1]
                if origins.is_users(base)
                for name, value in vars(base).items()
            )
            for name, value in members if not reflect.is_a(obj, enum.EnumMeta) else ():
                if type(value) is property:
                    value = value.fget
                elif type(value) in (staticmethod, classmethod):
                    value = value.__func__
                is_code = type(value) is types.FunctionType
                private = name.startswith(("__", "_abc_")) or hasattr(type(value), "__get__")
                if (is_code and name != "__init__") or not (private or is_code):
                    self.hold(part, [(f".{name}", value)], "data" if _in_main(obj) or is_code else "module")
        elif type(obj) is types.MethodType:
            self._code(obj.__func__, part)
            self.hold(part, [(".__self__", obj.__self__)])
        elif reflect.is_a(obj, functools.partial):
            self._code(obj.func, part)
            code = getattr(obj.func, "__code__", None)
            names = code.co_varnames[: code.co_argcount] if code else ()
            given = {f" → {names[at] if at < len(names) else at}": value for at, value in enumerate(obj.args)}
            self.hold(part, [*given.items(), *((f" → {name}", value) for name, value in obj.keywords.items())])
        elif type(obj) is CACHED_FUNCTION:
            self._code(obj.__wrapped__, part)
        elif type(obj) is types.FunctionType:
            self._function(obj, part)
        elif callable(obj) and not reflect.is_a(obj, types.BuiltinFunctionType):
            self.hold(part, [(".func", obj)])

    def _function(self, function: types.FunctionType, part: Part) -> None:
        code = function.__code__
        if not origins.is_users(function):
            return
        for inner in bytecode.nested_codes(code):
            self.mentions.update(inner.co_names, filter(is_name, inner.co_consts))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__" and cell != types.CellType():
                self.hold(part, [(f" → {name}", cell.cell_contents)])
        defaults = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        self.hold(
            part, [(f" → {name}", value) for name, value in (*defaults, *(function.__kwdefaults__ or {}).items())]
        )
        weight: Weight = "data" if function.__globals__.get("__name__") in origins.MAIN_NAMES else "module"
        if not self.reads_globals:
            self.hold(part, [(" → its globals", object())] if bytecode.global_names(code) else [])
            return
        assigned = bytecode.assigned_names(code)
        for name in bytecode.global_names(code):
            value = function.__globals__.get(name, _Missing)
            if (
                name not in assigned
                and not name.startswith("__")
                and not (value is _Missing and hasattr(builtins, name))
            ):
                self.hold(part, [(f" → {name}", value)], weight)
        for name, attribute in sorted(bytecode.global_attributes(code)):
            module = function.__globals__.get(name)
            if reflect.is_a(module, types.ModuleType) and origins.is_users(module) and attribute not in assigned:
                self.hold(part, [(f" → {name}.{attribute}", vars(module).get(attribute, _Missing))], "module")


def _in_main(cls: type) -> bool:
    return reflect.class_module(cls) in origins.MAIN_NAMES


def _is_plain(value: Any, depth: int = 3) -> bool:
    if type(value) in (list, tuple, dict) and depth:
        return all(_is_plain(item, depth - 1) for item in (value.items() if type(value) is dict else value))
    return reflect.is_scalar(value)


def _stored(obj: object) -> dict[str, object]:
    return {name: value for name, value in (*reflect.instance_dict(obj).items(), *reflect.slots(obj)) if is_name(name)}


def _has_own_hook(cls: type) -> bool:
    hooks = (reflect.class_attribute(cls, name) for name in PICKLING_HOOKS)
    return any(type(hook) is types.FunctionType and origins.is_users(hook) for hook in hooks)


def _is_set_by(cls: type, name: str) -> bool:
    """Whether the class itself has this attribute, or gives it to its objects."""
    constructors = (reflect.class_dict(base).get("__init__") for base in reflect.mro(cls))
    is_given = any(type(it) is types.FunctionType and name in it.__code__.co_names for it in constructors)
    return is_given or any(name in reflect.class_dict(base) for base in reflect.mro(cls))


def _reduced(obj: object) -> list[object] | None:
    try:
        reduced = obj.__reduce_ex__(4)
    except Exception:
        return None
    return (
        [reduced] if isinstance(reduced, str) else [list(at) if isinstance(at, Iterator) else at for at in reduced[1:5]]
    )
