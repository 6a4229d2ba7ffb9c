"""Profiles of models: the time of each node, and the tensors at the peak."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...host.workspace import Workspace
from ...judge.profiles import NodeRun, totals
from ...measure.trace import node_runs
from ...notes import Note
from ...results import Profile
from ...workload import convert
from ...workload.model import parse
from .job import ModelJob
from .peak import find_peak
from .tracing import Trace, take_traces


@dataclass(frozen=True)
class ModelProfile:
    profile: Profile
    nodes: list[NodeRun]
    trace: Path
    notes: list[Note]


def take_profiles(jobs: Sequence[ModelJob], space: Workspace, *, peak: bool) -> list[ModelProfile]:
    traces = take_traces(jobs, max(job.model.node_count for job in jobs), space, save_graph=peak)
    return [_profile_of(job, trace, peak) for job, trace in zip(jobs, traces)]


def operator_shares(job: ModelJob, space: Workspace) -> dict[str, tuple[int, float]]:
    """By type, the dearest first: its nodes, and their share of the time."""
    (profiled,) = take_profiles([job], space, peak=False)
    by_type = totals(profiled.profile.operators)
    whole = sum(ms for _, ms in by_type.values()) or 1
    return {kind: (nodes, ms / whole) for kind, (nodes, ms) in by_type.items()}


def _profile_of(job: ModelJob, trace: Trace, wants_peak: bool) -> ModelProfile:
    notes = []
    if trace.lacks_openvino_layers:
        notes.append(Note("no_openvino_layers"))
    if job.setup.on_device:
        notes.append(Note("times_on_a_device"))
    peak = None
    if trace.runs and trace.optimised_graph.exists():
        fed = {name: convert.shape_of(value) for name, value in job.workload.feeds[0].items()}
        peak = find_peak(parse(trace.optimised_graph), trace.runs[0], fed)
    if wants_peak:
        notes.append(Note("peak_is_estimated" if peak else "no_peak"))
    return ModelProfile(Profile(trace.operators, peak), node_runs(trace.operators, trace.timed_runs), trace.path, notes)
