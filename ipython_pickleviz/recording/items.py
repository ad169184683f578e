"""Take an item apart into fields, to digest them or to find the one that differs from the rest of its batch.

Nothing here runs the user's code, and a large value costs no more than a small one.
"""

from __future__ import annotations

import ctypes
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
_DENSELY_SAMPLED_NUMBERS = 1 << 18
"""For an array whose first sample is mostly one value. Two masks may differ in a few pixels."""
_MAX_COMPARED_ITEMS = 4096
_ABSENT = ("None", "missing")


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
    return {path: _digest_of_field(value) for path, value in islice(fields_of(item), _MAX_FIELDS)}


def _digest_of_field(value: Any) -> float | str | None:
    """A number stays one, so that a counter can be told from labels."""
    if is_array(value) or is_instance_of(value, "numpy", "generic"):
        module = reflect.class_module(type(value))
        is_plain = module == "numpy" or (module == "torch" and is_plain_tensor(value))
        if is_plain and value.ndim == 0:
            value = value.item()
    if type(value) in (int, float) and value == value:
        return value  # type: ignore[no-any-return]
    digest = digest_of(value)
    return None if digest is None else hex(digest)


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
        return _sample_array(sys.modules["numpy"].asarray(value), depth)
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


def _step(count: int, wanted: int) -> int:
    """An odd step does not stay in one column of an image."""
    return count // wanted | 1


def _is_mostly_one_value(numbers: list[object]) -> bool:
    return bool(numbers) and 2 * max(Counter(numbers).values()) >= len(numbers)


def _sample_array(array: Any, depth: int) -> str | None:
    picked = array.flat[:: _step(array.size, _SAMPLED_NUMBERS)]
    if array.dtype.hasobject:
        return _sample(picked.tolist(), depth)
    if array.dtype.kind in "biuf" and picked.size < array.size and _is_mostly_one_value(picked.tolist()):
        step = _step(array.size, _DENSELY_SAMPLED_NUMBERS)
        picked = array if step == 1 else array.flat[::step]
    return f"{array.shape} {zlib.crc32(picked.tobytes())}"


def is_plain_tensor(tensor: Any) -> bool:
    """Whether its numbers lie in this process's memory, and no code of a subclass stands between."""
    torch = sys.modules["torch"]
    dispatch = reflect.class_attribute(type(tensor), "__torch_dispatch__")
    if dispatch is not reflect.class_attribute(torch.Tensor, "__torch_dispatch__"):
        return False
    with torch._C.DisableTorchFunction():
        is_dense = tensor.layout is torch.strided and not tensor.is_nested and not tensor.is_quantized
        return bool(tensor.is_cpu and is_dense and (tensor.data_ptr() or not tensor.numel()))


def _sample_tensor(tensor: Any) -> str | None:
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        if not is_plain_tensor(tensor):
            return None
        picked = _spread_over(tensor.detach(), _SAMPLED_NUMBERS)
        if picked.numel() < tensor.numel() and _is_mostly_one_value(picked.tolist()):
            picked = _spread_over(tensor.detach(), _DENSELY_SAMPLED_NUMBERS)
        # Its `numpy()` would leave a mark: a tensor cannot be resized afterwards.
        data = (ctypes.c_char * (picked.numel() * picked.element_size())).from_address(picked.data_ptr())
        return f"{tuple(tensor.shape)} {zlib.crc32(data)}"


def _spread_over(tensor: Any, wanted: int) -> Any:
    """About so many of its numbers, as a contiguous tensor. One that is not contiguous is not copied whole."""
    torch, step = sys.modules["torch"], _step(tensor.numel(), wanted)
    if step == 1 or tensor.is_contiguous():
        return tensor.reshape(-1)[::step].contiguous()
    positions = torch.arange(0, tensor.numel(), step, device="cpu")
    coordinates = []
    for size in reversed(tensor.shape):
        coordinates.append(positions % size)
        positions = positions // size
    return tensor[tuple(reversed(coordinates))].contiguous()


def bytes_of(item: object) -> int:
    """What the item's tensors and arrays hold."""
    total = 0
    for _, value in islice(fields_of(item), _MAX_FIELDS):
        if is_instance_of(value, "numpy", "ndarray"):
            total += sys.modules["numpy"].asarray(value).nbytes
        elif is_instance_of(value, "torch", "Tensor") and is_plain_tensor(value):
            with sys.modules["torch"]._C.DisableTorchFunction():
                total += value.numel() * value.element_size()
    return total


def is_array(value: object) -> bool:
    return is_instance_of(value, "torch", "Tensor") or is_instance_of(value, "numpy", "ndarray")


def odd_item(batch: Sequence[object], *, may_pad: bool) -> OddItem | None:
    """The first item that differs from most others, in the field in which most of them agree.

    A ``collate_fn`` of the user's may pad, so there a shape counts only if all items but one share it.
    """
    batch = batch[:_MAX_COMPARED_ITEMS]
    if odd := _odd_among([_form_of_item(item) for item in batch], ""):
        return odd
    items = [dict(islice(fields_of(item), _MAX_FIELDS)) for item in batch]
    paths = list(dict.fromkeys(path for item in items for path in item))
    for describe in (_kind_of, _form_of, _dtype_of):
        found = []
        for path in paths:
            if len({describe(item[path]) if path in item else "missing" for item in items}) > 1:
                in_words = _dtype_of if describe is _dtype_of else _form_of
                found.append(_odd_among([in_words(item[path]) if path in item else "missing" for item in items], path))
        best = max(filter(None, found), key=lambda odd: odd.others, default=None)
        if best is not None and (describe is _kind_of or not may_pad or best.others == len(items) - 1 > 1):
            return best
    return None


def _odd_among(forms: list[str], field: str) -> OddItem | None:
    counts = Counter(forms)
    if len(counts) < 2:
        return None
    usual = max(counts, key=lambda form: (form not in _ABSENT, counts[form]))
    absent = (position for position, form in enumerate(forms) if form in _ABSENT and form != usual)
    position = next(absent, next(position for position, form in enumerate(forms) if form != usual))
    stands_out = forms[position] in _ABSENT or 2 * counts[usual] > len(forms)
    return OddItem(position, field, forms[position], usual, counts[usual], len(forms), forms.index(usual), stands_out)


def _kind_of(value: object) -> str:
    if is_array(value):
        return "an array"
    return "a container" if links.length(value) is not None else _form_of(value)


def _form_of_item(item: object) -> str:
    """Only its type, since the fields are compared one by one."""
    return "None" if item is None else f"of type {reflect.class_qualname(type(item))}"


def _form_of(value: Any) -> str:
    if is_array(value) and not getattr(value, "is_nested", False):
        return str(tuple(value.shape))
    if (length := links.length(value)) is not None:
        return f"a {reflect.class_qualname(type(value))} of {length}"
    is_number = type(value) in (int, float, bool) or is_instance_of(value, "numpy", "number")
    return "a number" if is_number else _form_of_item(value)


def _dtype_of(value: Any) -> str:
    return str(value.dtype) if is_array(value) else ""
