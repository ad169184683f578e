"""Draw libraries' objects as their users know them. Reading one runs no code of a subclass."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ipython_pickleviz.known import arrow
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.objects.links import KEY_LENGTH, Link, is_name, length
from ipython_pickleviz.report.facts import Step
from ipython_pickleviz.report.sizes import size_text

MAX_COLUMNS = 10_000


@dataclass(frozen=True)
class Look:
    detail: str = ""
    """Such as a shape and a dtype."""
    members: Sequence[Link] = ()
    """These stand before its attributes."""
    entries: tuple[Any, str] | None = None
    """A list whose items are drawn as its own, and the expression that takes their index."""
    hides: Callable[[Any, object], bool] = lambda _name, _value: False
    """Whether an attribute is the library's own business."""
    nbytes: int | None = None
    ordered: bool = False
    selection: Selection | None = None


class Selection(NamedTuple):
    """Some rows of a dataset, held in a way that takes all the others along."""

    rows: int
    whole: object
    nbytes: int | None = None
    """The size of the whole, where its library knows it."""


@dataclass(frozen=True, eq=False)
class Column:
    """Stands for a column, which a table holds as no object of its own."""

    dtype: str
    nbytes: int | None
    """The bytes that are pickled."""
    objects: Any = None
    """A NumPy array, where its values are Python objects."""
    mapped: int = 0
    """The bytes that stay in a file."""


PLAIN = Look()


def looker(cls: type) -> Callable[[Any], Look] | None:
    if cls is Column:
        return _column
    names = reflect.lineage(cls)
    # torchvision, albumentations, MONAI and many projects each have their own.
    if any(name.rpartition(".")[2] == "Compose" for name in names):
        return _compose
    return next((_LOOKS[name] for name in names if name in _LOOKS), None)


def look(obj: object) -> Look:
    if reflect.is_scalar(obj) or reflect.is_container(obj) or (read := looker(type(obj))) is None:
        return PLAIN
    try:
        return read(obj)
    except (AttributeError, KeyError, RuntimeError, TypeError):  # half built, or laid out otherwise in this version
        return PLAIN


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def _is_unset(value: object) -> bool:
    return value is None or value is False or length(value) == 0


def _tensor(tensor: Any) -> Look:
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        shape, dtype, device = (getattr(torch.Tensor, name).__get__(tensor) for name in ("shape", "dtype", "device"))
        nbytes = shape.numel() * torch.Tensor.element_size(tensor)
    return Look(f"{list(shape)} {str(dtype).removeprefix('torch.')} {device}", nbytes=nbytes)


def _array(array: Any) -> Look:
    ndarray = sys.modules["numpy"].ndarray
    plain = ndarray.view(array, ndarray)
    detail = f"{list(plain.shape)} {plain.dtype.name}"
    base = ndarray.base.__get__(array)
    is_a_part = type(base) is ndarray and base.nbytes != plain.nbytes
    if base is not None and (is_a_part or not plain.flags.forc):
        detail += " view"
    if plain.dtype.kind == "O":
        return Look(detail, entries=(plain.ravel().tolist(), "" if plain.ndim == 1 else ".flat"))
    return Look(detail, nbytes=plain.nbytes)


def _module(module: Any) -> Look:
    state, cls = reflect.instance_dict(module), type(module)
    indexed = reflect.class_attribute(cls, "__getitem__") in [
        vars(base)["__getitem__"] for base in (sys.modules["torch"].nn.Sequential, sys.modules["torch"].nn.ModuleList)
    ]
    stores = [store for store in ("_modules", "_parameters", "_buffers") if reflect.is_a(state[store], dict)]
    members = []
    for store in stores:
        for position, (name, value) in enumerate(list(dict.items(state[store]))):
            if value is None or type(name) is not str:
                continue
            if is_name(name) and reflect.class_attribute(cls, name) is None:
                suffix = f".{name}"
            else:
                suffix = f"[{name}]" if indexed and name == str(position) else f".{store}[{name!r}]"
            members.append(Link(Step("attribute", name, f".{reflect.text(name)}"), value, suffix))

    def hides(name: Any, value: object) -> bool:
        is_torchs = type(name) is str and name.startswith("_") and "_hook" in name
        return name in (*stores, "_non_persistent_buffers_set", "training") or (is_torchs and _is_unset(value))

    return Look(members=members, hides=hides, ordered=True)


def _listing(obj: Any, attribute: str, noun: str) -> Look:
    entries = reflect.instance_dict(obj)[attribute]
    if type(entries) not in (list, tuple):
        return PLAIN
    base = _module(obj) if "torch.nn.modules.module.Module" in reflect.lineage(type(obj)) else PLAIN
    return replace(
        base,
        detail=_counted(len(entries), noun),
        entries=(entries, f".{attribute}"),
        hides=lambda name, value: name == attribute or base.hides(name, value),
        ordered=True,
    )


def _compose(compose: Any) -> Look:
    return _listing(compose, "transforms", "transform")


def _concatenation(dataset: Any) -> Look:
    listing, sizes = _listing(dataset, "datasets", "dataset"), reflect.instance_dict(dataset)["cumulative_sizes"]
    if listing is PLAIN or type(sizes) is not list or not sizes or type(sizes[-1]) is not int:
        return listing
    detail = f"{_counted(sizes[-1], 'item')} in {listing.detail}"
    return replace(listing, detail=detail, hides=lambda name, _: name in ("datasets", "cumulative_sizes"))


def _subset(subset: Any) -> Look:
    indices = reflect.instance_dict(subset)["indices"]
    library = reflect.qualified(type(indices)) in ("range", "numpy.ndarray", "torch.Tensor")
    count = len(indices) if library else length(indices)
    if count is None:
        return Look(ordered=True)
    whole = reflect.instance_dict(subset)["dataset"]
    selection = None if count == length(whole) else Selection(count, whole)
    return Look(_counted(count, "item"), ordered=True, selection=selection)


def _column(column: Column) -> Look:
    entries = None if column.objects is None else (column.objects.tolist(), ".iloc")
    return Look(column.dtype + _mapped_detail(column.mapped), entries=entries, nbytes=column.nbytes)


def _column_link(name: object, position: int, column: Column, by_position: str, *, unique: bool) -> Link:
    short = (type(name) is str and len(name) <= KEY_LENGTH) or (type(name) is int and name.bit_length() < 64)
    label = f"[{name!r}]" if short and unique else f"[#{position}]"
    step = Step("item", name if isinstance(name, (str, int)) and short else None, label)
    return Link(step, column, label if short and unique else by_position.format(position))


def _mapped_detail(size: int) -> str:
    return f", {size_text(size)} memory-mapped" if size else ""


def _table_detail(rows: int, columns: int) -> str:
    return f"{_counted(rows, 'row')}, {_counted(columns, 'column')}"


def _frame(frame: Any) -> Look:
    manager, numpy = reflect.instance_dict(frame)["_mgr"], sys.modules["numpy"]
    names, index = manager.axes
    detail = _table_detail(len(index), len(names))
    if len(names) > MAX_COLUMNS:
        return Look(detail)
    labels = names.tolist()
    unique = all(map(reflect.is_scalar, labels)) and len(set(labels)) == len(labels)
    members = []
    for position, name in enumerate(labels):
        values = manager.iget_values(position)
        own = reflect.class_module(type(values)).startswith(("numpy", "pandas"))
        held = values if type(values) is numpy.ndarray else getattr(values, "_ndarray", None) if own else None
        objects = held if held is not None and held.dtype.kind == "O" else None
        nbytes = int(values.nbytes) if own and objects is None else None
        column = Column(reflect.text(str(values.dtype)) if own else "", nbytes, objects)
        members.append(_column_link(name, position, column, ".iloc[:, {}]", unique=unique))
    members.append(Link(Step("attribute", "index", ".index"), index, ".index"))

    def hides(name: Any, value: object) -> bool:
        return name in ("_mgr", "_flags", "_item_cache") or _is_unset(value)

    return Look(detail, members, hides=hides, ordered=True)


def _columns(table: Any, in_memory: list[Any], mapped: list[Any], through: str) -> list[Link]:
    """The columns of a table whose data lies in these other tables."""
    members = []
    for position, name in enumerate(table.column_names[:MAX_COLUMNS]):
        dtype = reflect.shorten(str(table.field(position).type), KEY_LENGTH)
        unique = table.schema.get_field_index(name) >= 0
        key = name if unique else position
        sent = sum(map(arrow.pickled_bytes, _pieces(in_memory, key)))
        column = Column(dtype, sent or None, mapped=sum(piece.nbytes for piece in _pieces(mapped, key)))
        members.append(_column_link(name, position, column, through + ".column({})", unique=unique))
    return members


def _pieces(tables: list[Any], key: str | int) -> list[Any]:
    return [table.column(key) for table in tables if isinstance(key, int) or table.schema.get_field_index(key) >= 0]


def _arrow(table: Any) -> Look:
    return Look(_table_detail(table.num_rows, table.num_columns), _columns(table, [table], [], ""), ordered=True)


def _dataset(dataset: Any) -> Look:
    state = reflect.instance_dict(dataset)
    table: Any
    chosen: Any
    table, chosen = (reflect.instance_dict(state[name]).get("table") for name in ("_data", "_indices"))
    if reflect.qualified(type(table)) != "pyarrow.lib.Table":
        return PLAIN
    in_memory, mapped = arrow.blocks_of(state["_data"])
    members = _columns(table, in_memory, mapped, ".data")
    rows = table.num_rows if chosen is None else chosen.num_rows
    sent = sum(link.target.nbytes or 0 for link in members)
    is_a_slice = sum(block.nbytes for block in in_memory) < sent * 0.95
    return Look(
        _table_detail(rows, table.num_columns) + _mapped_detail(sum(link.target.mapped for link in members)),
        members,
        hides=lambda name, value: name in ("_data", "_fingerprint") or _is_unset(value),
        ordered=True,
        selection=Selection(rows, state["_data"], sent) if rows < table.num_rows or is_a_slice else None,
    )


_LOOKS: dict[str, Callable[[Any], Look]] = {
    "torch.Tensor": _tensor,
    "numpy.ndarray": _array,
    "torch.nn.modules.module.Module": _module,
    "torch.utils.data.dataset.ConcatDataset": _concatenation,
    "torch.utils.data.dataset.Subset": _subset,
    "pandas.core.frame.DataFrame": _frame,
    "pandas.DataFrame": _frame,
    "pyarrow.lib.Table": _arrow,
    "datasets.arrow_dataset.Dataset": _dataset,
}
