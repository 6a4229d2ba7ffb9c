"""Generation, feedback, several callers, a fixed rate, and changing shapes."""

import math
import re
import threading

import factories
import models
import numpy as np
import onnx
import onnxruntime
import pytest
from models import node, value
from project import measure, runtime_is_older_than, verdicts
from subjects.test_factories import measure as measure_pipeline
from workload.test_inputs import SEQ2SEQ, with_signature, workload

from pytest_ortperf.cli import main
from pytest_ortperf.judge import paired
from pytest_ortperf.samples import Pair, Part, Ratio, SideFigures, Timing
from pytest_ortperf.settings import Settings
from pytest_ortperf.worker.drivers import driver_for
from pytest_ortperf.worker.messages import Pace, Run
from pytest_ortperf.worker.recurrent import recurrent_calls
from pytest_ortperf.workload.recurrence import generation_parts

SHORT = {"dims": {"sequence_length": 8}}


def test_a_decoder_generates_with_its_cache_masks_and_positions_in_step():
    result = measure(models.decoder(), generate=16, min_tokens_per_s=1e9, first_token_ms=1e6)
    assert verdicts(result) == {"first_token_ms": "pass", "min_tokens_per_s": "over-limit"}
    assert "under the limit min_tokens_per_s" in result.checks[1].message
    assert result.token_kb == 0.25 and result.runs == 3 * 15 and result.notes == []


@pytest.mark.slow
def test_slow_late_tokens_fail_decode_and_are_explained():
    result = measure(models.decoder(work_from=8 + 13), models.decoder(), generate=17, **SHORT)
    (check,) = [check for check in result.checks if check.metric == "decode"]
    assert (check.verdict, check.part) == ("regressed", "tokens 14 to 17")
    assert verdicts(result)["first_token"] != "regressed" and result.operator_changes[0].type == "Erf"


@pytest.mark.parametrize("steps", [1, 2, 7, 31, 100])
def test_the_parts_of_a_generation_hold_each_step_once_in_order(steps):
    assert [step for part in generation_parts(steps) for step in part.feeds] == list(range(steps + 1))


def test_a_merged_encoder_decoder_switches_its_branch_and_keeps_the_cross_attention_cache():
    model = with_signature(SEQ2SEQ)
    for side in ("decoder", "encoder"):
        model.graph.output.append(value(f"present.0.{side}.key", None))
    found = workload(model, generate=4)
    assert found.recurrence.feedback == {"present.0.decoder.key": "past_key_values.0.decoder.key"}
    assert found.recurrence.kept == {"present.0.encoder.key": "past_key_values.0.encoder.key"}
    assert [set(step) for step in found.steps] == [{"input_ids", "use_cache_branch"}] * 3
    assert not found.feeds[0]["use_cache_branch"] and all(step["use_cache_branch"] for step in found.steps)


def grouped_attention(head=16, **attributes):
    """With the names that onnxruntime-genai's builder gives."""
    if runtime_is_older_than(*((1, 32) if attributes else (1, 20))):
        pytest.skip("needs the operator on the CPU")
    cache = [f"past_key_values.0.{kind}" for kind in ("key", "value")]
    presents = [name.replace("past_key_values", "present") for name in cache]
    operands, attributes = ["x", "x", "x", *cache, "seqlens_k", "total_sequence_length"], dict(attributes, num_heads=2)
    nodes = [
        node("Gather", ["table", "input_ids"], ["x"]),
        node("GroupQueryAttention", operands, ["a", *presents], domain="com.microsoft", kv_num_heads=2, **attributes),
        node("MatMul", ["a", "out"], ["y"]),
    ]
    inputs = [
        value("input_ids", ["batch_size", "sequence_length"], "int64"),
        value("seqlens_k", ["batch_size"], "int32"),
        value("total_sequence_length", [], "int32"),
        *(value(name, ["batch_size", 2, "past_sequence_length", "kv_cache_dim"]) for name in cache),
    ]
    weights = [models.weight("table", 50, 2 * head), models.weight("out", 2 * head, 8)]
    model = models.model(nodes, inputs, ["y", *presents], weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


@pytest.mark.parametrize("head", [16, 128])
def test_group_query_attention_generates_with_its_own_head_size(head):
    result = measure(grouped_attention(head), generate=8)
    assert result.error is None and result.token_kb == head / 64


@pytest.mark.parametrize(
    ("given", "held"), [({}, 32), ({"generate": 8}, 32), ({"dims": {"past_sequence_length": 48}}, 48)]
)
def test_a_sliding_cache_holds_its_window(given, held):
    result = measure(grouped_attention(local_window_size=32, sliding_window_cache=1), **given)
    assert result.error is None and result.inputs["input_ids"].shape == [1, 128]
    assert result.inputs["past_key_values.0.key"].shape == [1, 2, held, 16]


def test_a_cache_that_is_updated_in_place_gives_the_outputs_of_one_that_is_copied():
    model = grouped_attention()
    found, session = workload(model, generate=5), onnxruntime.InferenceSession(model.SerializeToString())
    assert set(found.recurrence.buffers.values()) == {128 + 4}
    bindings, bind = [], session.io_binding
    session.io_binding = lambda: bindings.append(bind()) or bindings[-1]
    for call in recurrent_calls(session, found.feeds + found.steps, found.recurrence, None):
        call()
    feed = found.feeds[0]
    for step in [{}, *found.steps]:
        y, *cache = session.run(None, feed := feed | step)
        feed |= zip(found.recurrence.feedback.values(), cache)
    assert bindings[-1].copy_outputs_to_cpu()[0] == pytest.approx(y, abs=1e-5)
    assert len({binding.get_outputs()[1].data_ptr() for binding in bindings}) == 1


@pytest.mark.parametrize(
    ("given", "what"),
    [
        ({}, "a prompt of 128 tokens"),
        ({"past": 256}, "one decode step, after 256 cached tokens"),
        ({"past": 256, "dims": {"sequence_length": 64}}, "a chunk of 64 tokens, after 256 cached"),
    ],
)
def test_a_decoder_without_generate_says_what_was_timed(given, what):
    assert what in measure(models.decoder(), **given).notes[0]


def test_state_is_really_fed_back():
    assert measure(models.counter(limit=20), min_runs=50).error is None
    assert "out of" in measure(models.counter(limit=20), min_runs=50, feedback={"state_out": "state"}).error
    assert measure(models.counter(), feedback={"state_out": "state"}, rate=500).verdict == "pass"


@pytest.mark.parametrize(
    ("model", "given", "cause"),
    [
        (models.counter(), {"feedback": {"state": "state_out"}}, '{"y": "x"}, {"state_out": "state"}'),
        (models.counter(), {"feedback": {"y": "state"}}, "another type or shape"),
        (models.decoder(), {"feedback": {"present.0.key": "past_key_values.0.key"}}, "fed back by generate="),
        (models.tiny(), {"generate": 8}, "needs a decoder with a key-value cache"),
        (models.decoder(), {"generate": 8, "dims": {"sequence_length": [4, 8]}}, "one prompt"),
        (models.decoder(), {"dims": {"sequence_length": [4, 8], "batch_size": [1, 2, 3]}}, "equally long"),
    ],
)
def test_what_does_not_fit_is_refused(model, given, cause):
    assert cause in measure(model, **given).error


def test_a_limit_names_the_setting_that_it_needs():
    assert "it needs callers=" in measure(models.tiny(), min_calls_per_s=1).checks[0].message


@pytest.mark.parametrize("factory", [factories.waiting_in_parallel, factories.asynchronous])
def test_callers_of_a_pipeline_overlap(factory):
    result = measure_pipeline(factory, callers=8, min_time=0.2)
    assert result.calls_per_s * result.mean_ms / 1e3 > 3  # calls in flight


@pytest.mark.parametrize("rate", [None, 1000])
def test_callers_are_started_before_any_call_is_timed(rate):
    earlier, calling = set(threading.enumerate()), set()
    driver = driver_for([lambda: calling.add(threading.current_thread())], Pace(8, rate))
    ready = set(threading.enumerate()) - earlier
    driver.run(Run([0], calls=64, seconds=0.05))
    assert len(ready) == 8 and calling and calling <= ready


def test_a_slower_model_fails_throughput():
    result = measure(models.dense(12), models.dense(2), callers=2)
    assert verdicts(result)["throughput"] == "regressed" and result.calls_per_s > 0


@pytest.mark.parametrize("quiet", [True, False])
def test_a_lock_fails_throughput_on_a_quiet_machine_and_on_a_busy_one(quiet):
    wall = Ratio(2.5, math.log(2.0 if quiet else 1.0))
    timing = Timing(Part(quantity="throughput"), Ratio(5, 0), Ratio(5, 0), wall, Ratio(2.5, math.log(1.6)))
    pairs = [Pair(SideFigures({}), SideFigures({}), [timing], quiet=quiet, luck=0.01)] * 6
    (failed,) = [finding for finding in paired.findings(pairs, Settings()) if finding.decision == "regressed"]
    assert failed.series.quantity.name == "throughput" and failed.estimate.log == pytest.approx(math.log(1.6))


@pytest.mark.slow
def test_a_pool_that_spins_at_a_rate_hides_no_slower_model():
    result = measure(models.dense(24), models.dense(2), rate=50, threads=2, max_time=3)
    assert verdicts(result)["infer"] == "regressed"


def test_an_impossible_rate_ends_and_its_backlog_shows():
    result = measure_pipeline(factories.waiting_in_parallel, rate=10_000, min_runs=50)
    assert result.max_ms > 450 and result.calls_per_s <= 100 and "backlog" in result.notes[0]


def test_a_slow_rate_ends_at_max_time():
    assert measure(models.tiny(), rate=0.001, max_time=0.3).runs == 1


@pytest.mark.slow
def test_more_work_at_a_rate_fails_cpu():
    result = measure(models.dense(16, 512), models.dense(1, 512), rate=50, max_cpu_percent=0.01)
    assert (verdicts(result)["cpu"], verdicts(result)["max_cpu_percent"]) == ("regressed", "over-limit")


def test_under_a_rate_spinning_is_paired_as_deployed(world):
    spinning = "session.intra_op.allow_spinning"
    world.record(threads=2, rate=20, options={spinning: 0})
    world.workers.clear()
    assert world.gate(threads=2, rate=20, options={spinning: 1}).unchecked == []
    assert {worker.spec.options[spinning] for worker in world.workers[1:3]} == {"0", "1"}
    assert "rate 20 to 30" in world.gate(threads=2, rate=30).checks[0].message


def test_lists_in_dims_are_zipped_and_run_options_reach_the_runtime():
    model = models.model([node("Relu", ["x"], ["y"])], [value("x", ["a", "b", "c"])], ["y"])
    feeds = workload(model, dims={"a": [16, 512, 64], "b": [1, 2, 3], "c": 5}).feeds
    assert [np.shape(feed["x"]) for feed in feeds] == [(16, 1, 5), (512, 2, 5), (64, 3, 5)]
    shrinkage = "memory.enable_memory_arena_shrinkage"
    assert measure(model, run_options={shrinkage: "cpu:0"}).error is None
    assert "shrink" in measure(model, run_options={shrinkage: "nonsense"}).error


def test_the_command_line_has_every_way_of_calling(tmp_path, capsys):
    onnx.save(models.decoder(), tmp_path / "d.onnx")
    onnx.save(models.counter(), tmp_path / "c.onnx")
    for arguments, shown in (
        ("d.onnx --generate 4", "first token +speed +cache for a token"),
        ("c.onnx --feedback state_out=state --rate 100", "CPU use"),
        ("d.onnx --callers 2 --dim sequence_length=4,8", "calls/s"),
    ):
        assert main(["run", *f"{tmp_path}/{arguments}".split(), "--min-time=0", "--min-runs=5"]) == 0
        assert re.search(shown, capsys.readouterr().out)
    assert main(["run", str(tmp_path / "c.onnx"), "--callers=2", "--browser=chromium"]) == 2
    assert "callers= and browser=" in capsys.readouterr().err
