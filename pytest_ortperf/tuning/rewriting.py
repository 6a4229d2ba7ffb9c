"""Having a worker write a changed copy of a model."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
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


class NotTried(OrtPerfError):
    """A remedy can be given no trial. The message says why."""


def rewritten(job: ModelJob, adjustment: Adjustment, stem: str, space: Workspace) -> ModelJob:
    target = space.new_folder() / f"{stem}.onnx"
    if adjustment.tool == SAVE_OPTIMISED:
        _save_optimised(job, target, space)
        return replace(job, model=inspect(target, "the optimised model"))
    _run_tool(job, adjustment, target, space)
    model = inspect(target, "the rewritten model")
    if _outline(model) == _outline(job.model):
        raise NotTried("it found nothing to change in this graph")
    return replace(job, model=model)


def copy_files(model: Model, folder: Path) -> Path:
    """Copy a model with its external data. Returns the path of the copy."""
    for file in model.files:
        copy = folder / file.relative_to(model.path.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return folder / model.path.name


def _save_optimised(job: ModelJob, target: Path, space: Workspace) -> None:
    """The result suits only the runtime and provider that made it, so the job's own do."""
    options = {"optimized_model_filepath": str(target)}
    if job.model.external:
        options["session.optimized_model_external_initializers_file_name"] = f"{target.name}.data"
    with started(job.for_comparing(options), space, until="compile"):
        pass


def _run_tool(job: ModelJob, adjustment: Adjustment, target: Path, space: Workspace) -> None:
    # The tools need onnx and sympy. Our own interpreter has them, and the one that `python=` names may not.
    backend = backend_for(replace(job.settings, python=None), job.folders)
    toolbox = replace(job, backend=backend, setup=replace(job.setup, providers={CPU: {}}), compared=True)
    spec = toolbox.load().spec
    assert isinstance(spec, m.ModelSpec)
    with TemporaryDirectory(dir=space.folder, ignore_cleanup_errors=True) as scratch:
        # They write and delete files beside the model that they are given, and refuse linked data.
        spec.path = str(copy_files(job.model, Path(scratch)))
        request = m.Rewrite(adjustment.tool, spec, str(target), job.workload.feeds, adjustment.keywords)
        with start_workers([toolbox], space) as workers:
            workers.ask(request, "rewriting")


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
