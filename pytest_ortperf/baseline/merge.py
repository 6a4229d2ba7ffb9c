"""Merging a run's updates into the baseline, and writing it once."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from ..errors import OrtPerfError
from ..files import write_atomically
from ..worker.system import SYSTEM
from . import summary
from .file import Baseline, dump, read_baseline, twins_folder
from .schema import Entry, Key, MeasuredEntry, Update


def merge(
    entries: Mapping[Key, Entry],
    updates: Iterable[Entry],
    is_gone: Callable[[Key], bool] | None = None,
    former_keys: Mapping[Key, Key] = {},
) -> tuple[dict[Key, Entry], list[str]]:
    """Return the new entries, and a line for each that changed.

    `former_keys` has the old key of each test that was renamed. With `is_gone`, the entries of tests that no longer
    exist are dropped.
    """
    merged = dict(entries)
    lines = {}
    updated = set()
    for new in updates:
        updated.add(new.key)
        old = merged.get(new.key) or entries.get(former_keys.get(new.key, new.key))
        if old and old.key != new.key:
            merged.pop(old.key, None)
        if isinstance(old, MeasuredEntry) and isinstance(new, MeasuredEntry) and type(old) is type(new):
            new = msgspec.structs.replace(new, machines=old.machines | new.machines)
        if new != old:
            merged[new.key] = new
            lines[new.key] = summary.added_or_changed(old, new)
    for key in merged.keys() - updated:
        if is_gone and is_gone(key):
            lines[key] = f"dropped {summary.title(merged.pop(key))}"
    return merged, [lines[key] for key in sorted(lines)]


def store(path: Path, updates: list[Update], is_gone: Callable[[Key], bool] | None = None) -> list[str]:
    """Merge the updates into the file, and return the lines that tell what changed."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path):
            return _store(path, updates, is_gone)
    except OSError as error:
        raise OrtPerfError(f"cannot write the baseline {path}: {error.strerror}. It was left as it is.") from None


def _store(path: Path, updates: list[Update], is_gone: Callable[[Key], bool] | None) -> list[str]:
    """Twins are written before the file that names them, and removed after it, so that a fault leaves both whole."""
    old = read_baseline(path, mend=True)  # It is read again, since another update may have finished meanwhile.
    former_keys = {update.entry.key: update.replaces for update in updates if update.replaces}
    entries, lines = merge(old.entries, [update.entry for update in updates], is_gone, former_keys)
    new = Baseline(entries=entries, exists=True, twins=old.twins)
    if old.conflicted:
        mended = "mended the merge conflict, keeping the entries of both sides; now git add it"
        lines = [mended, *lines, *_lines_on_unsettled_conflicts(old, new, updates)]

    folder = twins_folder(path)
    if folder.is_symlink():
        raise OSError(0, f"{folder.name} is a link")
    twins = _twins_to_write(old, new, updates)
    try:
        for name, data in twins.items():
            if (folder / name).is_symlink():
                (folder / name).unlink()
            write_atomically(folder / name, data)
        if lines:
            _write_entries(path, entries.values())
    except BaseException:
        # The fault may have come just after the file was replaced, so the file itself tells which twins it needs.
        _remove_twins(folder, twins.keys() - read_baseline(path, mend=True).twin_names)
        raise

    # The drafts are what a killed update left behind.
    present = {file.name for pattern in ("*.twin", ".*.twin.draft") for file in folder.glob(pattern)}
    _remove_twins(folder, present - new.twin_names)
    restored = twins.keys() & old.twin_names
    return lines + [f"restored the twin {name}" for name in sorted(restored)]


def _lines_on_unsettled_conflicts(old: Baseline, new: Baseline, updates: list[Update]) -> list[str]:
    """Name the entries that both sides of a merge changed, and that this run did not measure."""
    measured = {update.entry.key for update in updates} | {update.replaces for update in updates}
    unsettled = [key for key in old.contested if key in new.entries and key not in measured]
    return [f"kept this branch's {summary.title(new.entries[key])}, which did not run" for key in sorted(unsettled)]


def _twins_to_write(old: Baseline, new: Baseline, updates: list[Update]) -> dict[str, bytes]:
    """Return, by name, the twins that the updates bring and the missing ones that git has, unless they are in place."""
    twins = {name: data for update in updates for name, data in update.twins.items()}
    for name in new.twin_names - twins.keys():
        if old.raw_twin(name) is None and (from_git := old.twin_from_git(name)):
            twins[name] = from_git
    return {name: data for name, data in twins.items() if old.raw_twin(name) != data}


def _write_entries(path: Path, entries: Iterable[Entry]) -> None:
    """The file keeps its line endings, so that a diff shows only what changed."""
    text = dump(entries)
    if path.exists() and b"\r" in path.read_bytes():
        text = text.replace(b"\n", b"\r\n")
    write_atomically(path, text)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    from filelock import FileLock  # Only an update needs it, so other runs do not wait for its import.

    lock = path.with_name(f".{path.name}.lock")
    with FileLock(lock):
        try:
            yield
        finally:
            # filelock notices that a lock file was removed while it waited. On Windows it removes the file itself.
            if SYSTEM.is_posix:
                lock.unlink(missing_ok=True)


def _remove_twins(folder: Path, names: Iterable[str]) -> None:
    """The folder goes too, if it is empty then."""
    with contextlib.suppress(OSError):
        for name in names:
            (folder / name).unlink(missing_ok=True)
        folder.rmdir()
