"""Turning a measurement into a baseline entry, with a twin that has proved faithful."""

import contextlib
from dataclasses import replace
from functools import partial

import msgspec

from ..baseline import history, setups
from ..baseline.entries import FIGURES, Figures, ModelEntry, ModelRecord, OperatorShare, Update
from ..baseline.file import twin_name
from ..baseline.twin import NoTwin, has_recipes, make_twin, refill, structure
from ..errors import OrtPerfError
from ..judge import explain, paired, stored
from ..measure.job import Job
from ..measure.pairs import take_pairs
from ..measure.profiling import take_profiles
from ..measure.solo import steady_ram_mb
from ..measure.workspace import Workspace
from .comparison import Comparison, no_room_for_two
from .measurement import Measurement
from .reference import THAN, input_signatures, stored_memory_checks
from .request import Request

_TURNED_OFF = "twin=False"


def record(measurement: Measurement, request: Request, space: Workspace) -> tuple[Update | None, Comparison]:
    """No update if nothing changed, so that the entry stays byte for byte."""
    job = measurement.job
    found = request.entry(job.setup.label)
    old = found if isinstance(found, ModelEntry) else None
    old_twin = _stored_twin(old, request)
    entry = ModelEntry(
        request.test,
        request.name,
        job.setup.label,
        ModelRecord(job.model.digest),
        input_signatures(job),
        setups.portable(job.setup),
        measurement.runtime,
    )
    unchanged = old is not None and (old.fingerprint, old.runtime) == (entry.fingerprint, entry.runtime)
    if old and unchanged:
        entry, twin = old, old_twin
    else:
        space.progress("recording")
        model = ModelRecord(job.model.digest, history.blob_ids(job.model), job.model.weight_bytes)
        entry, twin = msgspec.structs.replace(entry, model=model, operators=_operators(job, space)), None

    rejected_before = unchanged and entry.no_twin not in (None, _TURNED_OFF)
    if not request.settings.twin:
        entry, twin = msgspec.structs.replace(entry, twin=None, no_twin=_TURNED_OFF), None
    elif twin is None and not rejected_before:
        try:
            twin = _faithful_twin(measurement, old_twin, space)
            entry = msgspec.structs.replace(entry, twin=twin_name(twin), no_twin=None)
        except NoTwin as error:
            entry = msgspec.structs.replace(entry, twin=None, no_twin=str(error))

    entry = msgspec.structs.replace(entry, cpu_nodes=measurement.metrics.cpu_nodes)
    comparison = Comparison("unchanged" if unchanged else "none", "pass" if old else "new")
    if entry.no_twin and request.settings.twin:
        comparison.notes.append(f"no twin was stored: {entry.no_twin}. A change will be compared with git's old model")
    figures = old.figures_for(measurement.machine, measurement.runtime) if old and unchanged else None
    if figures is None or _moved(figures, measurement, space):
        values = {name: getattr(measurement.metrics, name) for name in FIGURES}
        values["steady_ram_mb"] = steady_ram_mb(job, space) if job.settings.memory else None
        figures = Figures(entry.fingerprint, str(measurement.runtime), **values)
    elif entry == old and twin == old_twin:
        return None, comparison
    return Update(msgspec.structs.replace(entry, machines={measurement.machine: figures}), twin), comparison


def prove(twin: bytes, job: Job, space: Workspace) -> None:
    """Raises NoTwin unless the twin has the model's output shapes, time and memory."""
    clocks = paired.Clocks(cpu=not job.setup.on_device, wall=job.setup.on_device, any_load=True)
    stand_in = replace(job, model=refill(twin, space.new_folder(), job.model))
    flaw_in = partial(paired.twin_flaw, clocks=clocks, settings=job.settings)
    try:
        taken = take_pairs(stand_in, job, space, lambda *so_far: flaw_in(*so_far) is not None, same_outputs=True)
    except OrtPerfError as error:
        flaw = str(error).splitlines()[0].replace(str(space.folder), "...")[:200]
    else:
        flaw = flaw_in(*taken) or ""
    finally:
        for file in stand_in.model.path.parent.iterdir():
            file.unlink()
    if flaw:
        raise NoTwin(f"the twin was not faithful: {flaw}")


def _faithful_twin(measurement: Measurement, old: bytes | None, space: Workspace) -> bytes:
    new = make_twin(measurement.job.model)
    weightless = not has_recipes(new)  # then the twin is the model's very computation
    if weightless and old in (None, new):
        return new
    if no_room_for_two(measurement):
        raise NoTwin("two copies of the model did not fit in memory, so it could not be proved faithful")
    with contextlib.suppress(OrtPerfError):
        if old and old != new and structure(old) == structure(new):
            prove(old, measurement.job, space)
            return old
    if not weightless:
        prove(new, measurement.job, space)
    return new


def _stored_twin(entry: ModelEntry | None, request: Request) -> bytes | None:
    with contextlib.suppress(OrtPerfError):  # an update replaces a damaged twin
        if entry and entry.twin and request.baseline:
            return request.baseline.twin(entry.twin)
    return None


def _operators(job: Job, space: Workspace) -> dict[str, OperatorShare]:
    (profiled,) = take_profiles([job], space, peak=False)
    totals = explain.totals(profiled.profile.operators)
    whole = sum(ms for _, ms in totals.values()) or 1
    return {kind: OperatorShare(nodes, round(ms / whole, 3)) for kind, (nodes, ms) in totals.items()}


def _moved(then: Figures, measurement: Measurement, space: Workspace) -> bool:
    """Whether the stored figures would no longer pass, or lack one that is known now."""
    now = measurement.metrics
    checks = stored.time_checks(then.metrics, now, measurement.job.settings, THAN)
    checks += stored_memory_checks(then, measurement, space)
    gained = any(getattr(then, name) is None and getattr(now, name) is not None for name in FIGURES)
    return gained or any(check.verdict != "pass" for check in checks)
