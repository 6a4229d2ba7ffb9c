"""Reading a baseline, and laying one out so that it is easy to review."""

import contextlib
import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from .. import json_file
from ..errors import OrtPerfError
from ..host.git import GitError, Repository, git
from . import conflicts
from .schema import FORMAT, Entry, Key, ModelEntry

MOST_BYTES = 64 * 2**20
MOST_TWIN_BYTES = 16 * 2**20
_MOST_VALUES = 3_000_000
_LINE = 110
_FIRST = ("kind", "test", "name", "provider", "renamed_from", "accepted", "intervals", "not_compared", "trend")


class NewerFormat(OrtPerfError):
    """The file is sound, but a later release wrote it."""


@dataclass(frozen=True)
class Baseline:
    entries: Mapping[Key, Entry]
    exists: bool
    twins: Path | Mapping[str, bytes]  # their folder or, on another host, their contents
    contested: Mapping[Key, Entry] = field(default_factory=dict)  # after a conflict: the other side's version
    conflicted: bool = False

    @property
    def twin_names(self) -> set[str]:
        return {entry.twin for entry in self.entries.values() if isinstance(entry, ModelEntry) and entry.twin}

    def raw_twin(self, name: str) -> bytes | None:
        """None if it is missing; empty if it is not a plain file; cut off just beyond the limit."""
        if not isinstance(self.twins, Path):
            return self.twins.get(name)
        path = self.twins / name
        if self.twins.is_symlink() or path.is_symlink():
            return b""
        with contextlib.suppress(OSError):
            if path.is_file():
                with path.open("rb") as stream:
                    return stream.read(MOST_TWIN_BYTES + 1)
        return b"" if path.exists() else None

    def twin_from_git(self, name: str) -> bytes | None:
        """One branch may delete a twin that another has begun to use. Its name vouches for its content."""
        if isinstance(self.twins, Path):
            home, path = self.twins.parent, f"./{self.twins.name}/{name}"
            with contextlib.suppress(GitError):
                log = ("--literal-pathspecs", "log", "--all", "--full-history", "--no-renames", "--diff-filter=A", "-1")
                if commit := git(home, *log, "--format=%H", "--", path).decode().strip():
                    data = Repository(home).read(f"{commit}:{path}", MOST_TWIN_BYTES)
                    return data if twin_name(data) == name else None
        return None

    def twin(self, name: str) -> bytes | None:
        if (data := self.raw_twin(name)) is None:
            return self.twin_from_git(name)
        if len(data) > MOST_TWIN_BYTES:
            raise OrtPerfError(
                f"the twin {name} is larger than the limit of {MOST_TWIN_BYTES // 2**20} MB, which no update writes. "
                "Restore it from git, or record it again with --ortperf-update."
            )
        if twin_name(data) != name:
            raise OrtPerfError(
                f"the twin {name} is damaged: it is a link, or its content does not match its name. Restore it from "
                "git, with '*.twin binary' in .gitattributes, or record it again with --ortperf-update."
            )
        return data


def twin_name(data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()[:16]}.twin"


def twins_folder(path: Path) -> Path:
    return path.with_name(f"{path.stem}.twins")


def read_baseline(path: Path, mend: bool = False) -> Baseline:
    """With `mend`, a file with conflict markers gives the entries of both sides."""
    if not path.exists():
        return Baseline({}, False, twins_folder(path))
    try:
        data = json_file.read_bytes(path, MOST_BYTES)
        try:
            return Baseline(parse(data, str(path)), True, twins_folder(path))
        except json_file.MergeConflict:
            if not mend:
                raise
        sides = (parse(side, str(path)) if side else {} for side in conflicts.sides(path, data, MOST_BYTES))
        entries, contested = conflicts.union(*sides)
        return Baseline(entries, True, twins_folder(path), contested, conflicted=True)
    except OrtPerfError as error:
        if isinstance(error, json_file.MergeConflict) and not mend:
            raise OrtPerfError(f"cannot use the baseline {error}. To mend it, run: pytest --ortperf-update") from None
        step = "" if isinstance(error, NewerFormat) else ". Mend it or restore it from git; it was left as it is."
        raise OrtPerfError(f"cannot use the baseline {error}{step}") from None


def require_few_values(data: bytes, label: str) -> None:
    """Parsed, three bytes of "[]," take twenty times their size."""
    if sum(map(data.count, b",[{")) > _MOST_VALUES:
        raise OrtPerfError(f"{label}: it has over {_MOST_VALUES:,} values, which is the limit")


def parse(data: bytes, label: str) -> dict[Key, Entry]:
    require_few_values(data, label)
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
    ordered = [_for_review(entry) for entry in sorted(entries, key=lambda entry: entry.key)]
    return f"{_lay_out({'format': FORMAT, 'entries': ordered}, '')}\n".encode()


class _OneLine(dict[str, Any]):
    pass


def _for_review(entry: Entry) -> dict[str, Any]:
    """What was accepted comes first, and what only a machine reads takes as few lines as it can."""
    fields: dict[str, Any] = msgspec.to_builtins(entry, order="deterministic")
    fields = {name: fields[name] for name in _FIRST if name in fields} | fields
    brief = ("accepted", "intervals", "trend", "operators", "twin_known", "contents")
    fields |= {name: _OneLine(fields[name]) for name in brief if name in fields}
    if "machines" in fields:
        fields["machines"] = {name: _OneLine(figures) for name, figures in fields["machines"].items()}
    return fields


def _lay_out(value: Any, indent: str) -> str:
    """Like json.dumps(indent=2), but a short record of plain values stays on one line."""
    flat = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict | list) or not value or isinstance(value, _OneLine):
        return flat
    items = value.values() if isinstance(value, dict) else value
    if len(indent) + len(flat) < _LINE - 30 and not any(item and isinstance(item, dict | list) for item in items):
        return flat
    inner = indent + "  "
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + _lay_out(item, inner) for item in value) + f"\n{indent}]"
    lines = (f"{inner}{json.dumps(key, ensure_ascii=False)}: {_lay_out(item, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
