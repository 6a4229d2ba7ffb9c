"""The size of real models' twins, and their time beside the model's, in pairs."""

import math
from dataclasses import replace
from pathlib import Path

import common

from pytest_ortperf import settings
from pytest_ortperf.baseline.twin import make_twin, refill
from pytest_ortperf.errors import OrtPerfError
from pytest_ortperf.host.workspace import workspace
from pytest_ortperf.judge.stats import interval
from pytest_ortperf.measure.pairs import Pairing, take_pairs
from pytest_ortperf.measure.turns import Drill
from pytest_ortperf.request import Request
from pytest_ortperf.subjects.model.job import prepare

corpus = common.corpus()
for name in ("minilm", "minilm_q8", "ocr_det", "ocr_rec", "silero_vad", "piper"):
    given = settings.resolve(settings.parse(corpus.SETTINGS.get(f"{name}.onnx", {}), name))
    with workspace() as space:
        job = prepare(corpus.path_of(f"{name}.onnx"), Request(name, name, given, (Path.cwd(),)), space)
        twin = make_twin(job.model)
        stand_in = replace(job, model=refill(twin, space.new_folder(), job.model))
        try:
            pairs = take_pairs(Pairing(job, stand_in, Drill(), True), space, lambda pairs, _: len(pairs) == 6).pairs
            logs = [math.log(pair.timings[0].cpu.ratio) for pair in pairs]
            found = "{:.3f} ({:.3f} to {:.3f})".format(*map(math.exp, interval(logs)))
        except OrtPerfError as error:
            found = f"rejected: {error}"
        print(
            f"{name}: {job.model.path.stat().st_size / 2**20:.0f} MB, twin {len(twin) / 1024:.0f} KB, time {found}",
            flush=True,
        )
