"""How far one pair is off when both sides are the same: by the noise of its turns, and by its processes' luck."""

import argparse
import math
import statistics
import tempfile
import time
from pathlib import Path

import common
import exports
import onnx

from pytest_ortperf import settings
from pytest_ortperf.host.workspace import workspace
from pytest_ortperf.judge import paired, stats
from pytest_ortperf.measure.measurement import measure
from pytest_ortperf.measure.pairs import take_pairs
from pytest_ortperf.request import Request
from pytest_ortperf.subjects import GivenCode, GivenModel
from pytest_ortperf.worker.messages import Invocation, Target

SERVICE = """
import multiprocessing, re, numpy, onnxruntime
TEXT = " ".join(f"word{at % 97}" for at in range(3000))
def start(path, threads):
    global session
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
def serve():
    counts = {}
    for word in re.findall(r"\\w+", TEXT):
        counts[word] = counts.get(word, 0) + 1
    ids = numpy.array([sorted(counts.values())[:16]])
    return session.run(None, {port.name: ids % 2 for port in session.get_inputs()})[0].mean()
def service(path, threads, pool):
    if not pool:
        start(path, threads)
        return serve
    workers = multiprocessing.get_context("spawn").Pool(pool, start, (path, threads))
    return lambda: workers.starmap(serve, [()] * pool)
"""
TEST_FILE = "test_luck.py"
TEST = """
from luck_service import service
PATH = {path!r}
def test_code(ortperf): ortperf.pipeline(service, args=(PATH, 1, 0), name="service")
def test_code_threads(ortperf): ortperf.pipeline(service, args=(PATH, 0, 0), name="service")
def test_code_pool(ortperf): ortperf.pipeline(service, args=(PATH, 1, 2), name="service")
"""


def subjects(folder):
    """By name, what to open and its settings."""
    found = {}
    for family in common.INPUT_SHAPES:
        onnx.save(common.family_model(family, 20), folder / f"{family}.onnx")
        found[family] = GivenModel(folder / f"{family}.onnx"), {}
    for name in ("minilm", "minilm_q8", "ocr_det", "resnet50_qdq"):
        found[name] = GivenModel(exports.path_of(name)), exports.SETTINGS[name]
    found["conv_threads"] = found["conv"][0], {"threads": 0}
    found["ocr_det_threads"] = found["ocr_det"][0], {"threads": 0}
    (folder / "luck_service.py").write_text(SERVICE)
    (folder / TEST_FILE).write_text(TEST.format(path=str(exports.path_of("minilm_q8"))))
    for name in ("code", "code_threads", "code_pool"):
        found[name] = GivenCode(Target("factory", "service", str(folder / TEST_FILE), [f"test_{name}"])), {}
    return found


def rms(values):
    return math.sqrt(statistics.fmean(value**2 for value in values))


def report(name, opener, given, count, folder):
    invocation = Invocation([], str(folder), str(folder), [], [], [str(folder / TEST_FILE)])
    request = Request(name, name, settings.resolve(settings.parse(given, name)), (folder,), invocation=invocation)
    with workspace() as space:
        now = measure(opener.open(request, space).job(), space)
        began = time.monotonic()
        pairs = [take_pairs(now.pairing(now.job), space, lambda _: stats.Need.NONE).pairs[0] for _ in range(count)]
        seconds = (time.monotonic() - began) / count
    error = rms(pair.timings[0].typical.log for pair in pairs)
    from_turns = rms(pair.timings[0].typical.error for pair in pairs)
    enough = sum(not paired.need_for_a_verdict(paired.findings([pair], request.settings)) for pair in pairs)
    others = {
        "mean": rms(pair.timings[0].mean.log for pair in pairs),
        "elapsed": rms((pair.timings[0].unqueued or pair.timings[0].typical).log for pair in pairs),
        "start-up": rms(math.log(sum(p.after.startup.values()) / sum(p.before.startup.values())) for p in pairs),
        "RAM": rms(math.log(pair.after.ram_mb / pair.before.ram_mb) for pair in pairs),
    }
    print(
        f"{name}: error {error:.1%}, from the turns {from_turns:.1%},",
        f"luck {math.sqrt(max(0, error**2 - from_turns**2)):.1%};",
        *(f"{what} {value:.1%}," for what, value in others.items()),
        f"{seconds:.1f} s a pair, enough in {enough} of {count}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", nargs="+")
    parser.add_argument("--load", default="quiet", choices=common.LOADS)
    parser.add_argument("--pairs", type=int, default=16)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, common.load(arguments.load):
        for each, (subject, keywords) in subjects(Path(scratch)).items():
            if each in (arguments.subjects or [each]):
                report(each, subject, keywords, arguments.pairs, Path(scratch))
