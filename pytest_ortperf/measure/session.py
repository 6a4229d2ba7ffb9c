"""Taking workers through load, compile and the first run, several of them in step."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from ..errors import OrtPerfError
from ..settings.runtime import CPU
from ..workload import advice
from . import install
from .job import Job
from .machine import pin_together
from .memory import MemoryWatch
from .process import RuntimeRefusal, Worker
from .workspace import Workspace

_NEXT_STEPS = (
    (r"IR version|[Oo]pset", "Upgrade onnxruntime, or export the model with an older opset and IR version."),
    (r"not a registered|No Op registered", 'Load a custom operator with options={"custom_op_libraries": [...]}.'),
    (r"Could not find an implementation", "This provider has no kernel for that operator with those types."),
)
_FALLBACK = "To measure it all the same, pass allow_fallback=True."


class Session:
    """A worker with its job, and what it has reported so far."""

    def __init__(self, job: Job, space: Workspace, environment: Mapping[str, str]) -> None:
        self.job = job
        self.worker = Worker(job.launch(environment), job.settings.timeout, space)
        self.hello: dict[str, Any] = {}
        self.watch: MemoryWatch | None = None
        self.taken: dict[str, dict[str, float]] = {}  # wall and CPU time, by phase
        self.nodes: dict[str, int] | None = None  # by provider
        self.output_shapes: dict[str, Any] = {}
        self.notes: list[str] = []

    def call(self, command: str, phase: str = "infer", **arguments: Any) -> Any:
        """During a timed call, memory is sampled only where the kernel does not track the peak."""
        self.worker.send(command, **arguments)
        if self.watch and not self.watch.exact:
            return self.worker.receive(phase, self.watch.sample, 0.02)
        return self.worker.receive(phase)

    def end_phase(self) -> None:
        if self.watch:
            self.watch.end_phase(self.worker.lifetime_peak)

    def greet(self, memory: bool) -> None:
        self.hello = self.worker.receive("start-up")
        self.notes += install.check_config_keys(list(self.job.setup.options), self.hello["folder"])
        if missing := install.missing_providers(self.job.setup, self.hello):
            self._fall_back(missing)
        if memory:
            self.watch = MemoryWatch(self.hello["pid"], self.job.setup.on_device, self.worker.lifetime_peak)

    def accept(self, phase: str, reply: Any) -> None:
        if phase == "load":
            self.taken |= {phase: reply} if reply else {}
        elif phase == "compile":
            self.taken[phase], self.nodes = reply["taken"], reply["nodes"]
            active = [name.lower() for name in reply["providers"]]
            failed = [name for name in self.job.setup.providers if name.lower() not in active]
            if failed:
                self._fall_back({failed[0]: f"{failed[0]} failed to start.{self.worker.last_words()}\n"}, failed)
            self.require_nodes_off_cpu()
        else:
            self.taken["first_run"], self.output_shapes = reply["taken"], reply["shapes"]
            if names := reply["not_finite"]:
                self.notes.append(
                    f"output {', '.join(map(repr, names[:3]))} is not finite, which may change the timing; "
                    "give real values with inputs="
                )

    def require_nodes_off_cpu(self) -> None:
        provider = self.job.setup.provider
        if provider != CPU and self.nodes and set(self.nodes) == {CPU}:
            self._complain(f"{provider} took no node of the model, so all of it fell back to the CPU.")

    def _fall_back(self, reasons: dict[str, str], names: Sequence[str] = ()) -> None:
        self._complain(" ".join(reasons.values()))
        left = install.without(self.job.setup, reasons | dict.fromkeys(names, ""))
        self.job = replace(self.job, setup=msgspec.structs.replace(self.job.setup, providers=left))

    def _complain(self, text: str) -> None:
        if not self.job.settings.allow_fallback:
            raise OrtPerfError(f"{text} {_FALLBACK}")
        self.notes.append(f"fell back: {text.splitlines()[0]}")


@contextlib.contextmanager
def started(
    jobs: Sequence[Job],
    space: Workspace,
    *,
    memory: bool = False,
    options: Sequence[dict[str, Any]] = (),
    environments: Sequence[Mapping[str, str]] = (),
    one_cpu: bool = False,
    until: str = "first run",
) -> Iterator[list[Session]]:
    """Fresh workers that have finished the phase `until`.

    They go through each phase at the same time: one that loads after the other has ended inherits its physical
    pages, and runs faster or slower for it every time. With `one_cpu` they also load on the CPU that they will run on:
    cores differ by more than the tolerance from moment to moment, and so do the pages that each core hands out.
    """
    with contextlib.ExitStack() as stack:
        sessions = []
        for index, job in enumerate(jobs):
            sessions.append(Session(job, space, environments[index] if environments else {}))
            stack.callback(sessions[-1].worker.close)
        for session in sessions:  # all are killed before any is waited for, so that they exit at the same time
            stack.callback(session.worker.kill)
        for session in sessions:
            session.greet(memory)
        if one_cpu:
            pin_together([session.hello["pid"] for session in sessions])
        for phase in ("load", "compile", "first run"):
            for index, session in enumerate(sessions):
                if phase == "first run":
                    assert session.job.workload
                    session.worker.send("first_run", feeds=session.job.workload.feeds)
                else:  # any request lets a loaded worker compile
                    session.worker.send(phase, spec=session.job.spec(options[index] if options else {}))
            _await(sessions, phase, space)
            if phase == until:
                break
        yield sessions


def _await(sessions: list[Session], phase: str, space: Workspace) -> None:
    watches = [session.watch for session in sessions if session.watch]

    def tick() -> None:
        space.progress(phase)
        for watch in watches:
            watch.sample()

    if not watches or (len(sessions) > 1 and all(watch.exact for watch in watches)):
        interval = 0.25
    else:
        interval = 0.01 if watches[0].exact else 0.001
    for session in sessions:
        try:
            session.accept(phase, session.worker.receive(phase, tick, interval))
        except RuntimeRefusal as error:
            raise RuntimeRefusal(f"{error}\n{_next_step(session.job, phase, str(error))}".strip()) from None
    if phase != "first run":  # which the infer phase includes
        for session in sessions:
            session.end_phase()


def _next_step(job: Job, phase: str, complaint: str) -> str:
    if phase == "first run" and job.workload:
        return advice.on_refusal(job.workload, complaint)
    steps = (step for pattern, step in _NEXT_STEPS if re.search(pattern, complaint))
    return next(steps, "Check the providers and options, and the model with onnx.checker.")


def fetch_outputs(job: Job, space: Workspace) -> dict[str, Any]:
    with started([job], space) as (session,):
        return dict(session.call("outputs"))
