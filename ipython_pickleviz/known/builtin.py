"""Python's own small types that refuse to be pickled."""

from __future__ import annotations

from ipython_pickleviz.known.record import HANDLE, KnownType, StandIn


def _cannot_be_read(_pointer: object) -> object:
    raise ValueError("addresses differ between processes, and nothing says how much lies at one")


_VIEW = "Workers get a view of the entries as they are when it is sent."
VIEWS = tuple(
    KnownType((f"{prefix}_{view}",), stand_in=StandIn("list($)", f"{load}.{view}()", f"type({empty}.{view}())", _VIEW))
    for prefix, empty in (("dict", "{}"), ("odict", "<collections>.OrderedDict()"))
    for view, load in (("keys", "dict.fromkeys($)"), ("values", "dict(enumerate($))"), ("items", "dict($)"))
)
PROXY = KnownType(
    ("mappingproxy",),
    stand_in=StandIn("dict($)", "<types>.MappingProxyType($)", "<types>.MappingProxyType", faithful=True),
    plain=("dict(", ")", "a dict, which can be changed"),
)
MEMORY = KnownType(
    ("memoryview",),
    HANDLE,
    stand_in=StandIn(
        "($.tobytes(), $.format, $.shape)",
        "memoryview(bytearray($[0])).cast($[1], $[2])",
        "memoryview",
        "Workers get a copy of its bytes, which no longer follows the object that it was taken from.",
        faithful=True,
    ),
    plain=("bytes(", ")", "a copy of its bytes"),
)
C_ARRAY = KnownType(("_ctypes.Array",), "unknown", contents=bytes)
POINTER = KnownType(("_ctypes._Pointer", "ctypes.c_void_p", "ctypes.c_char_p"), contents=_cannot_be_read)
STRUCT = KnownType(("_struct.Struct", "Struct"), stand_in=StandIn("$.format", "<struct>.Struct($)", "<struct>.Struct"))
_TARGET = "The object that it refers to is sent too, and stays alive only if something else holds it."
REFERENCE = KnownType(
    ("weakref.ReferenceType",), stand_in=StandIn("$()", "<weakref>.ref($)", note=_TARGET, faithful=True)
)
_MATCHED = "The pattern is matched again at the same place, which may find less than a `fullmatch` did."
MATCH = KnownType(
    ("re.Match",),
    stand_in=StandIn("($.re, $.string, $.start(), $.endpos)", "$[0].match(*$[1:])", "<re>.Match", _MATCHED),
)
RANDOM = KnownType(("random.SystemRandom",), stand_in=StandIn(None, "<random>.SystemRandom()", "<random>.SystemRandom"))
