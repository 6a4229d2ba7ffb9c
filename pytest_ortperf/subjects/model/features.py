"""The rows of features that reach a model's tree ensembles, on the test's inputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...host.workspace import Workspace
from ...measure.workers import started
from ...twins.forests import MOST_ROWS, FeatureReader
from ...worker import messages as m
from ...workload.model import Model, parse
from .job import ModelJob, on_the_same_work

_MOST_FEEDS = 64


def feature_reader(today: ModelJob, space: Workspace) -> FeatureReader:
    def read(model: Model, names: Sequence[str]) -> dict[str, Any]:
        job, _, _ = on_the_same_work(model, today, space)
        graph = parse(model.path)
        graph.graph.ClearField("output")
        for name in dict.fromkeys(names):
            graph.graph.output.add(name=name)
        probe = space.new_folder() / "probe.onnx"
        probe.write_bytes(graph.SerializeToString())
        job = replace(job, model=replace(model, path=probe))
        options = {"session.model_external_initializers_file_folder_path": str(model.path.parent)}
        feeds = range(min(job.answer_count(), _MOST_FEEDS))
        with started(job.only(feeds).for_comparing(options if model.external else {}), space) as (worker,):
            outputs = [worker.ask(m.Outputs(feed)) for feed in feeds]
        return {name: np.vstack([each[name] for each in outputs])[:MOST_ROWS].astype(float) for name in names}

    return read
