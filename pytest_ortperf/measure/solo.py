"""Running a job alone, as it would be deployed."""

from dataclasses import replace

from ..host.machine import LoadMeter
from ..host.workspace import Workspace
from ..metrics import LIMITS, METRICS
from ..notes import Note
from ..samples import Repeats, SteadyRam
from ..scenarios.loop import BATCH_MS
from ..worker import messages as m
from .allocator import STEADY_MEMORY
from .calls import Calls
from .figures import OwnFigures, figures_of
from .job import Job, Sharing
from .repeats import by_pytest_s_rules, settle_repeats
from .workers import WorkerGroup, settle_engine, started

# Times leave the worker this many at a time, so that they never add to its memory.
_MOST_CALLS = 2**13


def measure_alone(job: Job, space: Workspace, cpu: int | None = None) -> OwnFigures:
    settle_engine(job, space)
    sharing = Sharing.NONE if job.needs_its_own_process else Sharing.FULL
    with started(job, space, memory=job.settings.memory, sharing=sharing) as group:
        (worker,) = group
        job.check_outputs(worker.output_shapes)
        if cpu is not None and job.serial:
            group.share_one_cpu(cpu)

        def time_it() -> tuple[LoadMeter, list[Calls]]:
            call_ms = _warm_up(group, space)
            group.begin_serving()
            return LoadMeter(space.machine, [worker.connection.pid]), _time_calls(group, call_ms, space)

        meter, timed = by_pytest_s_rules(group, time_it)
        other_cores = meter.other_cores(sum(calls.ran.taken.cpu_ms for calls in timed))
        worker.end_phase()
        observed = worker.job.observe(worker.ask)
    worker.job = replace(worker.job, repeats=group.repeats or Repeats.KEPT)
    return figures_of(worker, observed, timed, busy=min(1.0, other_cores / len(space.machine.cpus())))


def steady_ram(job: Job, space: Workspace) -> SteadyRam | None:
    """The peak without the allocator's whims. It is lower than what a plain script sees, but it repeats."""
    with started(job.tuned({}, STEADY_MEMORY), space, memory=True) as group:
        (worker,) = group
        group.warm_up()
        worker.end_phase()
        watch = worker.watch
        if watch is None:
            return None
        watch.set_aside(job.observe(worker.ask).set_aside_mb)
        return SteadyRam(watch.ram_mb or 0, watch.read_code_mb())


def _ms_for_a_call(ran: m.Ran) -> float:
    """With the steps around it that are not timed."""
    return float(ran.wall_ns.mean() / 1e6 + ran.taken.untimed_ms / len(ran.wall_ns))


def _warm_up(group: WorkerGroup, space: Workspace) -> float:
    """Returns how long a call took last."""
    (worker,) = group
    job = worker.job
    call_ms = worker.taken["first_run"].wall_ms
    deadline = space.machine.now() + (job.brief_seconds[0] if job.brief else job.settings.max_time / 4)
    for done in range(max(job.scenario.warm_ups, group.repeats is None)):
        (ran,) = group.warm_up()
        if settle_repeats(group, [ran]):
            (ran,) = group.warm_up()
        call_ms = _ms_for_a_call(ran)
        if done == 0 and not job.brief and worker.ask(m.OutputShapes(), "warm-up") != worker.output_shapes:
            worker.notes.append(Note("varying_work"))
        if space.machine.now() > deadline:
            break
    return max(call_ms, 1e-4)


def _time_calls(group: WorkerGroup, call_ms: float, space: Workspace) -> list[Calls]:
    (worker,) = group
    job = worker.job
    scenario = job.scenario
    feeds = list(range(job.feed_count()))
    least_seconds = job.brief_seconds[0] if job.brief else job.settings.min_time
    most_seconds = min(job.brief_seconds[1], job.settings.max_time) if job.brief else job.settings.max_time
    wanted = job.settings.min_runs if job.brief else scenario.least_runs(len(feeds))
    wanted = max([wanted, *(METRICS[LIMITS[limit]].runs for limit in job.settings.limits)])

    timed: list[Calls] = []
    done = 0
    seconds = 0.0
    # Each feed is timed at least once, however long that takes.
    while done < len(feeds) or ((done < wanted or seconds < least_seconds) and seconds < most_seconds):
        space.progress(f"infer, {done} runs")
        to_fill_the_time = scenario.calls_in((least_seconds - seconds) * 1e3, call_ms)
        count = min(max(wanted - done, len(feeds) - done, to_fill_the_time), _MOST_CALLS)
        quick = len(feeds) == 1 and to_fill_the_time > wanted
        run = m.Run(
            feeds=feeds[done % len(feeds) :] + feeds[: done % len(feeds)],
            calls=count,
            batch=max(1, int(BATCH_MS / call_ms)) if quick else 1,
            seconds=min(scenario.run_seconds, max(most_seconds - seconds, 0)),
        )
        calls = Calls(run, worker.ask(run))
        timed.append(calls)
        call_ms = max(_ms_for_a_call(calls.ran), 1e-4)
        done += calls.count
        seconds += (calls.ran.taken.wall_ms + calls.ran.taken.untimed_ms) / 1e3
        if worker.watch:
            worker.watch.sample()
    if done < wanted and not job.brief:
        worker.notes.append(Note("too_few_runs", max_time=job.settings.max_time, done=done, wanted=wanted))
    return timed
