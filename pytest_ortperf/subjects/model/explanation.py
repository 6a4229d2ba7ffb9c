"""Profiling a model that failed, or whose profile was asked for, and putting the findings into its result."""

import contextlib
import zlib
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from ...baseline import replay
from ...baseline.schema import ModelEntry
from ...host.workspace import Workspace
from ...judge import attribution, model_growth, profiles
from ...judge import differences as d
from ...judge.attribution import PhaseGrowth, Resource
from ...judge.causes import Shares
from ...judge.graph_differences import feed_differences
from ...judge.hints import deployment_hints
from ...judge.leaves import shape_text
from ...judge.model_causes import is_a_symptom, model_causes
from ...judge.model_growth import ModelChange
from ...measure.allocator import STEADY_MEMORY
from ...measure.measurement import Measurement
from ...measure.solo import steady_ram
from ...metrics import RAM
from ...notes import Note
from ...request import Request
from ...results import Check, Profile, Result
from ...units import size
from ...workload.denormals import count_denormals
from ..budget import TimeAllowed, wants_a_profile
from ..difference import FEW, MANY, MOST_CAUSES, compare_graphs, operator_rows, remarks_on
from ..protocol import Comparison
from .job import ModelJob, model_job
from .profiling import ModelProfile, take_profiles

_WORTH_A_HINT = 0.1


def explained(
    result: Result, measurement: Measurement, comparison: Comparison, request: Request, space: Workspace
) -> tuple[Result, bytes | None]:
    """The result with its explanation and profile, and the trace if that is to be kept."""
    # A model's leak is in the runtime, where no profile of a call can see it.
    failures = [check for check in attribution.failures_to_explain(result.checks) if check.metric != "max_leak_mb"]
    is_wanted = wants_a_profile(request)
    if not (failures or is_wanted or request.always_explain):
        return result, None

    budget = TimeAllowed(result, request, space)
    explainer = _ModelExplainer(result, failures, measurement, comparison, request, space)
    with budget.attempt():
        explainer.find_differences()
    # If the profile is all that was asked for, it is an error if that cannot be had.
    with contextlib.nullcontext() if is_wanted and not failures else budget.attempt():
        explainer.profile(budget.deadline, with_peak=is_wanted or Resource.MEMORY in explainer.failed)
    with budget.attempt():
        explainer.explain()
    with budget.attempt():
        explainer.look_at_the_allocator(budget.deadline)

    today = explainer.today
    if today is None:
        return result, None
    if not is_wanted:
        result.unworded.details += today.notes
        return result, None
    result.unworded.remarks += today.notes
    trace = zlib.compress(today.trace.read_bytes(), 1) if request.keep_trace else None
    return msgspec.structs.replace(result, profile=today.profile), trace


class _ModelExplainer:
    """Each step adds what it can to the result, and works without the steps before it, which may have failed."""

    def __init__(
        self,
        result: Result,
        failures: Sequence[Check],
        measurement: Measurement,
        comparison: Comparison,
        request: Request,
        space: Workspace,
    ) -> None:
        self._result = result
        self._notes = result.unworded
        self._failures = failures
        self._measurement = measurement
        self._comparison = comparison
        self._space = space
        self.failed = {attribution.resource_of(check.metric) for check in failures}
        self._compares = request.always_explain or any(check.verdict == "regressed" for check in failures)
        self._job = replace(model_job(comparison.after or measurement.job), settings=measurement.job.settings)
        self._old_job = model_job(comparison.before) if comparison.before and self._compares else None
        entry = request.entry(result.provider)
        self._entry = entry if isinstance(entry, ModelEntry) and comparison.reference != "none" else None
        self._model = ModelChange()
        self.today: ModelProfile | None = None

    def find_differences(self) -> None:
        old, new = self._old_job, self._job
        differences = self._model.differences
        changes = list(self._comparison.changes)
        if old:
            changes += replay.differences(replay.portable(old.setup), replay.portable(new.setup)).values()
        if changes:
            differences.append(d.OtherSetup(list(dict.fromkeys(changes))))
        if old is None:
            return
        differences += feed_differences(_shapes_fed(old), _shapes_fed(new))
        if old.model.path != new.model.path:
            compare_graphs(self._model, old.model.path, new.model.path)
        if self._model.after.outline:
            denormals = count_denormals(new.model)
            if denormals and denormals > 2 * count_denormals(old.model):
                differences.append(d.DenormalWeights(denormals))

    def profile(self, deadline: float, with_peak: bool) -> None:
        jobs = [replace(job, deadline=deadline) for job in (self._job, self._old_job) if job]
        feed = self._feed_to_blame()
        taken = take_profiles([job.only([feed]) for job in jobs], self._space, peak=with_peak)
        for side, profiled in zip((self._model.after, self._model.before), taken):
            side.nodes = profiled.nodes
            side.peak = profiled.profile.peak
        today = self.today = taken[0]
        feed_count = len(self._job.feeds())
        if feed_count > 1:
            what = "token" if self._job.generates else "input"
            today.notes.append(Note("profiled_feed", what=what, number=feed + 1, count=feed_count))
        if not with_peak:
            return
        # Another input may have a higher peak.
        for other in {self._job.largest_feed(), self._measurement.figures.dearest_feed} - {feed}:
            (profiled,) = take_profiles([jobs[0].only([other])], self._space, peak=True)
            peaks = filter(None, [today.profile.peak, profiled.profile.peak])
            highest = max(peaks, key=lambda peak: peak.activation_bytes, default=None)
            today.profile = Profile(today.profile.operators, highest)

    def explain(self) -> None:
        result = self._result
        hints = deployment_hints(result, self._job.settings)
        if self._compares:
            # A profile of single calls cannot show what the hints are about.
            is_about_calls = not hints and (Resource.CALL in self.failed or not self.failed)
            self._explain_the_change(attribution.change_to_explain(result.checks) if is_about_calls else None)
        elif self.today:
            self._explain_the_limits(self.today.profile)
        self._notes.explanation += hints
        peak = self.today.profile.peak if self.today else None
        if peak and Resource.MEMORY in self.failed:
            if Resource.CALL not in self.failed:  # Beside a slowdown, the tensors would crowd out the operators.
                self._notes.explanation.append(Note("top_tensors", peak=peak, most=FEW))
            self._notes.details.append(Note("top_tensors", peak=peak, most=MANY))

    def look_at_the_allocator(self, deadline: float) -> None:
        """Say so if a limit on RAM was broken by memory that had been freed."""
        peak = self._measurement.seen.ram_mb
        if peak is None or not any(check.metric == "max_ram_mb" for check in self._failures):
            return
        steady = steady_ram(replace(self._measurement.job, deadline=deadline), self._space)
        if steady and peak > steady.ram_mb * RAM.allowed(_WORTH_A_HINT, steady.ram_mb):
            variables = " ".join(map("=".join, STEADY_MEMORY.items()))
            self._notes.explanation.append(Note("kept_by_the_allocator", variables=variables, mb=steady.ram_mb))

    def _feed_to_blame(self) -> int:
        """The dearest input of the size that got worse, or of all sizes if none did."""
        worse = {(check.metric, check.part) for check in self._failures}
        figures = self._measurement.figures
        parts = [timed.part for timed in figures.parts]
        feeds = [feed for part in parts if (part.quantity, part.label) in worse for feed in part.feeds]
        if not self._job.generates:
            return max(feeds, key=lambda feed: figures.feed_ms[feed], default=figures.dearest_feed)
        # In a generation it is the latest token that got worse.
        return max(feeds, default=0 if ("first_token_ms", "") in worse else parts[-1].feeds[-1])

    def _explain_the_limits(self, profile: Profile) -> None:
        metrics = {check.metric for check in self._failures}
        if metrics and metrics <= {"load_ms", "compile_ms"}:  # The time of inference says nothing about these.
            model = self._job.model
            kernels = len(profile.operators)
            note = Note("graph_size", nodes=model.node_count, weights=model.weight_bytes, kernels=kernels)
            self._notes.explanation.append(
                Note("unread_graph_size", kernels=kernels) if model.weight_bytes is None else note
            )
        elif self.failed - {Resource.MEMORY}:
            self._notes.explanation.append(Note("top_operators", operators=profile.operators, most=FEW + 1))
            self._notes.details.append(Note("top_operators", operators=profile.operators, most=MANY))

    def _explain_the_change(self, call_change: Check | None) -> None:
        notes = self._notes.explanation
        found = self._causes(call_change)
        notes += [Note("cause", difference=cause) for cause in found[:MOST_CAUSES]]
        if all(map(is_a_symptom, found)):
            notes.append(Note("changed", differences=self._model.differences))
        if self._failures:
            self._notes.details.append(Note("changed", differences=self._model.differences, most=MANY))
        if self.today:
            notes += self._operator_notes(call_change)
        for resource in (Resource.STARTUP, Resource.MEMORY):
            phase = attribution.phase_that_grew(self._phases(resource), resource)
            if phase and attribution.regression_of(resource, self._failures):
                notes.append(Note("phase_that_grew", growth=phase, resource=resource))
        old_model = self._old_job.model if self._old_job else self._entry and self._entry.model
        if old_model and (self.failed - {Resource.CALL} or not found):
            before, after = old_model.weight_bytes, self._job.model.weight_bytes
            if before is not None and after is not None and size(before) != size(after):
                notes.append(Note("changed_weights", before=before, after=after))

    def _causes(self, call_change: Check | None) -> list[d.Difference]:
        """Those of the first regression that has any. Time comes first, since its profile is the most exact."""
        for resource in Resource:
            if measured := attribution.regression_of(resource, self._failures):
                shares = self._shares(resource, call_change if resource is Resource.CALL else measured)
                if found := model_causes(self._model, shares):
                    return found
        return []

    def _shares(self, resource: Resource, measured: Check | None) -> Shares | None:
        if measured is None or attribution.added(measured) <= 0:
            return None
        before = self._model.before
        after = self._model.after
        if resource is Resource.CALL:
            return model_growth.time_shares(before, after, measured) if self._model.has_profiles else None
        shares_of = model_growth.memory_shares if resource is Resource.MEMORY else model_growth.startup_shares
        return shares_of(before, after, measured, self._phases(resource))

    def _phases(self, resource: Resource) -> list[PhaseGrowth]:
        if self._comparison.pairs or resource is Resource.MEMORY:
            return attribution.by_phase(self._comparison.pairs, resource)
        stored = self._entry.machines.get(self._result.machine) if self._entry else None
        if stored is None:
            return []
        return [
            PhaseGrowth(phase, getattr(stored, f"{phase}_ms") or 0, getattr(self._result, f"{phase}_ms") or 0)
            for phase in ("load", "compile", "first_run")
        ]

    def _operator_notes(self, measured: Check | None) -> list[Note]:
        if self._model.has_profiles:
            old_totals = profiles.totals(self._model.before.nodes)
        elif self._entry and self._entry.operators:  # The baseline's shares stand for the old profile.
            old_totals = {type: (each.nodes, each.share) for type, each in self._entry.operators.items()}
        else:
            return []
        changes = profiles.operator_changes(old_totals, profiles.totals(self._model.after.nodes))
        rows = operator_rows(changes, self._model, measured) if measured else []
        self._result.operator_changes.extend(rows)
        self._notes.details.append(Note("operator_shares", changes=changes, most=MANY))
        notes = [Note("operator_table", rows=rows), *remarks_on(rows, self._model)]
        if sum(row.added_ms for row in rows) > 0:
            notes.append(Note("kernel_changes", changes=changes))
        return notes


def _shapes_fed(job: ModelJob) -> dict[str, list[str]]:
    return {name: [shape_text(info.shape)] for name, info in job.inputs().items()}
