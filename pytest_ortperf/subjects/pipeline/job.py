"""The job that runs a user's code on one side."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...backends.protocol import Backend
from ...host.workspace import Workspace
from ...measure.job import Job, Observed
from ...report import pipelines
from ...request import Request
from ...settings.runtime import CPU
from ...settings.setup import Setup
from ...sides.project import in_environment
from ...sides.side import Side
from ...worker import messages as m
from .launch import launch_on
from .targets import Target

ONE_PORT = "Two sides run at once, beside the test itself, so have the fixture take a free port, such as port 0."
_PORT_IN_USE = re.compile(r"address already in use|EADDRINUSE|usage of each socket address", re.IGNORECASE)
_NOT_REPEATABLE = (
    "It passed when it was called once, and it is called many times with the same fixtures. "
    "Make it leave them as it found them, or measure a part that can be repeated with ortperf.call."
)
_NO_DEVICE = (CPU, "AzureExecutionProvider")


@dataclass(frozen=True, kw_only=True)
class CodeJob(Job):
    spec: m.CodeSpec
    preload: Sequence[str] = ()
    asides: tuple[str, ...] = ()
    has_an_answer: bool = True

    def load(self) -> m.Load:
        spec = self.spec
        engines = self.engines_folder(spec.scratch, spec.tree, spec.target, spec.overrides)
        return m.Load(replace(spec, options=dict(self.extra_options), pace=self.scenario.pace, engines=engines))

    def observe(self, ask: Callable[[m.Command[Any]], Any]) -> Observed:
        used: m.Used = ask(m.Usage())
        providers = [name for use in used.sessions for name in use.settings.get("providers", "").split()]
        pools = [int(use.settings.get("intra_op_num_threads", 0)) for use in used.sessions]
        notes = []
        if used.finished:
            notes.append(pipelines.work_finished(used.finished))
        if used.idle_sessions:
            notes.append(pipelines.NO_MODEL_RAN)
        return Observed(
            provider=next((name for name in providers if name not in _NO_DEVICE), CPU),
            threads=0 if 0 in pools else max(pools, default=1),
            runs_branches_in_parallel=any(
                use.settings.get("execution_mode") == "ORT_PARALLEL" for use in used.sessions
            ),
            used=used,
            notes=notes,
        )

    def on_one_thread(self) -> "CodeJob":
        return self.within(threads=1, overrides={**self.spec.overrides, "execution_mode": "ORT_SEQUENTIAL"})

    def notes(self) -> list[str]:
        return list(self.asides)

    def answer_count(self) -> int:
        return int(self.has_an_answer)

    def advice(self, phase: str, complaint: str) -> str:
        if _PORT_IN_USE.search(complaint):
            return ONE_PORT
        is_a_later_call = phase in ("warm-up", "infer")
        return _NOT_REPEATABLE if is_a_later_call and isinstance(self.spec.target, m.PartOfATest) else ""

    def on(self, side: Side) -> "CodeJob":
        backend, start = launch_on(side, self.backend, self.preload)
        return replace(self, backend=backend, start=start).within(tree=str(side.tree), homes=dict(side.homes))

    def within(self, **changes: Any) -> "CodeJob":
        return replace(self, spec=replace(self.spec, **changes))


def prepare(target: Target, side: Side, backend: Backend, request: Request, space: Workspace) -> CodeJob:
    """`side` is today's."""
    settings = request.settings
    bytecode = space.lasting.folder / "bytecode"
    bytecode.mkdir(exist_ok=True)
    spec = m.CodeSpec(
        target=target.message(),
        paths=[os.path.realpath(path) for path in sys.path if not in_environment(Path(path or ".").absolute())],
        folder=str(target.folder().resolve()),
        root=str(side.tree),
        tree=str(side.tree),
        scratch=str(space.new_folder()),
        bytecode=str(bytecode),
        pace=m.Pace(),
        writable=[str(each.folder.resolve()) for each in (space, space.lasting)],
        threads=settings.session_threads,
    )
    leaves_threads_aside = target.form == "factory" and settings.session_threads is None and settings.threads_aside
    return CodeJob(
        settings=settings,
        setup=Setup({CPU: {}}, 0),  # until it has run
        backend=backend,
        spec=spec,
        preload=target.preload,
        asides=(pipelines.THREADS_LEFT_ALONE,) if request.verbose and leaves_threads_aside else (),
        has_an_answer=target.form != "body",
    ).on(side)


def code_job(job: Job) -> CodeJob:
    assert isinstance(job, CodeJob)
    return job
