"""Merging a run's updates into the baseline, and writing it once."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from ..errors import OrtPerfError
from ..files import write_atomically
from ..units import listed, percent
from .file import Baseline, dump, read_baseline, twins_folder
from .replay import differences
from .schema import Entry, Key, MeasuredEntry, ModelEntry, PipelineEntry, ScalingEntry, Update


def merge(
    entries: Mapping[Key, Entry],
    updates: Iterable[Entry],
    is_gone: Callable[[Key], bool] | None = None,
    moved: Mapping[Key, Key] = {},
) -> tuple[dict[Key, Entry], list[str]]:
    """The new entries, and a line for each that changed. `moved` gives the former key of an entry."""
    merged, changes = dict(entries), {}
    updated = set()
    for new in updates:
        old = merged.get(new.key) or entries.get(moved.get(new.key, new.key))
        if old and old.key != new.key:
            merged.pop(old.key, None)
            updated.add(old.key)
        if isinstance(old, MeasuredEntry) and isinstance(new, MeasuredEntry) and type(old) is type(new):
            new = msgspec.structs.replace(new, machines=old.machines | new.machines)
        updated.add(new.key)
        if new != old:
            merged[new.key] = new
            changes[new.key] = f"changed {_title(new)}: {_what_changed(old, new)}" if old else f"added {_title(new)}"
    for key in entries:
        if is_gone and key not in updated and is_gone(key):
            changes[key] = f"dropped {_title(merged.pop(key))}"
    return merged, [changes[key] for key in sorted(changes)]


def store(path: Path, updates: list[Update], is_gone: Callable[[Key], bool] | None = None) -> list[str]:
    """Twins are written before the file that names them, and removed after it, so a fault leaves both whole."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path):
            old = read_baseline(path, mend=True)  # again, since another update may have landed meanwhile
            moved = {update.entry.key: update.replaces for update in updates if update.replaces}
            entries, changes = merge(old.entries, [update.entry for update in updates], is_gone, moved)
            if old.conflicted:
                left = old.contested.keys() - {update.entry.key for update in updates} - set(moved.values())
                changes += [
                    f"kept this branch's {_title(entries[key])}, which did not run"
                    for key in sorted(left & entries.keys())
                ]
                changes.insert(0, "mended the merge conflict, keeping the entries of both sides; now git add it")
            new = Baseline(entries, True, old.twins)
            folder = twins_folder(path)
            if folder.is_symlink():
                raise OSError(0, f"{folder.name} is a link")
            brought = {u.entry.twin: u.twin for u in updates if isinstance(u.entry, ModelEntry) and u.entry.twin}
            brought |= {
                n: old.twin_from_git(n) for n in new.twin_names if not brought.get(n) and old.raw_twin(n) is None
            }
            twins = {name: data for name, data in brought.items() if data and old.raw_twin(name) != data}
            try:
                for name, data in twins.items():
                    if (folder / name).is_symlink():
                        (folder / name).unlink()
                    write_atomically(folder / name, data)
                if changes:
                    text = dump(entries.values())
                    crlf = old.exists and b"\r" in path.read_bytes()
                    write_atomically(path, text.replace(b"\n", b"\r\n") if crlf else text)
            except BaseException:
                _remove(folder, twins.keys() - read_baseline(path, mend=True).twin_names)
                raise
            # Also what a killed update left behind.
            present = {file.name for pattern in ("*.twin", ".*.twin.draft") for file in folder.glob(pattern)}
            _remove(folder, present - new.twin_names)
            return changes + [f"restored the twin {name}" for name in sorted(twins.keys() & old.twin_names)]
    except OSError as error:
        raise OrtPerfError(f"cannot write the baseline {path}: {error.strerror}. It was left as it is.") from None


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    from filelock import FileLock

    lock = path.with_name(f".{path.name}.lock")
    with FileLock(lock):
        try:
            yield
        finally:
            # filelock notices that a lock file was removed while it waited. On Windows it removes the file itself.
            if os.name == "posix":
                lock.unlink(missing_ok=True)


def _remove(folder: Path, names: Iterable[str]) -> None:
    with contextlib.suppress(OSError):
        for name in names:
            (folder / name).unlink(missing_ok=True)
        folder.rmdir()


def _title(entry: Entry) -> str:
    return f"{entry.test} ({entry.name}, {entry.provider})"


def _what_changed(old: Entry, new: Entry) -> str:
    parts = [f"renamed from {old.test}"] if old.key != new.key else []
    parts += [f"{old.runtime} to {new.runtime}"] if old.runtime != new.runtime else []
    if isinstance(old, ScalingEntry) and isinstance(new, ScalingEntry):
        parts.append(f"exponent {old.exponent:g} to {new.exponent:g}")
    if isinstance(old, ModelEntry) and isinstance(new, ModelEntry):
        fields = ("model", "inputs", "input_shapes", "libraries", "twin")
        parts += [field.replace("_", " ") for field in fields if getattr(old, field) != getattr(new, field)]
        parts += ["the twin's margin"] * (old.model == new.model and old.twin_known != new.twin_known)
        parts += differences(old.setup, new.setup).values()
    if isinstance(old, PipelineEntry) and isinstance(new, PipelineEntry):
        before, after = (entry.files | entry.untracked | entry.distributions for entry in (old, new))
        parts += [listed([name for name in before | after if before.get(name) != after.get(name)])]
        parts += [field for field in ("factory", "args", "threads") if getattr(old, field) != getattr(new, field)]
    if isinstance(old, MeasuredEntry) and isinstance(new, MeasuredEntry):
        parts += [f"first figures for {machine}" for machine in new.machines if machine not in old.machines]
    return (", ".join(filter(None, parts)) or "measured again") + _what_was_accepted(old, new)


def _what_was_accepted(old: Entry, new: Entry) -> str:
    """Only ratios from pairs: two stored timings differ by whatever the machine was doing."""
    if not isinstance(new, MeasuredEntry) or getattr(old, "trend", None) == new.trend:
        return ""
    lines = [f"not compared: {new.not_compared}"] if new.not_compared else []
    for name, ratio in new.accepted.items():
        low, high = new.intervals.get(name, (ratio, ratio))
        lines.append(f"accepted: {name} {percent(ratio)} (95% interval {percent(low)} to {percent(high)})")
    return "".join(f"\n  {line}" for line in lines)
