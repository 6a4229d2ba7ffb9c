"""A model's job on batches of another size. Its own inputs are repeated or cut along one axis."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import OrtPerfError, unknown_name
from ..measure.job import Job
from ..subjects.model.job import ModelJob, model_job


@dataclass(frozen=True)
class BatchAxis:
    dim: str | None  # its name, if the model gives it one
    axes: dict[str, int]  # by input

    def size_in(self, job: Job) -> int:
        name, axis = next(iter(self.axes.items()))
        return int(job.feeds()[0][name].shape[axis])

    def resized(self, job: Job, size: int) -> ModelJob:
        workload = model_job(job).workload
        feeds = [
            feed | {name: np.take(feed[name], range(size), axis, mode="wrap") for name, axis in self.axes.items()}
            for feed in workload.feeds
        ]
        dims = {**workload.dims, self.dim: size} if self.dim else workload.dims
        return replace(model_job(job), workload=replace(workload, feeds=feeds, dims=dims))

    def keywords(self, job: Job) -> dict[str, Any]:
        """With these, a test generates inputs of the size that `job` has."""
        if self.dim and not self.axes.keys() & job.settings.shapes.keys():
            return {"dims": {**job.settings.dims, self.dim: self.size_in(job)}}
        return {"shapes": {**job.settings.shapes, **{name: job.feeds()[0][name].shape for name in self.axes}}}

    def is_given_in(self, job: Job) -> bool:
        return not self.axes.keys() <= model_job(job).workload.generated


def batch_axis(job: Job, name: str, flag: str) -> BatchAxis:
    """`name` is a dimension's. Or it is an input's, and means the first axis of that and of the others like it."""
    if not isinstance(job, ModelJob):
        raise OrtPerfError(f"{flag} needs a model. Your own code chooses its batches, so leave it out.")
    signature = job.model.signature
    assert signature
    shapes = {port.name: port.dims for port in signature.inputs if port.dims and port.name in job.feeds()[0]}
    first_dims = {port: dims[0] for port, dims in shapes.items() if not isinstance(dims[0], int)}
    if name in signature.dim_names:
        found = BatchAxis(name, {port: dims.index(name) for port, dims in shapes.items() if name in dims})
    elif name in first_dims:
        found = BatchAxis(None, {other: 0 for other, dim in first_dims.items() if dim == first_dims[name]})
    else:
        known = [*signature.dim_names, *first_dims]
        raise OrtPerfError(f"{flag}: {unknown_name('free dimension or input', name, known)}")
    values = [feed.get(port) for feed in job.feeds() for port in found.axes]
    if not values or not all(isinstance(value, np.ndarray) and value.size for value in values):
        raise OrtPerfError(f"{flag}: the inputs that have {name!r} must be plain tensors, and not empty.")
    return found
