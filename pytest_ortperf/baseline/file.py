"""Reading a baseline, and laying one out so that it is easy to review."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from .. import json_file
from ..errors import OrtPerfError
from .schema import FORMAT, Entry, Key, ModelEntry

MOST_BYTES = 64 * 2**20
MOST_TWIN_BYTES = 16 * 2**20
_LINE = 110


class NewerFormat(OrtPerfError):
    """The file is sound, but a later release wrote it."""


@dataclass(frozen=True)
class Baseline:
    entries: Mapping[Key, Entry]
    exists: bool
    twins: Path | Mapping[str, bytes]  # their folder or, on another host, their contents

    @property
    def twin_names(self) -> set[str]:
        return {entry.twin for entry in self.entries.values() if isinstance(entry, ModelEntry) and entry.twin}

    def raw_twin(self, name: str) -> bytes | None:
        """None if it is missing; empty if it is not a plain file within the limit."""
        if not isinstance(self.twins, Path):
            return self.twins.get(name)
        path = self.twins / name
        if self.twins.is_symlink() or path.is_symlink():
            return b""
        try:
            return json_file.read_bytes(path, MOST_TWIN_BYTES) if path.exists() else None
        except OrtPerfError:
            return b""

    def twin(self, name: str) -> bytes | None:
        data = self.raw_twin(name)
        if data is not None and twin_name(data) != name:
            raise OrtPerfError(
                f"the twin {name} is damaged: it is a link, or its content does not match its name. Restore it from "
                "git, with '*.twin binary' in .gitattributes, or record it again with --ortperf-update."
            )
        return data


def twin_name(data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()[:16]}.twin"


def twins_folder(path: Path) -> Path:
    return path.with_name(f"{path.stem}.twins")


def read_baseline(path: Path) -> Baseline:
    if not path.exists():
        return Baseline({}, False, twins_folder(path))
    try:
        return Baseline(parse(json_file.read_bytes(path, MOST_BYTES), str(path)), True, twins_folder(path))
    except OrtPerfError as error:
        step = "" if isinstance(error, NewerFormat) else ". Mend it or restore it from git; it was left as it is."
        raise OrtPerfError(f"cannot use the baseline {error}{step}") from None


def parse(data: bytes, label: str) -> dict[Key, Entry]:
    top = json_file.loads(data, label)
    version = top.get("format") if isinstance(top, dict) else None
    if type(version) is int and version > FORMAT:
        raise NewerFormat(f"{label}: it has format {version}, and this version reads {FORMAT}. Upgrade pytest-ortperf.")
    if type(version) is not int or version < 1 or set(top) != {"format", "entries"} or type(top["entries"]) is not list:
        raise OrtPerfError(f'{label}: expected {{"format": {FORMAT}, "entries": [...]}} at the top')
    entries: dict[Key, Entry] = {}
    for index, item in enumerate(top["entries"]):
        test = item.get("test") if isinstance(item, dict) else None
        place = f"{label}, entry {index + 1}" + (f" ({test[:200]!r})" if isinstance(test, str) else "")
        try:
            entry: Entry = msgspec.convert(item, Entry)
        except msgspec.ValidationError as error:
            raise OrtPerfError(f"{place}: {str(error)[:300]}") from None
        if entries.setdefault(entry.key, entry) is not entry:
            raise OrtPerfError(f"{place}: a second entry for this test, name and provider")
    return entries


def dump(entries: Iterable[Entry]) -> bytes:
    """In the lowest format that holds them, so that earlier releases read the file for as long as they can."""
    listed = sorted(entries, key=lambda entry: entry.key)
    ordered = [msgspec.to_builtins(entry, order="deterministic") for entry in listed]
    version = max((entry.format for entry in listed), default=1)
    return f"{_lay_out({'format': version, 'entries': ordered}, '')}\n".encode()


def _lay_out(value: Any, indent: str) -> str:
    """Like json.dumps(indent=2), but a short record of plain values stays on one line."""
    flat = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict | list) or not value:
        return flat
    items = value.values() if isinstance(value, dict) else value
    if len(indent) + len(flat) < _LINE - 30 and not any(item and isinstance(item, dict | list) for item in items):
        return flat
    inner = indent + "  "
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + _lay_out(item, inner) for item in value) + f"\n{indent}]"
    lines = (f"{inner}{json.dumps(key, ensure_ascii=False)}: {_lay_out(item, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
