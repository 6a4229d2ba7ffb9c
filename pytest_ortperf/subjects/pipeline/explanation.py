"""Profiling a user's code that failed, or whose profile was asked for, and putting the findings into its result."""

import contextlib
import filecmp
import functools
import json
import os
import tokenize
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from ...baseline.replay import without_folders
from ...host.workspace import Workspace
from ...judge import attribution, profiles
from ...judge import differences as d
from ...judge.attribution import Resource
from ...judge.code_causes import CodeFacts, ModelInCode, code_causes
from ...judge.code_growth import CodeProfile, Row, by_row, moved_rows
from ...judge.graph_differences import feed_differences, graph_differences
from ...judge.model_causes import touched_types
from ...judge.model_growth import ModelSide
from ...judge.statements import Source
from ...measure import trace
from ...measure.job import Observed
from ...measure.measurement import Measurement
from ...report import causes, code_costs, costs, operators
from ...request import Request
from ...results import Check, Operator, OperatorChange, Profile, Result
from ...units import listed
from ...worker import messages as m
from ..budget import Budget
from ..difference import operator_rows, read_outlines, remarks_on
from ..protocol import Comparison
from .job import CodeJob, code_job
from .profiling import ProfilePlan, SideProfile, take_profiles

_FEW = 4  # rows under a failure
_MANY = 20  # rows under -v
_MS_OF_CALLS = 300  # on each side
_MOST_CALLS = 200
_SLOWER_NODES = 1.1

SessionOptions = Mapping[str, Mapping[str, str]]


def sessions_of(observed: Observed) -> dict[str, dict[str, str]]:
    """The options of each model's session, under the name that a baseline gives the model."""
    uses = observed.used.sessions if observed.used else []
    return {
        os.path.basename(use.model) or f"(made in {use.line.rpartition(':')[0]})": without_folders(use.settings)
        for use in uses
    }


def session_changes(before: SessionOptions, after: SessionOptions) -> list[str]:
    changes = []
    for model in after:
        if model in before:
            changes += costs.other_options(before[model], after[model], of_model=model)
    return changes


def explained(
    result: Result,
    now: Measurement,
    job: CodeJob,
    comparison: Comparison,
    changed_files: Sequence[str],
    request: Request,
    space: Workspace,
) -> tuple[Result, bytes | None]:
    """The result with its explanation and profile, and the trace if that is to be kept."""
    failures = attribution.failures_to_explain(result.checks)
    is_wanted = request.settings.profile or request.keep_trace
    if not (failures or is_wanted):
        return result, None

    budget = Budget(result, request, space)
    explainer = _Explainer(result, failures, now, job, comparison, changed_files, space)
    if not failures:  # The profile is what was asked for, so its failure is an error.
        explainer.profile("time", with_calls=True)
    kinds = [_kind_of_profile(check) for check in explainer.to_explain]
    if is_wanted and failures:
        kinds.insert(0, "time")
    for kind in dict.fromkeys(kinds):
        with budget.attempt():
            with_calls = is_wanted or kind != "time" or Resource.CALL in explainer.failed
            explainer.profile(kind, with_calls, deadline=None if is_wanted else budget.deadline)
    with budget.attempt():
        explainer.explain()

    if not (is_wanted and "time" in explainer.profiles):
        return result, None
    today = explainer.profiles["time"][0]
    packed = None
    if request.keep_trace:
        events = [event for path in today.traces for event in trace.read_events(path)]
        packed = zlib.compress(json.dumps(events).encode(), 1)
    return msgspec.structs.replace(result, profile=_joined(today.operators)), packed


class _Explainer:
    """It explains as much as the profiles that it got allow."""

    def __init__(
        self,
        result: Result,
        failures: Sequence[Check],
        now: Measurement,
        job: CodeJob,
        comparison: Comparison,
        changed_files: Sequence[str],
        space: Workspace,
    ) -> None:
        self._result = result
        self._now = now
        self._comparison = comparison
        self._space = space
        self.failed = {attribution.resource_of(check.metric) for check in failures}
        self.to_explain = attribution.one_for_each_resource(failures)
        self._has_regressed = any(check.verdict == "regressed" for check in failures)
        self._jobs = [job, code_job(comparison.before)] if comparison.before and self._has_regressed else [job]
        self._changed_files = changed_files
        self._setup = [change for change in comparison.changes if change != listed(changed_files)]
        self._files_in_rows: list[str] = []
        self._largest_in_a_call: Row | None = None
        self.profiles: dict[str, list[SideProfile]] = {}  # by kind: today's, and then any old one

    def profile(self, kind: str, with_calls: bool, deadline: float | None = None) -> None:
        figures = self._now.figures
        # There are enough calls to meet a rare slow one three times.
        calls = max(3 * figures.slow_call_every, int(_MS_OF_CALLS / max(self._now.seen.mean_ms or 1, 1e-3)), 2)
        is_serial = figures.observed.threads == 1 and not figures.has_children
        plan = ProfilePlan(
            kind=kind,
            calls=min(calls, _MOST_CALLS) if with_calls else 0,
            warms_up=self._jobs[0].target.form != "command",  # Each of its runs starts afresh.
            on_one_cpu=is_serial,
        )
        jobs = [replace(job, deadline=deadline) if deadline else job for job in self._jobs]
        self.profiles[kind] = take_profiles(jobs, plan, self._space)

    def explain(self) -> None:
        found: list[d.Difference] = []
        hints = costs.deployment_hints(self._result, self._now.job.settings)
        tables = list(hints)
        for check in self.to_explain:
            sides = self.profiles.get(_kind_of_profile(check))
            resource = attribution.resource_of(check.metric)
            if not (sides and resource):
                continue
            after, *old = _code_profiles(sides, check)
            before = old[0] if old else None
            self._result.details.extend(code_costs.as_profiled(resource, before, after, _MANY))
            if before is None or check.verdict != "regressed":
                tables += code_costs.as_profiled(resource, None, after, _FEW)
                tables += _operators_of_the_dearest(after, sides[0]) if resource is Resource.CALL else []
            elif not (resource is Resource.CALL and (hints or check.metric == "cpu")):
                facts = self._facts(sides[1], sides[0])
                # Those of time come first, since its profile is the most exact.
                found = found or code_causes(before, after, resource, attribution.added(check), facts)
                tables += self._change_table(check, resource, before, after, sides, facts)
        self._result.explanation.extend([*causes.cause_lines(found), *self._changed_lines(found), *tables])

    def _changed_lines(self, found: Sequence[d.Difference]) -> list[str]:
        """The files that the causes and the rows point to come first, so that a long list cannot hide them."""
        if not self._has_regressed:
            return []
        pointed_to = [cause.file for cause in found if isinstance(cause, d.CodeChanged)]
        pointed_to += [cause.model for cause in found if isinstance(cause, d.InModel)]
        pointed_to += self._files_in_rows
        for today, *_ in self.profiles.values():  # A script may only start the process that grew.
            pointed_to += [word for process in today.processes for word in process.split()]
        files = attribution.pointed_to_first(self._changed_files, pointed_to)
        options = []
        if self._comparison.observed_before:
            options = session_changes(*map(sessions_of, (self._comparison.observed_before, self._now.figures.observed)))
        inner = [cause.difference if isinstance(cause, d.InModel) else cause for cause in found]
        is_setup_named = any(isinstance(cause, d.OtherSetup) for cause in inner)
        return code_costs.what_changed(files, [] if is_setup_named else list(dict.fromkeys(self._setup + options)))

    def _facts(self, old: SideProfile, new: SideProfile) -> CodeFacts:
        options = [_options_by_model(side) for side in (self._comparison.observed_before, self._now.figures.observed)]
        runtimes = {side.runtime for pair in self._comparison.pairs[:1] for side in (pair.before, pair.after)}
        other_runtime = self._comparison.changes[:1] if len(runtimes) > 1 else []
        models = {}
        for model in options[0].keys() & options[1].keys():
            setup = other_runtime + costs.other_options(options[0][model], options[1][model])
            models[model] = _model_in_code(model, old, new, setup)
        processes = {name: (old.processes[name], count) for name, count in new.processes.items()}
        return CodeFacts(models, processes, self._setup, self._changed_files)

    def _change_table(
        self,
        check: Check,
        resource: Resource,
        before: CodeProfile,
        after: CodeProfile,
        sides: Sequence[SideProfile],
        facts: CodeFacts,
    ) -> list[str]:
        """The rows that account for the change. Beneath the first model among them are its operators."""
        moved = moved_rows(before, after, check, adds_up=resource is not Resource.MEMORY)
        largest = max(moved, key=lambda row: moved[row][1] - moved[row][0], default=None)
        if resource is Resource.CALL:
            self._largest_in_a_call = largest
        elif resource is Resource.STARTUP and largest == self._largest_in_a_call:
            return []  # The first call is part of start-up, and its table has been shown.
        keys = {code_costs.name_of(row, resource): row for row in moved}
        named = [OperatorChange(name, 0, 0, *moved[row]) for name, row in keys.items()]
        rows = []
        remarks = []
        below: list[str] = []
        for change in attribution.largest_rows(named, attribution.added(check), _FEW):
            row = keys.get(change.type)
            rows.append(change)
            remarks.append(code_costs.place_of(row, after) if row else "")
            if row and change.added_ms > 0:
                self._files_in_rows += after.files_behind(row)
            is_a_model = row and row.kind == "run" and row.name in facts.models and change.added_ms > 0
            if row and is_a_model and resource is Resource.CALL and not self._result.operator_changes:
                nested, below = self._operators_in(row, change, before, after, sides, facts.models[row.name])
                rows += [msgspec.structs.replace(each, type=f"  {each.type}") for each in nested]
                remarks += operators.node_counts(nested)
        return code_costs.change_table(resource, rows, remarks) + below

    def _operators_in(
        self,
        row: Row,
        change: OperatorChange,
        before: CodeProfile,
        after: CodeProfile,
        sides: Sequence[SideProfile],
        model: ModelInCode,
    ) -> tuple[list[OperatorChange], list[str]]:
        """None are shown if the nodes themselves took no longer, as when the time goes to the runtime's logging."""
        new, old = (side.operators.get(row.name, []) for side in sides)
        changes = profiles.operator_changes(profiles.totals(old), profiles.totals(new))
        whole = attribution.summed("", changes)
        if not old or whole.ms_after * after.count_of(row) < _SLOWER_NODES * whole.ms_before * before.count_of(row):
            return [], []
        measured = Check("infer", "regressed", "", value=change.ms_after, against=change.ms_before)
        rows = operator_rows(changes, touched_types(model.differences, model.before, model.after), measured)
        self._result.operator_changes.extend(rows)
        return rows, remarks_on(rows, old, new)


def _kind_of_profile(check: Check) -> str:
    if check.metric == "max_leak_mb":
        return "leak"
    return "memory" if attribution.resource_of(check.metric) is Resource.MEMORY else "time"


def _code_profiles(sides: Sequence[SideProfile], check: Check) -> list[CodeProfile]:
    """Each side's samples of what the check is about, with its source files."""
    resource = attribution.resource_of(check.metric)

    def samples_of(side: SideProfile) -> list[m.Sample]:
        if resource is Resource.MEMORY:
            return side.costs.serving if check.metric in ("serving_ram", "max_leak_mb") else side.costs.peak
        return side.costs.call if resource is Resource.CALL else side.costs.startup

    samples = [samples_of(side) for side in sides]
    sites = [site for of_a_side in samples for sample in of_a_side for site in sample.path]
    files = {site.name for site in sites if site.kind in ("line", "near")}
    files.update(file for side in sides for file in side.costs.files)
    parse = functools.cache(Source)  # A file that is the same on both sides is then the same object.
    sources = [{file: parse(file, _text_of(side.tree / file)) for file in files} for side in sides]
    step_ms = min(side.costs.step_ms for side in sides)
    return [
        CodeProfile(own_samples, own_sources, other_sources, resource is Resource.MEMORY, step_ms)
        for own_samples, own_sources, other_sources in zip(samples, sources, reversed(sources))
    ]


def _text_of(path: Path) -> str:
    with contextlib.suppress(OSError, SyntaxError, UnicodeError), tokenize.open(path) as stream:
        return stream.read()
    return ""


def _options_by_model(observed: Observed | None) -> dict[str, dict[str, str]]:
    uses = observed.used.sessions if observed and observed.used else []
    return {use.label: without_folders(use.settings) for use in uses}


def _model_in_code(model: str, old: SideProfile, new: SideProfile, setup: Sequence[str]) -> ModelInCode:
    before = ModelSide(nodes=old.nodes.get(model, ()))
    after = ModelSide(nodes=new.nodes.get(model, ()))
    differences = feed_differences(old.costs.feeds.get(model, {}), new.costs.feeds.get(model, {}))
    if setup:
        differences.append(d.OtherSetup(setup))
    files = [side.model_files[model] for side in (old, new) if model in side.model_files]
    if len(files) == 2 and not _have_the_same_content(*files) and (outlines := read_outlines(*files)):
        differences += graph_differences(*outlines)
        before = replace(before, outline=outlines[0])
        after = replace(after, outline=outlines[1])
    return ModelInCode(differences, before, after)


def _have_the_same_content(first: Path, second: Path) -> bool:
    with contextlib.suppress(OSError):
        return first.samefile(second) or filecmp.cmp(first, second, shallow=False)
    return False


def _operators_of_the_dearest(profile: CodeProfile, side: SideProfile) -> list[str]:
    """Those of the dearest model, if it accounts for much."""
    amounts = {row: series.mean_after for row, series in by_row(None, profile).items()}
    for row in sorted(amounts, key=lambda row: -amounts[row]):
        if row.kind == "run" and row.name in side.operators and amounts[row] > max(amounts.values()) / 2:
            return code_costs.operators_in(row.name, side.operators[row.name], _FEW)
    return []


def _joined(by_model: Mapping[str, list[Operator]]) -> Profile:
    whole = sum(operator.time_ms for listed in by_model.values() for operator in listed) or 1
    rows = [
        msgspec.structs.replace(operator, node=f"{model}: {operator.node}", share=round(operator.time_ms / whole, 5))
        for model, listed in by_model.items()
        for operator in listed
    ]
    return Profile(sorted(rows, key=lambda operator: -operator.time_ms))
