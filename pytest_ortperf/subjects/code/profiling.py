"""Profiles of a user's code, taken in processes of their own."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...host.workspace import Workspace
from ...judge.profiles import NodeRun
from ...measure import trace
from ...measure.job import NO_SPINNING
from ...measure.workers import WorkerGroup, start_workers
from ...worker import messages as m
from .children import ChildWatch, watching
from .job import CodeJob

_UNKNOWN_CHILD = m.Site("process", "")


@dataclass(frozen=True)
class ProfilePlan:
    kind: str  # "time" or "memory"
    rounds: int  # With none, only start-up is profiled.
    calls: int  # in a round
    warm_ups: int = 0  # The runtime's own profiles are of these calls.
    on_one_cpu: bool = False
    measured_calls: float = 0  # that a side made in one pair


@dataclass(frozen=True)
class SideProfile:
    costs: m.Costs
    tree: Path
    traces: list[Path]
    nodes: dict[str, list[NodeRun]]  # by model, as the next one is
    model_files: dict[str, Path]
    processes: Counter[str]  # how many of each name ran at once


def take_profiles(jobs: Sequence[CodeJob], plan: ProfilePlan, space: Workspace) -> list[SideProfile]:
    """The jobs take turns, so that their profiles can be compared."""
    profiled = [job.within(profile=plan.kind).for_comparing(NO_SPINNING) for job in jobs]
    with start_workers(profiled, space) as workers:
        watches = [ChildWatch(worker.hello.pid, reads_memory=plan.kind == "memory") for worker in workers]
        with watching(watches):
            workers.start()
            if plan.on_one_cpu:
                workers.share_one_cpu()
            if plan.warm_ups:
                workers.ask(m.RelaxAllocator(), "profiling")
            _take_turns(workers, m.Run([0], calls=1, paced=False), plan.warm_ups)
            for watch in watches:
                watch.begin_the_calls()
            _take_turns(workers, m.ProfileCalls(plan.calls), plan.rounds)
            all_costs = workers.ask(m.Breakdown(), "profiling")
            usages = workers.ask(m.Usage(), "profiling")
    for costs, watch in zip(all_costs, watches):
        if plan.kind == "time":
            costs.startup = _with_children_s_time(costs.startup, watch.startup_seconds, watch)
            costs.call = _with_children_s_time(costs.call, watch.seconds - watch.startup_seconds, watch)
            continue
        # A cache goes on filling for as many calls as were measured.
        costs.kept = [replace(sample, amounts=[sample.amounts[0] * plan.measured_calls]) for sample in costs.kept]
        costs.call += costs.kept
        costs.startup = _with_children_s_memory(costs.startup, watch.peak_mb, watch)
        costs.call = _with_children_s_memory(costs.call, watch.peak_mb, watch)
        costs.kept = _with_children_s_memory(costs.kept, watch.last_mb - watch.startup_mb, watch)
    return list(map(_side_profile, all_costs, usages, watches))


def _take_turns(workers: WorkerGroup, request: m.Command[Any], most_rounds: int) -> None:
    """They take no more than half of the time that is left before the deadline."""
    began = time.monotonic()
    seconds = (workers[0].job.deadline - began) / 2
    for done in range(1, most_rounds + 1):
        for worker in workers.shuffled():
            worker.ask(request, "profiling")
        if (time.monotonic() - began) * (done + 1) / done > seconds:
            return


def _side_profile(costs: m.Costs, used: m.Used, watch: ChildWatch) -> SideProfile:
    traces = {use.label: Path(use.trace) for use in used.sessions if use.trace}
    nodes = {model: trace.node_runs(trace.split_runs(trace.read_events(path))) for model, path in traces.items()}
    return SideProfile(
        costs=costs,
        tree=Path(used.tree),
        traces=list(traces.values()),
        nodes=nodes,
        model_files={use.label: Path(use.model) for use in used.sessions if use.model},
        processes=watch.most_at_once,
    )


def _with_children_s_time(samples: list[m.Sample], seconds: Mapping[int, float], watch: ChildWatch) -> list[m.Sample]:
    """Of the time that no child has reported, the worker knows only the sum. `seconds` tells how to share that out."""
    reporters = {site.number for sample in samples for site in sample.path if site.kind == "process"}
    silent = {pid: spent for pid, spent in seconds.items() if pid not in reporters}
    weights = silent or seconds or {0: 1}
    shared = []
    for sample in samples:
        if _UNKNOWN_CHILD not in sample.path:
            shared.append(sample)
            continue
        for pid, weight in weights.items():
            amounts = [ms * weight / sum(weights.values()) for ms in sample.amounts]
            shared.append(m.Sample([*sample.path[:-1], m.Site("process", "", pid)], amounts))
    return [_named(sample, watch) for sample in shared]


def _with_children_s_memory(samples: list[m.Sample], sizes: Mapping[str, float], watch: ChildWatch) -> list[m.Sample]:
    """Each name gets what is left of its size once its lines have been charged."""
    named = [_named(sample, watch) for sample in samples]
    rest = []
    for name, mb in sizes.items():
        process = m.Site("process", name)
        reported = sum(sample.amounts[0] for sample in named if process in sample.path)
        rest.append(m.Sample([process], [max(0, mb - reported)]))
    return named + rest


def _named(sample: m.Sample, watch: ChildWatch) -> m.Sample:
    path = [
        m.Site("process", watch.names.get(site.number, "")) if site.kind == "process" else site for site in sample.path
    ]
    return replace(sample, path=path)
