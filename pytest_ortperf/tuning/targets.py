"""A model or a pipeline as the tuner sees it: what is known of it, and its job with some changes made."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import settings as declared
from ..errors import OrtPerfError
from ..host.workspace import Workspace
from ..judge.profiles import totals
from ..measure.job import Job
from ..measure.measurement import Measurement
from ..measure.workers import start_workers
from ..settings.runtime import CPU
from ..settings.setup import setup_of
from ..subjects.model.job import ModelJob
from ..subjects.model.profiling import take_profiles
from ..subjects.pipeline.job import code_job
from ..worker import messages as m
from ..workload.model import Model, inspect
from .remedies import Case, Change

_NO_KERNELS = ("AzureExecutionProvider",)


def case_of(now: Measurement, goal: str, space: Workspace) -> Case:
    job, cpus, usable = now.job, space.machine.default_threads(), space.machine.usable_cpus()
    if not isinstance(job, ModelJob):
        used = now.figures.observed.used
        if not (sessions := [use.settings for use in used.sessions] if used else []):
            raise OrtPerfError("it makes no session in its own process, so there is nothing to tune.")
        return Case(goal, [int(each.get("intra_op_num_threads", 0)) or cpus for each in sessions], usable, sessions)
    if job.settings.browser:
        raise OrtPerfError("a model in a browser cannot be tuned. Compare the candidates with ortperf compare.")
    assert job.model.signature
    (profiled,) = take_profiles([job.only([now.figures.dearest_feed])], space, peak=False)
    by_type = totals(profiled.profile.operators)
    whole, varies = sum(ms for _, ms in by_type.values()) or 1, len(job.feeds()) > 1
    return Case(
        goal,
        [job.setup.threads or cpus],
        usable,
        [job.setup.options],
        can_be_rewritten=job.model.weight_bytes is not None,
        shares={kind: ms / whole for kind, (_, ms) in by_type.items()},
        run_options=job.setup.run_options,
        other_providers=[name for name in now.hello.providers if name not in (job.setup.provider, *_NO_KERNELS)],
        shapes_vary=varies,
        has_free_dims=bool(job.workload.dims) and not (job.generates or job.setup.static_shapes),
        weights_are_inputs=any(port.name not in job.inputs() for port in job.model.signature.defaulted),
        has_real_inputs=not job.workload.generated and not job.generates,
    )


def keywords(job: Job, changes: Sequence[Change]) -> dict[str, Any]:
    """Those that the changes touch, as a test would give them: a dict there replaces the whole of the old one."""
    found: dict[str, Any] = {}
    for key, value in (item for change in changes for item in change.settings.items()):
        found[key] = {**found.get(key, getattr(job.settings, key)), **value} if isinstance(value, dict) else value
    if "threads" in found and "intra_op_num_threads" in (options := found.get("options", job.settings.options)):
        found["options"] = {key: value for key, value in options.items() if key != "intra_op_num_threads"}
    return found


def changed(job: Job, changes: Sequence[Change], stem: str, space: Workspace) -> Job:
    """A rewritten model is named `stem`.onnx."""
    given = declared.parse(keywords(job, changes), "a remedy")
    if not isinstance(job, ModelJob):
        code = code_job(job).within(overrides=given.get("options", {}))
        threads = given.get("threads", code.spec.threads)
        return code.within(threads=threads)
    for change in changes:
        if change.tool:
            job = _rewritten(job, change.tool, stem, space)
        settings = replace(job.settings, **declared.parse(keywords(job, [change]), "a remedy"))
        job = replace(job, settings=settings, setup=job.backend.adapt(setup_of(settings, job.folders)))
    return job


def _rewritten(job: ModelJob, tool: str, stem: str, space: Workspace) -> ModelJob:
    target = space.new_folder() / f"{stem}.onnx"
    spec = replace(job, model=_copied(job.model, space.new_folder()), compared=True).load().spec
    assert isinstance(spec, m.ModelSpec)
    with start_workers([replace(job, setup=replace(job.setup, providers={CPU: {}}))], space) as crew:
        crew.ask(m.Rewrite(tool, spec, str(target), job.workload.feeds), "rewriting")
    return replace(job, model=inspect(target, "the rewritten model"))


def _copied(model: Model, folder: Path) -> Model:
    """The runtime's tools write and delete files beside the model that they are given, and refuse linked data."""
    copies = [folder / file.relative_to(model.path.parent) for file in model.files]
    for file, copy in zip(model.files, copies):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return replace(model, path=copies[0], external=tuple(copies[1:]))
