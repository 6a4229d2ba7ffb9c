"""The rows of features that reach a model's tree ensembles, on the test's inputs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...host.workspace import Workspace
from ...measure.workers import started
from ...twins.forests import MOST_ROWS, FeatureReader
from ...worker import messages as m
from ...workload.model import Model, parse
from .job import ModelJob, on_the_same_work

_MOST_FEEDS = 64
_EXTERNAL_FOLDER = "session.model_external_initializers_file_folder_path"


def feature_reader(today: ModelJob, space: Workspace) -> FeatureReader:
    def read(model: Model, names: Sequence[str]) -> dict[str, Any]:
        job, _, _ = on_the_same_work(model, today, space)
        job = replace(job, model=replace(model, path=_with_outputs(model, names, space)))
        options = {_EXTERNAL_FOLDER: str(model.path.parent)} if model.external else {}
        feeds = range(min(job.answer_count(), _MOST_FEEDS))
        with started(job.only(feeds).for_comparing(options), space) as (worker,):
            outputs = [worker.ask(m.Outputs(feed)) for feed in feeds]
        return {name: np.vstack([each[name] for each in outputs])[:MOST_ROWS].astype(float) for name in names}

    return read


def _with_outputs(model: Model, names: Sequence[str], space: Workspace) -> Path:
    """A copy of the model that returns those inner values in place of its own outputs."""
    copy = parse(model.path)
    copy.graph.ClearField("output")
    for name in dict.fromkeys(names):
        copy.graph.output.add(name=name)
    path = space.new_folder() / "probe.onnx"
    path.write_bytes(copy.SerializeToString())
    return path
