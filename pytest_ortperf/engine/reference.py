"""Choosing the strongest reference that a baseline entry allows, and comparing with it."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from ..baseline import history, setups
from ..baseline.entries import Figures, ModelEntry
from ..baseline.twin import NoTwin, refill
from ..errors import OrtPerfError
from ..judge import stored
from ..measure.job import Job
from ..measure.launch import interpreter
from ..measure.process import RuntimeRefusal
from ..measure.runtimes import fetch_runtime
from ..measure.workspace import Workspace
from ..results import Check, Metrics, Reference
from ..workload.model import Model
from .comparison import Comparison, in_pairs, no_room_for_two, unpaired_memory_checks
from .measurement import Measurement, second_opinion
from .request import Request

THAN = "its baseline"


def input_signatures(job: Job) -> dict[str, str]:
    assert job.workload
    return {name: info.signature for name, info in job.workload.infos.items()}


def unrecorded(request: Request, why: str | None = None) -> Comparison:
    assert request.baseline
    if not request.baseline.exists:
        return Comparison(verdict="new")
    return Comparison(checks=[Check("baseline", "stale", why or "has no entry in the baseline")])


def against_baseline(first: Measurement, request: Request, space: Workspace) -> tuple[Measurement, Comparison]:
    """Returns the measurement too, since a doubtful one is taken again."""
    job, settings = first.job, request.settings
    entry = request.entry(job.setup.label)
    if not isinstance(entry, ModelEntry):
        return second_opinion(first, space), unrecorded(request)
    if entry.inputs != (today := input_signatures(job)):
        names = [name for name in {**today, **entry.inputs} if entry.inputs.get(name) != today.get(name)][:3]
        changes = ", ".join(f"{name} {entry.inputs.get(name, 'none')} to {today.get(name, 'none')}" for name in names)
        return second_opinion(first, space), unrecorded(request, f"has other inputs: {changes}")

    comparison, covers_all = _strongest(entry, first, request, space)
    figures = entry.figures_for(first.machine, first.runtime)

    def time_checks(metrics: Metrics) -> list[Check]:
        if figures is None or (comparison.pairs and covers_all):
            return []
        return stored.time_checks(figures.metrics, metrics, settings, THAN)

    measurement = second_opinion(first, space, time_checks)
    paired = {check.metric for check in comparison.checks}
    settled = covers_all and any(check.metric == "ram" and check.verdict != "pass" for check in comparison.checks)
    memory = stored_memory_checks(figures, measurement, space) if figures and not settled else []
    for check in time_checks(measurement.metrics) + memory:
        # Where pairs or identical bytes speak, a stored figure adds only bad news.
        if check.verdict == "improved" and comparison.reference == "unchanged" and check.metric == "infer":
            check = msgspec.structs.replace(check, verdict="pass")
        if check.metric not in paired or check.verdict == "regressed":
            comparison.checks.append(check)
    comparison.checks += stored.placement_checks(entry.cpu_nodes, measurement.metrics.cpu_nodes, THAN)
    if figures is None and comparison.reference == "stored":
        why = f"has nothing to pair with, and no current figures are stored for this machine class ({first.machine})"
        comparison.checks.append(Check("infer", "inconclusive", why))
    elif figures is None and not covers_all:
        comparison.notes.append("no current figures are stored for this machine class, so the runtime went unchecked")
    if not comparison.changes and entry.runtime != first.runtime:
        comparison.changes.append(f"{entry.runtime} to {first.runtime}")
    comparison.changes += setups.differences(entry.setup, setups.portable(job.setup))
    return measurement, comparison


def stored_memory_checks(figures: Figures, measurement: Measurement, space: Workspace) -> list[Check]:
    return unpaired_memory_checks(figures.metrics, lambda: figures.steady_ram_mb, measurement, space, THAN)


def _strongest(entry: ModelEntry, now: Measurement, request: Request, space: Workspace) -> tuple[Comparison, bool]:
    """The comparison, and whether it covers the runtime as well as the model and its options."""
    assert request.baseline
    job = now.job
    twin = request.baseline.twin(entry.twin) if entry.twin and request.settings.twin else None
    if request.settings.compare == "stored":
        return Comparison("stored"), True

    before, notes = job, []
    if request.reference_python:
        before = replace(job, python=interpreter(request.reference_python, request.folders))
    elif entry.runtime != now.runtime and request.fetch_runtime:
        space.progress(f"fetching {entry.runtime}")
        before = replace(job, runtime_folder=fetch_runtime(entry.runtime, job.python, now.solo.session.hello["python"]))
    covers_all = before is not job or entry.runtime == now.runtime
    if not covers_all:
        notes.append(
            f"the runtime changed from {entry.runtime} to {now.runtime}, which only stored figures check. "
            "To pair the two, pass --ortperf-fetch-runtime or --ortperf-reference-python"
        )
    same_model = entry.model.sha256 == job.model.digest
    if same_model and entry.setup == setups.portable(job.setup) and before is job:
        return Comparison("unchanged" if covers_all else "stored", notes=notes), covers_all

    setup, skipped = setups.replay(entry.setup, job.setup)
    if skipped:
        notes.append(f"the recorded {', '.join(skipped)} might name a file, so the reference ran with today's")
    reasons = [crowded] if (crowded := no_room_for_two(now, entry.model.weight_bytes)) else []
    candidates = [] if crowded else _candidates(entry, twin, same_model, job, request, space, reasons)
    for model, reference, via in candidates:
        try:
            comparison = in_pairs(replace(before, model=model, setup=setup), job, space, reference, THAN, via)
        except RuntimeRefusal as error:
            reasons.append(f"the {via} did not run ({str(error).splitlines()[0]})")
            continue
        except OrtPerfError as error:
            raise OrtPerfError(f"while pairing with the {via}: {error}") from None
        if before is not job and (ran := comparison.pairs[0].before.runtime) != str(entry.runtime):
            notes.append(f"the reference ran under {ran}, but the baseline was recorded under {entry.runtime}")
        weaker = [f"compared with the {via}, since {' and '.join(reasons)}"] if reasons else []
        comparison.notes += notes + weaker
        return comparison, covers_all
    notes.append(f"compared with stored figures only, since {' and '.join(reasons)}")
    return Comparison("stored", notes=notes), covers_all


def _candidates(
    entry: ModelEntry,
    twin: bytes | None,
    same_model: bool,
    job: Job,
    request: Request,
    space: Workspace,
    reasons: list[str],
) -> Iterator[tuple[Model, Reference, str]]:
    """Models that can stand for the recorded one, best first. Why one is not to be had goes into `reasons`."""
    if same_model:  # its own best twin
        yield job.model, "twin", "same model"
        return
    try:
        if not request.settings.twin:
            raise NoTwin("twin=False")
        if twin is None:
            raise NoTwin(f"the file {entry.twin} is missing" if entry.twin else entry.no_twin or "none was recorded")
        space.progress("refilling the twin")
        refilled = refill(twin, space.new_folder(), job.model)
    except NoTwin as error:
        reasons.append(f"there is no twin ({error})")
    else:
        yield refilled, "twin", "twin"
    if old := history.old_model(entry.model, (job.model.path.parent, *request.folders), space.new_folder()):
        yield old, "model", "old model from git"
    else:
        reasons.append("git does not have the old model")
