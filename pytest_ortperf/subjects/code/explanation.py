"""Profiling a user's code that failed, or whose profile was asked for, and putting the findings into its result."""

import contextlib
import filecmp
import functools
import json
import math
import os
import statistics
import tokenize
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from ...baseline.replay import without_folders
from ...host.workspace import Workspace
from ...judge import attribution, profiles
from ...judge import differences as d
from ...judge.attribution import Resource, mean
from ...judge.code_causes import CodeFacts, code_causes
from ...judge.code_growth import CodeProfile, CostByRound, Row, RowChange, by_row, moved_rows
from ...judge.graph_differences import feed_differences
from ...judge.hints import deployment_hints
from ...judge.model_growth import ModelChange, ModelSide
from ...judge.statements import SourceFile
from ...measure import trace
from ...measure.job import Observed
from ...measure.measurement import Measurement
from ...notes import Note
from ...request import Request
from ...results import Check, OperatorChange, Profile, Result
from ...worker import messages as m
from ..budget import TimeAllowed, wants_a_profile
from ..difference import FEW, MANY, MOST_CAUSES, compare_graphs, operator_rows, remarks_on
from ..protocol import Comparison
from .job import CodeJob, code_job
from .profiling import ProfilePlan, SideProfile, take_profiles

_MOST_ROUNDS = 16
_FEWEST_ROUNDS = 4
_MS_OF_A_ROUND = 30
_MS_OF_ALL_ROUNDS = 500  # on each side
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
            changes += d.changed_values(before[model], after[model], "default", of=f" of {model}")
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
    is_wanted = wants_a_profile(request)
    if not (failures or is_wanted):
        return result, None

    budget = TimeAllowed(result, request, space)
    to_explain = attribution.one_for_each_resource(failures)
    has_regressed = any(check.verdict == "regressed" for check in failures)
    jobs = [job, code_job(comparison.before)] if comparison.before and has_regressed else [job]
    jobs = [replace(each, deadline=budget.deadline) for each in jobs]

    explainer = _CodeExplainer(result, now, comparison, changed_files)
    packed = None
    kinds = ["time"] if is_wanted else []
    for kind in dict.fromkeys([*kinds, *map(_kind_of_profile, to_explain)]):
        # Without a failure the profile is what was asked for, so it is an error if that cannot be had.
        with budget.attempt() if failures else contextlib.nullcontext():
            # The next profile makes the sides anew, each in the other's folder. So their files are read before that.
            sides = take_profiles(jobs, _plan(kind, now, comparison, to_explain, is_wanted), space)
            if is_wanted and kind == "time":
                packed = _packed_trace(sides[0]) if request.keep_trace else None
                result = msgspec.structs.replace(result, profile=_joined_profile(sides[0]))
            for check in to_explain:
                if _kind_of_profile(check) == kind:
                    explainer.explain(check, sides)
    with budget.attempt():
        explainer.conclude(has_regressed)
    return result, packed


def _packed_trace(side: SideProfile) -> bytes:
    events = [event for path in side.traces for event in trace.read_events(path)]
    return zlib.compress(json.dumps(events).encode(), 1)


def _joined_profile(side: SideProfile) -> Profile:
    nodes = []
    for model, own in side.nodes.items():
        nodes += [msgspec.structs.replace(node, node=f"{model}: {node.node}") for node in own]
    return Profile(trace.operators(nodes))


def _kind_of_profile(check: Check) -> str:
    return "memory" if attribution.resource_of(check.metric) is Resource.MEMORY else "time"


def _plan(kind: str, now: Measurement, comparison: Comparison, checks: Sequence[Check], is_wanted: bool) -> ProfilePlan:
    figures = now.figures
    call_ms = max(now.seen.mean_ms or 1, 1e-4)
    # A round is long enough for some samples, and all of them together meet a rare slow call three times.
    calls = math.ceil(max(_MS_OF_A_ROUND / call_ms, 3 * figures.slow_call_every / _MOST_ROUNDS))
    rounds = min(_MOST_ROUNDS, max(_FEWEST_ROUNDS, int(_MS_OF_ALL_ROUNDS / call_ms)))
    is_a_command = code_job(now.job).target.form == "command"  # Each of its runs starts afresh.
    if kind == "memory":
        # Few slow calls fit into a measurement, and following what they keep would take too long.
        may_gather = call_ms < _MS_OF_A_ROUND and not is_a_command
        if not any(check.metric == "max_leak_mb" for check in checks):
            rounds = rounds // 2 if may_gather else 1
        measured_calls = statistics.median([len(pair.after.latencies) for pair in comparison.pairs] or [calls * rounds])
        return ProfilePlan(kind, rounds, calls, measured_calls=measured_calls)
    if not (is_wanted or any(attribution.resource_of(check.metric) is Resource.CALL for check in checks)):
        return ProfilePlan(kind, rounds=0, calls=0)
    warm_ups = 0 if is_a_command else rounds // 2
    return ProfilePlan(kind, rounds, calls, warm_ups, figures.observed.threads == 1 and not figures.has_children)


@dataclass
class _CodeExplainer:
    """It explains as much as the profiles that it gets allow."""

    result: Result
    now: Measurement
    comparison: Comparison
    changed_files: Sequence[str]
    causes: list[d.Difference] = field(default_factory=list)
    tables: list[Note] = field(default_factory=list)
    # Most of their change was not seen, so beside a cause they are only noise.
    vague_tables: list[Note] = field(default_factory=list)
    rows_shown: list[Row] = field(default_factory=list)
    names_in_rows: list[str] = field(default_factory=list)  # of the files on the way to them

    def explain(self, check: Check, sides: Sequence[SideProfile]) -> None:
        """`sides` has today's profile, and then any old one."""
        resource = attribution.resource_of(check.metric)
        assert resource
        if attribution.was_first_run(check, _total(sides[0].costs.call)):
            resource = Resource.STARTUP
        after, before = _code_profiles(sides, check, resource, self.changed_files)
        series = by_row(before, after)
        has_the_old = len(sides) > 1
        details = self.result.unworded.details
        details.append(Note("code_profile", resource=resource, series=series, most=MANY, with_the_old=has_the_old))
        if not has_the_old or check.verdict != "regressed":
            self.tables.append(Note("code_profile", resource=resource, series=series, most=FEW, with_the_old=False))
            if resource is Resource.CALL:
                self.tables += _operators_of_the_dearest(series, sides[0])
            return
        if resource is Resource.CALL and (self._hints() or check.metric == "cpu"):
            return
        facts = self._facts(sides[1], sides[0])
        # Those of time come first, since its profile is the most exact.
        self.causes = self.causes or code_causes(before, after, resource, attribution.added(check), facts)
        moved = moved_rows(series, check, resource)
        tables = self.vague_tables if any(change.row.kind == "unseen" for change in moved) else self.tables
        tables += self._change_table(moved, check, resource, facts)

    def conclude(self, has_regressed: bool) -> None:
        notes = self.result.unworded.explanation
        notes += [Note("cause", difference=cause) for cause in self.causes[:MOST_CAUSES]]
        if has_regressed:
            notes.append(self._what_changed())
        notes += self._hints() + self.tables
        if not self.causes:
            notes += self.vague_tables

    def _hints(self) -> list[Note]:
        return deployment_hints(self.result, self.now.job.settings)

    def _what_changed(self) -> Note:
        """The files that the causes and the rows point to come first, so that a long list cannot hide them."""
        pointed_to = [cause.file for cause in self.causes if isinstance(cause, d.CodeChanged)]
        files = attribution.pointed_to_first(self.changed_files, pointed_to + self.names_in_rows)
        others = self.comparison.changes + session_changes(*self._session_options())
        is_setup_named = any(isinstance(d.innermost(cause), d.OtherSetup) for cause in self.causes)
        return Note("changed_code", files=files, others=[] if is_setup_named else list(dict.fromkeys(others)))

    def _session_options(self) -> tuple[SessionOptions, SessionOptions]:
        return _options_by_model(self.comparison.observed_before), _options_by_model(self.now.figures.observed)

    def _facts(self, old: SideProfile, new: SideProfile) -> CodeFacts:
        runtimes = {side.runtime for pair in self.comparison.pairs[:1] for side in (pair.before, pair.after)}
        other_runtime = self.comparison.changes[:1] if len(runtimes) > 1 else []
        old_options, new_options = self._session_options()
        models = {}
        for model in old_options.keys() & new_options.keys():
            setup = other_runtime + d.changed_values(old_options[model], new_options[model], "default")
            models[model] = _model_change(model, old, new, setup)
        processes = {name: (old.processes[name], count) for name, count in new.processes.items()}
        return CodeFacts(models, processes, self.comparison.changes, self.changed_files)

    def _change_table(
        self, moved: Sequence[RowChange], check: Check, resource: Resource, facts: CodeFacts
    ) -> list[Note]:
        """The rows that account for the change. Beneath the first model among them are its operators."""
        largest = max(moved, key=lambda change: change.added_ms)
        if resource is Resource.STARTUP and largest.row in self.rows_shown:
            return []  # The first call is part of start-up, and its table has been shown.
        if resource is Resource.CALL:
            self.rows_shown += [change.row for change in moved]
        changes = attribution.largest_rows(moved, attribution.added(check), FEW)
        below: list[Note] = []
        for change in changes:
            if not isinstance(change, RowChange) or change.added_ms <= 0:
                continue
            # The name of a process holds that of its script.
            self.names_in_rows += [name for site in change.cost.path for name in (site.name, *site.name.split())]
            model = facts.models.get(change.row.name) if change.row.kind == "run" else None
            if model and resource is Resource.CALL and not self.result.operator_changes:
                change.operators.extend(_operator_rows(change, model))
                self.result.operator_changes.extend(change.operators)
                below = remarks_on(change.operators, model)
        return [Note("code_table", resource=resource, changes=changes), *below]


def _operator_rows(change: RowChange, model: ModelChange) -> list[OperatorChange]:
    """None are shown if the nodes themselves took no longer, as when the time goes to the runtime's logging."""
    old = model.before.nodes
    new = model.after.nodes
    old_runs, new_runs = change.cost.counts
    if not old or profiles.total_ms(new) * new_runs < _SLOWER_NODES * profiles.total_ms(old) * old_runs:
        return []
    measured = Check("infer", "regressed", value=change.ms_after, against=change.ms_before)
    return operator_rows(profiles.operator_changes(profiles.totals(old), profiles.totals(new)), model, measured)


def _total(samples: Sequence[m.Sample]) -> float:
    return sum(mean(sample.amounts) for sample in samples)


def _samples_of(costs: m.Costs, check: Check, resource: Resource) -> list[m.Sample]:
    if check.metric == "max_leak_mb":
        return costs.kept
    if resource is Resource.CALL or check.metric == "serving_ram":
        return costs.call
    return max(costs.startup, costs.call, key=_total) if resource is Resource.MEMORY else costs.startup


def _code_profiles(
    sides: Sequence[SideProfile], check: Check, resource: Resource, changed_files: Sequence[str]
) -> tuple[CodeProfile, CodeProfile]:
    """Today's samples of what the check is about and any old ones, with the files that have run or changed."""
    new = _samples_of(sides[0].costs, check, resource)
    old = _samples_of(sides[1].costs, check, resource) if len(sides) > 1 else []
    files = {site.name for sample in old + new for site in sample.path if site.kind == "line"}
    files.update(file for file in changed_files if file.endswith(".py"))
    parse = functools.cache(SourceFile)  # A file that is the same on both sides is then the same object.
    today, then = ({file: parse(file, _text_of(side.tree / file)) for file in files} for side in (sides[0], sides[-1]))
    by_line = resource is Resource.MEMORY
    return CodeProfile(new, today, then, by_line), CodeProfile(old, then, today, by_line)


def _text_of(path: Path) -> str:
    with contextlib.suppress(OSError, SyntaxError, UnicodeError), tokenize.open(path) as stream:
        return stream.read()
    return ""


def _options_by_model(observed: Observed | None) -> dict[str, dict[str, str]]:
    uses = observed.used.sessions if observed and observed.used else []
    return {use.label: without_folders(use.settings) for use in uses}


def _model_change(name: str, old: SideProfile, new: SideProfile, setup: Sequence[str]) -> ModelChange:
    model = ModelChange(
        differences=feed_differences(old.costs.feeds.get(name, {}), new.costs.feeds.get(name, {})),
        before=ModelSide(nodes=old.nodes.get(name, ())),
        after=ModelSide(nodes=new.nodes.get(name, ())),
    )
    if setup:
        model.differences.append(d.OtherSetup(setup))
    files = [side.model_files[name] for side in (old, new) if name in side.model_files]
    if len(files) == 2 and not _have_the_same_content(*files):
        compare_graphs(model, *files)
    return model


def _have_the_same_content(first: Path, second: Path) -> bool:
    with contextlib.suppress(OSError):
        return first.samefile(second) or filecmp.cmp(first, second, shallow=False)
    return False


def _operators_of_the_dearest(series: Mapping[Row, CostByRound], side: SideProfile) -> list[Note]:
    """Those of the dearest model, if it accounts for much."""
    most = max((cost.mean_after for cost in series.values()), default=0)
    for row in sorted(series, key=lambda row: -series[row].mean_after):
        if row.kind == "run" and row.name in side.nodes and series[row].mean_after > most / 2:
            return [Note("in_model", model=row.name), Note("top_operators", operators=side.nodes[row.name], most=FEW)]
    return []
