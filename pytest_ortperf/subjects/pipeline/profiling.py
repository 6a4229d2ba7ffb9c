"""Profiles of a pipeline, taken in processes of their own."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ...host.workspace import Workspace
from ...judge.profiles import NodeRun
from ...measure import trace
from ...measure.allocator import steady_memory_and_time
from ...measure.job import NO_SPINNING
from ...measure.workers import Worker, start_workers
from ...results import Operator
from ...worker import messages as m
from .job import CodeJob, code_job

_ROUNDS = 16
_MEMORY_SECONDS = 1
_IMPORT = re.compile(r"^import time: +(\d+) \| +\d+ \| +(\S+)", re.MULTILINE)


@dataclass
class Profiled:
    costs: m.Costs
    operators: dict[str, list[Operator]]  # by model
    files: dict[str, Path]
    nodes: dict[str, list[NodeRun]]


def take_profiles(jobs: list[CodeJob], what: str, calls: int, space: Workspace) -> list[Profiled]:
    space.progress(f"profiling {what}")
    logs = [space.new_folder() / "log" for _ in jobs]
    environment = steady_memory_and_time() | ({"PYTHONPROFILEIMPORTTIME": "1"} if what == "time" else {})
    profiling = [
        job.within(profile=what).tuned(NO_SPINNING, environment | {"ORTPERF_WORKER_LOG": str(log)})
        for job, log in zip(jobs, logs)
    ]
    with start_workers(profiling, space) as group:
        group.start()
        if what == "time":
            group.warm_up()
            group.ask(m.RelaxAllocator(), "profiling")
        # Tracing memory can make a call a hundred times slower.
        end = space.machine.now() + (_MEMORY_SECONDS if what == "memory" else jobs[0].settings.max_time)
        rounds = calls if what == "memory" else min(_ROUNDS, calls)
        for done in range(rounds):
            if done and space.machine.now() > end:
                break
            for worker in group.shuffled():
                worker.ask(m.ProfileCalls(-(-calls // rounds)), "profiling")
        found = group.ask(m.Breakdown(), "profiling")
        usages = group.ask(m.Usage(), "profiling")
    return [_read(*each) for each in zip(found, group, usages, logs)]


def _read(costs: m.Costs, worker: Worker, used: m.Used, log: Path) -> Profiled:
    foreign = {name for name, file in used.modules.items() if "-packages" in file} if used else set()
    own = {name.partition(".")[0] for name in (used.modules if used else ()) if name not in foreign}
    own |= {package.partition("/")[0].removesuffix(".py") for package in code_job(worker.job).spec.homes}
    imports: dict[str, m.Cost] = {}
    for micros, module in _IMPORT.findall(log.read_text(errors="replace")):
        name = module if module.partition(".")[0] in own else module.partition(".")[0]
        imports.setdefault(name, m.Cost(f"importing {name}", 0)).amount += int(micros) / 1e3
    # Import times are wall time. They are scaled to leave out what other work took.
    load = worker.taken["load"]
    for cost in imports.values():
        cost.amount *= min(1, load.cpu_ms / max(load.wall_ms, 1e-6))
    rest = max(0, load.cpu_ms - sum(cost.amount for cost in imports.values()))
    costs.startup = [cost for cost in costs.startup if cost.where] + list(imports.values())
    costs.startup += [
        m.Cost("the rest of the factory", rest),
        m.Cost("the first call", worker.taken["first_run"].cpu_ms),
    ]
    runs = {model: trace.split_runs(trace.read_events(Path(path))) for model, path in costs.traces.items()}
    by_model = {model: trace.operators(runs[model]) for model in runs}
    nodes = {model: trace.node_runs(by_model[model], runs[model]) for model in runs}
    files = {os.path.basename(use.model): Path(use.model) for use in (used.sessions if used else ()) if use.model}
    return Profiled(costs, by_model, files, nodes)
