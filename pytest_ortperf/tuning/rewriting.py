"""Having a worker write a changed copy of a model."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..backends import backend_for
from ..errors import OrtPerfError
from ..host.workspace import Workspace
from ..measure.workers import start_workers, started
from ..settings.runtime import CPU
from ..subjects.model.job import ModelJob
from ..worker import messages as m
from ..workload import proto
from ..workload.denormals import count_denormals
from ..workload.model import Model, inspect, parse_skeleton
from .remedies import SAVE_OPTIMISED, Adjustment


class NothingToRewrite(OrtPerfError):
    """The tool found nothing in the graph that it could change."""


def rewritten(job: ModelJob, adjustment: Adjustment, stem: str, space: Workspace) -> ModelJob:
    target = space.new_folder() / f"{stem}.onnx"
    if adjustment.tool == SAVE_OPTIMISED:
        _save_optimised(job, target, space)
        return replace(job, model=inspect(target, "the optimised model"))
    _run_tool(job, adjustment, target, space)
    model = inspect(target, "the rewritten model")
    if _outline(model) == _outline(job.model):
        raise NothingToRewrite("it found nothing to change in this graph")
    return replace(job, model=model)


def _save_optimised(job: ModelJob, target: Path, space: Workspace) -> None:
    """The result suits only the runtime and provider that made it, so the job's own do."""
    options = {"optimized_model_filepath": str(target)}
    if job.model.external:
        options["session.optimized_model_external_initializers_file_name"] = f"{target.name}.data"
    with started(job.for_comparing(options), space, until="compile"):
        pass


def _run_tool(job: ModelJob, adjustment: Adjustment, target: Path, space: Workspace) -> None:
    assert adjustment.tool
    scratch = space.new_folder()
    spec = replace(job, model=_copied(job.model, scratch), compared=True).load().spec
    assert isinstance(spec, m.ModelSpec)
    # The tools need onnx and sympy. Our own interpreter has them, and the one that `python=` names may not.
    backend = backend_for(replace(job.settings, python=None), job.folders)
    toolbox = replace(job, backend=backend, setup=replace(job.setup, providers={CPU: {}}))
    request = m.Rewrite(adjustment.tool, spec, str(target), job.workload.feeds, dict(adjustment.keywords))
    try:
        with start_workers([toolbox], space) as workers:
            workers.ask(request, "rewriting")
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _copied(model: Model, folder: Path) -> Model:
    """The runtime's tools write and delete files beside the model that they are given, and refuse linked data."""
    copies = [folder / file.relative_to(model.path.parent) for file in model.files]
    for file, copy in zip(model.files, copies):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return replace(model, path=copies[0], external=tuple(copies[1:]))


def _outline(model: Model) -> list[Any]:
    """What a tool may change, without the names and the order that each one stirs."""
    parsed = parse_skeleton(model.path)
    nodes = Counter(
        (node.op_type, *sorted((attribute.name, attribute.i) for attribute in node.attribute))
        for node in proto.nodes(parsed)
        if node.op_type != "Constant"
    )
    types = {tensor.data_type for _, tensor in proto.tensors(parsed)}
    return [nodes, types, len(parsed.graph.input), count_denormals(model)]
