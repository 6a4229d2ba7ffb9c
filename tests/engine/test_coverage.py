"""A pass means that the change was compared. Workers are scripted."""

import itertools
import math
import shutil
import sys
from dataclasses import replace

import models
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scripted import World

from pytest_ortperf.judge import plan
from pytest_ortperf.judge.plan import AvailableReferences, Change
from pytest_ortperf.judge.verdict import failing_flag
from pytest_ortperf.report.wording import say
from pytest_ortperf.samples import Offset
from pytest_ortperf.subjects.model.subject import ModelSubject
from pytest_ortperf.workload.model import inspect

KINDS = ("workload", "content", "options", "runtime", "dependency", "fixed")
SOURCES = ("same model", "twin", "old model from git")


def subsets(items):
    return [list(chosen) for count in range(len(items) + 1) for chosen in itertools.combinations(items, count)]


def test_in_every_plan_each_change_is_paired_or_stale_or_listed():
    for kinds, missing, *flags in itertools.product(subsets(KINDS), subsets(SOURCES), *[(False, True)] * 4):
        crowded, old_runtime, stored_only, figures_suffice = flags
        changes = [Change(kind, f"<{kind}>") for kind in kinds]
        available = AvailableReferences(SOURCES[1:], "full" if crowded else None, old_runtime, old_runtime)
        available = replace(available, stored_only=stored_only, figures_suffice=figures_suffice)
        source = next((each for each in plan.sources_to_try(changes, available) if each not in missing), None)
        left = [change for change in changes if change.kind == "dependency" and not old_runtime]
        unpaired = plan.beyond_pairs(changes, available, left) if source else changes
        listed = " ".join(map(say, plan.uncovered_notes(unpaired, available, ["gone"])))
        assert bool(plan.other_work(changes)) == ("workload" in kinds)
        assert not (source and (crowded or stored_only))
        for change in () if plan.other_work(changes) else changes:
            shown = {
                "content": source in SOURCES[1:],
                "options": True,
                "runtime": old_runtime,
                "dependency": old_runtime,
            }
            paired = source is not None and shown.get(change.kind, False)
            assert (change.text in listed) == (not paired and not figures_suffice)


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sets(st.sampled_from(["model", "options", "runtime", "library", "inputs", "class", "twin", "memory", "fetch"]))
)
def test_through_the_engine_no_change_that_costs_a_fifth_is_ever_a_pass(tmp_path_factory, monkeypatch, changed):
    world = World(tmp_path_factory.mktemp("world"), tmp_path_factory.mktemp("sites"), monkeypatch)
    (world.folder / "ops.so").write_text("old")
    options = {"custom_op_libraries": "ops.so"}
    world.record(options=options)
    world.save(24 if "model" in changed else 20)
    options |= {"graph_optimization_level": "off"} if "options" in changed else {}
    world.runtime, world.runtime_slowness = "2.0.0" if "runtime" in changed else "1.0.0", {"2.0.0": 1.2}
    (world.folder / "ops.so").write_text("new" if "library" in changed else "old")
    world.name = "second" if "class" in changed else "first"
    world.free = 2**28 if "memory" in changed else world.free
    if "twin" in changed:
        shutil.rmtree(world.folder / "baseline.twins")
    dims = {"n": 2} if "inputs" in changed else {}
    result = world.gate(options=options, dims=dims, request={"fetch": "fetch" in changed})

    if "inputs" in changed:
        assert result.verdict == "stale"
        return
    named = {
        "model": "the model changed",
        "options": "graph_optimization_level",
        "runtime": "2.0.0",
        "library": "ops.so",
    }
    unlisted = [name for name in changed & named.keys() if named[name] not in " ".join(result.unchecked)]
    ratios = [check.ratio for check in result.checks if check.metric == "infer" and check.low]
    if unlisted or ratios:  # A pair that shows none of the changes must show no change.
        assert ratios == [pytest.approx(1.2 ** len(unlisted), abs=1e-3)]
    assert (result.verdict == "pass") == changed.isdisjoint(named)


def test_a_missing_twin_is_noted_before_it_is_needed_and_restored(world):
    world.record()
    shutil.rmtree(world.folder / "baseline.twins")
    result = world.gate()
    assert result.verdict == "pass" and "is missing" in result.notes[0]
    world.update()
    assert world.changes == [f"restored the twin {world.entry.twin}"] and world.gate().notes == []


def test_a_provider_option_that_is_not_replayed_is_unchecked(world):
    world.record(providers=("cpu", {"num_streams": 1}))
    result = world.gate(providers=("cpu", {"num_streams": 4}))
    assert result.verdict == "inconclusive" and "cpu.num_streams 1 to 4" in result.unchecked[0]
    assert failing_flag(result, strict=False, fail_unchecked=True) == "unchecked"


def test_the_files_that_a_compiled_model_names_are_found(tmp_path):
    node = models.node("EPContext", ["x"], ["y"], embed_mode=0, ep_cache_context="engine.bin")
    onnx.save(models.model([node], [models.value("x", [1])], ["y"]), tmp_path / "m.onnx")
    (tmp_path / "engine.bin").touch()
    assert inspect(tmp_path / "m.onnx", "it").side_files == (tmp_path / "engine.bin",)


def test_a_reference_under_the_wrong_runtime_covers_nothing(world):
    world.runtime = "0.9.0"
    world.record()
    world.runtime = "1.0.0"
    (sentence,) = world.gate(request={"reference_python": sys.executable}).unchecked
    assert "the reference ran under onnxruntime 1.0.0" in sentence


def test_a_noisy_interval_is_not_unchecked(world):
    world.record()
    world.save(21)
    world.noise = itertools.cycle([1.0, 1.0, 0.8, 1.0, 1.0, 1.25, 1.0])
    result = world.gate(max_time=1)
    assert result.unchecked == [] and failing_flag(result, strict=False, fail_unchecked=True) is None


def test_what_an_update_could_not_compare_is_stored_without_its_remedy(world):
    world.record()
    world.runtime = "2.0.0"
    world.update()
    cause = "the runtime changed from onnxruntime 1.0.0 to onnxruntime 2.0.0, and the two were not paired"
    assert (world.entry.not_compared, world.entry.trend.gaps) == (cause, 1)


def test_offsets_that_are_learned_as_a_pair_starts_count(world, monkeypatch):
    def learning(*arguments, old_side=ModelSubject.old_side):
        side = old_side(*arguments)
        side.check_start = lambda *_: setattr(side, "offsets", {"infer": Offset(shift=-math.log(2))})
        return side

    world.record()
    world.save(20, seed=1)
    monkeypatch.setattr(ModelSubject, "old_side", learning)
    (check,) = [check for check in world.gate().checks if check.metric == "infer"]
    assert (check.verdict, check.ratio) == ("regressed", 2)
