"""Which entry of the baseline a measurement is held against."""

from dataclasses import dataclass, field

from ..baseline.orphans import former_entries
from ..baseline.schema import MeasuredEntry
from ..measure.measurement import Measurement
from ..notes import Note, Text
from ..redaction import without_secrets
from ..request import Request
from ..subjects.protocol import Subject


@dataclass
class Found:
    entry: MeasuredEntry | None
    notes: list[Text] = field(default_factory=list)
    contested: bool = False  # Both sides of a merge changed it.


def look_up(subject: Subject, now: Measurement, request: Request) -> Found:
    assert request.baseline
    baseline = request.baseline
    if not baseline.entries:
        return Found(None)
    today = subject.identity(now)
    versions = [baseline.entries.get(today.key), baseline.contested.get(today.key)]
    own = [entry for entry in versions if isinstance(entry, MeasuredEntry) and type(entry) is type(today)]
    if own:
        # After a merge conflict, the side that recorded today's work is the better one.
        matching = (entry for entry in own if entry.fingerprint == today.fingerprint)
        return Found(next(matching, own[0]), contested=len(own) > 1)
    former = former_entries(today, baseline.entries.values(), request.is_gone)
    if not former:
        gone = [
            without_secrets(test)
            for test, _, _ in baseline.entries
            if request.update and _is_beside(test, request) and request.is_gone(test)
        ]
        return Found(None, [Note("recorded_afresh", tests=gone)] if gone else [])
    if len(former) > 1:
        entries = [without_secrets(f"{entry.test} ({entry.name})") for entry in former]
        return Found(None, [Note("several_former_tests", entries=entries)])
    note = Note("former_test_moved" if request.update else "former_test", test=without_secrets(former[0].test))
    return Found(former[0], [note])


def _is_beside(test: str, request: Request) -> bool:
    """Whether it is another test of the same file, or of one that has gone."""
    file = test.partition("::")[0]
    return file == request.test.partition("::")[0] or not (request.baseline_path.parent / file).exists()
