"""Take an item apart into fields, to digest them or to find the one that differs from the rest of its batch.

Nothing here runs the user's code, and a large value costs no more than a small one.
"""

from __future__ import annotations

import enum
import pathlib
import sys
import types
import zlib
from collections import Counter, UserDict, deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from ipython_pickleviz.objects import links, origins, reflect
from ipython_pickleviz.recording.record import Digests
from ipython_pickleviz.report.observations import OddItem

_MAX_FIELDS, _MAX_DEPTH, _SHORT_LIST = 32, 3, 8
_SAMPLED_NUMBERS, _SAMPLED_ENTRIES, _SAMPLED_CHARACTERS = 128, 16, 4096
_MAX_COMPARED_ITEMS = 4096


def is_instance_of(obj: object, module: str, name: str) -> bool:
    """For a class of a library that may not have been imported."""
    cls = getattr(sys.modules.get(module), name, None)
    return cls is not None and reflect.is_a(obj, cls)


def fields_of(item: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each field, with the expression that follows the item to give it."""
    if reflect.is_a(item, UserDict):  # A tokenizer's output is one.
        item = reflect.instance_dict(item).get("data")
    if reflect.is_scalar(item):
        yield path, item
        return
    length = links.length(item)
    has_fields = reflect.is_a(item, dict, tuple) or (type(item) is list and _is_record(item, depth))
    if depth < _MAX_DEPTH and length and length <= _MAX_FIELDS and has_fields:
        parts = [links.by_position(item, link) for link in links.items(item, links.leading(_MAX_FIELDS))]
    elif depth < _MAX_DEPTH and _has_plain_attributes(item):
        parts = [link for link in links.links(item, links.leading(0)) if link.step.kind == "attribute"]
    else:
        yield path, item
        return
    for link in parts:
        yield from fields_of(link.target, path + link.step.label, depth + 1)


def _has_plain_attributes(item: object) -> bool:
    """Whether its attributes are all that it holds, which is not so for many of a library's objects."""
    cls = type(item)
    if cls is types.SimpleNamespace or "__dataclass_fields__" in reflect.class_dict(cls):
        return True
    modules = (reflect.class_module(base) for base in reflect.mro(cls)[:-1])
    return cls is not object and all(origins.module_origin(module) in origins.USER_ORIGINS for module in modules)


def _is_record(values: list[object], depth: int) -> bool:
    """Tell ``[image, label]`` from a list of token ids."""
    return len(values) <= _SHORT_LIST and (depth == 0 or not all(map(reflect.is_scalar, values)))


def digests_of(item: object) -> Digests:
    return {path: digest_of(value) for path, value in islice(fields_of(item), _MAX_FIELDS)}


def digest_of(value: object) -> int | None:
    """Equal in every process for equal values. ``None`` for an object that cannot be read."""
    sample = _sample(value, _MAX_DEPTH)
    return None if sample is None else zlib.crc32(sample.encode("utf-8", "replace"))


def _sample(value: Any, depth: int) -> str | None:
    if type(value) in (str, bytes, bytearray):
        return f"{len(value)} {value[:: len(value) // _SAMPLED_CHARACTERS + 1]!r}"
    if reflect.is_scalar(value):
        return hex(value) if type(value) is int else repr(value)
    if is_instance_of(value, "torch", "Tensor"):
        return _sample_tensor(value)
    if is_instance_of(value, "numpy", "ndarray") or is_instance_of(value, "numpy", "generic"):
        array = sys.modules["numpy"].asarray(value)
        picked = array.flat[:: array.size // _SAMPLED_NUMBERS + 1]
        return _sample(picked.tolist(), depth) if array.dtype.hasobject else f"{array.shape} {picked.tobytes().hex()}"
    if reflect.is_a(value, enum.Enum):
        return str(reflect.instance_dict(value).get("_name_"))
    if type(value) in (range, pathlib.PosixPath, pathlib.WindowsPath):
        return str(value)
    if (length := links.length(value)) is None or not depth:
        return None
    parts = [_sample(entry, depth - 1) for entry in _some_entries(value, length)]
    if None in parts:
        return None
    texts = list(map(str, parts))
    return f"{length} {sorted(texts) if reflect.is_a(value, set, frozenset) else texts}"


def _some_entries(container: Any, length: int) -> list[object]:
    """Few, since a forked worker copies each page of memory in which it touches an object."""
    for base in (list, tuple):
        if reflect.is_a(container, base):
            return list(base.__getitem__(container, slice(None, None, length // _SAMPLED_ENTRIES + 1)))
    if reflect.is_a(container, dict):
        return list(islice(dict.items(container), _SAMPLED_ENTRIES))
    if reflect.is_a(container, deque):
        return list(islice(deque.__iter__(container), _SAMPLED_ENTRIES))
    return [link.target for link in links.items(container, links.leading(length))] if length <= _SAMPLED_ENTRIES else []


def _sample_tensor(tensor: Any) -> str | None:
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        if not tensor.is_cpu or tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
            return None
        plain, count = tensor.detach(), tensor.numel()
        if count > _SAMPLED_NUMBERS:
            step = count // _SAMPLED_NUMBERS | 1  # An odd step does not stay in one column of an image.
            if plain.is_contiguous():
                plain = plain.view(-1)[::step]
            else:
                plain = plain[torch.unravel_index(torch.arange(0, count, step, device="cpu"), plain.shape)]
        return f"{tuple(tensor.shape)} {hash(tuple(_flat_numbers(plain)))}"


def _flat_numbers(tensor: Any) -> Iterator[object]:
    """The hash of a number is the same in every process, but that of NaN is not."""
    return (number if number == number else 0 for number in tensor.reshape(-1).tolist())


def bytes_of(item: object) -> int:
    """What the item's tensors and arrays hold."""
    arrays = (value for _, value in islice(fields_of(item), _MAX_FIELDS) if _is_array(value))
    return sum(getattr(array, "nbytes", 0) for array in arrays if not getattr(array, "is_sparse", False))


def _is_array(value: object) -> bool:
    return is_instance_of(value, "torch", "Tensor") or is_instance_of(value, "numpy", "ndarray")


def odd_item(batch: Sequence[object], *, needs_majority: bool) -> OddItem | None:
    """Of all fields in which the items differ, the one in which most of them agree, and the first item that does not.

    A ``collate_fn`` of the user's may pad, so there a field in which most items differ says nothing.
    """
    items = [dict(islice(fields_of(item), _MAX_FIELDS)) for item in islice(batch, _MAX_COMPARED_ITEMS)]
    if odd := _odd_among([_form_of_item(item) for item in islice(batch, len(items))], ""):
        return odd
    paths = list(dict.fromkeys(path for item in items for path in item))
    for describe in (_form_of, _dtype_of):
        forms = {path: [describe(item[path]) if path in item else "missing" for item in items] for path in paths}
        found = [odd for path in paths if (odd := _odd_among(forms[path], path))]
        best = max(found, key=lambda odd: odd.others, default=None)
        if best is not None and (not needs_majority or 2 * best.others >= len(items)):
            return best
    return None


def _odd_among(forms: list[str], field: str) -> OddItem | None:
    counts = Counter(forms)
    if len(counts) < 2:
        return None
    [(usual, others)] = counts.most_common(1)
    position = next(position for position, form in enumerate(forms) if form != usual)
    return OddItem(position, field, forms[position], usual, others, len(forms))


def _form_of_item(item: object) -> str:
    """Only its type, since the fields are compared one by one."""
    return "None" if item is None else f"of type {reflect.class_qualname(type(item))}"


def _form_of(value: Any) -> str:
    if _is_array(value) and not getattr(value, "is_nested", False):
        return str(tuple(value.shape))
    if (length := links.length(value)) is not None:
        return f"a {reflect.class_qualname(type(value))} of {length}"
    return "a number" if type(value) in (int, float, bool) else _form_of_item(value)


def _dtype_of(value: Any) -> str:
    return str(value.dtype) if _is_array(value) else ""
