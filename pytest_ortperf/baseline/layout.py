"""Laying a baseline out as JSON that is easy to review in a diff."""

import json
from collections.abc import Iterable
from typing import Any

import msgspec

from .schema import FORMAT, Entry

# A reviewer wants to see what an entry is, and what was accepted.
_FIRST_FIELDS = (
    "kind",
    "test",
    "name",
    "provider",
    "renamed_from",
    "accepted",
    "intervals",
    "not_compared",
    "trend",
)
# These take one line however long they are, so that they add little to a diff.
_ONE_LINE_FIELDS = ("accepted", "intervals", "trend", "operators", "twin_known", "contents")
_SHORT_LINE = 80  # This is without the key that comes before the value.


class _OneLine(dict[str, Any]):
    """A record that is never broken into lines."""


def baseline_text(entries: Iterable[Entry]) -> str:
    ordered = sorted(entries, key=lambda entry: entry.key)
    whole = {"format": FORMAT, "entries": [_fields_for_review(entry) for entry in ordered]}
    return _lay_out(whole, indent="") + "\n"


def _fields_for_review(entry: Entry) -> dict[str, Any]:
    unordered: dict[str, Any] = msgspec.to_builtins(entry, order="deterministic")
    fields = {name: unordered[name] for name in _FIRST_FIELDS if name in unordered} | unordered
    for name in _ONE_LINE_FIELDS:
        if name in fields:
            fields[name] = _OneLine(fields[name])
    for name in fields.keys() & {"machines", "models"}:
        fields[name] = {key: _OneLine(record) for key, record in fields[name].items()}
    return fields


def _lay_out(value: Any, indent: str) -> str:
    """Like json.dumps(indent=2), but a short list or record of plain values stays on one line."""
    one_line = _json(value)
    if not _has_items(value) or isinstance(value, _OneLine):
        return one_line
    items = value.values() if isinstance(value, dict) else value
    is_short = len(indent) + len(one_line) < _SHORT_LINE
    if is_short and not any(_has_items(item) for item in items):
        return one_line

    inner = indent + "  "
    if isinstance(value, list):
        lines = [inner + _lay_out(item, inner) for item in value]
        return "[\n" + ",\n".join(lines) + f"\n{indent}]"
    lines = [f"{inner}{_json(key)}: {_lay_out(item, inner)}" for key, item in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def _has_items(value: Any) -> bool:
    return isinstance(value, dict | list) and bool(value)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
