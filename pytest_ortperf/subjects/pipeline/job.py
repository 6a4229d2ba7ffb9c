"""From a factory to a job."""

import base64
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...backends import backend_for
from ...backends.protocol import Start
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...measure.job import Job
from ...request import Request
from ...settings.runtime import CPU
from ...settings.setup import Setup
from ...worker import messages as m
from .project import in_environment

_THREADS_ASIDE = "threads in a marker, flag or ini key leaves a pipeline alone. Pass threads= in its call"
_NO_DEVICE = (CPU, "AzureExecutionProvider")


@dataclass(frozen=True, kw_only=True)
class CodeJob(Job):
    spec: m.CodeSpec
    used: m.Used | None = None
    asides: tuple[str, ...] = ()

    runs_code = True

    def load(self) -> m.Load:
        spec = self.spec
        engines = self.engines_folder(spec.scratch, spec.tree, spec.function, spec.overrides)
        return m.Load(replace(spec, options=dict(self.extra_options), pace=self.way.pace, engines=engines))

    def advice(self, phase: str, complaint: str) -> str:
        return ""

    def learned(self, ask: Callable[[m.Usage], m.Used]) -> "CodeJob":
        used = ask(m.Usage())
        providers = [name for use in used.sessions for name in use.settings.get("providers", "").split()]
        provider = next((name for name in providers if name not in _NO_DEVICE), CPU)
        pools = [int(use.settings.get("intra_op_num_threads", 0)) for use in used.sessions]
        threads = 0 if 0 in pools else max(pools, default=1)
        return replace(
            self, used=used, setup=Setup({provider: {}}, 0 if used.other_threads and threads == 1 else threads)
        )

    def cpu_clock(self) -> str:
        return self.used.clock if self.used else "wall time"

    def starts_threads(self) -> bool:
        return self.used is None or self.used.passing_threads

    def notes(self) -> list[str]:
        notes = list(self.asides)
        if self.used and self.used.finished:
            notes.append(f"its call returns {self.used.finished}, whose work was then done as part of the call")
        if self.used and self.used.idle_sessions:
            notes.append("no model ran in its timed calls. If a cache answers them, give each call another input")
        return notes

    def unrun(self) -> "CodeJob":
        """Its threads and providers are not known until it has run."""
        return replace(self, used=None, setup=Setup({CPU: {}}, 0))

    def within(self, **changes: Any) -> "CodeJob":
        return replace(self, spec=replace(self.spec, **changes))


def prepare(
    factory: Any, args: Any, root: Path, environment: Mapping[str, str], request: Request, space: Workspace
) -> CodeJob:
    module, name = sys.modules.get(getattr(factory, "__module__", "")), getattr(factory, "__qualname__", "")
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(factory) or found != factory or not getattr(module, "__file__", None):
        what = "a lambda" if name.endswith("<lambda>") else name or type(factory).__name__
        raise OrtPerfError(
            f"the factory must be a function at the top of a module, since a fresh process imports it, and {what} "
            "is not. Move it there, and pass what it needs as args=."
        )
    if not isinstance(args, tuple | list):
        raise OrtPerfError(f"args must be a tuple, not {type(args).__name__}. For one argument, write args=(value,).")
    try:
        pickled = base64.b64encode(pickle.dumps(tuple(args))).decode()
    except Exception as error:
        raise OrtPerfError(f"args must be picklable, to reach a fresh process: {error}") from None
    paths = [os.path.realpath(path) for path in sys.path if not in_environment(Path(path or ".").absolute())]
    file = os.path.realpath(str(getattr(module, "__file__", "")))
    here, scratch = str(Path.cwd().resolve()), str(space.new_folder())
    spec = m.CodeSpec(
        factory.__module__, file, name, pickled, paths, here, str(root), str(root), {}, scratch, {}, m.Pace()
    )
    return CodeJob(
        settings=request.settings,
        setup=Setup({CPU: {}}, 0),  # until it has run
        backend=backend_for(request.settings, request.folders),
        start=Start(environment),
        spec=replace(spec, threads=request.settings.session_threads),
        asides=(_THREADS_ASIDE,)
        * (request.verbose and request.settings.session_threads is None and request.settings.threads_aside),
    )


def code_job(job: Job) -> CodeJob:
    assert isinstance(job, CodeJob)
    return job
