"""Taking workers through load, compile and the first run, several of them in step."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..backends.protocol import Refusal
from ..errors import OrtPerfError
from ..host.workspace import Workspace
from ..settings.config_keys import check_config_keys
from ..settings.runtime import CPU, CUDA
from ..worker import messages as m
from .job import Job
from .memory import MemoryWatch

_FALLBACK = "To measure it all the same, pass allow_fallback=True."
_WARMED_AT_ONCE = 16  # feeds, so that a long list shows progress and does not look like a hang
_UNHURRIED = 0.25  # seconds between looks at a worker


class Session:
    """A worker with its job, and what it has reported so far."""

    hello: m.Hello

    def __init__(self, job: Job, space: Workspace) -> None:
        self.job = job
        self.worker = job.backend.start(job.start, job.settings.timeout, space)
        self.watch: MemoryWatch | None = None
        self.taken: dict[str, m.Taken] = {}  # by phase
        self.nodes: dict[str, int] | None = None  # by provider
        self.output_shapes: dict[str, Any] = {}
        self.notes: list[str] = []
        self.unsent = dict(enumerate(job.feeds()))

    def ask(self, request: m.Command[m.Answer], phase: str = "infer") -> m.Answer:
        """During a timed call, memory is sampled only where the kernel does not track the peak."""
        self.worker.send(request)
        if self.watch and not self.watch.exact:
            return self.worker.receive(request, phase, self.watch.sample, 0.02)
        return self.worker.receive(request, phase, lambda: None, _UNHURRIED)

    def learn(self) -> None:
        self.job = self.job.learned(self.ask)

    def end_phase(self) -> None:
        if self.watch:
            self.watch.end_phase(self.worker.lifetime_peak)

    def require_nodes_off_cpu(self) -> None:
        provider = self.job.setup.provider
        # The runtime puts CUDA behind TensorRT by itself.
        later = {CPU, *self.job.setup.providers, *([CUDA] if provider.startswith("Tensorrt") else [])} - {provider}
        if provider != CPU and self.nodes and set(self.nodes) <= later:
            others = " and ".join("the CPU" if name == CPU else name for name in self.nodes)
            self._complain(f"{provider} took no node of the model, so all of it fell back to {others}.")

    def greeting(self) -> m.Greet:
        return m.Greet(list(self.job.setup.providers), self.job.setup.threads, self.job.setup.web_bundle)

    def greeted(self, hello: m.Hello) -> None:
        self.hello = hello
        self.notes += hello.notes + check_config_keys(self.job.setup.options, hello.version)
        if missing := self.job.backend.missing_providers(self.job.setup, hello):
            self._fall_back(" ".join(missing.values()), list(missing))

    def loaded(self, taken: m.Taken | None) -> None:
        self.taken |= {"load": taken} if taken else {}
        self.end_phase()

    def compiled(self, compiled: m.Compiled) -> None:
        self.taken["compile"], self.nodes = compiled.taken, compiled.nodes
        self.taken = {"load": compiled.load, **self.taken} if compiled.load else self.taken
        active = [name.lower() for name in compiled.providers or self.job.setup.providers]
        if failed := [name for name in self.job.setup.providers if name.lower() not in active]:
            self._fall_back(f"{failed[0]} failed to start.{self.worker.last_words()}\n", failed)
        self.require_nodes_off_cpu()
        self.end_phase()

    def ran(self, first: m.FirstRan) -> None:
        self.taken["first_run"], self.output_shapes = first.taken, first.shapes
        if first.shapes and all(0 in shape for shape in first.shapes.values()):
            self.notes.append("all its outputs are empty, so part of it may have had no work; give real inputs=")
        if first.not_finite:
            self.notes.append(
                f"output {', '.join(map(repr, first.not_finite[:3]))} is not finite, which may change the timing; "
                "give real values with inputs="
            )

    def _fall_back(self, why: str, names: list[str]) -> None:
        self._complain(why)
        left = {name: given for name, given in self.job.setup.providers.items() if name not in names}
        self.job = replace(self.job, setup=replace(self.job.setup, providers=left or {CPU: {}}))

    def _complain(self, text: str) -> None:
        if not self.job.settings.allow_fallback:
            raise OrtPerfError(f"{text} {_FALLBACK}")
        self.notes.append(f"fell back: {text.splitlines()[0]}")


class Crew(list[Session]):
    """Sessions that take each step at the same time.

    One that loads after another has ended inherits its physical pages, and runs faster or slower for it every time.
    """

    def __init__(self, space: Workspace) -> None:
        self._space = space

    def watch_memory(self) -> None:
        """A program holds one input at a time, so all but the largest are part of the zero."""
        for session in self:
            if len(session.unsent) > 1:
                largest = session.job.largest_feed()
                held, session.unsent = session.unsent, {largest: session.unsent.pop(largest)}
                session.ask(m.Hold(held), "start-up")
            pid, on_device = session.hello.pid, session.job.setup.on_device
            machine = self._space.machine
            session.watch = MemoryWatch(
                machine, session.worker.ram_reader(machine, pid), pid, on_device, session.worker.lifetime_peak
            )

    def share_one_cpu(self, cpu: int | None = None) -> None:
        """Cores differ by more than the tolerance from moment to moment, and so do the pages that each hands out."""
        self._space.machine.pin(self.pids(), self._space.machine.some_cpus(1)[0] if cpu is None else cpu)

    def pids(self) -> list[int]:
        return [session.hello.pid for session in self if session.job.backend.own_processes]

    def start(self, until: str = "first run") -> None:
        steps: dict[str, Any] = {
            "load": (lambda session: session.job.load(), Session.loaded),
            "compile": (lambda _: m.Compile(), Session.compiled),
            "first run": (lambda session: m.FirstRun(session.unsent), Session.ran),
        }
        for phase, (request, accept) in steps.items():
            for session, answer in zip(self, self.ask(request, phase)):
                accept(session, answer)
            if phase == until:
                break

    def warm_up(self) -> bool:
        """Every feed once. True if the same inputs gave outputs of other shapes."""
        feeds, varies = list(range(max(1, len(self[0].job.feeds())))), False
        for at in range(0, len(feeds), _WARMED_AT_ONCE):
            self._space.progress("warm-up")
            varies |= any(self.tell(m.WarmUp(feeds[at : at + _WARMED_AT_ONCE]), "warm-up"))
        return varies

    def tell(self, request: m.Command[m.Answer], phase: str) -> list[m.Answer]:
        return self.ask(lambda _: request, phase)

    def ask(self, request_for: Callable[[Session], m.Command[m.Answer]], phase: str) -> list[m.Answer]:
        requests = [request_for(session) for session in self]
        watches = [session.watch for session in self if session.watch]

        def tick() -> None:
            self._space.progress(phase)
            for watch in watches:
                watch.sample()

        if not watches or (len(self) > 1 and all(watch.exact for watch in watches)):
            interval = _UNHURRIED
        else:
            interval = 0.01 if watches[0].exact else 0.001
        for session, request in zip(self, requests):
            session.worker.send(request)
        answers = []
        for session, request in zip(self, requests):
            try:
                answers.append(session.worker.receive(request, phase, tick, interval))
            except Refusal as error:
                refusal = Refusal(f"{error}\n{session.job.advice(phase, str(error))}".strip())
                refusal.phase = phase
                raise refusal from None
        return answers


@contextlib.contextmanager
def hired(jobs: Sequence[Job], space: Workspace) -> Iterator[Crew]:
    """Fresh workers that have imported the runtime, and loaded nothing."""
    with contextlib.ExitStack() as stack:
        crew = Crew(space)
        for job in jobs:
            crew.append(Session(job, space))
            stack.callback(crew[-1].worker.close)
        for session in crew:  # all are dismissed before any is waited for, so that they exit at the same time
            stack.callback(session.worker.dismiss)
        for session, hello in zip(crew, crew.ask(Session.greeting, "start-up")):
            session.greeted(hello)
        yield crew
        for session in crew:
            with contextlib.suppress(OrtPerfError):  # the figures stand, even if it crashes on the way out
                if session.job.setup.provider != CPU and "compile" in session.taken:
                    session.ask(m.Release(), "closing")


@contextlib.contextmanager
def started(job: Job, space: Workspace, *, memory: bool = False, until: str = "first run") -> Iterator[Crew]:
    """One fresh worker that has finished the phase `until`."""
    with hired([job], space) as crew:
        if memory:
            crew.watch_memory()
        crew.start(until)
        yield crew


def fetch_outputs(job: Job, space: Workspace) -> dict[str, Any]:
    with started(job.only([0]), space) as (session,):
        return session.ask(m.Outputs())
