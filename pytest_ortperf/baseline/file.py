"""Reading a baseline and its twins. Both may come from a stranger, so all is checked and has a limit."""

import contextlib
import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from .. import json_file
from ..errors import OrtPerfError
from ..host.git import GitError, Repository, git
from ..units import MB
from . import conflicts
from .layout import baseline_text
from .schema import FORMAT, CodeEntry, Entry, Key, ModelEntry

MOST_BYTES = 64 * MB
MOST_TWIN_BYTES = 16 * MB
_MOST_VALUES = 3_000_000


class NewerFormat(OrtPerfError):
    """The file is sound, but a later release wrote it."""


@dataclass(frozen=True)
class Baseline:
    entries: Mapping[Key, Entry]
    exists: bool
    twins: Path | Mapping[str, bytes]  # This is their folder. A worker on another host gets their contents instead.
    # After a merge conflict, this has the other side's version of each entry that both sides changed.
    contested: Mapping[Key, Entry] = field(default_factory=dict)
    conflicted: bool = False

    @property
    def twin_names(self) -> set[str]:
        models = [entry for entry in self.entries.values() if isinstance(entry, ModelEntry)]
        for entry in self.entries.values():
            if isinstance(entry, CodeEntry):
                models += entry.models.values()
        return {model.twin for model in models if model.twin}

    def twin(self, name: str) -> bytes | None:
        """Return the twin, or None if neither its folder nor git has it. A damaged one is an error."""
        data = self.raw_twin(name)
        if data is None:
            return self.twin_from_git(name)
        if len(data) > MOST_TWIN_BYTES:
            raise OrtPerfError(
                f"the twin {name} is larger than the limit of {MOST_TWIN_BYTES // MB} MB, which no update writes. "
                "Restore it from git, or record it again with --ortperf-update."
            )
        if twin_name(data) != name:
            raise OrtPerfError(
                f"the twin {name} is damaged: it is a link, or its content does not match its name. Restore it from "
                "git, with '*.twin binary' in .gitattributes, or record it again with --ortperf-update."
            )
        return data

    def raw_twin(self, name: str) -> bytes | None:
        """Return the file's bytes unchecked, or None if it is missing.

        What is not a plain file reads as empty, and a file that is too large is cut off just beyond the limit.
        """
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
        """Look for the twin on every branch, since one branch may delete a twin that another has begun to use."""
        if not isinstance(self.twins, Path):
            return None
        folder = self.twins.parent
        path = f"./{self.twins.name}/{name}"
        last_to_add = ["log", "--all", "--full-history", "--no-renames", "--diff-filter=A", "-1", "--format=%H"]
        try:
            commit = git(folder, "--literal-pathspecs", *last_to_add, "--", path).decode().strip()
            if not commit:
                return None
            data = Repository(folder).read(f"{commit}:{path}", MOST_TWIN_BYTES)
        except GitError:
            return None
        return data if twin_name(data) == name else None


def twin_name(data: bytes) -> str:
    """A twin is named by its content, so its name vouches for it."""
    return f"{hashlib.sha256(data).hexdigest()[:16]}.twin"


def twins_folder(path: Path) -> Path:
    return path.with_name(f"{path.stem}.twins")


def read_baseline(path: Path, mend: bool = False) -> Baseline:
    """With `mend`, a file that has conflict markers gives the entries of both sides."""
    if not path.exists():
        return Baseline(entries={}, exists=False, twins=twins_folder(path))
    try:
        return _read(path, mend)
    except NewerFormat as error:
        raise OrtPerfError(f"cannot use the baseline {error}") from None
    except OrtPerfError as error:
        if isinstance(error, json_file.MergeConflict) and not mend:
            remedy = "To mend it, run: pytest --ortperf-update"
        else:
            remedy = "Mend it or restore it from git; it was left as it is."
        raise OrtPerfError(f"cannot use the baseline {error}. {remedy}") from None


def _read(path: Path, mend: bool) -> Baseline:
    data = json_file.read_bytes(path, MOST_BYTES)
    try:
        return Baseline(entries=parse(data, str(path)), exists=True, twins=twins_folder(path))
    except json_file.MergeConflict:
        if not mend:
            raise
    ancestor, ours, theirs = (
        parse(side, str(path)) if side else {} for side in conflicts.versions(path, data, MOST_BYTES)
    )
    entries, contested = conflicts.union(ancestor, ours, theirs)
    return Baseline(entries=entries, exists=True, twins=twins_folder(path), contested=contested, conflicted=True)


def require_few_values(data: bytes, label: str) -> None:
    """Count the values before parsing. The three bytes of "[]," take twenty times their size once they are parsed."""
    if data.count(b",") + data.count(b"[") + data.count(b"{") > _MOST_VALUES:
        raise OrtPerfError(f"{label}: it has over {_MOST_VALUES:,} values, which is the limit")


def parse(data: bytes, label: str) -> dict[Key, Entry]:
    """`label` names the file in errors."""
    require_few_values(data, label)
    entries: dict[Key, Entry] = {}
    for number, item in enumerate(_listed_entries(json_file.loads(data, label), label), start=1):
        place = f"{label}, entry {number}"
        if isinstance(item, dict) and isinstance(item.get("test"), str):
            place += f" ({item['test'][:200]!r})"
        try:
            entry: Entry = msgspec.convert(item, Entry)
        except msgspec.ValidationError as error:
            raise OrtPerfError(f"{place}: {str(error)[:300]}") from None
        if entry.key in entries:
            raise OrtPerfError(f"{place}: a second entry for this test, name and provider")
        entries[entry.key] = entry
    return entries


def _listed_entries(top: Any, label: str) -> list[Any]:
    """Check the top level of the file, and return its entries unchecked."""
    match top:
        case {"format": bool()}:  # It would pass for a whole number.
            pass
        case {"format": int(version)} if version > FORMAT:
            raise NewerFormat(
                f"{label}: it has format {version}, and this version reads {FORMAT}. Upgrade pytest-ortperf."
            )
        case {"format": int(version), "entries": list(entries), **others} if version >= 1 and not others:
            return entries
    raise OrtPerfError(f'{label}: expected {{"format": {FORMAT}, "entries": [...]}} at the top')


def dump(entries: Iterable[Entry]) -> bytes:
    """Return the bytes of a baseline file, as `parse` reads them."""
    return baseline_text(entries).encode()
