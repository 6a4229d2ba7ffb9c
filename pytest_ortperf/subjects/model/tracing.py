"""Running models under the runtime's profiler, in processes of their own: it costs microseconds for each node."""

import json
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...host.workspace import Workspace
from ...measure.job import Job
from ...measure.workers import WorkerGroup, start_workers
from ...settings.runtime import CPU, CUDA, OPENVINO
from ...worker import messages as m

_MOST_RUNS = 10
_FEWEST_RUNS = 3  # after the first
_MOST_EVENTS = 5000  # Each is a kilobyte of JSON to read back.
_USUAL_NODES = 500  # for a model whose graph cannot be read
_SECONDS = 1.5
OPTIMISED_GRAPH = "optimised.onnx"  # It lies beside the trace, if it was asked for and the provider can save it.


def take_traces(jobs: Sequence[Job], node_count: int, space: Workspace, *, save_graph: bool = False) -> list[Path]:
    """Several jobs take turns, so that their profiles can be compared. `node_count` is that of the largest."""
    traced = [_traced(job, space.new_folder(), save_graph) for job in jobs]
    with start_workers(traced, space) as workers:
        if len(jobs) > 1 and all(job.setup.serial for job in jobs):
            workers.share_one_cpu()
        workers.start()
        workers.ask(m.RelaxAllocator(), "profiling")
        if len(jobs[0].feeds()) > 1:
            _run_each_token(workers)
        else:
            _run_repeatedly(workers, node_count or _USUAL_NODES, space)
        return list(map(Path, workers.ask(m.EndProfile(), "profiling")))


def _run_each_token(workers: WorkerGroup) -> None:
    """A token is reached only through those before it."""
    for token in range(len(workers[0].job.feeds())):
        for worker in workers.shuffled():
            worker.ask(m.Run([token], calls=1), "profiling")


def _run_repeatedly(workers: WorkerGroup, node_count: int, space: Workspace) -> None:
    enough_at = space.machine.now() + _SECONDS
    runs = min(_MOST_RUNS, max(_FEWEST_RUNS, _MOST_EVENTS // node_count))
    for done in range(1, runs + 1):
        began = time.monotonic()
        for worker in workers.shuffled():
            worker.ask(m.Run([0], calls=1), "profiling")
        now = time.monotonic()
        has_time_for_more = now + 2 * (now - began) < workers[0].job.deadline
        if not has_time_for_more or (done >= _FEWEST_RUNS and space.machine.now() > enough_at):
            break


def _traced(job: Job, folder: Path, save_graph: bool) -> Job:
    options: dict[str, Any] = {
        "enable_profiling": True,
        "profile_file_prefix": str(folder / "trace"),
        "session.force_spinning_stop": "1",
    }
    if save_graph and job.setup.provider in (CPU, CUDA):  # Compiled partitions cannot be saved.
        options["optimized_model_filepath"] = str(folder / OPTIMISED_GRAPH)
        options["session.optimized_model_external_initializers_file_name"] = "optimised.data"
    providers = dict(job.setup.providers)
    environment = {}
    if OPENVINO in providers:
        providers[OPENVINO] = _with_counters(providers[OPENVINO])
        environment["ORT_OPENVINO_PERF_COUNT"] = str(folder)
    own_options = {key: value for key, value in job.setup.options.items() if "optimized_model" not in key}
    setup = replace(job.setup, providers=providers, options=own_options)
    one_caller = replace(job.settings, callers=None, rate=None)  # The events of several calls would interleave.
    return replace(job, settings=one_caller, setup=setup).tuned({}, environment).for_comparing(options)


def _with_counters(options: dict[str, str]) -> dict[str, str]:
    """Have OpenVINO time its layers. A configuration that is given as a file is left alone."""
    given = options.get("load_config", "{}")
    if not given.lstrip().startswith("{"):
        return options
    device = options.get("device_type", "CPU").partition(".")[0].upper()
    config = json.loads(given)
    config[device] = {**config.get(device, {}), "PERF_COUNT": "YES"}
    return {**options, "load_config": json.dumps(config)}
