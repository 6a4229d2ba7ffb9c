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
from ...measure.job import Job, Observed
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
    asides: tuple[str, ...] = ()

    def load(self) -> m.Load:
        spec = self.spec
        engines = self.engines_folder(spec.scratch, spec.tree, spec.function, spec.overrides)
        return m.Load(replace(spec, options=dict(self.extra_options), pace=self.scenario.pace, engines=engines))

    def observe(self, ask: Callable[[m.Command[Any]], Any]) -> Observed:
        used: m.Used = ask(m.Usage())
        providers = [name for use in used.sessions for name in use.settings.get("providers", "").split()]
        pools = [int(use.settings.get("intra_op_num_threads", 0)) for use in used.sessions]
        notes = []
        if used.finished:
            notes.append(f"its call returns {used.finished}, whose work was then done as part of the call")
        if used.idle_sessions:
            notes.append("no model ran in its timed calls. If a cache answers them, give each call another input")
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
