"""Taking workers through load, compile and the first run, several of them in step."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from ..backends.protocol import Connection, Refusal
from ..errors import OrtPerfError, OutOfTime
from ..host.workspace import Workspace
from ..notes import Note, Text
from ..samples import Repeats
from ..settings.config_keys import check_config_keys
from ..settings.runtime import CPU, CUDA
from ..worker import messages as m
from ..worker.family import Family
from .job import Job, Sharing
from .memory import MemoryWatch

# Seconds between looks at a worker that is busy: if only to see that it lives, and if it is sampled.
_IDLE_INTERVAL = 0.25
TICK_INTERVAL = 0.01


class Worker:
    """A process with its job, and what it has reported so far."""

    hello: m.Hello

    def __init__(self, job: Job, connection: Connection, space: Workspace, has_a_past: bool = False) -> None:
        self.job = job
        self.connection = connection
        self.has_a_past = has_a_past
        self.runtime: m.Taken | None = None  # the part of its loading in which it imported the runtime
        self.unanswered: m.Command[Any] | None = None
        self.watch: MemoryWatch | None = None
        self.last_taken = m.Taken(0, 0)  # by its latest turn, or else by its first run
        self.taken: dict[str, m.Taken] = {}  # by phase
        self.nodes: dict[str, int] | None = None  # by provider
        self.output_shapes: dict[str, Any] = {}
        self.notes: list[Text] = []
        self.unsent_feeds = dict(enumerate(job.feeds()))
        self._space = space
        self._phase = "start-up"

    def ask(self, request: m.Command[m.Answer], phase: str = "infer") -> m.Answer:
        """Memory is sampled meanwhile only where a peak could be missed, since sampling disturbs timed calls."""
        self.send(request)
        needs_sampling = self.watch and self.watch.needs_sampling
        return self.receive(request, phase, self.watch.sample if self.watch and needs_sampling else None)

    def send(self, request: m.Command[Any]) -> None:
        self.connection.resume()
        self.connection.send(request)
        self.unanswered = request

    def receive(
        self,
        request: m.Command[m.Answer],
        phase: str,
        tick: Callable[[], object] | None = None,
        interval: float = TICK_INTERVAL,
    ) -> m.Answer:
        """`tick` is called every `interval` seconds while it works."""
        self._phase = phase
        self.unanswered = None
        self._keep_the_deadline()

        def while_waiting() -> None:
            self._keep_the_deadline()
            if tick:
                tick()

        try:
            return self.connection.receive(request, phase, while_waiting, interval if tick else _IDLE_INTERVAL)
        except Refusal as error:
            advised = f"{error}\n{self.job.advice(phase, str(error))}".strip()
            raise Refusal(advised, phase=phase, worker=self) from None

    def watch_memory(self) -> None:
        """A program holds one input at a time, so all but the largest are part of the zero."""
        if len(self.unsent_feeds) > 1:
            largest = self.job.largest_feed()
            others = self.unsent_feeds
            self.unsent_feeds = {largest: others.pop(largest)}
            self.ask(m.Hold(others), "start-up")
        machine = self._space.machine
        reader = self.connection.ram_reader(machine, self.hello.pid)
        self.watch = MemoryWatch(reader, self.hello.pid, self.job.setup.on_device, machine.now, self._fail_to_read)

    def end_phase(self) -> None:
        if self.watch:
            self.watch.end_phase()

    def require_nodes_off_cpu(self) -> None:
        provider = self.job.setup.provider
        fallbacks = {CPU, *self.job.setup.providers} - {provider}
        if provider.startswith("Tensorrt"):  # The runtime puts CUDA behind it by itself.
            fallbacks.add(CUDA)
        if provider != CPU and self.nodes and set(self.nodes) <= fallbacks:
            others = " and ".join("the CPU" if name == CPU else name for name in self.nodes)
            self._refuse_unless_it_may_fall_back(
                f"{provider} took no node of the model, so all of it fell back to {others}."
            )

    def greeting(self) -> m.Greet:
        return m.Greet(list(self.job.setup.providers), self.job.setup.threads, self.job.setup.web_bundle)

    def greeted(self, hello: m.Hello) -> None:
        self.hello = hello
        self.notes += hello.notes + check_config_keys(self.job.setup.options, hello.version)
        if missing := self.job.backend.missing_providers(self.job.setup, hello):
            self._fall_back(" ".join(missing.values()), list(missing))

    def loaded(self, taken: m.Taken | None) -> None:
        if taken:
            self.taken["load"] = taken
        self.end_phase()

    def compiled(self, compiled: m.Compiled) -> None:
        if compiled.load:
            self.taken["load"] = compiled.load
        self.taken["compile"] = compiled.taken
        self.nodes = compiled.nodes
        self.runtime = compiled.runtime
        active = [name.lower() for name in compiled.providers or self.job.setup.providers]
        if failed := [name for name in self.job.setup.providers if name.lower() not in active]:
            self._fall_back(f"{failed[0]} failed to start.{self.connection.last_words()}\n", failed)
        self.require_nodes_off_cpu()
        self.end_phase()

    def ran_once(self, first: m.FirstRan) -> None:
        self.taken["first_run"] = first.taken
        self.last_taken = first.taken
        self.output_shapes = first.shapes
        if self.watch and first.command_peak:
            self.watch.count_a_command(first.command_peak)
        if first.shapes and all(0 in shape for shape in first.shapes.values()):
            self.notes.append(Note("empty_outputs"))
        if first.not_finite:
            self.notes.append(Note("not_finite", outputs=first.not_finite[:3]))

    def _keep_the_deadline(self) -> None:
        if time.monotonic() > self.job.deadline:
            raise OutOfTime(f"time ran out during {self._phase}")

    def _fail_to_read(self) -> NoReturn:
        self.connection.require_alive(self._phase)
        raise OrtPerfError("the worker's memory cannot be read here. Pass memory=False to go without.")

    def _fall_back(self, why: str, names: list[str]) -> None:
        self._refuse_unless_it_may_fall_back(why)
        left = {name: given for name, given in self.job.setup.providers.items() if name not in names}
        self.job = replace(self.job, setup=replace(self.job.setup, providers=left or {CPU: {}}))

    def _refuse_unless_it_may_fall_back(self, text: str) -> None:
        if not self.job.settings.allow_fallback:
            raise OrtPerfError(f"{text} To measure it all the same, pass allow_fallback=True.")
        self.notes.append(Note("fell_back", why=text))


class WorkerGroup(list[Worker]):
    """Workers that take each step at the same time, so that whatever the machine does it does to all of them."""

    def __init__(self, space: Workspace) -> None:
        self._space = space
        self.repeats: Repeats | None = None  # until that is known

    def families(self) -> list[Family]:
        return [worker.connection.family for worker in self if worker.job.backend.own_processes]

    def share_one_cpu(self, cpu: int | None = None, several_threads: bool = False) -> None:
        """Cores differ by more than the tolerance from moment to moment."""
        machine = self._space.machine
        machine.pin(self.families(), machine.some_cpus(1)[0] if cpu is None else cpu, several_threads)

    def use_all_cpus(self) -> None:
        self._space.machine.unpin(self.families())

    def shuffled(self) -> list[Worker]:
        # Not the global generator, which the user's test may have seeded and rely on.
        return random.SystemRandom().sample(self, len(self))

    def watch_memory(self) -> None:
        for worker in self:
            worker.watch_memory()

    def start(self, until: str = "first run") -> None:
        for worker, taken in zip(self, self.ask_each(lambda worker: worker.job.load(), "load")):
            worker.loaded(taken)
        if until == "load":
            return
        for worker, compiled in zip(self, self.ask(m.Compile(), "compile")):
            worker.compiled(compiled)
        if until == "compile":
            return
        for worker, first in zip(self, self.ask_each(lambda worker: m.FirstRun(worker.unsent_feeds), "first run")):
            worker.ran_once(first)
        self.repeats = self[-1].job.repeats
        if self.repeats is Repeats.RENEWED:
            self.ask(m.Repeat(renewed=True), "warm-up")

    def warm_up(self) -> list[m.Ran]:
        """Call with every feed once."""
        feeds = list(range(self[0].job.feed_count()))
        return self.ask(m.Run(feeds, calls=len(feeds), paced=False), "warm-up")

    def begin_serving(self) -> None:
        if watches := self.watches():
            self.ask(m.ReleaseFreeMemory(), "warm-up")
            for watch in watches:
                watch.begin_serving()

    def sample_memory(self) -> None:
        for watch in self.watches():
            watch.sample()

    def watches(self) -> list[MemoryWatch]:
        return [worker.watch for worker in self if worker.watch]

    def let_them_finish(self) -> None:
        """One has failed. Code that was cut short would leave its locks and files to the next try."""
        for worker in self:
            if worker.unanswered and worker.job.is_code:
                with contextlib.suppress(OrtPerfError):
                    worker.receive(worker.unanswered, "infer")

    def ask(self, request: m.Command[m.Answer], phase: str) -> list[m.Answer]:
        return self.ask_each(lambda _: request, phase)

    def ask_each(self, request_for: Callable[[Worker], m.Command[m.Answer]], phase: str) -> list[m.Answer]:
        """All work on their requests at once. Meanwhile their memory is sampled, and they change CPUs."""

        def tick() -> None:
            self.sample_memory()
            if len(self) > 1:
                self._space.machine.rotate(self.families())

        self._space.progress(phase)
        requests = {worker: request_for(worker) for worker in self}
        if self[0].job.runs_apart:
            answers = {worker: worker.ask(requests[worker], phase) for worker in self.shuffled()}
            return [answers[worker] for worker in self]
        for worker in self.shuffled():
            worker.send(requests[worker])
        return [worker.receive(requests[worker], phase, tick) for worker in self]


@contextlib.contextmanager
def start_workers(jobs: Sequence[Job], space: Workspace, sharing: Sharing = Sharing.NONE) -> Iterator[WorkerGroup]:
    """Workers that have loaded nothing of these jobs."""
    with jobs[0].connect(jobs, space, sharing) as connections:
        group = WorkerGroup(space)
        group += [Worker(job, each, space, connections.have_a_past) for job, each in zip(jobs, connections.each)]
        for worker, hello in zip(group, group.ask_each(Worker.greeting, "start-up")):
            worker.greeted(hello)
        try:
            yield group
        except Refusal:
            group.let_them_finish()
            raise
        if sharing is not Sharing.NONE and jobs[0].is_code:
            group.use_all_cpus()
        for worker in group:
            if worker.job.setup.provider != CPU and "compile" in worker.taken and not worker.job.is_code:
                with contextlib.suppress(OrtPerfError):  # The figures stand, even if it crashes on the way out.
                    worker.ask(m.Release(), "closing")


@contextlib.contextmanager
def started(
    job: Job, space: Workspace, *, memory: bool = False, until: str = "first run", sharing: Sharing = Sharing.NONE
) -> Iterator[WorkerGroup]:
    """One worker that has finished the phase `until`."""
    with start_workers([job], space, sharing) as group:
        if memory:
            group.watch_memory()
        group.start(until)
        yield group


def settle_engine(job: Job, space: Workspace) -> None:
    """A browser compiles the runtime's code as it gets hot, which is neither the model's time nor its memory."""
    if job.backend.compiles_as_it_runs:
        key = (settle_engine, job.backend, repr(job.setup), job.model_path())
        if key not in space.kept:
            with started(job.for_comparing({}), space) as group:
                group.ask(m.Settle(list(range(job.feed_count()))), "warm-up")
            space.kept[key] = True


def fetch_outputs(job: Job, space: Workspace) -> dict[str, Any]:
    with started(job.only([0]), space) as (worker,):
        return worker.ask(m.Outputs())
