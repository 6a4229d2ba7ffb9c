"""The tuner: its search on the scripted back end, and its rewrites and advice with the real runtime."""

import itertools
import json
import re
import sys
from pathlib import Path

import models
import numpy as np
import onnx
import onnxruntime
import pytest
import scripted
from cli.test_cli import QUICK
from project import measure, request, runtime_is_older_than

from pytest_ortperf.cli import main
from pytest_ortperf.errors import OrtPerfError
from pytest_ortperf.host.system.cgroups import cpu_quotas
from pytest_ortperf.host.workspace import workspace
from pytest_ortperf.measure.answers import answers_of
from pytest_ortperf.report import terminal
from pytest_ortperf.settings.tuning import TuneOptions
from pytest_ortperf.subjects.model.job import prepare
from pytest_ortperf.tuning.remedies import REMEDIES, Adjustment, Situation
from pytest_ortperf.tuning.targets import adjusted
from pytest_ortperf.worker import messages

ROOT = Path(__file__).parents[2]
FLUSH, UNOPTIMISED = "session.set_denormal_as_zero", {"graph_optimization_level": "off", "logid": "mine"}


def tuned(world, asked=(), **given):
    world.save(20)
    return world.gate(request={"tuning": TuneOptions(**{"skip": ("threads",), **dict(asked)})}, **given)


def outcomes(result):
    return {trial.label: trial.outcome for trial in result.tuning.trials}


def test_winners_are_combined_and_confirmed_and_the_user_s_own_options_stay(world):
    world.option_cost = lambda spec: 0.5 if spec.options.get(FLUSH) else 1.3 if spec.fixed_dims else 1
    result = tuned(world, options=UNOPTIMISED)
    assert outcomes(result) == {"optimisation all": "gain", "static-shapes": "loss", "denormals flushed": "gain"}
    best = result.tuning.best
    assert (best.remedies, best.ratio, best.model) == (["optimisation", "denormals"], round(0.5 / 1.2, 4), None)
    assert best.settings == {"options": {"graph_optimization_level": "ORT_ENABLE_ALL", "logid": "mine", FLUSH: "1"}}
    assert not world.baseline.exists()


def test_remedies_that_spoil_each_other_give_way_to_the_best_one(world):
    world.option_cost = lambda spec: {(1, 0): 0.5, (0, 1): 0.8}.get((FLUSH in spec.options, len(spec.fixed_dims)), 1)
    assert tuned(world).tuning.best.remedies == ["denormals"]


def test_a_gain_that_fresh_pairs_do_not_show_is_not_claimed(world):
    def lucky_at_first(worker, request):
        if isinstance(request, messages.Load) and FLUSH in request.spec.options:
            worker.luck = next(luck)

    luck, world.fault = itertools.chain([0.5] * 2, itertools.repeat(1)), lucky_at_first
    result = tuned(world)
    assert outcomes(result)["denormals flushed"] == "gain" and result.tuning.best is None
    assert "not confirmed" in result.tuning.advice[0] and "time goes to MatMul 100%" in result.tuning.advice[1]


def test_a_gain_with_other_outputs_is_no_gain(world):
    world.option_cost = lambda spec: 0.5 if FLUSH in spec.options else 1
    world.outputs = lambda spec: np.array([[1.0, 0 if FLUSH in spec.options else 2]])
    result = tuned(world)
    assert outcomes(result)["denormals flushed"] == "outputs differ" and result.tuning.best is None


@pytest.fixture
def quantising(world, monkeypatch):
    """Every form of int8 halves the time. The dict gives the outputs' error for each form, by its `spare`."""
    errors, forms = {}, {}

    def rewrite(worker, request):
        forms[request.target] = request.keywords.get("spare")
        onnx.save(models.dense(10, 16, "n"), request.target)

    monkeypatch.setattr(scripted.Worker, "Rewrite", rewrite, raising=False)
    world.outputs = lambda spec: np.array([[1.0, errors[forms[spec.path]] if spec.path in forms else 0]])
    return errors


ONLY_INT8 = {"lossy": True, "skip": tuple(each.name for each in REMEDIES if each.name != "int8")}


def test_a_milder_form_is_tried_only_after_the_limit_was_missed(world, quantising):
    quantising |= {None: 0.5, 0: 0.01}
    result = tuned(world, ONLY_INT8)
    assert outcomes(result) == {"int8": "outputs differ", "int8 but the last layer": "gain"}
    assert (result.tuning.best.label, result.tuning.trade_off) == ("int8 but the last layer", None)


def test_a_gain_past_the_limit_is_told_with_a_limit_that_it_would_keep(world, quantising):
    quantising |= {None: 0.5, 0: 0.4, 0.25: 0.3}
    result = tuned(world, ONLY_INT8)
    shown = "\n".join(terminal.summary([result], 300, False, False))
    assert "could be 2 times as fast" in shown and "last quarter, but that misses min_cosine=0.99" in shown
    assert result.tuning.best is None and "--min-cosine 0.957." in shown
    assert tuned(world, ONLY_INT8, min_cosine=0.957).tuning.best.label == "int8 but the last quarter"


@pytest.mark.parametrize(("weight", "label"), [(0.01, "int8"), (0.1, "int8 but the last layer")])
def test_a_score_takes_the_place_of_the_cosine(world, quantising, weight, label):
    quantising |= {None: 0.5, 0: 0.05}
    result = tuned(world, ONLY_INT8, score=lambda outputs: 1 - weight * outputs[0]["y"][0, 1])
    assert (result.score, result.tuning.best.label, result.tuning.best.score) == (1, label, 0.995)
    assert "score 1 to 0.995" in "\n".join(terminal.summary([result], 300, False, False))


@pytest.mark.parametrize(
    ("fault", "outcome"), [(OrtPerfError("the worker crashed"), "failed"), (KeyboardInterrupt(), "not tried")]
)
def test_a_crash_is_one_row_and_ctrl_c_shows_what_is_known(world, fault, outcome):
    def breaks(worker, request):
        if isinstance(request, messages.Load) and request.spec.fixed_dims:
            raise fault

    world.fault = breaks
    result = tuned(world, options=UNOPTIMISED)
    assert list(outcomes(result).values()) == ["gain", outcome, "no gain" if outcome == "failed" else outcome]
    shown = "\n".join(terminal.summary([result], 120, False, False))
    assert ("static-shapes failed: the worker crashed" if outcome == "failed" else "interrupted before") in shown


def test_what_the_budget_did_not_reach_is_listed(world):
    world.compile_ms = 3000
    assert list(outcomes(tuned(world, {"budget": 10})).values()) == ["no gain", "not tried"]


@pytest.mark.parametrize(("other_cores", "outcome"), [(0, "gain"), (2, "not tried")])
def test_threads_are_judged_only_on_a_quiet_machine(world, other_cores, outcome):
    world.other_cores = other_cores
    assert outcomes(tuned(world, {"skip": ()}))["threads 2"] == outcome


def test_an_unknown_remedy_is_refused_with_the_real_ones(world):
    assert "did you mean 'threads'" in tuned(world, {"skip": ("thread",)}).error


def test_a_container_s_quota_is_read(tmp_path):
    for name, text in {"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "250000 100000"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "sys/fs/cgroup/cpu.max").write_text("max 100000")
    assert cpu_quotas(tmp_path) == [2]
    assert [each.label for each in REMEDIES[0].adjustments(Situation("time", [64], 2, [{}]))] == ["1", "2"]


def test_the_manual_lists_every_remedy():
    assert [each.name for each in REMEDIES if f"`{each.name}`" not in (ROOT / "docs/tuning.md").read_text()] == []


@pytest.mark.parametrize(
    ("tool", "mark"),
    [
        ("quantise_products", "MatMulInteger"),
        ("quantise_convolutions_too", "MatMulInteger"),
        ("quantise_statically", "DequantizeLinear"),
        ("halve", "Cast"),
        ("save_optimised", "MatMul"),
    ],
)
@pytest.mark.slow
def test_each_tool_writes_a_model_with_nearly_the_same_outputs(tmp_path, tool, mark):
    onnx.save(models.dense(), tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with workspace() as space:
        job = prepare(tmp_path / "m.onnx", request(), space)
        other = adjusted(job, [Adjustment(tool=tool)], "tuned", space)
        assert mark in {node.op_type for node in onnx.load(other.model.path).graph.node}
        assert all(found.cosine > 0.99 for found in answers_of(job, other, space).agreement.values())
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_example_s_mistake_is_found_and_the_advice_works_when_pasted(tmp_path, monkeypatch, capsys):
    if runtime_is_older_than(1, 20):
        pytest.skip("the size of the gain is known for later releases")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["mistake.py"])
    exec((ROOT / "examples/mistake.py").read_text(), {"__name__": "__main__"})
    skips = [f"--skip={each.name}" for each in REMEDIES if each.name != "weights-as-inputs"]
    own = Path("mistake.onnx").read_bytes()
    assert main(["tune", "mistake.onnx", "--write=.", *skips, *QUICK]) == 0
    assert '"mistake-2.onnx"' in capsys.readouterr().out and Path("mistake.onnx").read_bytes() == own
    assert main(["tune", "mistake.onnx", "--write=tuned", "-o=r.json", "-o=r.html", "-o=r.md", *skips, *QUICK]) == 0
    (tuning,) = json.loads(Path("r.json").read_text())["tuning"]
    assert (tuning["best"]["remedies"], tuning["best"]["model"]) == (["weights-as-inputs"], "tuned/mistake.onnx")
    assert all("times as fast" in Path(name).read_text() for name in ("r.html", "r.md"))
    code = "\n".join(re.findall(r"^  ((?:options|session|ortperf)\b.*)", capsys.readouterr().out, re.MULTILINE))
    results = []
    names = {"onnxruntime": onnxruntime, "ortperf": lambda *model, **more: results.append(measure(*model, **more))}
    exec(code, names)
    assert names["session"].get_overridable_initializers() == [] and results[0].verdict == "pass"


@pytest.mark.slow
def test_pytest_tunes_a_pipeline_s_sessions_under_xdist_and_leaves_the_baseline_alone(project):
    wasted = [models.node("Erf", ["table"], ["folded"]), models.node("Gather", ["folded", "ids"], ["y"])]
    ids = models.value("ids", [1], "int64")
    project.save(models.model(wasted, [ids], ["y"], [models.weight("table", 2000, 256)]))
    project.tests("""
        import numpy, onnxruntime
        def service():
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            session = onnxruntime.InferenceSession("model.onnx", options)
            return lambda: session.run(None, {"ids": numpy.zeros(1, "int64")})
        def test_service(ortperf): ortperf.pipeline(service)
    """)
    run = project.gate("--ortperf-tune", "--ortperf-skip=threads", "--ortperf-skip=denormals", "-pxdist", "-n1")
    assert (
        run.ret == 0 and run.result["tuning"]["best"]["remedies"] == ["optimisation"] and not project.baseline.exists()
    )
    assert "options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL" in run.text
    assert "Run it by itself" in project.update("--ortperf-tune").text


def test_no_tool_touches_the_files_beside_the_model(tmp_path):
    onnx.save(models.dense(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "m-inferred.onnx").write_text("the user's own")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    skips = [f"--skip={each.name}" for each in REMEDIES if each.name != "int8"]
    assert main(["tune", str(tmp_path / "m.onnx"), "--lossy", "--budget=8", *skips, *QUICK]) == 0
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
