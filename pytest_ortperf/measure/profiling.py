"""Profiles, taken in processes of their own: the profiler costs microseconds for each node."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from ..results import Profile
from ..settings.runtime import CPU, OPENVINO
from ..workload import convert
from ..workload.model import parse
from . import trace
from .allocator import steady_memory_and_time
from .job import Job
from .pairs import shuffled
from .peak import find_peak
from .session import Session, started
from .workspace import Workspace

_MOST_RUNS = 16
_FEWEST_RUNS = 3  # after the first
_MOST_EVENTS = 5000  # each is a kilobyte of JSON to read back
_SECONDS = 1.5
_ESTIMATED = (
    "tensors at the peak are estimated from the optimised graph and the shapes of a real run; kernels' scratch "
    "memory, packed copies of weights and activations inside subgraphs are not in the list"
)


@dataclass(frozen=True)
class Profiled:
    profile: Profile
    trace: Path


def take_profiles(jobs: Sequence[Job], space: Workspace, *, peak: bool) -> list[Profiled]:
    """Several jobs take turns, so that their profiles can be compared."""
    space.progress("profile")
    folders = [space.new_folder() for _ in jobs]
    # A graph with compiled partitions cannot be saved.
    saved = [peak and job.setup.provider in (CPU, "CUDAExecutionProvider") for job in jobs]
    with started(
        [_with_counters(job) for job in jobs],
        space,
        options=[_options(folder, save) for folder, save in zip(folders, saved)],
        environments=[_environment(job, folder) for job, folder in zip(jobs, folders)],
        one_cpu=len(jobs) > 1 and all(job.setup.serial for job in jobs),
    ) as sessions:
        for session in sessions:
            session.call("relax_allocator", "profiling")

        nodes = max(job.model.node_count or 500 for job in jobs)
        end = time.monotonic() + _SECONDS
        for done in range(min(_MOST_RUNS, max(_FEWEST_RUNS, _MOST_EVENTS // nodes))):
            if done >= _FEWEST_RUNS and time.monotonic() > end:
                break
            for session in shuffled(sessions):
                session.call("time", "profiling", most=1, seconds=0)
        traces = [Path(session.call("end_profile", "profiling")) for session in sessions]
    return [Profiled(_read(session, path, peak), path) for session, path in zip(sessions, traces)]


def _options(folder: Path, save_graph: bool) -> dict[str, Any]:
    options: dict[str, Any] = {"enable_profiling": True, "profile_file_prefix": str(folder / "trace")}
    options["session.force_spinning_stop"] = "1"
    if save_graph:
        options["optimized_model_filepath"] = str(folder / "optimised.onnx")
        options["session.optimized_model_external_initializers_file_name"] = "optimised.data"
    return options


def _environment(job: Job, folder: Path) -> dict[str, str]:
    counters = {"ORT_OPENVINO_PERF_COUNT": str(folder)} if OPENVINO in job.setup.providers else {}
    return steady_memory_and_time() | counters


def _with_counters(job: Job) -> Job:
    options = {key: value for key, value in job.setup.options.items() if "optimized_model" not in key}
    providers = dict(job.setup.providers)
    if OPENVINO in providers and (given := providers[OPENVINO].get("load_config", "{}")).lstrip().startswith("{"):
        device = providers[OPENVINO].get("device_type", "CPU").partition(".")[0].upper()
        config = json.loads(given)
        config[device] = {**config.get(device, {}), "PERF_COUNT": "YES"}
        providers[OPENVINO] = {**providers[OPENVINO], "load_config": json.dumps(config)}
    return replace(job, setup=msgspec.structs.replace(job.setup, providers=providers, options=options))


def _read(session: Session, path: Path, want_peak: bool) -> Profile:
    events = trace.read_events(path)
    runs = trace.split_runs(events)
    operators, notes = trace.operators(runs), []
    if OPENVINO in session.job.setup.providers:
        layers = trace.merge_openvino(operators, events, path.parent)
        operators = layers or operators
        if layers is None:
            notes.append("this OpenVINO build gives no per-layer counters, so each partition is one row")
    if session.job.setup.on_device:
        notes.append("on a device, a node's time may be only that of queueing its work")
    peak = None
    if runs and (graph := path.with_name("optimised.onnx")).exists():
        assert session.job.workload
        fed = {name: convert.shape_of(value) for name, value in session.job.workload.feeds[0].items()}
        peak = find_peak(parse(graph), runs[0], fed)
    if want_peak:
        notes.append(_ESTIMATED if peak else "no tensors at the peak: the optimised graph cannot be read back")
    return Profile(operators, peak, notes)
