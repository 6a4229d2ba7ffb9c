"""From a model and settings to a job."""

from dataclasses import replace
from typing import Any

from ..measure.job import Job, setup_of
from ..measure.launch import interpreter
from ..measure.machine import free_memory
from ..measure.session import started
from ..measure.workspace import Workspace
from ..settings import Settings
from ..workload.inputs import Workload, build_workload, given_feeds
from ..workload.model import Model, open_model
from ..workload.signature import from_runtime
from .request import Request


def prepare(source: Any, request: Request, space: Workspace) -> Job:
    job = _without_workload(source, request, space)
    return replace(job, workload=workload_for(job.model, request.settings, request))


def prepare_like(source: Any, like: Job, request: Request, space: Workspace) -> Job:
    """Another model on the same work. It may name its dimensions otherwise, or take other types."""
    job = _without_workload(source, request, space)
    assert job.model.signature and like.workload
    ports = {port.name: port for port in job.model.signature.inputs}
    shapes = {
        name: item.shape
        for name, item in like.workload.shaped.items()
        if name in ports and name in like.workload.generated and ports[name].container == "tensor"
    }
    feeds = tuple({k: v for k, v in feed.items() if k in ports} for feed in given_feeds(like.settings, request.folders))
    dims = {name: size for name, size in like.workload.dims.items() if name in job.model.signature.dim_names}
    # With several feeds, generated inputs follow each feed's own shapes.
    shapes, dims = (shapes, dims) if len(feeds) == 1 else ({}, {n: dims[n] for n in like.settings.dims if n in dims})
    settings = replace(like.settings, inputs=feeds, shapes=shapes, dims=dims)
    return replace(job, setup=like.setup, workload=workload_for(job.model, settings, request))


def workload_for(model: Model, settings: Settings, request: Request) -> Workload:
    assert model.signature
    return build_workload(model.signature, model.facts, settings, request.folders, free_memory())


def _without_workload(source: Any, request: Request, space: Workspace) -> Job:
    settings, folders = request.settings, request.folders
    model = open_model(source, folders, space.new_folder() / "model")
    job = Job(model, setup_of(settings, folders), settings, interpreter(settings.python, folders))
    if model.signature is None:
        with started([job], space, until="compile") as (session,):
            job = replace(job, model=replace(model, signature=from_runtime(*session.call("signature", "load"))))
    return job
