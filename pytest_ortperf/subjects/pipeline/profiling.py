"""Profiles of a user's code, taken in processes of their own."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...host.workspace import Workspace
from ...judge.profiles import NodeRun
from ...measure import trace
from ...measure.job import NO_SPINNING
from ...measure.workers import WorkerGroup, start_workers
from ...results import Operator
from ...worker import messages as m
from .children import ChildWatch, watching
from .job import CodeJob

_MOST_ROUNDS = 16
_FEWEST_ROUNDS = 4  # unless the deadline comes first
_SECONDS_OF_ROUNDS = 1
_MOST_WARM_UPS = 8  # The runtime's own profiles are of these calls.
_SECONDS_OF_WARM_UPS = 0.5


@dataclass(frozen=True)
class ProfilePlan:
    kind: str  # "time", "memory" or "leak"
    calls: int  # in all rounds together. With none, only start-up is profiled.
    warms_up: bool = True
    on_one_cpu: bool = False


@dataclass(frozen=True)
class SideProfile:
    costs: m.Costs
    tree: Path
    traces: list[Path]
    operators: dict[str, list[Operator]]  # by model, as the next two are
    nodes: dict[str, list[NodeRun]]
    model_files: dict[str, Path]
    processes: Counter[str]  # how many of each name ran at once


@dataclass(frozen=True)
class _Progress:
    """What a side's children have spent so far."""

    cpu_seconds: Mapping[str, float]  # by the name of the process
    sessions: Sequence[m.SessionUse]
    tree: str = ""


def take_profiles(jobs: Sequence[CodeJob], plan: ProfilePlan, space: Workspace) -> list[SideProfile]:
    """The jobs take turns, so that their profiles can be compared."""
    profiled = [job.within(profile=plan.kind).for_comparing(NO_SPINNING) for job in jobs]
    with start_workers(profiled, space) as workers:
        watches = [ChildWatch(worker.hello.pid, reads_memory=plan.kind != "time") for worker in workers]
        with watching(watches):
            workers.start()
            started = _progress_of(workers, watches)
            if plan.kind == "time" and plan.warms_up:
                _warm_up(workers, plan)
            warm = _progress_of(workers, watches)
            sizes_before = [watch.present_mb() for watch in watches]
            calls = _make_rounds(workers, plan)
            all_costs = workers.ask(m.Breakdown(), "profiling")
            done = _progress_of(workers, watches)

    sides = []
    for index, (costs, watch) in enumerate(zip(all_costs, watches)):
        if plan.kind == "time":
            costs.startup = _with_children_named(costs.startup, _Progress({}, []), started[index], 1)
            costs.call = _with_children_named(costs.call, warm[index], done[index], calls)
        elif plan.kind == "memory":
            sizes = dict(watch.peak_mb)
            if (reporter := watch.name_of(costs.child_pid)) in sizes:  # Its lines have been charged with that.
                sizes[reporter] -= costs.child_mb
            children = _children_holding(sizes)
            costs.peak += children
            costs.serving += children
        else:
            grown = {name: mb - sizes_before[index].get(name, 0) for name, mb in watch.present_mb().items()}
            costs.serving += _children_holding(grown)
        sides.append(_side_profile(done[index].tree, costs, done[index].sessions, watch))
    return sides


def _progress_of(workers: WorkerGroup, watches: Sequence[ChildWatch]) -> list[_Progress]:
    usages = workers.ask(m.Usage(), "profiling")
    return [_Progress(watch.cpu_seconds(), used.sessions, used.tree) for watch, used in zip(watches, usages)]


def _warm_up(workers: WorkerGroup, plan: ProfilePlan) -> None:
    if plan.on_one_cpu:
        workers.share_one_cpu(several_threads=True)
    workers.ask(m.RelaxAllocator(), "profiling")
    pace = _Pace(workers, _SECONDS_OF_WARM_UPS, fewest=1)
    for _ in range(min(_MOST_WARM_UPS, plan.calls)):
        for worker in workers.shuffled():
            worker.ask(m.Run([0], calls=1, paced=False), "profiling")
        if not pace.goes_on():
            break


def _make_rounds(workers: WorkerGroup, plan: ProfilePlan) -> int:
    """Returns how many calls each side has made."""
    if not plan.calls:
        return 0
    calls = math.ceil(plan.calls / _MOST_ROUNDS)
    most_rounds = 1 if plan.kind == "memory" else _MOST_ROUNDS
    pace = _Pace(workers, _SECONDS_OF_ROUNDS, max(_FEWEST_ROUNDS, math.ceil(plan.calls / calls)))
    while pace.done < most_rounds:
        for worker in workers.shuffled():
            worker.ask(m.ProfileCalls(calls), "profiling")
        if not pace.goes_on():
            break
    return calls * pace.done


class _Pace:
    """Ends a loop after some seconds, and in any case well before the deadline."""

    def __init__(self, workers: WorkerGroup, seconds: float, fewest: int) -> None:
        self._began = time.monotonic()
        self._enough_at = self._began + seconds
        self._latest = self._began + (workers[0].job.deadline - self._began) / 2
        self._fewest = fewest
        self.done = 0

    def goes_on(self) -> bool:
        self.done += 1
        now = time.monotonic()
        next_ends = now + (now - self._began) / self.done
        return next_ends < self._latest and (self.done < self._fewest or now < self._enough_at)


def _with_children_named(samples: list[m.Sample], start: _Progress, end: _Progress, calls: int) -> list[m.Sample]:
    """The worker knows only the sum of its children's time. Split that among their models and their names."""
    unnamed = [sample for sample in samples if sample.path and sample.path[-1] == m.Site("process", "")]
    if not unnamed:
        return samples
    named = [sample for sample in samples if sample not in unnamed]
    total_ms = calls * sum(sum(sample.amounts) / len(sample.amounts) for sample in unnamed)
    reported = {sample.path[-1] for sample in named if sample.path}

    shares: dict[m.Site, float] = {}
    runs: dict[m.Site, float] = {}
    earlier = {(use.key, use.line): use for use in start.sessions}
    for use in end.sessions:
        site = m.Site("run", use.label)
        then = earlier.get((use.key, use.line), replace(use, runs=0, cpu_ms=0))
        if use.in_a_child and use.runs > then.runs and site not in reported:
            shares[site] = min(1 - sum(shares.values()), (use.cpu_ms - then.cpu_ms) / (total_ms or 1))
            runs[site] = (use.runs - then.runs) / calls / len(unnamed)
    rest = 1 - sum(shares.values())
    seconds = {name: spent - start.cpu_seconds.get(name, 0) for name, spent in end.cpu_seconds.items()}
    seconds = {name: spent for name, spent in seconds.items() if spent > 0} or {"": 1}
    for name, spent in seconds.items():
        shares[m.Site("process", name)] = rest * spent / sum(seconds.values())

    for sample in unnamed:
        for site, share in shares.items():
            named.append(m.Sample([*sample.path[:-1], site], [ms * share for ms in sample.amounts], runs.get(site, 0)))
    return named


def _children_holding(sizes_mb: Mapping[str, float]) -> list[m.Sample]:
    return [m.Sample([m.Site("process", name)], [max(0, mb)]) for name, mb in sizes_mb.items()]


def _side_profile(tree: str, costs: m.Costs, sessions: Sequence[m.SessionUse], watch: ChildWatch) -> SideProfile:
    traces = {use.label: Path(use.trace) for use in sessions if use.trace}
    operators = {}
    nodes = {}
    for model, path in traces.items():
        runs = trace.split_runs(trace.read_events(path))
        operators[model] = trace.operators(runs)
        nodes[model] = trace.node_runs(operators[model], runs)
    return SideProfile(
        costs=costs,
        tree=Path(tree),
        traces=list(traces.values()),
        operators=operators,
        nodes=nodes,
        model_files={use.label: Path(use.model) for use in sessions if use.model},
        processes=watch.most_at_once,
    )
