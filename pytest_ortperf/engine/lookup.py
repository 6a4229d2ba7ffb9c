"""Which entry of the baseline a measurement is held against."""

from dataclasses import dataclass, field

from ..baseline.orphans import former_entries
from ..baseline.schema import MeasuredEntry
from ..measure.measurement import Measurement
from ..request import Request
from ..subjects.protocol import Subject
from ..units import listed


@dataclass
class Found:
    entry: MeasuredEntry | None
    notes: list[str] = field(default_factory=list)
    contested: bool = False  # both sides of a merge changed it


def look_up(subject: Subject, now: Measurement, request: Request) -> Found:
    assert request.baseline
    baseline = request.baseline
    if not baseline.entries:
        return Found(None)
    today = subject.identity(now)
    versions = [entries.get(today.key) for entries in (baseline.entries, baseline.contested)]
    if own := [entry for entry in versions if isinstance(entry, MeasuredEntry) and type(entry) is type(today)]:
        return Found(max(own, key=lambda entry: entry.fingerprint == today.fingerprint), contested=len(own) > 1)
    former = former_entries(today, baseline.entries.values(), request.is_gone)
    if len(former) == 1:
        step = "" if request.update else "; --ortperf-update moves the entry"
        return Found(former[0], [f"compared with the entry of {former[0].test}, which no longer exists{step}"])
    names = listed([f"{entry.test} ({entry.name})" for entry in former])
    note = f'it may be any of these entries, whose tests no longer exist: {names}. To choose, edit that entry\'s "test"'
    return Found(None, [note] if former else [])
