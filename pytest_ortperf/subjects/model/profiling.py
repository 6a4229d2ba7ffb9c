"""Profiles of models: the time of each node, and the tensors at the peak."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...host.workspace import Workspace
from ...judge.profiles import NodeRun, total_ms, totals
from ...measure import trace
from ...notes import Note
from ...results import Profile
from ...settings.runtime import OPENVINO
from ...workload import convert
from ...workload.model import parse
from .job import ModelJob
from .peak import find_peak
from .tracing import OPTIMISED_GRAPH, take_traces

_LAST_TOKENS = 6


@dataclass
class ModelProfile:
    profile: Profile
    nodes: list[NodeRun]
    trace: Path
    notes: list[Note]


def take_profiles(jobs: Sequence[ModelJob], space: Workspace, *, peak: bool) -> list[ModelProfile]:
    paths = take_traces(jobs, max(job.model.node_count for job in jobs), space, save_graph=peak)
    return [_profile_of(job, path, peak) for job, path in zip(jobs, paths)]


def operator_shares(job: ModelJob, space: Workspace) -> dict[str, tuple[int, float]]:
    """By type, the dearest first: its nodes, and their share of the time."""
    (profiled,) = take_profiles([job], space, peak=False)
    whole = total_ms(profiled.nodes) or 1
    return {kind: (nodes, ms / whole) for kind, (nodes, ms) in totals(profiled.nodes).items()}


def _profile_of(job: ModelJob, path: Path, wants_peak: bool) -> ModelProfile:
    events = trace.read_events(path)
    runs = trace.split_runs(events)
    nodes = trace.node_runs(runs[-_LAST_TOKENS:] if len(job.feeds()) > 1 else runs)
    notes = []
    if OPENVINO in job.setup.providers:
        if layers := trace.merge_openvino(nodes, events, path.parent):
            nodes = layers
        else:
            notes.append(Note("no_openvino_layers"))
    if job.setup.on_device:
        notes.append(Note("times_on_a_device"))
    peak = None
    graph = path.with_name(OPTIMISED_GRAPH)
    if runs and graph.exists():
        fed = {name: convert.shape_of(value) for name, value in job.workload.feeds[0].items()}
        peak = find_peak(parse(graph), runs[0], fed)
    if wants_peak:
        notes.append(Note("peak_is_estimated" if peak else "no_peak"))
    return ModelProfile(Profile(trace.operators(nodes), peak), nodes, path, notes)
