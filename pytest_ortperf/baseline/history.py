"""What the updates of a baseline accepted, over its history in git."""

import json
import math
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec

from ..errors import OrtPerfError
from ..host.git import GitError, Repository, git
from ..results import EntryHistory, History, Step
from .file import MOST_BYTES, read_baseline, require_few_values
from .schema import Key, MeasuredEntry, Trend

_UNPAIRED = "it was recorded without a comparison, as format 1 was"
_LOG = ("log", "--first-parent", "-m", "--follow", "--raw", "--no-abbrev", "--no-show-signature", "--format=%x00%H %cs")


Items = dict[Key, Any]  # the entries of one version of the file, as JSON


class _Version(NamedTuple):
    commit: str
    date: str
    data: bytes | None  # None if it was too large


def read_history(path: Path) -> History:
    today = read_baseline(path)
    if not today.exists:
        raise OrtPerfError(f"there is no baseline at {path}. Name it, or record one with pytest --ortperf-update.")
    try:
        repository = Repository.around(path.absolute().parent)
    except GitError as error:
        raise OrtPerfError(f"a baseline's history is read from git, and {error}") from None
    notes = ["this clone is shallow, so earlier steps are missing"] if repository.shallow else []
    items: Items = {}
    steps: dict[Key, list[Step]] = {}
    for version in _versions(repository, path.resolve()):
        try:
            new_items = _items_of(version)
            steps |= _steps_so_far(version, items, new_items, steps)
        except OrtPerfError as error:
            notes.append(f"{version.commit[:7]} was skipped: {error}")
        except (ValueError, LookupError, TypeError, RecursionError):
            notes.append(f"{version.commit[:7]} was skipped: the file could not be read")
        else:
            items = new_items
    entries = [_summed(key, steps[key], getattr(today.entries.get(key), "score", None)) for key in sorted(items)]
    return History(entries, notes)


def _items_of(version: _Version) -> Items:
    if version.data is None:
        raise OrtPerfError(f"the file was larger than the limit of {MOST_BYTES // 2**20} MB")
    require_few_values(version.data, "the file")
    listed = json.loads(version.data)["entries"]
    return {(item["test"], item["name"], item["provider"]): item for item in listed if item["kind"] != "scaling"}


def _steps_so_far(
    version: _Version, before: Items, now: Items, steps: Mapping[Key, list[Step]]
) -> dict[Key, list[Step]]:
    """All the steps of each entry that is new or changed in this version."""
    found: dict[Key, list[Step]] = {}
    for key, item in now.items():
        if before.get(key) == item:
            continue
        new: MeasuredEntry = msgspec.convert(item, MeasuredEntry)
        former = _former_key(new, before, now)
        if former is None:
            found[key] = []
            continue
        found[key] = list(steps.get(former, ()))
        if step := _step(msgspec.convert(before[former], MeasuredEntry), new, version):
            found[key].append(step)
    return found


def _versions(repository: Repository, path: Path) -> Iterator[_Version]:
    """Along the first parents, so that a branch's steps count once, at its merge."""
    listed = ""
    if repository.commit("HEAD"):
        listed = git(repository.root, "--literal-pathspecs", *_LOG, "--", str(path)).decode()
    command = ["git", "-C", str(repository.root), "cat-file", "--batch"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        assert reader.stdin and reader.stdout
        for record in reversed(listed.split("\0")[1:]):
            words = record.split()  # the commit, its date, two modes, the old blob and the new one
            was_deleted = len(words) < 6 or not words[5].strip("0")
            if was_deleted:
                continue
            reader.stdin.write(f"{words[5]}\n".encode())
            reader.stdin.flush()
            size = reader.stdout.readline().split()[-1]
            yield _Version(words[0], words[1], _blob(reader.stdout, int(size)) if size.isdigit() else b"")
    yield _Version("uncommitted", "", path.read_bytes())


def _blob(stream: IO[bytes], size: int) -> bytes | None:
    if size <= MOST_BYTES:
        return stream.read(size + 1)[:-1]
    for left in range(size + 1, 0, -MOST_BYTES):
        stream.read(min(left, MOST_BYTES))
    return None


def _former_key(new: MeasuredEntry, before: Items, now: Items) -> Key | None:
    if new.key in before:
        return new.key
    if new.renamed_from and (renamed := (*new.renamed_from, new.provider)) in before:
        return renamed
    # It may have been renamed by hand, or twice in one commit.
    gone = [key for key in before.keys() - now.keys() if _same_but_for_its_test(before[key], now[new.key])]
    return gone[0] if len(gone) == 1 else None


def _same_but_for_its_test(old: Any, new: Any) -> bool:
    return all(old.get(field) == new.get(field) for field in ("name", "provider", "model", "inputs", "files"))


def _step(old: MeasuredEntry, new: MeasuredEntry, version: _Version) -> Step | None:
    step = Step(version.commit, version.date, ratios={}, margins={}, gap="", score_before=old.score, score=new.score)
    if new.trend and new.trend != old.trend:
        return _with_the_trend(step, old.trend or Trend(), new.trend, new)
    if (old.fingerprint, old.runtime, old.accepted) == (new.fingerprint, new.runtime, new.accepted):
        is_rescored = old.score is not None and new.score is not None and old.score != new.score
        return step if is_rescored else None
    if new.trend:  # It has not moved, so the entry's ratios are those that an earlier update accepted.
        return msgspec.structs.replace(step, gap="it was recorded without a comparison")
    margins = {name: math.log(high / low) / 2 for name, (low, high) in new.intervals.items() if low and high}
    gap = new.not_compared or ("" if new.accepted else _UNPAIRED)
    return msgspec.structs.replace(step, ratios=new.accepted, margins=margins, gap=gap)


def _with_the_trend(step: Step, then: Trend, now: Trend, new: MeasuredEntry) -> Step:
    """A trend is the product of all that was accepted, so the quotient of two covers every update of a commit."""
    ratios = {}
    margins = {}
    for name, (ratio, margin) in now.since(then).items():
        if name in new.accepted or now.ratios[name] != then.ratios.get(name):
            ratios[name] = ratio
            margins[name] = margin
    gap = ""
    if now.gaps > then.gaps:
        gap = new.not_compared or "one of this commit's updates was not compared"
    return msgspec.structs.replace(step, ratios=ratios, margins=margins, gap=gap)


def _summed(key: Key, steps: list[Step], score: float | None) -> EntryHistory:
    names = dict.fromkeys(name for step in steps for name in step.ratios)
    total = {name: math.prod(step.ratios.get(name, 1) for step in steps) for name in names}
    margins = {name: math.hypot(*(step.margins.get(name, 0) for step in steps)) for name in names}
    if not any(step.ratios or step.gap for step in steps):
        total = {"infer": 1.0}
    return EntryHistory(*key, steps=steps, total=total, margins=margins, score=score)
