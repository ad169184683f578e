"""Turn the frozen dataclasses of a report into JSON values and back."""

from __future__ import annotations

import dataclasses
import types
import typing
from functools import cache
from typing import Any, Literal, TypeVar, Union

from ipython_pickleviz.report.model import SCHEMA, ReportData

T = TypeVar("T")
_hints = cache(typing.get_type_hints)


class ReportFormatError(ValueError):
    """The JSON is not a report that this release can read."""


def to_json(value: Any) -> Any:
    """Return ``value`` as dicts, lists and scalars."""
    if dataclasses.is_dataclass(value):
        return {field.name: to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, tuple):
        return [to_json(item) for item in value]
    return value


def from_json(kind: type[T], value: object) -> T:
    """Build the dataclass ``kind``. Unknown fields are ignored, and missing ones take their defaults."""
    return typing.cast("T", _read(kind, value, kind.__name__))


def read_report(value: object) -> ReportData:
    """Read a saved report."""
    schema = value.get("schema") if isinstance(value, dict) else None
    if type(schema) is not int or schema < 1:
        raise ReportFormatError("this is not a picklecheck report: it has no schema number")
    if schema > SCHEMA:
        raise ReportFormatError(f"the report has schema {schema}; upgrade ipython-pickleviz to read it")
    return from_json(ReportData, value)


def _read(kind: Any, value: object, where: str) -> object:
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if origin in (Union, types.UnionType):
        return None if value is None else _read(options[0], value, where)
    if origin is tuple and isinstance(value, list):
        return tuple(_read(options[0], item, f"{where}[{index}]") for index, item in enumerate(value))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        hints = _hints(kind)
        fields = {name: _read(hints[name], item, f"{where}.{name}") for name, item in value.items() if name in hints}
        try:
            return kind(**fields)
        except TypeError as error:
            raise ReportFormatError(f"{where}: {error}") from None
    if kind is float and type(value) is int:  # JavaScript saves 0.0 as 0
        return float(value)
    if (origin is Literal and value in options) or type(value) is kind:
        return value
    raise ReportFormatError(f"{where}: unexpected {type(value).__name__}")
