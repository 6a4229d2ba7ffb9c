"""What the updates of a baseline accepted, over its history in git."""

import json
import math
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgspec

from ..errors import OrtPerfError
from ..host.git import GitError, Repository, git
from ..results import EntryHistory, History, Step
from .file import MOST_BYTES, read_baseline, require_few_values
from .schema import Key, MeasuredEntry, Trend

_UNPAIRED = "it was recorded without a comparison, as format 1 was"


def read_history(path: Path) -> History:
    if not read_baseline(path).exists:
        raise OrtPerfError(f"there is no baseline at {path}. Name it, or record one with pytest --ortperf-update.")
    try:
        repository = Repository.around(path.absolute().parent)
    except GitError as error:
        raise OrtPerfError(f"a baseline's history is read from git, and {error}") from None
    notes = ["this clone is shallow, so earlier steps are missing"] if repository.shallow else []
    items: dict[Key, Any] = {}
    steps: dict[Key, list[Step]] = {}
    for commit, date, data in _versions(repository, path.resolve()):
        try:
            if data is None:
                raise OrtPerfError(f"the file was larger than the limit of {MOST_BYTES // 2**20} MB")
            require_few_values(data, "the file")
            now = {
                (e["test"], e["name"], e["provider"]): e for e in json.loads(data)["entries"] if e["kind"] != "scaling"
            }
            found = {
                key: _arrival(item, items, now, commit, date) for key, item in now.items() if items.get(key) != item
            }
        except (OrtPerfError, ValueError, LookupError, TypeError, RecursionError) as error:
            why = error if isinstance(error, OrtPerfError) else "the file could not be read"
            notes.append(f"{commit[:7]} was skipped: {why}")
            continue
        steps |= {key: [*steps.get(former, ()), *new] if former else [] for key, (former, new) in found.items()}
        items = now
    return History([_summed(key, steps[key]) for key in sorted(items)], notes)


def _versions(repository: Repository, path: Path) -> Iterator[tuple[str, str, bytes | None]]:
    """Along the first parents, so that a branch's steps count once, at its merge. None if too large."""
    log = (
        "log",
        "--first-parent",
        "-m",
        "--follow",
        "--raw",
        "--no-abbrev",
        "--no-show-signature",
        "--format=%x00%H %cs",
    )
    has_commits = repository.words("rev-parse", "--verify", "--quiet", "HEAD")
    listed = git(repository.root, "--literal-pathspecs", *log, "--", str(path)).decode() if has_commits else ""
    command = ["git", "-C", str(repository.root), "cat-file", "--batch"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        assert reader.stdin and reader.stdout
        for words in (record.split() for record in reversed(listed.split("\0")[1:])):
            if len(words) > 5 and words[5].strip("0"):  # else the commit deleted it
                reader.stdin.write(f"{words[5]}\n".encode())
                reader.stdin.flush()
                size = reader.stdout.readline().split()[-1]
                yield words[0], words[1], _blob(reader.stdout, int(size)) if size.isdigit() else b""
    yield "uncommitted", "", path.read_bytes()


def _blob(stream: IO[bytes], size: int) -> bytes | None:
    if size <= MOST_BYTES:
        return stream.read(size + 1)[:-1]
    for left in range(size + 1, 0, -MOST_BYTES):
        stream.read(min(left, MOST_BYTES))
    return None


def _arrival(
    item: Any, before: dict[Key, Any], now: dict[Key, Any], commit: str, date: str
) -> tuple[Key | None, list[Step]]:
    """The key that a new or changed entry had before, and the step that it took, if any."""
    new: MeasuredEntry = msgspec.convert(item, MeasuredEntry)
    former = new.key if new.key in before else (*new.renamed_from, new.provider) if new.renamed_from else None
    if former not in before:  # renamed by hand, or twice in one commit
        gone = [key for key in before.keys() - now.keys() if _same_but_for_its_test(before[key], item)]
        former = gone[0] if len(gone) == 1 else None
    if former is None:
        return None, []
    old: MeasuredEntry = msgspec.convert(before[former], MeasuredEntry)
    if new.trend and new.trend != old.trend:
        then = old.trend or Trend()
        names = [
            name for name in new.trend.ratios if name in new.accepted or new.trend.ratios[name] != then.ratios.get(name)
        ]
        ratios = {name: new.trend.ratios[name] / then.ratios.get(name, 1) for name in names}
        margins = {n: math.sqrt(abs(new.trend.margins.get(n, 0) ** 2 - then.margins.get(n, 0) ** 2)) for n in names}
        gap = (
            (new.not_compared or "one of this commit's updates was not compared") if new.trend.gaps > then.gaps else ""
        )
        return former, [Step(commit, date, ratios, margins, gap)]
    if (old.fingerprint, old.runtime, old.accepted) == (new.fingerprint, new.runtime, new.accepted):
        return former, []
    margins = {name: math.log(high / low) / 2 for name, (low, high) in new.intervals.items() if low and high}
    return former, [Step(commit, date, new.accepted, margins, new.not_compared or ("" if new.accepted else _UNPAIRED))]


def _same_but_for_its_test(old: Any, new: Any) -> bool:
    return all(old.get(field) == new.get(field) for field in ("name", "provider", "model", "inputs", "files"))


def _summed(key: Key, steps: list[Step]) -> EntryHistory:
    names = dict.fromkeys(name for step in steps for name in step.ratios)
    total = {name: math.prod(step.ratios.get(name, 1) for step in steps) for name in names}
    margins = {name: math.hypot(*(step.margins.get(name, 0) for step in steps)) for name in names}
    return EntryHistory(*key, steps, total if steps else {"infer": 1.0}, margins)
