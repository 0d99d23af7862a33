"""Builds dataclasses from the JSON of a stored file, and checks each field's type."""

from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from .._core.errors import listing

Record = TypeVar("Record")


def read_record(kind: type[Record], stored: Any) -> tuple[Record, list[str]]:
    """Return the dataclass, and a note if fields were left out because a later release added them.

    Raises TypeError if a field is missing or has another type.
    """
    unknown: list[str] = []
    record = _convert(stored, kind, "content", unknown)
    names = listing(dict.fromkeys(unknown))
    note = f"A newer Workbench wrote this file, and {names} could not be read. Upgrade Workbench to see all of it."
    return record, [note] if unknown else []


def _convert(value: Any, kind: Any, field: str, unknown: list[str]) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType and isinstance(value, dict):  # a record or None
        kind = parts[0]
    if is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        types = _field_types(kind)
        unknown += [name for name in value if name not in types]
        return kind(**{name: _convert(value[name], types[name], name, unknown) for name in types if name in value})
    if origin in (Mapping, dict) and isinstance(value, dict):
        return {key: _convert(item, parts[1], field, unknown) for key, item in value.items()}
    if origin in (Sequence, tuple) and isinstance(value, list):
        kinds = parts if origin is tuple and ... not in parts else parts[:1] * len(value)
        return tuple(_convert(item, part, field, unknown) for item, part in zip(value, kinds, strict=True))
    if not _is_scalar_of(value, kind):
        raise TypeError(f"its field {field!r} has another type")
    return value


def _is_scalar_of(value: Any, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if get_origin(kind) in (Union, UnionType):
        return any(_is_scalar_of(value, part) for part in get_args(kind))
    return kind in (bool, int, float, str, NoneType) and isinstance(value, int | float if kind is float else kind)


_field_types = cache(get_type_hints)
