"""Profiles, taken in processes of their own: the profiler costs microseconds for each node."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...host.workspace import Workspace
from ...measure import trace
from ...measure.workers import start_workers
from ...results import Profile
from ...settings.runtime import CPU, OPENVINO
from ...worker import messages as m
from ...workload import convert
from ...workload.model import parse
from .job import ModelJob
from .peak import find_peak

_MOST_RUNS = 10
_FEWEST_RUNS = 3  # after the first
_MOST_EVENTS = 5000  # each is a kilobyte of JSON to read back
_SECONDS = 1.5
_LAST_TOKENS = 6
_ESTIMATED = (
    "tensors at the peak are estimated from the optimised graph and the shapes of a real run; kernels' scratch "
    "memory, packed copies of weights and activations inside subgraphs are not in the list"
)


@dataclass(frozen=True)
class Profiled:
    profile: Profile
    trace: Path


def take_profiles(jobs: Sequence[ModelJob], space: Workspace, *, peak: bool) -> list[Profiled]:
    """Several jobs take turns, so that their profiles can be compared."""
    space.progress("profile")
    with start_workers([_profiling(job, space.new_folder(), peak) for job in jobs], space) as sessions:
        if len(jobs) > 1 and all(job.setup.serial for job in jobs):
            sessions.share_one_cpu()
        sessions.start()
        sessions.ask(m.RelaxAllocator(), "profiling")

        nodes = max(job.model.node_count or 500 for job in jobs)
        end = space.machine.now() + _SECONDS
        steps = len(jobs[0].feeds())  # a token is reached only through those before it
        for done in range(steps if steps > 1 else min(_MOST_RUNS, max(_FEWEST_RUNS, _MOST_EVENTS // nodes))):
            if steps == 1 and done >= _FEWEST_RUNS and space.machine.now() > end:
                break
            for session in sessions.shuffled():
                session.ask(m.Run([done % steps], calls=1), "profiling")
        traces = [Path(path) for path in sessions.ask(m.EndProfile(), "profiling")]
    return [Profiled(_read(job, path, peak), path) for job, path in zip(jobs, traces)]


def _profiling(job: ModelJob, folder: Path, peak: bool) -> ModelJob:
    options: dict[str, Any] = {"enable_profiling": True, "profile_file_prefix": str(folder / "trace")}
    options["session.force_spinning_stop"] = "1"
    if peak and job.setup.provider in (CPU, "CUDAExecutionProvider"):  # compiled partitions cannot be saved
        options["optimized_model_filepath"] = str(folder / "optimised.onnx")
        options["session.optimized_model_external_initializers_file_name"] = "optimised.data"
    counters = {"ORT_OPENVINO_PERF_COUNT": str(folder)} if OPENVINO in job.setup.providers else {}
    return _with_counters(job).tuned({}, counters).for_comparing(options)


def _with_counters(job: ModelJob) -> ModelJob:
    options = {key: value for key, value in job.setup.options.items() if "optimized_model" not in key}
    providers = dict(job.setup.providers)
    if OPENVINO in providers and (given := providers[OPENVINO].get("load_config", "{}")).lstrip().startswith("{"):
        device = providers[OPENVINO].get("device_type", "CPU").partition(".")[0].upper()
        config = json.loads(given)
        config[device] = {**config.get(device, {}), "PERF_COUNT": "YES"}
        providers[OPENVINO] = {**providers[OPENVINO], "load_config": json.dumps(config)}
    alone = replace(job.settings, callers=None, rate=None)  # the events of several calls would interleave
    return replace(job, settings=alone, setup=replace(job.setup, providers=providers, options=options))


def _read(job: ModelJob, path: Path, want_peak: bool) -> Profile:
    events = trace.read_events(path)
    runs = trace.split_runs(events)
    operators, notes = trace.operators(runs[-_LAST_TOKENS:] if len(job.feeds()) > 1 else runs), []
    if OPENVINO in job.setup.providers:
        layers = trace.merge_openvino(operators, events, path.parent)
        operators = layers or operators
        if layers is None:
            notes.append("this OpenVINO build gives no per-layer counters, so each partition is one row")
    if job.setup.on_device:
        notes.append("on a device, a node's time may be only that of queueing its work")
    peak = None
    if runs and (graph := path.with_name("optimised.onnx")).exists():
        fed = {name: convert.shape_of(value) for name, value in job.workload.feeds[0].items()}
        peak = find_peak(parse(graph), runs[0], fed)
    if want_peak:
        notes.append(_ESTIMATED if peak else "no tensors at the peak: the optimised graph cannot be read back")
    return Profile(operators, peak, notes)
