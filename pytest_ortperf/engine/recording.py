"""Turning a measurement into an update of the baseline."""

import msgspec

from ..baseline.schema import Figures, PartFigures, Update
from ..host.workspace import Workspace
from ..measure.measurement import Measurement
from ..measure.solo import steady_ram_mb
from ..request import Request
from ..subjects.protocol import Comparison, Subject
from .comparison import STORED, stored_memory_checks, stored_time_checks


def record(subject: Subject, now: Measurement, request: Request, space: Workspace) -> tuple[Update | None, Comparison]:
    """No update if nothing changed, so that the entry stays byte for byte."""
    seen = now.seen
    old = subject.own(request.entry(seen.provider))
    draft = subject.draft(old, now)
    entry = draft.entry
    unchanged = old is not None and (old.fingerprint, old.runtime) == (entry.fingerprint, entry.runtime)
    comparison = Comparison("unchanged" if unchanged else "none", "pass" if old else "new", notes=draft.notes)
    figures = old.figures_for(seen.machine, seen.runtime) if old and unchanged else None
    if figures is None or _moved(figures, now, space):
        values = {name: getattr(seen, name) for name in STORED}
        values["steady_ram_mb"] = steady_ram_mb(now.job, space) if now.job.settings.memory else None
        values["values"] = subject.values(now)
        values["parts"] = [PartFigures(t.cpu_ms, t.p50_ms) for t in now.solo.parts if len(now.solo.parts) > 1]
        figures = Figures(entry.fingerprint, seen.runtime, **values)
    elif entry == old and not draft.twin_is_new:
        return None, comparison
    return Update(msgspec.structs.replace(entry, machines={seen.machine: figures}), draft.twin), comparison


def _moved(then: Figures, now: Measurement, space: Workspace) -> bool:
    """Whether the stored figures would no longer pass, or lack one that is known now."""
    checks = stored_time_checks(then, now) + stored_memory_checks(then, now, space)
    gained = any(getattr(then, name) is None and getattr(now.seen, name) is not None for name in STORED)
    return gained or any(check.verdict != "pass" for check in checks)
