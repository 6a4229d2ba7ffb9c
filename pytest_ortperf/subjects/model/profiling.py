"""Profiles of models: the time of each node, and the tensors at the peak."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...host.workspace import Workspace
from ...judge.profiles import NodeRun
from ...measure.trace import node_runs
from ...report import costs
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


def take_profiles(jobs: Sequence[ModelJob], space: Workspace, *, peak: bool) -> list[ModelProfile]:
    traces = take_traces(jobs, max(job.model.node_count for job in jobs), space, save_graph=peak)
    return [_profile_of(job, trace, peak) for job, trace in zip(jobs, traces)]


def _profile_of(job: ModelJob, trace: Trace, wants_peak: bool) -> ModelProfile:
    notes = []
    if trace.lacks_openvino_layers:
        notes.append(costs.NO_OPENVINO_LAYERS)
    if job.setup.on_device:
        notes.append(costs.TIMES_ON_A_DEVICE)
    peak = None
    if trace.runs and trace.optimised_graph.exists():
        fed = {name: convert.shape_of(value) for name, value in job.workload.feeds[0].items()}
        peak = find_peak(parse(trace.optimised_graph), trace.runs[0], fed)
    if wants_peak:
        notes.append(costs.PEAK_IS_ESTIMATED if peak else costs.NO_PEAK)
    return ModelProfile(Profile(trace.operators, peak, notes), node_runs(trace.operators, trace.timed_runs), trace.path)
