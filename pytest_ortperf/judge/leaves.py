"""Taking two answers apart, side by side, into pairs of arrays of one shape.

An answer is an array, a number, text, bytes or None, or lists, tuples and dicts of those. An array comes from a
worker, so it holds numbers of a type that numpy knows, or text as objects.
"""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_NUMBERS = (int, float, np.number, np.bool_)
_FLOATS = (float, np.floating)
_TEXT = (str, bytes)


class Leaf(NamedTuple):
    path: str  # This leads from the output to here, as in "'y'['boxes'][0]".
    old: Any
    new: Any
    columns: Sequence[Any] = ()  # The last axis has these keys, if it was made from dicts.


# Where two answers cannot be held against each other value by value, a sentence says why.
Mismatch = str
Leaves = Iterator[Leaf | Mismatch]


def shape_text(shape: Any) -> str:
    return "x".join(map(str, shape)) or "a scalar"


def leaves(old: Any, new: Any, path: str) -> Leaves:
    if old is None and new is None:
        return
    if new is None:
        yield f"{path} is missing"
    elif isinstance(old, Mapping) and isinstance(new, Mapping):
        yield from _of_dicts(old, new, path)
    elif isinstance(old, list | tuple) and isinstance(new, list | tuple):
        yield from _of_lists(old, new, path)
    else:
        yield _of_values(old, new, path)


def _of_dicts(old: Mapping[Any, Any], new: Mapping[Any, Any], path: str) -> Leaves:
    if _are_scores(old) and _are_scores(new) and old.keys() == new.keys():
        yield Leaf(path, np.array(list(old.values())), np.array([new[key] for key in old]), list(old))
        return
    for key in old:
        if key in new:
            yield from leaves(old[key], new[key], f"{path}[{key!r}]")
        else:
            yield f"{path}[{key!r}] is missing"
    for key in new:
        if key not in old:
            yield f"{path}[{key!r}] is new"


def _of_lists(old: Sequence[Any], new: Sequence[Any], path: str) -> Leaves:
    old_array, new_array = _as_array(old), _as_array(new)
    if old_array is not None and new_array is not None:
        yield _of_values(old_array, new_array, path)
    elif len(old) != len(new):
        yield f"{path} has a length of {len(new)}, and had {len(old)}"
    elif len(old) > 1 and (fields := _shared_fields([*old, *new])):
        yield from _of_records(old, new, fields, path)
    else:
        for index, (old_item, new_item) in enumerate(zip(old, new)):
            yield from leaves(old_item, new_item, f"{path}[{index}]")


def _of_records(old: Sequence[Any], new: Sequence[Any], fields: list[Any], path: str) -> Leaves:
    """A list of records is a table, and is compared column by column."""
    if all(_are_scores(record) for record in [*old, *new]):
        tables = [np.array([[record[key] for key in fields] for record in side]) for side in (old, new)]
        yield Leaf(path, tables[0], tables[1], fields)
        return
    for key in fields:
        yield from leaves([record[key] for record in old], [record[key] for record in new], f"{path}[*][{key!r}]")


def _of_values(old: Any, new: Any, path: str) -> Leaf | Mismatch:
    old_array, new_array = _as_array(old), _as_array(new)
    if old_array is None or new_array is None:
        return f"{path} is {_kind(new)}, and was {_kind(old)}"
    if old_array.shape != new_array.shape:
        return f"{path} has the shape {shape_text(new_array.shape)}, and had {shape_text(old_array.shape)}"
    return Leaf(path, old_array, new_array)


def _as_array(value: Any) -> Any:
    """None unless it is one value, or a regular grid of numbers or of text."""
    if isinstance(value, np.ndarray):
        return value
    items = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(item, _NUMBERS) for item in items):
        return np.array(value)
    if all(isinstance(item, _TEXT) for item in items):
        return np.array(value, object)  # An array of fixed width would pad every item to the longest.
    if not all(isinstance(item, list | tuple) for item in items):
        return None
    rows = [_as_array(item) for item in value]
    if any(row is None for row in rows) or len({(row.shape, row.dtype.kind) for row in rows}) > 1:
        return None
    return np.stack(rows)


def _are_scores(value: Any) -> bool:
    """A classifier's ZipMap gives each row of scores as a dict by class."""
    return isinstance(value, Mapping) and len(value) > 1 and all(isinstance(item, _FLOATS) for item in value.values())


def _shared_fields(records: Sequence[Any]) -> list[Any]:
    """The keys or positions that all these records have, or none. A worker sends a tuple as a list."""
    first = records[0]
    if isinstance(first, Mapping) and all(isinstance(r, Mapping) and r.keys() == first.keys() for r in records):
        return list(first)
    if all(isinstance(record, list | tuple) and len(record) == len(first) for record in records):
        return list(range(len(first)))
    return []


def _kind(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {shape_text(value.shape)}"
    if isinstance(value, list | tuple | Mapping):
        return f"a {type(value).__name__} of {len(value)}"
    return reprlib.repr(value)
